from bittrue.cli import main

main()
