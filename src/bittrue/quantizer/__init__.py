"""From a float model to a standard QDQ one. docs/quantization.md describes the method."""

from bittrue.options import RangeMethod
from bittrue.quantizer.kept import is_quantized
from bittrue.quantizer.pipeline import quantize
from bittrue.quantizer.result import Quantized
from bittrue.quantizer.searching.budget import Budget
from bittrue.quantizer.searching.mending import SelfCheck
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
