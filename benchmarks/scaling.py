"""How compile time and memory grow with the number of layers.

python benchmarks/scaling.py [LAYERS...]
"""

import multiprocessing
import resource
import sys
import time

import numpy as np
import onnx

import bittrue

CHANNELS, SIDE = 8, 8


def deep_model(layers):
    """Residual blocks, each with a BatchNormalization to fold and a Reshape by shape arithmetic."""
    random, lines, weights = np.random.default_rng(0), [], {}
    for i in range(layers):
        weights[f"w{i}"] = random.normal(0, 0.02, (CHANNELS, CHANNELS, 3, 3))
        weights[f"g{i}"] = random.uniform(0.5, 1, CHANNELS)
        lines.append(
            f"c{i} = Conv<pads=[1,1,1,1]>(x{i}, w{i}) n{i} = BatchNormalization(c{i}, g{i}, o, o, g{i}) "
            f"a{i} = Add(n{i}, x{i}) s{i} = Shape(a{i}) r{i} = Reshape(a{i}, s{i}) "
            f"x{i + 1} = Clip(r{i}, low, high)"
        )
    weights |= {"o": np.zeros(CHANNELS), "low": 0, "high": 6}
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> '
        f"deep (float[1,{CHANNELS},{SIDE},{SIDE}] x0) => (float[] x{layers}) {{ {' '.join(lines)} }}"
    )
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(values, np.float32), name))
    return model


def measure(layers, precision):
    """CPU seconds and added peak megabytes, once the libraries have loaded."""
    samples = np.random.default_rng(1).standard_normal((8, CHANNELS, SIDE, SIDE), np.float32)
    options = {"calibration": samples, "effort": "fast"} if precision == "int8" else {}
    bittrue.compile(deep_model(2), **options)
    model = deep_model(layers)
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    bittrue.compile(model, **options).to_bytes()
    return time.process_time() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main():
    print("| Precision | Layers | CPU seconds | Added peak MB | ms a layer | KB a layer |")
    print("|---|--:|--:|--:|--:|--:|")
    for precision in ("fp32", "int8"):
        for layers in map(int, sys.argv[1:] or (500, 5000)):
            with multiprocessing.get_context("spawn").Pool(1) as fresh_process:
                seconds, megabytes = fresh_process.apply(measure, (layers, precision))
            each = f"{1000 * seconds / layers:.1f} | {1024 * megabytes / layers:.0f}"
            print(f"| {precision} | {layers:,} | {seconds:.1f} | {megabytes:.0f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
