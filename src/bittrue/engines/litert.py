"""LiteRT (TensorFlow Lite) with XNNPACK, for a .tflite model."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.core.facts import FACTS_KEY, RECIPE_KEY
from bittrue.core.files import StrPath, read_bytes
from bittrue.core.tflite import metadata
from bittrue.core.tflite.file import parse
from bittrue.engines import vendor
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors, unaliased
from bittrue.engines.locks import RunLock

Port = dict[str, Any]


class LiteRtEngine(Engine):
    """A quantized input or output appears as float32 with a stored type, as an artifact's does.

    An input that bittrue made channels-last or signed appears as in its ONNX model, so data fits both.
    Variables last from run to run where they do in a compiled model.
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
            try:
                stated = metadata.properties(file := parse(content))
            except BittrueError as error:
                raise BittrueError(f"{source}: {error}") from error
            self._create = partial(litert.Interpreter, model_content=content, num_threads=options.threads)
            self._interpreter = self._create()
            changed = metadata.changes(stated)
            self.recipe = stated.get(RECIPE_KEY, "") + stated.get(FACTS_KEY, "")
            self._moved, self._unsigned = changed.get("channels_last", ()), changed.get("uint8", ())
            ports = self._interpreter.get_input_details()
            self.aliases = self._aliases(ports + self._interpreter.get_output_details())
            given = unaliased(options.shapes or {}, self.aliases)
            given |= {name: [*x[:1], *x[2:], *x[1:2]] for name, x in given.items() if name in self._moved}
            options = replace(options, shapes=given)
            shapes = vendor.fix_shapes({p["name"]: p["shape_signature"].tolist() for p in ports}, options)
            self._shapes = {port["index"]: shapes[port["name"]] for port in ports}
            self._allocate()
        main = file.subgraphs[0]
        kept = main.kept_variables((options.state or {}).values())
        kept += {
            id(op.inputs[0]): op.outputs[0] for op in main.operators if op.code == "READ_VARIABLE"
        }.values()
        self.states = [TensorInfo(record.name, record.shape, np.dtype(np.float32)) for record in kept]
        self._forgets = not kept and any(op.is_whole_sequence for op in main.operators)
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
            if self._forgets:
                self._interpreter.reset_all_variables()
            self._interpreter.invoke()
            stored = zip(self.outputs, [self._interpreter.get_tensor(i) for i in self._targets], strict=True)
        return {info.name: array if raw else info.dequantize(array) for info, array in stored}

    def reset(self) -> None:
        if self.states:  # only a new interpreter forgets its resource variables
            with self._busy, vendor.reporting_errors(self._source, "LiteRT"):
                self._interpreter = self._create()
                self._allocate()

    def read_state(self) -> Tensors:
        if self.states:
            raise BittrueError("LiteRT does not show a model's state. Use --engine native.")
        return {}

    def restore_state(self, state: Tensors) -> None:
        self.read_state()

    def _allocate(self) -> None:
        for index, shape in self._shapes.items():
            self._interpreter.resize_tensor_input(index, shape)
        self._interpreter.allocate_tensors()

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
