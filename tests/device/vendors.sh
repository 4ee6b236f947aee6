#!/bin/bash
# Installs Paddle Lite, MindSpore Lite, TFLite Micro, QNN, RKNN and the converters under build/vendors, each on
# the Python that it needs, and converts the example model for test_vendors.py. Set PYTHON37, PYTHON310,
# PYTHON311 and PYTHON312 if those Pythons are neither on PATH nor in pyenv.
set -euo pipefail
cd "$(dirname "$0")/../.."
root=$PWD
mkdir -p build/vendors
cd build/vendors

environment() { # FOLDER VERSION PACKAGE...
    local folder=$1 version=$2 setting=PYTHON${2/./}
    shift 2
    [ -e "$folder/ready" ] && return
    PYENV_VERSION=$version "${!setting:-python$version}" -m venv "$folder"
    "$folder/bin/pip" install --quiet --no-compile "$@"
    touch "$folder/ready"
}

environment mindspore 3.7 mindspore-lite==2.0.0 numpy
environment paddlelite 3.10 paddlelite==2.13rc0 x2paddle paddlepaddle==2.6.2 'numpy<2' 'onnx<1.17' six requests packaging
environment tflite-micro 3.11 --pre tflite-micro
environment qnn 3.12 onnxruntime-qnn
environment rknn 3.11 -r "$root/src/bittrue/engines/workers/rknn.txt"
rknn/bin/pip install --quiet --no-compile --no-deps rknn-toolkit2==2.5.0
environment onnx2tf 3.12 onnx2tf
environment quantizer 3.12 ai-edge-quantizer pillow

cp "$root/examples/fashion_mnist/model.onnx" model.onnx

mindspore/bin/python - <<'END'
import mindspore_lite as lite
converter = lite.Converter()
converter.save_type = lite.ModelType.MINDIR_LITE
converter.convert(lite.FmkType.ONNX, "model.onnx", "model")
END

paddlelite/bin/python - <<'END'
import onnx
model = onnx.load("model.onnx")
for node in model.graph.node:  # x2paddle predates ReduceMean with its axes as an input
    if node.op_type == "ReduceMean":
        node.op_type = "GlobalAveragePool"
        del node.input[1:], node.attribute[:]
model.opset_import[0].version, model.ir_version = 15, 8
onnx.save(model, "older.onnx")
END
paddlelite/bin/x2paddle --framework onnx --model older.onnx --save_dir paddle --disable_feedback True
PATH=$PWD/paddlelite/bin:$PATH paddle_lite_opt --model_dir paddle/inference_model --valid_targets x86 --optimize_out model

# The LiteRT files are small, and are kept in the repository so that every test run has them.
PATH=$PWD/onnx2tf/bin:$PATH onnx2tf -i model.onnx -o litert >onnx2tf.log 2>&1
quantizer/bin/python - "$root/examples/fashion_mnist/calib" <<'END'
import sys
from pathlib import Path
import numpy as np
from ai_edge_quantizer import quantizer, recipe
from PIL import Image
pixels = [np.float32(Image.open(path)) for path in sorted(Path(sys.argv[1]).iterdir())]
job = quantizer.Quantizer("litert/model_float32.tflite", recipe.static_wi8_ai8())
ranges = job.calibrate({"serving_default": [{"image": (x[None, :, :, None] - 73) / 90} for x in pixels]})
Path("int8.tflite").write_bytes(job.quantize(ranges).quantized_model)
END
cp litert/model_float32.tflite "$root/examples/tflite/model.tflite"
cp int8.tflite "$root/tests/device/int8.tflite"
