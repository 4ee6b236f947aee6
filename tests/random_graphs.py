"""Seeded random graphs of the supported operators, with odd sizes, branches and layout changes.

They have the habits of real exporters too: old opsets, scalars with axes of size 1, shared weights, a tensor
that is read or output twice, fractional scales, and huge values as padding and masks.
"""

import math

import numpy as np
import onnx
from graphs import random_feeds, reference
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from bittrue import BittrueError

MIN_ELEMENTS = 4  # fewer may all be near 0, and so give a tolerance no scale
MAX_ELEMENTS = 20_000
SMOOTH = "Relu LeakyRelu Sigmoid Tanh HardSigmoid HardSwish Gelu Elu Mish Softplus Erf Abs Neg Selu Softsign"
MISFITS = (
    ValueError,
    IndexError,
    onnx.defs.SchemaError,
    BittrueError,
    ort.Fail,
    ort.InvalidArgument,
    ort.RuntimeException,
)
OPSETS = (7, 9, 10, 11, 12, 13, 17, 18, 21, 22, 22)
# The opset from which an operator takes these as inputs, after its data. Before, they were attributes.
WERE_ATTRIBUTES = {
    "Clip": (11, "min max"),
    "Pad": (11, "pads value"),
    "ReduceMax": (18, "axes"),
    "ReduceMean": (18, "axes"),
    "ReduceMin": (18, "axes"),
    "ReduceSum": (13, "axes"),
    "Slice": (10, "starts ends axes steps"),
    "Split": (13, "split"),
    "Unsqueeze": (13, "axes"),
    "Upsample": (9, "scales"),
}
DEFAULTS = {"ceil_mode": 0, "dilations": 1, "mode": "DCR", "steps": 1}  # of what old opsets lack


