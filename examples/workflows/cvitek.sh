#!/bin/sh
# CVITEK's workflow: run a compiled model on the first array of an .npz, and check every tensor for equality.
#     cvitek.sh FOLDER
set -eu
cd "$1"

# The batch size, and the scale that the input is quantized with.
bittrue inspect int8.btm
bittrue verify int8.btm --input input.npz --reference int8.npz --junit int8.xml
# This reference holds bf16 as uint16.
bittrue verify bf16.btm --input input.npz --reference bf16.npz --junit bf16.xml
