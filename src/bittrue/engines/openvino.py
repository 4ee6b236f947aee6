"""OpenVINO on the CPU, for an .xml model or an ONNX file."""

import sys
from typing import Any

from bittrue.engines import vendor
from bittrue.engines.base import Engine, EngineOptions, TensorInfo, Tensors
from bittrue.errors import RunTimeoutError
from bittrue.files import StrPath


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
        self._source = source
        with vendor.blaming(source, "OpenVINO"):
            model = core.read_model(str(source))
            declared = {
                port.any_name: [size.get_length() if size.is_static else -1 for size in port.partial_shape]
                for port in model.inputs
            }
            model.reshape(vendor.fix_shapes(declared, options))
            # Without the hint, a CPU that has bf16 would use it unasked.
            settings = {"INFERENCE_NUM_THREADS": options.threads, "INFERENCE_PRECISION_HINT": "f32"}
            compiled = core.compile_model(model, "CPU", settings)
            self.inputs = [_describe(port, f"input{i}") for i, port in enumerate(compiled.inputs)]
            self.outputs = [_describe(port, f"output{i}") for i, port in enumerate(compiled.outputs)]
            self._request = compiled.create_infer_request()

    def run(self, feeds: Tensors, out: Tensors, *, raw: bool, timeout: float | None) -> Tensors:
        arrays = [feeds[info.name] for info in self.inputs]
        with vendor.blaming(self._source, "OpenVINO"):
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


def _describe(port: Any, fallback: str) -> TensorInfo:
    return TensorInfo(
        port.any_name if port.names else fallback, tuple(port.shape), port.element_type.to_dtype()
    )
