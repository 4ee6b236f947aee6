"""Everything that runs a model, behind one `Runner`."""

from bittrue.engines.base import TensorInfo, Tensors
from bittrue.engines.native import LayerTime
from bittrue.engines.runner import ENGINES, Runner

__all__ = ["ENGINES", "LayerTime", "Runner", "TensorInfo", "Tensors"]
