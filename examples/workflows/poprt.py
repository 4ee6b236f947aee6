"""Graphcore PopRT's workflow: compile in float, fill our own arrays, and score a list of images.

python poprt.py MODEL.onnx OUTPUT_NAME LIST.txt RECIPE.toml LEAST_TOP1
"""

import sys
import time

import numpy as np

import bittrue
from bittrue.data import open_dataset

model, output, listing, recipe, least = sys.argv[1:]
runner = bittrue.Runner(bittrue.compile(model, outputs=[output]))
for port in (*runner.inputs, *runner.outputs):
    print(port.name, port.shape, port.dtype)
results = {port.name: np.empty(port.shape, port.dtype) for port in runner.outputs}

hits = []
for sample in open_dataset(listing, runner.inputs, recipe=recipe):
    start = time.perf_counter()  # the inference alone, and not the decoding between two
    runner.run(sample.feeds, out=results, timeout=5.0)
    milliseconds = (time.perf_counter() - start) * 1e3
    best = np.argsort(-results[output].ravel(), kind="stable")[:5].tolist()
    print(f"{sample.name}: {milliseconds:.2f} ms, top five {best}")
    hits.append((sample.label == best[0], sample.label in best))

top1, top5 = np.mean(hits, axis=0)
print(f"top-1 {top1:.1%}, top-5 {top5:.1%}")
sys.exit(0 if top1 >= float(least) else f"FAIL: top-1 is under {float(least):.1%}")
