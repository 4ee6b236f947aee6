"""Synthetic layers, from whose times `host` learns this CPU. Between them they do every kind of work."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from bittrue.program import Port, Program, Tensor, View, constant, ops
from bittrue.program.ops import Function, Reduction
from bittrue.program.tensors import BFLOAT16, FLOAT16, FLOAT32, INT8, INT16, INT32, UINT8, dense_strides

T = TypeVar("T")
DType = np.dtype[Any]

TYPES = (UINT8, INT16, BFLOAT16, FLOAT32, FLOAT16)
ROOM = 1 << 20  # elements of each port, of which every layer uses the first few
MAX_MACS = 4e7
# Weights that meet the octet, quad and pair bounds and none, as the 8-bit kernels tell them apart.
WEIGHTS = (1, 25, 50, 100)


def program() -> Program:
    maker = _Maker()
    layers = [
        *maker.convolutions(),
        *maker.maps(),
        *maker.moves(),
        *maker.reductions(),
        *maker.axes(),
        *maker.transformers(),
    ]
    maker.random.shuffle(layers)  # so that a slow moment hits no one kind
    inputs, outputs = ([Port(tensor) for tensor in side.values()] for side in (maker.inputs, maker.outputs))
    return Program("probes", inputs, outputs, layers)


class _Maker:
    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.inputs, self.outputs = (
            {dtype: Tensor(f"{side} {dtype}", dtype, (ROOM,), (0,)) for dtype in TYPES} for side in "xy"
        )

    def pick(self, *choices: T) -> T:
        return choices[self.random.integers(len(choices))]

    def x(self, dtype: DType, *shape: int, strides: Sequence[int] = ()) -> View:
        return View(self.inputs[dtype], shape, tuple(strides or dense_strides(shape)))

    def y(self, dtype: DType, *shape: int, strides: Sequence[int] = ()) -> View:
        return View(self.outputs[dtype], shape, tuple(strides or dense_strides(shape)))

    def convolutions(self) -> Iterator[ops.Op]:
        for dtype, rounds in ((UINT8, 12), (INT16, 4), (BFLOAT16, 2), (FLOAT32, 3)):
            for index, shape in itertools.product(range(rounds), range(11)):
                yield self.conv(dtype, shape, WEIGHTS[index % 4])
        # A Xeon runs too few of those by Winograd to price its parts.
        for side, inputs, channels in ((28, 64, 64), (32, 128, 64), (40, 48, 96), (24, 96, 128)):
            yield ops.Conv(
                "conv",
                self.y(UINT8, 1, side, side, channels),
                self.x(UINT8, 1, side + 2, side + 2, inputs),
                constant(np.ones((channels, 3, 3, inputs)), INT8),
                constant(np.full(channels, 1e-3), FLOAT32),
            )

    def conv(self, dtype: DType, shape: int, weight: int) -> ops.Conv:
        """`shape` picks the family: depthwise, 1x1, a first layer, 3x3, any other, or fully connected."""
        while True:
            side = self.pick(6, 9, 12, 18, 25, 36, 50, 72, 100) if shape < 10 else 1
            inputs, channels = (self.pick(8, 16, 24, 32, 48, 64, 96, 144, 256, 400, 640) for _ in "xy")
            kernel, stride, dilation, groups = 1, 1, 1, 1
            if shape < 3:
                kernel, stride = self.pick(3, 3, 5), 2 if shape == 2 else 1
                inputs = groups = channels = channels + self.pick(0, 0, 0, 2)
            elif shape < 6:
                channels += self.pick(0, 0, 0, 0, 2)
            elif shape == 6:
                inputs, kernel, stride = self.pick(1, 3, 3), self.pick(3, 3, 5, 7), self.pick(1, 2, 2)
                side, channels = self.pick(40, 70, 100), self.pick(8, 16, 32, 64)
            elif shape < 10:
                kernel = 3
                if shape == 9:
                    stride, dilation = self.pick((2, 1), (2, 1), (1, 2))
            else:
                inputs, channels = 2 * inputs, 2 * channels
            macs = side**2 * channels * kernel**2 * inputs // groups
            if macs <= MAX_MACS / dtype.itemsize and side**2 * max(channels, inputs * stride**2) <= ROOM / 2:
                break
        integer = dtype.kind in "iu"
        weights = np.full((channels, kernel, kernel, inputs // groups), weight, INT8 if integer else dtype)
        weights[..., 4::8] = 0
        result, residual = (self.pick(*[dtype] * 6, FLOAT32, FLOAT16) for _ in "xy")
        op = ops.Conv(
            "conv",
            self.y(result, 1, side, side, channels),
            self.x(dtype, 1, side * stride, side * stride, inputs),
            constant(weights),
            constant(np.full(channels, 1e-3), FLOAT32),
            residual=self.pick(None, None, self.x(residual, 1, side, side, channels))
            if groups == 1
            else None,
            table=self.pick(None, None, None, constant(range(256), UINT8)) if result == UINT8 else None,
            strides=(stride, stride),
            dilations=(dilation, dilation),
            pads=(pad := kernel // 2 * dilation, pad, pad, pad),
        )
        if dtype == result == UINT8 and not (op.table or op.residual):
            op.activation = self.pick(ops.Activation.NONE, *ops.CONV_ACTIVATIONS)
            op.gain = constant(np.ones(channels), FLOAT32) if op.activation else None
        return op

    def maps(self) -> Iterator[ops.Op]:
        for function, repeats in itertools.product(Function, (1, 4)):
            steps = ops.steps_of([(function, [0] * function.arity)] * repeats)
            yield ops.Map("map", self.y(FLOAT32, 20_000), steps, [self.x(FLOAT32, 20_000)])
        for source, result in itertools.product(TYPES, TYPES):
            size = self.pick(10, 30_000, 150_000) if FLOAT16 not in (source, result) else 10_000
            yield ops.Map("map", self.y(result, size), None, [self.x(source, size)])
        for width, dtype in itertools.product((2, 5, 16, 44, 128), (UINT8, FLOAT32)):
            shape = (rows := 40_000 // width, width)
            for strides in ((width + 8, 1), (1, rows), (1, 0)):
                yield ops.Map("map", self.y(dtype, *shape), None, [self.x(dtype, *shape, strides=strides)])
            for strides in ((width + 8, 1), (2 * width + 2, 2)):
                yield ops.Map("map", self.y(dtype, *shape, strides=strides), None, [self.x(dtype, *shape)])

    def moves(self) -> Iterator[ops.Op]:
        for width, dtype in itertools.product((3, 10, 24, 64, 400), (UINT8, FLOAT32)):
            shape = (rows := 100_000 // width, width)
            for strides in ((width, 1), (width + 8, 1), (1, rows)):
                yield ops.Copy("copy", self.y(dtype, *shape), self.x(dtype, *shape, strides=strides))
            indices = constant(np.arange(rows) // 2, INT32)
            yield ops.Gather("gather", self.y(dtype, 1, *shape), self.x(dtype, 1, *shape), indices)
            ends, fractions = constant(np.arange(80).reshape(40, 2) % 2, INT32), constant([0.5] * 40, FLOAT32)
            out, x = self.y(dtype, rows // 40, 40, width), self.x(dtype, rows // 40, 10, width)
            yield ops.Lerp(
                "lerp", out, x, constant(ends.values() + np.arange(40)[:, None] // 5, INT32), fractions
            )
            yield ops.Table(
                "table", self.y(UINT8, *shape), self.x(UINT8, *shape), constant(range(256), UINT8)
            )

    def axes(self) -> Iterator[ops.Op]:
        for n, dtype in itertools.product((16, 21, 400), (UINT8, FLOAT32)):
            x = self.x(dtype, rows := 50_000 // n, n, 1)
            yield ops.Softmax("softmax", self.y(FLOAT32, rows, n, 1), x, 0)
            yield ops.Reduce("argmax", self.y(FLOAT32, rows, 1), x, Reduction.ARGMAX)
            yield ops.Moments("moments", self.y(FLOAT32, 1, 1, 2, n + 48), self.x(dtype, 1, 200, n + 48))
        for factor, channels in itertools.product((2, 8), (20, 48)):
            pairs = constant((np.arange(40)[:, None] // factor + np.arange(2)), INT32)
            between = pairs, constant([0.5] * 40, FLOAT32)
            x = self.x(FLOAT32, 1, 40 // factor + 1, 40 // factor + 1, channels)
            yield ops.Resize("resize", self.y(FLOAT32, 1, 40, 40, channels), x, *between, *between)

    def transformers(self) -> Iterator[ops.Op]:
        for weight, rows in itertools.product(WEIGHTS, (1, 1, 9, 24, 64, 150)):
            inputs, outputs = (self.pick(64, 192, 384, 640) for _ in "xy")
            weights = np.full((outputs, inputs), weight, INT8)
            weights[:, 4::8] = 0
            yield ops.Dense(
                "dense",
                self.y(FLOAT32, rows, outputs),
                self.x(FLOAT32, rows, inputs),
                constant(weights),
                constant(np.full(outputs, 1e-3), FLOAT32),
                residual=self.pick(None, self.x(FLOAT32, rows, outputs)),
                activation=self.pick(ops.Activation.NONE, ops.Activation.GELU),
            )
        for rows, width in itertools.product((16, 100), (64, 384, 768)):
            x, ones = self.x(FLOAT32, rows, width), constant(np.ones(width), FLOAT32)
            yield ops.Normalize("normalize", self.y(FLOAT32, rows, width), x, ones, ones, 1e-5, 1)
        lengths = (16, 16), (64, 64), (1, 100), (150, 150)
        for (queries, keys), depth, integer in itertools.product(lengths, (32, 64), (0, 1)):
            q, k = (self.x(FLOAT32, 1, 4, length, depth) for length in (queries, keys))
            yield ops.Attention("attention", self.y(FLOAT32, *q.shape), q, k, k, None, 0.125, integer)

    def reductions(self) -> Iterator[ops.Op]:
        for dtype, channels in itertools.product(TYPES, (16, 64, 200)):
            side = math.isqrt(20_000 // channels)
            for kernel, stride, reduction in (
                (2, 2, Reduction.MAX),
                (3, 1, Reduction.MAX),
                (3, 2, Reduction.MEAN),
            ):
                reach = (side - 1) * stride + kernel
                out, x = self.y(dtype, 1, side, side, channels), self.x(dtype, 1, reach, reach, channels)
                if dtype == UINT8 or kernel == 2:
                    yield ops.Pool(
                        "pool", out, x, (stride, stride), (1, 1), (0, 0, 0, 0), (kernel, kernel), 0, reduction
                    )
            for outer, inner in ((1, channels), (channels, 1)):
                x = self.x(dtype, outer, 150, inner)
                yield ops.Reduce("reduce", self.y(FLOAT32, outer, inner), x, Reduction.SUM)
        for rows, depth, columns in ((40, 16, 40), (50, 64, 200), (150, 150, 32), (100, 64, 100)):
            for strides in ((), (depth * columns, 1, depth)):
                a, b = self.x(FLOAT32, 2, rows, depth), self.x(FLOAT32, 2, depth, columns, strides=strides)
                yield ops.MatMul("matmul", self.y(FLOAT32, 2, rows, columns), a, b)
        for size, channels in itertools.product((3, 5, 9), (48, 160)):
            yield ops.Lrn(
                "lrn", self.y(UINT8, 200, channels), self.x(UINT8, 200, channels), size, 1e-4, 0.75, 1
            )
