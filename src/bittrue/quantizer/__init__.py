"""From a float model to a standard QDQ one. docs/quantization.md describes the method."""

from bittrue.quantizer.pipeline import quantize
from bittrue.quantizer.planner import RangeMethod
from bittrue.quantizer.result import Quantized
from bittrue.quantizer.settings import Settings

__all__ = ["Quantized", "RangeMethod", "Settings", "quantize"]
