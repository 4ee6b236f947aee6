"""OpenVINO on the CPU, for an .xml model or an ONNX file."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from bittrue import graph
from bittrue.core.errors import RunTimeoutError
from bittrue.core.facts import FACTS_KEY
from bittrue.core.files import StrPath, suffix_of
from bittrue.core.state import STATE_KEY, stored_pairs
from bittrue.engines import vendor
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors
from bittrue.engines.locks import RunLock
from bittrue.engines.onnxruntime import settled_recipe
from bittrue.graph.dataflow import table_rows


def import_openvino() -> Any:
    """Import it without the usage report that a plain import sends."""
    # While this entry is None the module can't be imported, and OpenVINO keeps its silent stand-in.
    hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        return vendor.import_extra("openvino", "openvino")
    finally:
        if hidden:
            sys.modules.pop("openvino_telemetry", None)


class OpenVinoEngine(Engine):
    def __init__(self, source: StrPath, options: EngineOptions) -> None:
        vendor.refuse_options("openvino", options, "isa", "all_tensors", "model", "outputs")
        core = import_openvino().Core()
        self._source, self._busy = source, RunLock(fragile=True)
        with vendor.reporting_errors(source, "OpenVINO"):
            model = core.read_model(str(source))
            metadata = {  # an .xml file keeps that of the ONNX file that it came from
                key: model.get_rt_info(["framework", key]).astype(str)
                for key in (STATE_KEY, graph.RECIPE_KEY, FACTS_KEY)
                if model.has_rt_info(["framework", key])
            }
            # Compiling gives each tensor the names of all that were fused into it.
            inputs, outputs = _names(model.inputs, "input"), _names(model.outputs, "output")
            declared = {
                name: [size.get_length() if size.is_static else -1 for size in port.partial_shape]
                for name, port in zip(inputs, model.inputs, strict=True)
            }
            model.reshape(dict(enumerate(vendor.fix_shapes(declared, options).values())))
            # Without the hint, a CPU that has bf16 would use it unasked.
            settings = {"INFERENCE_NUM_THREADS": options.threads, "INFERENCE_PRECISION_HINT": "f32"}
            compiled = core.compile_model(model, "CPU", settings)
            self.inputs = list(map(_describe, inputs, compiled.inputs))
            self.outputs = list(map(_describe, outputs, compiled.outputs))
            self._request = compiled.create_infer_request()
        self.pairs = stored_pairs(metadata) if options.state is None else {}
        self.recipe = metadata.get(graph.RECIPE_KEY, "") + metadata.get(FACTS_KEY, "")
        if suffix_of(source) == ".onnx":
            written, shapes = graph.as_stored(source), {info.name: info.shape for info in self.inputs}
            for value in written.graph.inputs:
                value.shape = ir.Shape(shapes[value.name]) if value.name in shapes else value.shape
            self.recipe, self.tables = settled_recipe(written, Path(source)), table_rows(written.graph)

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        arrays = [feeds[info.name] for info in self.inputs]
        with self._busy, vendor.reporting_errors(self._source, "OpenVINO"):
            if timeout is None:
                self._request.infer(arrays, share_inputs=True, share_outputs=True)
            else:
                self._run_within(arrays, timeout)
            tensors = zip(self.outputs, self._request.output_tensors, strict=True)
            return {info.name: tensor.data.copy() for info, tensor in tensors}

    def _run_within(self, arrays: list[Any], timeout: float) -> None:
        self._request.start_async(arrays)
        if not self._request.wait_for(int(timeout * 1000)):
            self._request.cancel()
            self._request = self._request.get_compiled_model().create_infer_request()
            raise RunTimeoutError(f"{self._source}: the run took over {timeout:g} s. Raise the timeout.")


def _names(ports: Sequence[Any], fallback: str) -> list[str]:
    """A port may have several names. Its node keeps the one that ONNX gave it."""
    names = []
    for index, port in enumerate(ports):
        own = port.node.friendly_name.removesuffix("/sink_port_0")
        names.append(own if own in port.names else port.any_name if port.names else f"{fallback}{index}")
    return names


def _describe(name: str, port: Any) -> TensorInfo:
    return TensorInfo(name, tuple(port.shape), port.element_type.to_dtype())
