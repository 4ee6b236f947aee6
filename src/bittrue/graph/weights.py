"""Brings weights into memory, from the model's own folder alone."""

import os
from pathlib import Path

import numpy as np
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.limits import MAX_TENSOR_BYTES


def load_weights(model: ir.Model, path: Path | None) -> None:
    """`path` is the file that `model` came from."""
    for graph in model.graphs():
        for value in graph.initializers.values():
            assert value.const_value is not None
            value.const_value = tensor = _in_memory(value.const_value, path)
            value.shape, value.type = ir.Shape(tensor.numpy().shape), ir.TensorType(tensor.dtype)
        for node in graph:
            for name, attribute in list(node.attributes.items()):
                if attribute.type == ir.AttributeType.TENSOR:
                    node.attributes[name] = ir.AttrTensor(name, _in_memory(attribute.as_tensor(), path))


def _in_memory(tensor: ir.TensorProtocol, model: Path | None) -> ir.TensorProtocol:
    if tensor.dtype == ir.DataType.STRING:
        return tensor
    if tensor.nbytes > MAX_TENSOR_BYTES:
        raise BittrueError(
            f"the weight {tensor.name!r} takes {tensor.nbytes:,} bytes, and the limit is "
            f"{MAX_TENSOR_BYTES:,}. Split that layer."
        )
    if not isinstance(tensor, ir.ExternalTensor):
        return ir.Tensor(tensor.numpy(), tensor.dtype, name=tensor.name)
    where = f"the weight {tensor.name!r} is stored in {str(tensor.location)!r}"
    if not tensor.base_dir:  # onnx-ir confines reads to this folder, and to nothing if there is none
        raise BittrueError(f"{where}, and the model's folder is unknown. Pass the model as a path.")
    try:
        return ir.Tensor(np.array(_beside(tensor, model).numpy()), tensor.dtype, name=tensor.name)
    except (OSError, ValueError) as error:
        raise BittrueError(
            f"{where}, which cannot be read ({error}). Copy the whole file into the model's own folder."
        ) from error


def _beside(tensor: ir.ExternalTensor, model: Path | None) -> ir.ExternalTensor:
    """In a Hugging Face cache, the model and its weights are links to files that lie side by side."""
    location = Path(tensor.location)
    if model is None or location.is_absolute() or ".." in location.parts:
        return tensor
    target = Path(os.path.realpath(tensor.path))
    if target.parent != model.resolve().parent:
        return tensor
    place = target.name, tensor.offset, tensor.length
    return ir.ExternalTensor(
        *place, tensor.dtype, shape=tensor.shape, name=tensor.name, base_dir=target.parent
    )
