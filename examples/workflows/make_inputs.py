"""Writes the Fashion-MNIST example in the files that each vendor's script reads.

python examples/workflows/make_inputs.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

import bittrue

SOURCE = Path(__file__).parent.parent / "fashion_mnist"
COUNT = 500

folder = Path(sys.argv[1])
for name in ("images", "paddle", "mindspore"):
    (folder / name).mkdir(parents=True, exist_ok=True)
shutil.copytree(SOURCE / "calib", folder / "calib", dirs_exist_ok=True)
for name in ("model.onnx", "recipe.toml"):
    shutil.copy(SOURCE / name, folder)
with np.load(SOURCE / "test.npz") as test:
    images, labels = test["image"][:COUNT], test["labels"][:COUNT]

for index, (image, label) in enumerate(zip(images, labels, strict=True)):
    Image.fromarray(np.rint(image[0] * 90 + 73).astype(np.uint8)).save(folder / f"images/{index}.png")
    (folder / f"paddle/{index}").write_bytes(image.tobytes() + np.int32(label).tobytes())
    image.tofile(folder / f"mindspore/{index:05d}.bin")
(folder / "img.txt").write_text("".join(f"images/{i}.png {label}\n" for i, label in enumerate(labels)))
np.savetxt(folder / "labels.txt", labels, "%d")
np.savez(folder / "channels_last.npz", image=images.transpose(0, 2, 3, 1), labels=labels)
np.savez(folder / "input.npz", images[:4])

# The model with a background class in front, and with every score below zero.
model = onnx.load(SOURCE / "model.onnx")
tail = onnx.parser.parse_graph("""
    tail (float[1,10] scores) => (float[1,11] shifted) <float[1,1] never = {-100}, float drop = {100}> {
        wide = Concat<axis=1>(never, scores)
        shifted = Sub(wide, drop)
    }""")
model.graph.CopyFrom(onnx.compose.merge_graphs(model.graph, tail, [("scores", "scores")]))
onnx.save(model, folder / "background.onnx")

# CVITEK's script starts from a compiled model, and a reference dump of its tensors.
for precision in ("int8", "bf16"):
    options = {"preprocess": folder / "recipe.toml", "target": "cvitek", "effort": "fast", "batch": 4}
    artifact = bittrue.compile(folder / "model.onnx", folder / "calib", precision=precision, **options)
    path, reference = artifact.save(folder / f"{precision}.btm"), folder / f"{precision}.npz"
    bittrue.run(path, folder / "input.npz", reference, engine="simulator", all_tensors=True, raw=True)
