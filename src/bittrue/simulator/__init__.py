"""What each Program operator means, in plain NumPy. The runtime must give the same bytes."""

from bittrue.simulator.execute import simulate

__all__ = ["simulate"]
