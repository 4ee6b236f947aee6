"""Compile every model of a folder in every precision, and check the results.

    python benchmarks/every_model.py MODELS IMAGES [NAME...]

MODELS holds NAME.onnx with its recipe NAME.toml, and IMAGES is a folder of pictures. A model without a
recipe gets random inputs. Each cell is the lowest SQNR in dB of any output against ONNX Runtime's on the
original model. The exit status is 1 if any output byte differs between the simulator and a kernel set, or
if fp32 is under 70 dB.
"""

import sys
from pathlib import Path

import numpy as np
import onnx

import bittrue
from bittrue.data import Recipe, open_dataset
from bittrue.engines.native import isas
from bittrue.graph.session import plain_session

PRECISIONS = ("fp32", "bf16", "int16", "int8")
SAMPLES = 9  # the first is the test, and the rest calibrate


def dynamic_shapes(model, recipe):
    """The size of a dynamic picture input comes from its recipe."""
    port = model.graph.input[0]
    if any(axis.dim_value < 1 for axis in port.type.tensor_type.shape.dim[1:]):
        return {port.name: (1, 3, *recipe.resize)}
    return None


def sqnr(actual, expected):
    signal, noise = (np.sum(np.square(x, dtype=float)) for x in (expected, actual.astype(float) - expected))
    return 10 * np.log10(signal / noise) if noise else np.inf


def check(path, images):
    """Yield a cell for each precision, and whether it passes."""
    model = onnx.load(path)
    recipe = Recipe.load(path.with_suffix(".toml")) if path.with_suffix(".toml").exists() else None
    shapes = dynamic_shapes(model, recipe)
    as_it_comes = bittrue.compile(path, shapes=shapes)
    inputs = bittrue.Runner(as_it_comes).inputs
    if recipe:
        feeds, *calibration = (s.feeds for s in open_dataset(images, inputs, recipe=recipe, limit=SAMPLES))
    else:
        random = np.random.default_rng(0)
        feeds, *calibration = (
            {info.name: random.standard_normal(info.shape, np.float32) for info in inputs}
            for _ in range(SAMPLES)
        )
    expected = plain_session(model).run(None, feeds)
    is_quantized = any(node.op_type == "DequantizeLinear" for node in model.graph.node)
    for precision in PRECISIONS:
        if is_quantized and precision != "int8":
            yield "", True
            continue
        artifact = as_it_comes
        if not is_quantized and precision != "fp32":
            artifact = bittrue.compile(path, calibration, shapes=shapes, precision=precision, effort="fast")
        simulated = bittrue.Runner(artifact, "simulator").run(feeds)
        runs = [bittrue.Runner(artifact, isa=isa, threads=2).run(feeds) for isa in isas()]
        same = all(run[name].tobytes() == simulated[name].tobytes() for run in runs for name in simulated)
        lowest = min(
            sqnr(simulated[port.name], want) for port, want in zip(model.graph.output, expected, strict=True)
        )
        yield (
            f"{lowest:.0f}" + ("" if same else " BYTES DIFFER"),
            same and (precision != "fp32" or lowest >= 70),
        )


def main():
    folder, images, *names = sys.argv[1:]
    print(f"| Model | {' | '.join(PRECISIONS)} |\n|---|{'--:|' * len(PRECISIONS)}")
    failed = False
    for path in sorted(Path(folder).glob("*.onnx")):
        if path.stem in names or not names:
            cells, passes = zip(*check(path, images), strict=True)
            print(f"| {path.stem} | {' | '.join(cells)} |", flush=True)
            failed |= not all(passes)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
