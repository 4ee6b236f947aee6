"""Decomposes the operators that ONNX Runtime's optimizer and dynamic quantizer write into standard ones."""

from bittrue.graph.passes.contrib_ops import attention, integers, layers  # noqa: F401 - for their rules
from bittrue.graph.passes.contrib_ops.rules import FormError, rule_of, unfuse

__all__ = ["FormError", "rule_of", "unfuse"]
