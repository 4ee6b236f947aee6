"""A tiny model with state, and the same recurrence in NumPy."""

import numpy as np
import onnx
from graphs import parse

STATE = {"h_out": "h", "sum_out": "sum"}
WIDTH = 24
_RANDOM = np.random.default_rng(0)
W, U, V = (np.float32(_RANDOM.normal(0, 0.15, (WIDTH, n))) for n in (WIDTH, WIDTH, 5))


def recurrent(path, leak=0.5):
    """Its outputs are in another order than the runtime's."""
    text = """(float[1,24] x, float[1,24] h, float[1,5] sum)
        => (float[1,5] sum_out, float[1,5] y, float[1,24] h_out) {
        a = MatMul(x, W)  b = MatMul(h, U)  c = Add(a, b)  h_out = Tanh(c)
        d = MatMul(h_out, V)  kept = Mul(sum, leak)  sum_out = Add(kept, d)  y = Add(sum_out, sum)
    }"""
    onnx.save(parse(text, W=W, U=U, V=V, leak=np.float32(leak)), path)
    return path


def frames(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 1, WIDTH), np.float32)


def by_hand(stream, leak=0.5):
    h, total, results = np.zeros((1, WIDTH)), np.zeros((1, 5)), []
    for x in stream:
        h = np.tanh(x @ W + h @ U)
        before, total = total, total * leak + h @ V
        results.append(total + before)
    return np.array(results)


def streamed(runner, stream):
    return np.array([runner.run({"x": x})["y"] for x in stream])
