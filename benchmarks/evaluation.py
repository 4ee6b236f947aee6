"""`bittrue eval` on ResNet-18 from JPEG files: its speed beside a plain loop, and its memory.

    python benchmarks/evaluation.py speed|memory

Each figure is of a whole process, start-up included. The plain loop is what people write by hand: Pillow
and ONNX Runtime's default INT8, on one thread. `eval` runs with its defaults, diagnosis included.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from process import measure

PLAIN_LOOP = """
import pathlib, sys, numpy as np, onnxruntime
from PIL import Image
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, listed = onnxruntime.InferenceSession(sys.argv[1], options), pathlib.Path(sys.argv[2])
mean, std, hits = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375]), []
for line in listed.read_text().splitlines():
    path, label = line.split()
    image = Image.open(listed.parent / path).convert("RGB").resize((227, 227), Image.Resampling.BICUBIC)
    x = (np.asarray(image.crop((2, 2, 226, 226)), np.float32) - mean) / std
    hits.append(session.run(None, {"input": x.transpose(2, 0, 1)[None]})[0].argmax() == int(label))
print(np.mean(hits))
"""
# In a child, since a process inherits its parent's peak memory.
PREPARE = """
import peers
name = "resnet18"
print(peers.ours(name), peers.build(name, "ort-fast"), peers.evaluation_path(name), sep="\\n")
"""
EVAL = ("-m", "bittrue.cli", "eval")
ROUNDS = 3


def speed(model: Path, peer: Path, listed: Path) -> None:
    for _ in range(ROUNDS):
        (plain, _), (ours, _) = measure("-c", PLAIN_LOOP, peer, listed), measure(*EVAL, model, listed)
        print(f"plain loop {plain:.1f} s, eval {ours:.1f} s: {plain / ours:.2f} times as fast", flush=True)


def memory(model: Path, _: Path, listed: Path) -> None:
    lines = [f"{listed.parent}/{line}\n" for line in listed.read_text().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        (tenfold := Path(scratch, "tenfold.txt")).write_text("".join(lines * 10))
        (_, small), (_, large) = measure(*EVAL, model, listed), measure(*EVAL, model, tenfold)
    print(f"{small:.0f} MB for {len(lines)}, {large:.0f} MB for {10 * len(lines)}: {large / small:.2f} times")


if __name__ == "__main__":
    if sys.argv[1:] not in (["speed"], ["memory"]):
        sys.exit(__doc__)
    paths = subprocess.check_output([sys.executable, "-c", PREPARE], cwd=Path(__file__).parent, text=True)
    {"speed": speed, "memory": memory}[sys.argv[1]](*map(Path, paths.splitlines()[-3:]))
