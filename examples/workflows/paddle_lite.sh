#!/bin/sh
# Paddle Lite's workflow: int8 where it can be, then time and accuracy on the device, with no Python there.
#     paddle_lite.sh FOLDER
set -eu
cd "$1"

bittrue compile model.onnx --calib calib --preprocess recipe.toml -o paddle.btm

# On the device. The files are 0, 1, ... 499: each a float32 tensor, and then an int32 label.
bittrue-run paddle.btm --threads 2 --cores big --warmup 10 --repeat 100
bittrue-run paddle.btm --threads 2 --cores big --eval paddle
