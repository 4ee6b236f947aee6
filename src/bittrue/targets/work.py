"""The work that the runtime does for a layer, counted in kinds. `host` finds the price of each kind.

Nothing here is a speed. The runtime says which kernel a layer has and how much it multiplies; the other
counts follow the loops of runtime/src/ops.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bittrue.engines.native import Kernel
from bittrue.program import View, ops
from bittrue.program.ops import Function

Work = dict[str, float]
Counts = Iterator[tuple[str, float]]

MEMORY = ("weights", "load", "store", "copy", "gather")  # kinds that start so are moving data
TYPES = ("uint8", "int16", "bfloat16", "float32")  # the others share one slow path


def count(op: ops.Op, kernel: Kernel) -> Work:
    work: Work = defaultdict(float, layer=1)
    for kind, amount in _counts(op, kernel):
        work[kind] += amount
    return {kind: amount for kind, amount in work.items() if amount}


def category(kind: str) -> str:
    return "overhead" if kind == "layer" else "memory" if kind.startswith(MEMORY) else "compute"


def _counts(op: ops.Op, kernel: Kernel) -> Counts:
    out, size = op.out, op.out.size
    match op:
        case ops.Conv():
            yield from _conv(op, kernel)
        case ops.MatMul():
            yield "matmul", kernel.multiplies
            yield from _access("load", op.b, repeats=math.ceil(out.shape[1] / 144))
            yield from _access("load", op.a)
            yield from _access("store", out, width=min(out.shape[2], 64))
        case ops.Recur():
            yield f"gemm {'i16' if op.scales else 'f32'}", kernel.multiplies
            steps, batch, _ = op.x.shape
            yield "weights", (op.weights.size + op.feedback.size) * (2 if op.scales else 4)
            yield "apply TANH", steps * batch * op.bias.size / 2
        case ops.Pool() if kernel.name.endswith("u8"):
            taps = min(math.prod(op.kernel), max(9, sum(op.kernel)))
            yield "pool bytes", size * taps
            yield "pool windows", size / out.shape[3] * taps
        case ops.Pool():
            yield f"fold {_type(op.x)}", size * math.prod(op.kernel)
            yield "fold calls", size / out.shape[3] * op.kernel[0]
            yield from _access("store", out, width=out.shape[3])
        case ops.Reduce() if op.reduction == ops.Reduction.ARGMAX:
            yield f"load {_type(op.x)}", op.x.size
            yield "argmax", op.x.size
        case ops.Softmax():
            yield f"load {_type(op.x)}", size
            yield "softmax", size
            yield f"store {_type(out)}", size
        case ops.Moments():
            yield f"moments {'uint8' if _type(op.x) == 'uint8' else 'float32'}", op.x.size
        case ops.Resize():
            values = math.prod(out.shape[:3]) * op.x.shape[3]
            yield f"load {_type(op.x)}", op.x.size
            yield "resize rows", values / out.shape[1] * min(op.x.shape[1], 2 * out.shape[1])
            yield "lerp", values
            yield "argmax" if op.then == ops.Then.ARGMAX else "softmax", values * bool(op.then)
            yield f"store {_type(out)}", size * (op.then != ops.Then.ARGMAX)
        case ops.Reduce():
            narrow = op.x.shape[2] < 8
            yield f"fold {_type(op.x)}", op.x.size
            yield "fold narrow", op.x.size * narrow
            yield "fold calls", out.shape[0] / (16 if op.x.shape[2] == 1 else 1)
        case ops.Map():
            width = _run_length([out, *op.inputs])
            yield from _access("store", out, width=width)
            for view in op.inputs:
                if any(view.strides[:-1]) or view.size == width:  # else it is loaded once
                    yield from _access("load", view, width=width, repeats=any(view.strides))
            for function, _ in op.formula():
                simple = function in (Function.SUB, Function.MUL, Function.MIN, Function.MAX, Function.ABS)
                yield f"apply {(Function.ADD if simple else function).name}", size
        case ops.Copy() | ops.Table():
            yield from _copy(op)
        case ops.Gather():
            yield "gather rows", size / out.shape[2]
            yield "copy bytes", size * out.dtype.itemsize
        case ops.Lerp():
            yield "lerp", size
            yield from _access("load", op.x, width=out.shape[2], repeats=2)
            yield from _access("store", out, width=out.shape[2])
        case ops.WeightedGather():
            yield from _taps(op, op.indices.shape[2])
        case ops.RoiAlign():  # where the samples follow a box's size, two each way are usual
            yield from _taps(op, 4 * (op.samples or 2) ** 2)
        case ops.Lrn():
            yield "lrn", size
            yield "lrn window", size * op.size
        case ops.Dense():
            yield from _dense(op, kernel)
        case ops.Normalize():
            yield "normalize", size
            yield "normalize rows", out.shape[0]
        case ops.Attention():
            heads, queries, keys = out.shape[0] * out.shape[1], out.shape[2], op.k.shape[2]
            yield kernel.name, kernel.multiplies
            yield f"{kernel.name} scores", heads * _up(queries, 16) * keys
            yield f"{kernel.name} operands", op.q.size + op.k.size + op.v.size + size
            yield f"{kernel.name} heads", heads
        case _:  # without counts of its own, an operator costs what moving its data does
            yield "copy bytes", sum(view.size * view.dtype.itemsize for view in op.views() if view)


def _conv(op: ops.Conv, kernel: Kernel) -> Counts:
    channels, height, width, inputs = op.weights.shape
    pixels, terms = op.out.size // channels, height * width * inputs
    lanes = _up(channels // op.groups if inputs > 1 else channels, 8) * (op.groups if inputs > 1 else 1)
    method = kernel.name.split()[0]
    if method == "depthwise":
        yield f"{kernel.name} {'3x3' if (height, width) == (3, 3) else 'taps'}", kernel.multiplies
        yield f"load planes {_type(op.x)}", op.x.size
        yield "load ragged planes", op.x.size / channels * (channels % 16 > 0)
        yield "depthwise rows", pixels / op.out.shape[2] * math.ceil(channels / 256)
    elif method == "gemv":
        yield "weights", kernel.multiplies
    elif method == "winograd":
        squares = op.out.shape[0] * math.ceil(op.out.shape[1] / 4) * math.ceil(op.out.shape[2] / 4)
        yield kernel.name, kernel.multiplies
        yield "winograd inputs", squares * _up(inputs, 16) * op.groups
        yield "winograd outputs", squares * lanes
        yield "weights", lanes * inputs * 72
    else:
        yield kernel.name, kernel.multiplies
        yield f"{kernel.name} sums", pixels * lanes
        yield "gemm narrow", kernel.multiplies * op.x.dtype.itemsize * (lanes <= 16)
        yield "gemm rows", pixels * op.groups
        yield "weights", lanes * terms * (op.x.dtype.itemsize if op.weights.dtype.kind == "i" else 4)
        if any(op.pads):
            yield "gather band", op.x.size * op.x.dtype.itemsize
        if height > 1 and width * inputs % 4:
            yield "gather window rows", pixels * op.groups * height
    yield f"finish {_type(op.out)}", pixels * lanes
    yield "finish ragged", pixels * (channels % 8 > 0)
    if op.residual:
        yield f"finish residual {_type(op.residual)}", pixels * lanes
    if op.activation:
        yield f"finish {op.activation.name}", pixels * lanes
    if op.table:
        yield "finish table", pixels * lanes


def _dense(op: ops.Dense, kernel: Kernel) -> Counts:
    rows, size = op.out.shape[0], op.out.size
    yield f"{kernel.name}{' of one row' * (rows == 1)}", kernel.multiplies
    yield "weights", op.weights.size
    yield "round inputs", op.x.size
    yield "round rows", rows
    yield "dense sums", size
    yield "dense activation", size * (op.activation not in (ops.Activation.NONE, ops.Activation.RELU))
    yield "dense residual", size * bool(op.residual)


def _taps(op: ops.WeightedGather | ops.RoiAlign, taps: int) -> Counts:
    size = op.out.size
    yield "apply ADD", size * taps
    yield "gather rows", size / op.out.shape[-1] * taps
    yield f"load {_type(op.x)}", size * taps * (op.x.dtype.name != "float32")
    yield from _access("store", op.out)


def _copy(op: ops.Copy | ops.Table) -> Counts:
    size, width = op.out.size, _run_length([op.out, op.x])
    if _step(op.out) == _step(op.x) == 1 and width >= 8:
        yield "table" if isinstance(op, ops.Table) else "copy bytes", size * op.out.dtype.itemsize
        yield "copy rows", size / width
    else:
        yield "copy pixels" if width == 3 and op.out.dtype.itemsize == 1 else "copy elements", size


def _access(verb: str, view: View, *, width: int | None = None, repeats: int = 1) -> Counts:
    """Converting a view's elements from or to floats, in rows of `width`."""
    width, size = width or view.shape[-1], view.size * repeats
    yield (
        f"{verb} {_type(view)}" if _step(view) == 1 else f"{verb} {'strided' if _step(view) else 'repeated'}",
        size,
    )
    if not view.is_dense:
        yield f"{verb} rows", size / width
        yield f"{verb} tails", size / width * (width % 8)


def _run_length(views: Sequence[View]) -> int:
    """How many elements the innermost loop covers, once neighbouring axes are merged."""
    length = 1
    for axis, size in reversed(list(enumerate(views[0].shape))):
        if size > 1 and any(view.strides[axis] != _step(view) * length for view in views):
            break
        length *= size
    return length


def _step(view: View) -> int:
    """The stride of the innermost axis."""
    return next((s for n, s in zip(view.shape[::-1], view.strides[::-1], strict=True) if n > 1), 1)


def _type(view: View) -> str:
    return view.dtype.name if view.dtype.name in TYPES else "other"


def _up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple
