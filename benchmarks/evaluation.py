"""`bittrue eval` on ResNet-18 from JPEG files: its speed beside a plain loop, and its memory.

    python benchmarks/evaluation.py speed|memory [ARTIFACT]

Each figure is of a whole process, start-up included. The plain loop is what people write by hand: Pillow
and ONNX Runtime's default INT8, on one thread. `eval` runs with its defaults, diagnosis included.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PLAIN_LOOP = """
import pathlib, sys, numpy as np, onnxruntime
from PIL import Image
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session, listed = onnxruntime.InferenceSession(sys.argv[1], options), pathlib.Path(sys.argv[2])
mean, std, hits = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375]), []
for line in listed.read_text().splitlines():
    path, label = line.split()
    picture = Image.open(listed.parent / path).convert("RGB").resize((227, 227), Image.Resampling.BICUBIC)
    x = (np.asarray(picture.crop((2, 2, 226, 226)), np.float32) - mean) / std
    hits.append(session.run(None, {"input": x.transpose(2, 0, 1)[None]})[0].argmax() == int(label))
print(np.mean(hits))
"""
# In a child, since a process inherits its parent's peak memory.
PREPARE = """
import sys, bittrue, peers
if not peers.Path(sys.argv[1]).exists():
    model, calibration = peers.model_path("resnet18"), peers.calibration_path("resnet18")
    bittrue.compile(model, calibration, preprocess=peers.recipe_path("resnet18")).save(sys.argv[1])
print(peers.build("resnet18", "ort-fast"), peers.evaluation_path("resnet18"), sep="\\n")
"""
EVAL = ("-m", "bittrue.cli", "eval")


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of Python with these arguments."""
    start = time.perf_counter()
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=environment
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3


def main(what: str, artifact: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(artifact).resolve() if artifact else Path(scratch, "resnet18.btm")
        prepared = subprocess.check_output(
            [sys.executable, "-c", PREPARE, model], cwd=Path(__file__).parent, text=True
        )
        peer, listed = map(Path, prepared.splitlines()[-2:])
        lines = [f"{listed.parent}/{line}\n" for line in listed.read_text().splitlines()]
        if what == "speed":
            (plain, _), (ours, _) = measure("-c", PLAIN_LOOP, peer, listed), measure(*EVAL, model, listed)
            print(f"{len(lines)} pictures: plain loop {plain:.1f} s, eval {ours:.1f} s: {plain / ours:.2f}x")
        else:
            (tenfold := Path(scratch, "tenfold.txt")).write_text("".join(lines * 10))
            (_, small), (_, large) = measure(*EVAL, model, listed), measure(*EVAL, model, tenfold)
            print(
                f"{small:.0f} MB for {len(lines)}, {large:.0f} MB for {10 * len(lines)}: {large / small:.2f}x"
            )


if __name__ == "__main__":
    if sys.argv[1:2] not in (["speed"], ["memory"]):
        sys.exit(__doc__)
    main(*sys.argv[1:])
