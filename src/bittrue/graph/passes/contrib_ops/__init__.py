"""Decomposes the operators that ONNX Runtime's optimizer and dynamic quantizer write into standard ones."""

from bittrue.graph.passes.contrib_ops import attention, integers, layers  # noqa: F401 - for their rules
from bittrue.graph.passes.contrib_ops.rules import RULES, FormError, unfuse

__all__ = ["RULES", "FormError", "unfuse"]
