"""What a chip allows and how fast it is: profiles, and the cost of a Program on each."""
