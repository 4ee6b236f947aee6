"""Converts models with onnx2tf and ai-edge-quantizer, the peer of our TFLite files in npu.py.

    python benchmarks/litert_peer.py MODEL...

It uses the converters that `make test-vendors` installs. A model that they refuse is named and left out.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import peers

VENDORS = peers.ROOT / "build" / "vendors"
QUANTIZE = """
import sys, numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils
from ai_edge_quantizer import quantizer, recipe
model = "litert/model_float32.tflite"
content = flatbuffer_utils.read_model(model)
for op in content.subgraphs[0].operators:  # the quantizer crashes unless the value that pads is a scalar
    if content.operatorCodes[op.opcodeIndex].builtinCode == schema.BuiltinOperator.PADV2:
        value = content.subgraphs[0].tensors[op.inputs[2]]
        value.shape, value.shapeSignature = [], None
flatbuffer_utils.write_model(content, model)
((name, port),) = Interpreter(model).get_signature_runner().get_input_details().items()
samples = [x if x.shape == tuple(port["shape"]) else np.moveaxis(x, 1, -1) for x in np.load("samples.npy")]
job = quantizer.Quantizer(model, recipe.static_wi8_ai8())
ranges = job.calibrate({"serving_default": [{name: x} for x in samples]})
open("int8.tflite", "wb").write(job.quantize(ranges).quantized_model)
Interpreter("int8.tflite").allocate_tensors()
"""


def converted(name: str) -> Path:
    """The model by onnx2tf and ai-edge-quantizer. Raises CalledProcessError if either refuses it."""
    target = peers.CACHE / f"{name}.litert.tflite"
    if target.exists():
        return target
    dataset = peers.dataset(name, peers.calibration_path(name))
    (port,) = dataset.feeder.inputs
    layout = ["-kat", port.name] if port.shape[-1] <= 4 else []  # it is channels-last already
    path = os.pathsep.join([str(VENDORS / "onnx2tf" / "bin"), os.environ["PATH"]])
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copy(peers.prepared(name), folder / "model.onnx")  # onnx2tf overwrites its input
        np.save(folder / "samples.npy", [sample.feeds[port.name] for sample in dataset])
        options = {"cwd": folder, "env": os.environ | {"PATH": path}, "capture_output": True, "text": True}
        subprocess.run(["onnx2tf", "-i", "model.onnx", "-o", "litert", *layout], check=True, **options)
        subprocess.run([VENDORS / "quantizer" / "bin" / "python", "-c", QUANTIZE], check=True, **options)
        shutil.move(folder / "int8.tflite", target)
    return target


if __name__ == "__main__":
    for model_name in sys.argv[1:]:
        try:
            print(converted(model_name), flush=True)
        except subprocess.CalledProcessError as error:
            print(f"{model_name}: does not convert:", *error.stderr.splitlines()[-1:], flush=True)
