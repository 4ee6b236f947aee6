"""Published .tflite files, compiled as they stand, beside LiteRT with XNNPACK.

python benchmarks/tflite.py [FILE...]    by default, those in models/tflite of BITTRUE_SHARED
"""

import argparse
import os
import statistics
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from runtimes import Calls, heading, litert, race, row

import bittrue

SHARED = Path(os.environ.get("BITTRUE_SHARED", "."))


def feeds_for(runner: bittrue.Runner) -> dict:
    """A photograph for an image, since the time that zeros save depends on it, and otherwise noise."""
    feeds, photograph = {}, min((SHARED / "data/coco/val").glob("*.jpg"))
    for info in runner.inputs:
        levels = np.random.default_rng(0).uniform(0, 255, info.shape)
        if len(info.shape) == 4 and info.shape[3] == 3:
            levels[:] = Image.open(photograph).convert("RGB").resize(info.shape[2:0:-1])
        if info.stored_dtype is not None:
            limits = np.iinfo(info.stored_dtype)
            levels = info.dequantize(np.rint(levels / 255 * (limits.max - limits.min) + limits.min))
        elif info.dtype.kind == "f":
            levels /= 255
        feeds[info.name] = levels.astype(info.dtype)
    return feeds


def calls(path: Path, artifact: bittrue.Artifact, threads: int) -> Calls:
    """bittrue takes and gives floats, and LiteRT is spared that."""
    runner = bittrue.Runner(artifact, threads=threads)
    feeds = feeds_for(runner)
    return {"bittrue": partial(runner.run, feeds), "LiteRT": litert(path, threads, feeds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    files = options.files or sorted((SHARED / "models/tflite").glob("*.tflite"))
    artifacts = {path: bittrue.compile(path) for path in files}
    for threads in options.threads:
        row(heading(threads), "bittrue", "LiteRT", "Ratio (quartiles)", header=True)
        ratios = []
        for path, artifact in artifacts.items():
            result = race(calls(path, artifact, threads), options.rounds)
            row(path.stem, result.ms("bittrue"), result.ms("LiteRT"), str(result))
            ratios.append(result.ratio)
        row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main()
