"""Running a model on samples. Every command, and the quantizer, consumes the steps of this one loop."""

from bittrue.inference.loop import Batch, Step, batches, infer
from bittrue.inference.models import Function, Model, Pool, Source

__all__ = ["Batch", "Function", "Model", "Pool", "Source", "Step", "batches", "infer"]
