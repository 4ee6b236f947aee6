"""The operators that ONNX Runtime's optimizer and dynamic quantizer write become plainer, standard ones."""

from bittrue.graph.fused import attention, integers, layers  # noqa: F401 - for their rules
from bittrue.graph.fused.rules import RULES, FormError, unfuse

__all__ = ["RULES", "FormError", "unfuse"]
