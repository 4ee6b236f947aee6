#!/bin/sh
# MindSpore Lite's workflow: one model from memory, a runner on each thread, and a background class.
#     mindspore_lite.sh FOLDER
set -eu
cd "$1"

bittrue compile background.onnx --calib calib --preprocess recipe.toml -o mindspore.btm

# On the device. bittrue-example is runtime/examples/threads.c, and prints each file's class.
bittrue-example mindspore.btm 4 mindspore/*.bin > classes.txt
sort classes.txt | paste - labels.txt | awk '{ hits += $2 == $3 + 1 } END { printf "top-1 %.2f%%\n", 100 * hits / NR }'

# The same score with no program of your own, and with its interval.
bittrue-run mindspore.btm --eval mindspore/%05d.bin --labels labels.txt --label-offset 1
