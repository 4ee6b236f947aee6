"""The safety net under the importer and the compiler: what they make, beside the file in ONNX Runtime."""

from bittrue.api.reference.net import Reference, open_float

__all__ = ["Reference", "open_float"]
