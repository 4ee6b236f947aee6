"""From a float model to a standard QDQ one. docs/internals/quantizer.md describes the method."""

from bittrue.core.options import RangeMethod
from bittrue.quantizer.pipeline import quantize
from bittrue.quantizer.prequantized import is_quantized
from bittrue.quantizer.result import Quantized
from bittrue.quantizer.search.auto_precision import SelfCheck
from bittrue.quantizer.search.budget import Budget
from bittrue.quantizer.settings import Settings

__all__ = [
    "Budget",
    "Quantized",
    "RangeMethod",
    "SelfCheck",
    "Settings",
    "is_quantized",
    "quantize",
]
