"""A command's standard streams, used so that none of them can block another."""

import sys

if sys.platform == "win32":
    from bittrue.engines.pipes.windows import Pipes
else:
    from bittrue.engines.pipes.posix import Pipes

__all__ = ["Pipes"]
