#!/bin/sh
# Kneron's six steps, with each result checked, and on images that calibration has not seen.
#     kneron.sh FOLDER [POINTS_OF_TOP1_ALLOWED]
set -eu
cd "$1"
data="channels_last.npz --channels-last"

# 1. Estimate the speed on the target.
bittrue estimate model.onnx --target kneron
# 2. Simulate in float.
bittrue run model.onnx --input $data --limit 8 -o float.npz
# 3. Quantize from four images on six threads, with power-of-two scales.
bittrue quantize model.onnx --calib calib --limit 4 --threads 6 --preprocess recipe.toml --target kneron \
    -o fixed.onnx
# 4. Simulate in fixed point, and compare with float.
bittrue run fixed.onnx --engine simulator --input $data --limit 8 -o fixed.npz
bittrue compare fixed.npz float.npz --min-cosine 0.98 --min-euclidean 0.8 --min-sqnr 14
# 5. Compile several models into one file.
cat > models.toml <<END
model = [
    { path = "fixed.onnx", name = "clothes", id = 32769, version = "0001" },
    { path = "background.onnx", name = "background", id = 32770, version = "0001" },
]
END
bittrue compile models.toml -o models.btm
# 6. Run that file as a device would: it must equal step 4, and keep the accuracy.
bittrue verify models.btm --model clothes --input $data --limit 8 --reference fixed.npz
bittrue eval models.btm $data --model clothes --baseline model.onnx --max-drop "${2:-3}" --no-diagnose
