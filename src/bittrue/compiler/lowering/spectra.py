"""DFT and STFT, as products with small constant matrices.

A length of n1 · n2 is n2 transforms of n1 values, a turn of each result, and n1 transforms of n2 values
(Cooley and Tukey). Stages of up to 64 suit the tuned products better than butterflies would.
Here a signal is (rows, parts, n), where the parts are the real one and perhaps the imaginary one.
"""

import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from bittrue.compiler import layout
from bittrue.compiler.formula import Read, read
from bittrue.compiler.lowering.builder import Builder, UnsupportedError, lowers, required
from bittrue.compiler.lowering.moves import join, resized
from bittrue.compiler.lowering.products import times_constant
from bittrue.compiler.lowering.weights import Weights
from bittrue.graph import edit
from bittrue.graph.edit import Array
from bittrue.program import View, constant
from bittrue.program.tensors import FLOAT32

DIRECT = 64  # the longest transform that is one product if it could be two
LONGEST_PRIME = 2048  # a prime factor is one product, whose matrix grows as its square


@lowers("DFT")
def dft(b: Builder, node: ir.Node) -> View:
    x, shape = b.view(node.inputs[0]), edit.dims(node.outputs[0])
    rank, inverse = len(shape), edit.attribute(node, "inverse", 0)
    axis = (required(node, 2, "axis").item() if edit.operand(node, 2) else -2) % rank
    real = bool(inverse and edit.attribute(node, "onesided"))
    n = (
        shape[axis]
        if real
        else required(node, 1, "length").item()
        if edit.operand(node, 1)
        else x.shape[axis]
    )
    others = [other for other in range(rank - 1) if other != axis]
    signal = b.grouped(x, others, [rank - 1], [axis])
    if real:  # each bin also stands for its mirror image, and the imaginary parts cancel
        signal = layout.sliced(signal, 2, bins := range(min(n // 2 + 1, signal.shape[2])))
        times = constant([1 if k in (0, n - k) else 2 for k in bins], FLOAT32)
        signal = b.compute(Read(signal) * read(times), signal.shape)
    result = _transform(b, _fitted(b, signal, n), shape[axis], 1 if inverse else -1, 1 / n if inverse else 1)
    result = layout.sliced(result, 1, range(shape[-1]))
    order = [*others, rank - 1, axis]
    return b.reshape(result, [shape[each] for each in order]).transpose(np.argsort(order).tolist())


@lowers("STFT")
def stft(b: Builder, node: ir.Node) -> View:
    x, (batch, frames, bins, _) = b.view(node.inputs[0]), edit.dims(node.outputs[0])
    hop, window = required(node, 1, "frame step").item(), edit.operand(node, 2)
    n = required(node, 3, "frame length").item()
    if window and edit.dims(window) != (n,):
        raise UnsupportedError(f"its window should have the frame's length, {n}")
    along, step, part = x.strides
    signal = replace(x, shape=(batch, frames, x.shape[2], n), strides=(along, hop * step, part, step))
    if window:
        shaped = b.tensor(signal.shape)
        b.store(Read(signal) * read(b.view(window)), shaped)
        signal = shaped
    result = _transform(b, b.grouped(signal, [0, 1], [2], [3]), bins, -1, 1)
    return b.reshape(result, (batch, frames, 2, bins)).transpose((0, 1, 3, 2))


def _fitted(b: Builder, x: View, n: int) -> View:
    """Cut to `n` values, or padded with zeros."""
    if x.shape[2] >= n:
        return layout.sliced(x, 2, range(n))
    return join(b, [x, layout.broadcast(constant(0, x.dtype), resized(x.shape, 2, n - x.shape[2]))], 2, None)


def _transform(b: Builder, x: View, bins: int, sign: int, gain: float) -> View:
    """(rows, parts, n) to (rows, 2, bins): the first `bins` of gain · Σ x[j] · exp(sign · 2πi · jk / n)."""
    rows, parts, n = x.shape
    if parts > 2:
        raise UnsupportedError("its last axis should hold a real part, or a real and an imaginary one")
    first = next(size for size in range(math.isqrt(n), 0, -1) if n % size == 0)
    if n <= DIRECT or first == 1:
        if n > LONGEST_PRIME:
            raise UnsupportedError(f"its length has the prime factor {n}, and the limit is {LONGEST_PRIME}")
        cos, sin = _roots(bins, n, n, sign) * gain
        matrix = np.block([[cos, -sin], [sin, cos]])[:, : parts * n].astype(np.float32)
        result = times_constant(b, b.reshape(x, (rows, parts * n)), Weights(matrix), None, 1, None)
        return b.reshape(result, (rows, 2, bins))

    second, kept = n // first, -(-bins // first)
    columns = b.grouped(b.reshape(x, (rows, parts, first, second)), [0, 3], [1], [2])
    inner = b.reshape(_transform(b, columns, first, sign, 1), (rows, second, 2, first))
    cos, sin = _roots(second, first, n, sign)
    same, crossed = (constant(np.stack(pair, 1), FLOAT32) for pair in ((cos, cos), (-sin, sin)))
    swapped = layout.sliced(inner, 2, range(1, -1, -1))
    turned = b.tensor(inner.shape)
    b.store(Read(inner) * Read(same) + Read(swapped) * Read(crossed), turned)
    outer = _transform(b, b.grouped(turned, [0, 3], [2], [1]), kept, sign, gain)
    result = b.grouped(b.reshape(outer, (rows, first, 2, kept)), [0], [2], [3, 1])
    return layout.sliced(result, 2, range(bins))


def _roots(rows: int, columns: int, n: int, sign: int) -> Array:
    """The cosine and the sine of sign · 2π · jk / n, with their zeros exact."""
    angles = sign * 2 * np.pi / n * (np.outer(np.arange(rows), np.arange(columns)) % n)
    return np.round([np.cos(angles), np.sin(angles)], 12)