class Builder:
    """Each step adds a node or two after `x`. One that does not fit x's shape raises, and is undone."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        shape = [self.pick(1, 1, 2), self.pick(1, 3, 4, 8, 17), self.size(3, 12), self.size(3, 12)]
        self.shapes, self.nodes, self.weights = {"x": shape}, [], {}
        self.opset, self.path = self.pick(*OPSETS), ["x"]

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def size(self, low, high):
        return int(self.random.integers(low, high + 1))

    def axis(self, x):
        return self.size(0, len(self.shapes[x]) - 1)

    def constant(self, values, dtype=np.int64):
        self.weights[name := f"k{len(self.nodes)}_{len(self.weights)}"] = np.asarray(values, dtype)
        return name

    def scalar(self, value, x=None):
        """With `x`, it is broadcast to that, and so may have as many axes."""
        return self.constant(np.full([1] * self.size(0, len(self.shapes[x]) if x else 1), value), np.float32)

    def floats(self, *shape, scale=1.0):
        alike = [
            name for name, w in self.weights.items() if w.shape == shape and w.size > 1 and w.dtype == "f4"
        ]
        if alike and self.size(0, 1):
            return self.pick(*alike)
        return self.constant(self.random.normal(0, scale, shape), np.float32)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Adds the node as this graph's opset spells it. ONNX Runtime says if it fits, and its shapes."""
        since, moved = WERE_ATTRIBUTES.get(op_type, (0, ""))
        if self.opset < since:
            for name, value in zip(moved.split(), map(self.weights.pop, inputs[1:]), strict=False):
                attributes[name] = value.item() if name in ("min", "max", "value") else value.tolist()
            inputs = inputs[:1]
        known = onnx.defs.get_schema(op_type, self.opset).attributes
        attributes = {
            k: v for k, v in attributes.items() if k in known or np.any(np.array(v) != DEFAULTS.get(k))
        }
        names = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
        self.nodes.append(onnx.helper.make_node(op_type, inputs, names, f"n{len(self.nodes)}", **attributes))
        model = self.model(names)
        for name, value in reference(model, random_feeds(model)).items():
            if not (0 < value.ndim <= 6 and MIN_ELEMENTS <= value.size <= MAX_ELEMENTS):
                raise ValueError
            self.shapes[name] = list(value.shape)
        return self.pick(*names)

    def model(self, outputs):
        x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.shapes["x"])
        ports = [onnx.ValueInfoProto(name=name) for name in outputs]
        weights = [onnx.numpy_helper.from_array(array, name) for name, array in self.weights.items()]
        graph = onnx.helper.make_graph(self.nodes, "random", [x], ports, weights)
        opsets = [onnx.helper.make_opsetid("", self.opset)]
        return onnx.helper.make_model(graph, ir_version=10, opset_imports=opsets)

    def window(self, x):
        sizes = self.shapes[x][2:]
        if len(sizes) not in (1, 2):
            raise ValueError
        kernel = [self.size(1, min(size, 4)) for size in sizes]
        dilations = [
            self.pick(1, 1, 2) if 2 * k <= size else 1 for k, size in zip(kernel, sizes, strict=True)
        ]
        strides, pads = [self.pick(1, 1, 2, 3) for _ in sizes], [self.size(0, k - 1) for k in kernel * 2]
        return {"kernel_shape": kernel, "dilations": dilations, "strides": strides, "pads": pads}

    def conv(self, x):
        window, channels = self.window(x), self.shapes[x][1]
        groups = self.pick(1, 1, channels, math.gcd(channels, 2))
        outputs = groups * (self.pick(1, 1, 2) if groups == channels > 1 else self.pick(1, 4, 9, 16))
        transposed = self.pick(False, False, False, True)
        sides = (channels, outputs // groups) if transposed else (outputs, channels // groups)
        scale = (channels // groups * math.prod(window["kernel_shape"])) ** -0.5
        operands = [self.floats(*sides, *window["kernel_shape"], scale=scale), self.floats(outputs)]
        op_type = "ConvTranspose" if transposed else "Conv"
        return self.op(op_type, x, *operands[: self.size(1, 2)], group=groups, **window)

    def residual(self, x):
        channels = self.shapes[x][1]
        weights = self.floats(channels, channels, 3, 3, scale=(9 * channels) ** -0.5)
        if len(self.shapes[x]) != 4 or channels > 64:
            raise ValueError
        return self.op("Relu", self.op("Add", self.op("Conv", x, weights, pads=[1] * 4), x))

    def pool(self, x):
        window = self.window(x) | {"ceil_mode": self.size(0, 1)}
        if self.size(0, 1):
            return self.op("MaxPool", x, **window)
        is_disputed = window["ceil_mode"] and max(window["dilations"]) > 1
        return self.op("AveragePool", x, count_include_pad=0 if is_disputed else self.size(0, 1), **window)

    def padded_pool(self, x):
        """As TensorFlow's converters write SAME padding."""
        spatial = len(self.shapes[x]) - 2
        if min(self.shapes[x][2:]) < 2:
            raise ValueError
        widths = self.constant([0, 0, *[self.size(0, 1)] * spatial, 0, 0, *[1] * spatial])
        padded = self.op("Pad", x, widths, self.scalar(self.pick(-1e9, -1e4, -3e38, -np.inf)))
        return self.op("MaxPool", padded, kernel_shape=[3] * spatial, strides=[self.size(1, 2)] * spatial)

    def masked_softmax(self, x):
        mask = np.where(self.random.random(self.shapes[x][-1]) < 0.3, self.pick(-1e9, -1e4), 0)
        mask[0] = 0
        return self.op(
            "Softmax", self.op("Add", x, self.constant(mask, np.float32)), axis=len(self.shapes[x]) - 1
        )

    def activation(self, x):
        match self.size(0, 8):
            case 0:
                return self.op("Mul", x, self.op("Sigmoid", x))
            case 1:
                return self.op("Clip", x, self.scalar(self.pick(-0.5, 0)), self.scalar(2))
            case 3:
                shifted = self.op("Add", x, self.scalar(3, x))
                gate = self.op("Clip", shifted, self.scalar(0), self.scalar(6))
                return self.op("Div", self.op("Mul", x, gate), self.scalar(6, x))
            case 4:
                return self.op("Min", self.op("Max", x, self.scalar(0, x)), self.scalar(2, x))
            case 5:
                return self.op("Pow", self.op("Tanh", x), self.scalar(self.size(2, 3), x))
            case 2:
                return self.op("PRelu", x, self.floats(self.shapes[x][-1]))
        return self.op(self.pick(*SMOOTH.split()), x)

    def binary(self, x):
        shape = self.shapes[x]
        partners = [name for name, other in self.shapes.items() if other == shape and name in self.path]
        if not self.size(0, 5):
            terms = [self.pick(*partners) for _ in range(self.pick(1, 2, 3, 20))]
            return self.op(self.pick("Sum", "Mean", "Max"), x, *terms)
        narrow = [self.pick(1, size) for size in shape][self.axis(x) :]
        other = self.pick(*partners) if partners and self.size(0, 2) else self.floats(*narrow)
        return self.op(self.pick("Add", "Sub", "Mul", "Min", "Max"), *self.random.permutation([x, other]))

    def reduce(self, x):
        axes = self.constant(sorted({self.axis(x), self.axis(x)}))
        op_type = self.pick("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin")
        if self.size(0, 1):
            return self.op("Add", x, self.op(op_type, x, axes))
        return self.op(op_type, x, axes, keepdims=self.size(0, 1))

    def normalize(self, x):
        shape = self.shapes[x]
        match self.size(0, 4):
            case 0 if shape[-1] > 2:
                return self.op(
                    "LayerNormalization", x, self.floats(shape[-1]), self.floats(shape[-1]), epsilon=0.01
                )
            case 1 if math.prod(shape[2:]) > 2:
                return self.op(
                    "InstanceNormalization", x, self.floats(shape[1]), self.floats(shape[1]), epsilon=0.01
                )
            case 2 if len(shape) == 4:
                return self.op("LRN", x, size=self.pick(3, 5), alpha=0.1)
            case 3:
                variance = self.constant(self.random.uniform(0.5, 2, shape[1]), np.float32)
                return self.op("BatchNormalization", x, *(self.floats(shape[1]) for _ in range(3)), variance)
        return self.op(self.pick("Softmax", "LogSoftmax"), x, axis=self.axis(x))

    def product(self, x):
        rank, inner = len(self.shapes[x]), self.shapes[x][-1]
        if rank > 1 and self.size(0, 1):
            transposed = self.op("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
            return self.op("MatMul", self.op("Tanh", x), transposed)
        leading = [1] * self.pick(0, 0, 1)
        return self.op("MatMul", x, self.floats(*leading, inner, self.pick(1, 5, 16), scale=inner**-0.5))

    def resize(self, x):
        batch, channels, _, _ = self.shapes[x]
        mode = self.pick("nearest", "linear")
        scales = self.constant(
            [1, 1, *self.random.choice([0.5, 0.7, 0.9, 1, 1.3, 1.5, 2, 2, 3], 2)], np.float32
        )
        if self.opset < 11:
            return self.op("Upsample" if self.opset < 10 else "Resize", x, scales, mode=mode)
        attributes = {
            "coordinate_transformation_mode": self.pick(
                "half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"
            ),
            "nearest_mode": self.pick("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
        }
        blank = self.constant([], np.float32) if self.opset < 13 else ""
        sizes = self.constant([batch, channels, self.size(2, 16), self.size(2, 16)])
        return self.op(
            "Resize", x, blank, *self.pick([scales], [scales], [blank, sizes]), mode=mode, **attributes
        )

    def rearrange(self, x):
        shape, axis = self.shapes[x], self.axis(x)
        match self.size(0, 5):
            case 0:
                return self.op("Flatten", x, axis=axis)
            case 1:
                return self.op("Reshape", x, self.constant(self.random.permutation(shape)))
            case 2:
                return self.op("Unsqueeze", x, self.constant([axis]))
            case 3 if len(shape) == 4 and shape[1] % 4 == 0:
                return self.op("DepthToSpace", x, blocksize=2, mode=self.pick("DCR", "CRD"))
            case 4 if len(shape) == 4 and shape[2] % 2 == shape[3] % 2 == 0:
                return self.op("SpaceToDepth", x, blocksize=2)
        return self.op("Transpose", x, perm=self.random.permutation(len(shape)).tolist())

    def select(self, x):
        axis = self.axis(x)
        size = self.shapes[x][axis]
        match self.size(0, 2):
            case 0:
                return self.op(
                    "Gather", x, self.constant(self.random.integers(-size, size, self.pick((), 3))), axis=axis
                )
            case 1:
                first = self.size(0, size)
                return self.op("Split", x, self.constant([first, size - first]), outputs=2, axis=axis)
        step = self.pick(1, 2, -1, -2)
        operands = (self.size(0, size - 1), 99 * step, axis, step)
        return self.op("Slice", x, *(self.constant([value]) for value in operands))

    def grow(self, x):
        shape = self.shapes[x]
        match self.size(0, 4):
            case 0:
                return self.op("Tile", x, self.constant([self.pick(1, 1, 2) for _ in shape]))
            case 1:
                return self.op("Expand", x, self.constant([self.pick(1, 2) if n == 1 else n for n in shape]))
            case 2:
                widths = self.constant([self.pick(0, min(size - 1, 2)) for size in shape * 2])
                return self.op(
                    "Pad",
                    x,
                    widths,
                    self.scalar(self.random.normal()),
                    mode=self.pick("constant", "reflect", "edge"),
                )
        partners = [name for name, other in self.shapes.items() if other == shape and name in self.path]
        return self.op(
            "Concat", x, *(self.pick(*partners) for _ in range(self.size(1, 2))), axis=self.axis(x)
        )

    def recur(self, x):
        _, _, inputs = self.shapes[x]
        kind, gates = self.pick(("RNN", 1), ("GRU", 3), ("LSTM", 4))
        direction, ways = self.pick(("forward", 1), ("reverse", 1), ("bidirectional", 2))
        rows = gates * (units := self.size(2, 20))
        weights = (self.floats(ways, rows, n, scale=0.5 / math.sqrt(n)) for n in (inputs, units))
        bias = self.floats(ways, 2 * rows)
        return self.op(kind, x, *weights, bias, outputs=2, hidden_size=units, direction=direction)

    def scatter(self, x):
        """Writes a part of x back, at a box or at any places."""
        axis = self.axis(x)
        size = self.shapes[x][axis]
        count = self.size(1, size)
        part = self.op("Slice", x, *(self.constant([value]) for value in (0, count, axis)))
        places = np.moveaxis(np.indices(self.shapes[part][: axis + 1]), 0, -1)
        places[..., axis] = self.pick(np.arange(size - count, size), self.random.permutation(size)[:count])
        return self.op("ScatterND", x, self.constant(places), part)

    STEPS = (conv, conv, conv, residual, pool, activation, activation, binary, binary, reduce, normalize,
             product, resize, rearrange, select, grow, padded_pool, masked_softmax, recur,
             scatter)  # fmt: skip


def random_graph(seed, steps=7, choices=Builder.STEPS):
    builder = Builder(seed)
    while len(path := builder.path) <= steps:
        saved = dict(builder.shapes), list(builder.nodes), dict(builder.weights)
        try:
            path.append(builder.pick(*choices)(builder, path[-1]))
        except MISFITS:
            builder.shapes, builder.nodes, builder.weights = saved
    return builder.model([path[-1], builder.pick(*path[1:])])
