"""LiteRT (TensorFlow Lite) with XNNPACK, for a .tflite model."""

from dataclasses import replace
from typing import Any

import numpy as np

from bittrue.core import facts
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes
from bittrue.engines import vendor
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors, unaliased
from bittrue.engines.locks import RunLock

Port = dict[str, Any]
RECIPE_ENTRY = "bittrue.recipe"  # in the file's metadata: the recipe and facts, as an artifact stores them


class LiteRtEngine(Engine):
    """A quantized input or output appears as float32 with a stored type, as an artifact's does.

    An input that bittrue made channels-last or signed appears as in its ONNX model, so data fits both.
    """

    def __init__(self, source: StrPath, options: EngineOptions) -> None:
        vendor.refuse_options("litert", options, "isa", "all_tensors", "model", "outputs")
        litert = vendor.import_extra("ai_edge_litert.interpreter", "litert")
        self._source, self._busy = source, RunLock(fragile=True)
        with vendor.reporting_errors(source, "LiteRT"):
            content = read_bytes(source)
            if b"ethos_u_command_stream" in content:
                raise BittrueError(
                    f"{source} is for an Ethos-U alone. Give the file that Vela compiled it from."
                )
            self._interpreter = litert.Interpreter(model_content=content, num_threads=options.threads)
            self.recipe = stored_recipe(content)
            changed = facts.split(self.recipe)[1].get("tflite", {})
            self._moved, self._unsigned = changed.get("channels_last", ()), changed.get("uint8", ())
            ports = self._interpreter.get_input_details()
            self.aliases = self._aliases(ports + self._interpreter.get_output_details())
            given = unaliased(options.shapes or {}, self.aliases)
            given |= {name: [*x[:1], *x[2:], *x[1:2]] for name, x in given.items() if name in self._moved}
            options = replace(options, shapes=given)
            shapes = vendor.fix_shapes({p["name"]: p["shape_signature"].tolist() for p in ports}, options)
            for port in ports:
                self._interpreter.resize_tensor_input(port["index"], shapes[port["name"]])
            self._interpreter.allocate_tensors()
        inputs, outputs = self._interpreter.get_input_details(), self._interpreter.get_output_details()
        self.inputs = [self._as_in_source(_describe(p)) for p in inputs]
        self.outputs = [_describe(p) for p in outputs]
        self._sources, self._targets = ([port["index"] for port in side] for side in (inputs, outputs))

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        vendor.refuse_timeout("litert", timeout)
        with self._busy, vendor.reporting_errors(self._source, "LiteRT"):
            for info, index in zip(self.inputs, self._sources, strict=True):
                array = _stored(info, feeds[info.name])
                if info.name in self._unsigned:
                    array = (array ^ np.uint8(128)).view(np.int8)
                if info.name in self._moved:
                    array = np.moveaxis(array, 1, -1).copy()
                self._interpreter.set_tensor(index, array)
            self._interpreter.invoke()
            stored = zip(self.outputs, [self._interpreter.get_tensor(i) for i in self._targets], strict=True)
        return {info.name: array if raw else info.dequantize(array) for info, array in stored}

    def _as_in_source(self, info: TensorInfo) -> TensorInfo:
        if info.name in self._moved:
            info = replace(info, shape=(*info.shape[:1], *info.shape[-1:], *info.shape[1:-1]))
        return TensorInfo(info.name, info.shape, np.dtype(np.uint8)) if info.name in self._unsigned else info

    def _aliases(self, ports: list[Port]) -> dict[str, str]:
        """A converter calls its tensors `serving_default_x:0`. The model's own names are in its signature."""
        if len(self._interpreter.get_signature_list()) != 1:
            return {}
        signature, names = self._interpreter.get_signature_runner(), {p["index"]: p["name"] for p in ports}
        own = signature.get_output_details() | signature.get_input_details()
        return {name: names[p["index"]] for name, p in own.items() if name not in names.values()}


def stored_recipe(content: bytes) -> str | None:
    model = vendor.import_extra("ai_edge_litert.schema_py_generated", "litert").Model.GetRootAs(content)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == RECIPE_ENTRY.encode() and (buffer := model.Buffers(entry.Buffer())).DataLength():
            return str(buffer.DataAsNumpy().tobytes().decode())
    return None


def _describe(port: Port) -> TensorInfo:
    name, shape, dtype = port["name"], tuple(port["shape"].tolist()), np.dtype(port["dtype"])
    scale, zero_point = port["quantization"]
    if not scale:
        return TensorInfo(name, shape, dtype)
    return TensorInfo(name, shape, np.dtype(np.float32), scale, zero_point, dtype)


def _stored(info: TensorInfo, array: Any) -> Any:
    if info.scale is None or info.stored_dtype is None or array.dtype == info.stored_dtype:
        return array
    limits = np.iinfo(info.stored_dtype)
    steps = np.rint(np.nan_to_num(array / np.float32(info.scale))) + np.float32(info.zero_point or 0)
    return steps.clip(limits.min, limits.max).astype(info.stored_dtype)
