"""From a canonical ONNX model, float or QDQ, to a Program."""

from bittrue.compiler.driver import build, load
from bittrue.compiler.lowering import OPERATORS

__all__ = ["OPERATORS", "build", "load"]
