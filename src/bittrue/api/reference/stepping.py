"""Running a model in ONNX Runtime so that its nodes read an artifact's tensors in place of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.extents import padded
from bittrue.engines import TensorInfo, Tensors
from bittrue.graph.edit import IR_VERSION, Array
from bittrue.graph.editor import Editor
from bittrue.graph.session import open_session

_ROUNDINGS = ("Cast", "QuantizeLinear")


@dataclass(frozen=True)
class Held:
    """The artifact's form of one of the reference's tensors."""

    info: TensorInfo
    dtype: np.dtype[Any]  # the reference's

    @property
    def is_rounded(self) -> bool:
        """Whether the artifact has only the rounded values of what the reference has whole."""
        return self.dtype.kind == "f" and (self.info.scale is not None or self.info.dtype.kind == "V")

    def value(self, stored: Tensors) -> Array:
        """As the reference would hold it."""
        x = stored[self.info.name]
        if self._shift is None:
            return self.info.dequantize(x).astype(self.dtype)
        return (x.astype(np.int32) + self._shift).astype(self.dtype)

    def pair(self, stored: Tensors, expected: Array) -> tuple[Array, Array]:
        """The real values of the artifact's tensor, and of `expected`."""
        if self._shift is not None:
            expected = self.info.dequantize(expected.astype(np.int32) - self._shift)
        return self.info.dequantize(stored[self.info.name]), expected

    @property
    def _shift(self) -> int | None:
        """From the artifact's integers to the reference's, if both are quantized."""
        if self.info.stored_dtype is None or self.info.scale is None or self.dtype.kind not in "iu":
            return None
        return int(np.iinfo(self.dtype).min - np.iinfo(self.info.stored_dtype).min)


def held_tensors(reference: Tensors, imported: ir.Model, tensors: Sequence[TensorInfo]) -> dict[str, Held]:
    """The tensors that both sides have, by the reference's names and in its order."""
    ours = {info.name: info for info in tensors}
    for node in imported.graph:
        if (shape := node.outputs[0].shape) is not None and shape.is_dynamic():  # only we hold it whole
            ours.pop(str(node.outputs[0].name), None)
        # The result of a QLinear operator goes by the name of a float tensor that the file does not have.
        source = node.inputs[0] if node.op_type == "QuantizeLinear" else None
        if source is not None and source.name in ours and source.name not in reference:
            ours.setdefault(str(node.outputs[0].name), ours[source.name])
    return {
        name: Held(ours[name], x.dtype)
        for name, x in reference.items()
        if name in ours and ours[name].shape == x.shape and (x.dtype.kind in "fb" or _is_alike(ours[name], x))
    }


def _is_alike(info: TensorInfo, integers: Array) -> bool:
    stored = info.stored_dtype if info.scale is not None else None
    return info.dtype == integers.dtype if stored is None else stored.itemsize == integers.itemsize


def rounds(model: ir.Model, tensors: Tensors) -> bool:
    """Whether some node computes in, or rounds to, fewer bits than float32 has."""
    casts = (node.attributes.get_int("to") for node in model.graph if node.op_type == "Cast")
    return ir.DataType.BFLOAT16 in casts or any(x.itemsize < 4 and x.dtype != bool for x in tensors.values())


def open_reference(
    model: ir.Model,
    names: Sequence[str],
    capacities: Mapping[str, Sequence[int]],
    held: Mapping[str, Held] | None = None,
) -> Callable[..., Tensors]:
    """A function from the feeds, and with `held` the artifact's stored tensors, to the tensors `names`.

    Those whose size depends on the data are padded to their `capacities`.
    """
    model, given = model.clone(), {}
    editor = Editor(model.graph)
    for value in [value for node in model.graph for value in node.outputs]:
        own = None if value.name in capacities else (held or {}).get(str(value.name))
        readers = [use.node.op_type for use in value.uses()]
        if own and readers and not (own.is_rounded and (len(readers) > 1 or readers[0] not in _ROUNDINGS)):
            port = ir.val(
                editor.fresh(f"{value.name}.given"), ir.DataType.from_numpy(own.dtype), own.info.shape
            )
            for reader, index in list(value.uses()):
                reader.replace_input_with(index, port)
            model.graph.inputs.append(port)
            given[str(port.name)] = own
    proto = ir.to_proto(model)
    proto.ir_version = min(proto.ir_version, IR_VERSION)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = open_session(proto, "written")
    inputs, outputs = [i.name for i in session.get_inputs()], [o.name for o in session.get_outputs()]

    def run(feeds: Tensors, stored: Tensors | None = None) -> Tensors:
        feeds = feeds | {name: own.value(stored or {}) for name, own in given.items()}
        try:
            results = session.run(outputs, {name: feeds[name] for name in inputs})
        except Exception as error:  # its exceptions share no other base
            raise BittrueError(f"onnxruntime could not run it: {error}") from error
        arrays = {name: x for name, x in zip(outputs, results, strict=True) if isinstance(x, np.ndarray)}
        return {name: padded(x, capacities.get(name, ())) for name, x in arrays.items()}

    return run
