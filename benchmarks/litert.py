"""Converts models to LiteRT's INT8, so that benchmarks/speed.py races XNNPACK too.

    python benchmarks/litert.py MODEL...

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
from ai_edge_litert.interpreter import Interpreter
from ai_edge_quantizer import quantizer, recipe
model = "litert/model_float32.tflite"
((name, port),) = Interpreter(model).get_signature_runner().get_input_details().items()
samples = [x if x.shape == tuple(port["shape"]) else np.moveaxis(x, 1, -1) for x in np.load("samples.npy")]
job = quantizer.Quantizer(model, recipe.static_wi8_ai8())
ranges = job.calibrate({"serving_default": [{name: x} for x in samples]})
open("int8.tflite", "wb").write(job.quantize(ranges).quantized_model)
Interpreter("int8.tflite").allocate_tensors()
"""


def convert(name: str, folder: Path) -> None:
    shutil.copy(peers.prepared(name), folder / "model.onnx")  # onnx2tf overwrites its input
    dataset = peers.dataset(name, peers.calibration_path(name))
    np.save(folder / "samples.npy", [x for sample in dataset for x in sample.feeds.values()])
    path = os.pathsep.join([str(VENDORS / "onnx2tf" / "bin"), os.environ["PATH"]])
    options = {"cwd": folder, "env": os.environ | {"PATH": path}, "capture_output": True, "text": True}
    subprocess.run(["onnx2tf", "-i", "model.onnx", "-o", "litert"], check=True, **options)
    subprocess.run([VENDORS / "quantizer" / "bin" / "python", "-c", QUANTIZE], check=True, **options)
    shutil.move(folder / "int8.tflite", peers.CACHE / f"{name}.litert.tflite")


if __name__ == "__main__":
    for model_name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                convert(model_name, Path(scratch))
                print(f"{model_name}: converted", flush=True)
            except subprocess.CalledProcessError as error:
                print(f"{model_name}: does not convert:", *error.stderr.splitlines()[-1:], flush=True)
