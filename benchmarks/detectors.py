"""Score and speed of detectors and a segmenter, beside the peers', all calibrated on the same COCO images.

    python benchmarks/detectors.py [MODEL...] [--threads 1 2] [--rounds 15]

The score is mAP, or mIoU for the segmenter, in points. Times are taken as in speed.py, on the same files.
"""

import argparse

import numpy as np
import peers
import speed
from runtimes import row

import bittrue
from bittrue.program import Artifact, ops

MODELS = {
    "yolox_nano": "coco/val.json",
    "picodet_s_320": "coco/val.json",
    "yolov8n_coco": "coco/val.json",
    "deeplab_v3": "voc/list.txt",
}
PEERS = ("ort-fast", "openvino")


def score(name, tool):
    """Those of the float model and the peers are kept between runs."""
    task, kept = f"tasks/{name}", peers.CACHE / "tasks" / f"{name}.{tool}.score"
    if tool != "bittrue" and kept.exists():
        return float(kept.read_text())
    builders = {"float": peers.model_path, "bittrue": peers.ours}
    model = builders[tool](task) if tool in builders else peers.build(task, tool)
    data = peers.SHARED / "data" / MODELS[name]
    points = 100 * bittrue.evaluate(model, data, preprocess=peers.recipe_path(task), diagnose=False).value
    kept.parent.mkdir(parents=True, exist_ok=True)
    kept.write_text(str(points))
    return points


def share_in_int8(name):
    layers = Artifact.load(peers.ours(f"tasks/{name}")).select().ops
    bytewise = sum(op.macs for op in layers if isinstance(op, ops.Conv) and op.x.dtype == np.uint8)
    return bytewise / sum(op.macs for op in layers)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()

    tools = ("float", "bittrue", *PEERS)
    row("Score", *tools, "Our multiplies in int8", header=True)
    for name in args.models:
        row(name, *(f"{score(name, tool):.2f}" for tool in tools), f"{share_in_int8(name):.0%}")

    for threads in args.threads:
        speed.table([f"tasks/{name}" for name in args.models], threads, args.rounds)


if __name__ == "__main__":
    main()
