"""The Program, which the compiler makes and the simulator and the runtime execute, and its file."""

from bittrue.program.artifact import Artifact
from bittrue.program.program import Port, Program
from bittrue.program.tensors import DTYPES, Tensor, View, constant

__all__ = ["DTYPES", "Artifact", "Port", "Program", "Tensor", "View", "constant"]
