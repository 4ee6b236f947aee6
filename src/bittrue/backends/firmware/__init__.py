"""A model as plain C for a microcontroller, made from the runtime's own sources."""

from bittrue.backends.firmware.codegen import Firmware, build
from bittrue.backends.firmware.footprint import CPUS, UNMEASURED, Budget, Footprint, measure

__all__ = ["CPUS", "UNMEASURED", "Budget", "Firmware", "Footprint", "build", "measure"]
