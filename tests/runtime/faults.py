"""Artifacts that each have one fault, and the right checksum. The layouts are in docs/spec/format.md."""

import zlib
from dataclasses import replace

import numpy as np
from programs import artifact_of, port

from bittrue.program import Artifact, Port, Program, Tensor, constant
from bittrue.program.ops import (
    OPS,
    Attention,
    Cell,
    Combination,
    Conv,
    Copy,
    Dense,
    Find,
    Function,
    Gather,
    Lerp,
    Lrn,
    Map,
    MatMul,
    Moments,
    Normalize,
    Pick,
    Pool,
    Rank,
    RankIntegers,
    Recur,
    Reduce,
    Reduction,
    Resize,
    RoiAlign,
    Scatter,
    Softmax,
    Suppress,
    Table,
    WeightedGather,
)


def _words(names):
    return [(name, "<u4") for name in names.split()]


_SHAPE = [("scale", "<f4"), ("zero_point", "<i4"), ("rank", "<u4"), ("shape", "<u4", 8)]
_HEADER = [("magic", "S8"), *_words("version checksum size"), ("models", "<u4", 2)]
_TABLES = {
    "tensors": [*_words("name dtype space where"), *_SHAPE, ("perm", "<u4", 8)],
    "views": [*_words("tensor offset"), *_SHAPE, ("strides", "<i4", 8)],
    "ops": [*_words("kind name first_view view_count"), ("parameters", "<u4", 12)],
    "inputs": _words("tensor conversion"),
    "outputs": _words("tensor conversion"),
}
_MODEL = [*_words("name version recipe id arena_bytes"), *((name, "<u4", 2) for name in _TABLES)]


def edited(artifact, **changes):
    """Its bytes, after changes such as `views_2_rank=9`. A dict of values changes those of a list."""
    content = bytearray(artifact.to_bytes())
    header = np.frombuffer(content, _HEADER, 1)
    model = np.frombuffer(content, _MODEL, 1, header["models"][0, 0])
    tables = {name: np.frombuffer(content, row, *model[name][0, ::-1]) for name, row in _TABLES.items()}
    for place, value in changes.items():
        table, row, field = place.split("_", 2)
        column = {"header": header, "model": model, **tables}[table][field]
        for index, item in value.items() if isinstance(value, dict) else [(..., value)]:
            column[int(row), index] = item
    header["checksum"] = zlib.crc32(content[16:])
    return bytes(content)


def f32(*shape):
    return port("x".join(map(str, shape)), shape, np.float32)


def u8(*shape):
    return port("bytes", shape, np.uint8)


def i64(*shape):
    return port("indices", shape, np.int64)


def ones(*shape, dtype=np.float32):
    return constant(np.ones(shape), dtype)


def steps(*rows):
    return constant(rows, np.int32)


def chain():
    """Tensors: x, a, b, y, a table. Views: a, none, x; b, a, the table; y, none, b."""
    x, y = (port(name, (2, 4), np.float32) for name in "xy")
    a, b = (Tensor(name, np.dtype(np.uint8), (2, 4), (0, 1), 0.5).whole() for name in "ab")
    b.tensor.offset = 64
    ops = [Map("in", a, None, [x]), Table("table", b, a, ones(256, dtype=np.uint8)), Map("out", y, None, [b])]
    return Artifact([Program("chain", [Port(x.tensor, ops[0])], [Port(y.tensor, ops[2])], ops, 128)])


NONE, FAR = 0xFFFFFFFF, 1 << 20
CHAIN = chain()
CONV = Conv("conv", u8(1, 3, 3, 2), u8(1, 3, 3, 4), ones(2, 1, 1, 4, dtype=np.int8), ones(2))
FLOAT_CONV = replace(CONV, x=f32(1, 3, 3, 4), weights=ones(2, 1, 1, 4))
POOL = Pool("pool", f32(1, 2, 2, 4), f32(1, 3, 3, 4), (1, 1), (1, 1), (0, 0, 0, 0), (2, 2), 0, Reduction.MAX)
MATMUL = MatMul("matmul", f32(1, 2, 4), f32(1, 2, 3), f32(1, 3, 4))
REDUCE = Reduce("reduce", f32(2, 4), f32(2, 3, 4), Reduction.SUM)
MAP = Map("map", f32(4), steps((0, 0, 0)), [u8(4)])
TABLE = Table("table", u8(4), u8(4), ones(256, dtype=np.uint8))
COPY = Copy("copy", f32(4), f32(4))
GATHER = Gather("gather", f32(2, 5, 4), f32(2, 3, 4), ones(5, dtype=np.int32))
LERP = Lerp("lerp", f32(2, 5, 4), f32(2, 3, 4), ones(5, 2, dtype=np.int32), ones(5))
PICK = Pick("pick", f32(2, 3), f32(5, 2, 3), [ones(2, 3, dtype=np.int32)])
RANK = Rank("rank", i64(2, 3), f32(2, 5))
SUPPRESS = Suppress("suppress", i64(1, 2, 3), f32(1, 5, 4), f32(1, 2, 5), ones(1), None, 0)
FIND = Find("find", i64(2, 6), f32(2, 3))
LRN = Lrn("lrn", f32(2, 4), f32(2, 4), 3, 1.0, 0.75, 1.0)
DENSE = Dense("dense", f32(2, 3), f32(2, 4), ones(3, 4, dtype=np.int8), ones(3))
NORMALIZE = Normalize("normalize", f32(2, 4), f32(2, 4), None, None, 1e-5, 1)
ATTENTION = Attention(
    "attention", f32(1, 2, 3, 6), f32(1, 2, 3, 4), f32(1, 2, 5, 4), f32(1, 2, 5, 6), None, 1.0, 1
)
RECUR = Recur(
    "recur", f32(7, 2, 1, 3), f32(5, 2, 4), ones(1, 12, 4), ones(1, 12, 3), ones(1, 2, 12),
    ones(1, 3, 1, dtype=np.int32), ones(1, 3, 2),
)  # fmt: skip
SCATTER = Scatter("scatter", f32(5, 4), port("x", (5, 4), np.float32), i64(2, 1), f32(2, 4), Combination.ADD)
INTEGERS = RankIntegers("integers", i64(2, 3), i64(2, 5), 0)
TAPS = WeightedGather("taps", f32(2, 5, 4), f32(2, 3, 4), ones(2, 5, 2, dtype=np.int32), ones(2, 5, 2))
ROI = RoiAlign("roi", f32(2, 3, 3, 4), f32(1, 5, 5, 4), f32(2, 4), i64(2), 1.0, 2, 1, Reduction.MEAN)
SOFTMAX = Softmax("softmax", f32(2, 3, 4), f32(2, 3, 4), 0)
RESIZE = Resize("resize", f32(1, 5, 5, 4), f32(1, 3, 3, 4), *[LERP.indices, LERP.fractions] * 2)
MOMENTS = Moments("moments", f32(1, 2, 2, 4), f32(1, 300, 4))
SOUND = [CONV, FLOAT_CONV, POOL, MATMUL, REDUCE, MAP, TABLE, COPY, GATHER, LERP, LRN]


def in_chain(**changes):
    return edited(CHAIN, **changes)


def alone(op, **fields):
    return artifact_of(replace(op, **fields)).to_bytes()


def plan(rows, x=("n", None), y=("n", None), dtype=np.float32):
    """A Copy whose ports have named axes."""
    op = Copy("copy", port("y", (rows, 4), dtype), port("x", (rows, 4), dtype))
    return Program("plans", [Port(op.x.tensor, axes=x)], [Port(op.out.tensor, axes=y)], [op])


def plans(first, *smaller):
    return Artifact([replace(first, smaller=list(smaller), padded=frozenset("n"))])


def with_dim(change):
    """The bytes of a named size's record, changed."""
    content = plans(plan(3)).to_bytes()
    record = np.uint32([content.index(b"n\0", 28), 1]).tobytes()
    return sealed(content.replace(record, change(record)))


def with_formula(*rows):
    """The writer reads a formula, so a faulty one takes the place of a sound one afterwards."""
    sound = np.full_like(rows, 13, np.int32)
    content = alone(MAP, steps=constant(sound))
    assert content.count(sound.tobytes()) == 1
    return sealed(content.replace(sound.tobytes(), np.int32(rows).tobytes()))


def sealed(content):
    return content[:12] + zlib.crc32(content[16:]).to_bytes(4, "little") + content[16:]


# What a later format may hold, by the noun that the message gives.
NEWER = {
    "operator": [in_chain(ops_1_kind=len(OPS)), in_chain(ops_1_kind=NONE)],
    "operand": [in_chain(ops_1_view_count=4), alone(MAP, inputs=MAP.inputs * 17)],
    "type": [in_chain(tensors_1_dtype=9), in_chain(tensors_4_dtype=0)],
    "space": [in_chain(tensors_1_space=3)],
    "activation": [
        *(alone(CONV, activation=number, gain=ones(2)) for number in (3, 8, -1)),
        *(alone(DENSE, activation=number) for number in (6, -1)),
    ],
    "function": [
        alone(RECUR, functions=constant([[[0], [1], [11]]], np.int32)),
        with_formula((len(Function), 0, 0)),
        with_formula((0, 0, 0), (-1, 0, 0)),
    ],
    "cell": [alone(RECUR, cell=6)],
    "then": [alone(RESIZE, then=4)],
    "combination": [alone(SCATTER, combination=5)],
    "form of steps": [with_formula((0, 0, 0, 0, 0))],
    "reduction": [
        *(alone(POOL, reduction=number) for number in (4, 6)),
        *(alone(REDUCE, reduction=number) for number in (5, -1)),
        alone(ROI, reduction=Reduction.SUM),
    ],
    "parameter": [
        alone(POOL, ceil=2),
        alone(ROI, half_pixel=2),
        alone(INTEGERS, ascending=2),
        alone(RECUR, backward=2),
        alone(SUPPRESS, centered=2),
        alone(NORMALIZE, centered=2),
        alone(SOFTMAX, logarithm=2),
        alone(ATTENTION, integer=2),
        in_chain(ops_0_parameters={11: 1}),
        *(
            edited(artifact_of(op), ops_0_parameters={{CONV: 11, REDUCE: 1, LRN: 4}.get(op, 0): 1})
            for op in SOUND
            if op not in (POOL, FLOAT_CONV)
        ),
    ],
    "field": [
        in_chain(tensors_1_shape={2: 1}),
        in_chain(tensors_1_perm={7: 1}),
        in_chain(tensors_0_where=64),
        plans(plan(3, x=("n", None, "n"))).to_bytes(),
        with_dim(lambda record: record[:4] + b"\2\0\0\0"),
        in_chain(views_0_shape={7: 1}),
        in_chain(views_0_strides={2: 1}),
        in_chain(views_1_offset=1),
        in_chain(views_1_strides={7: 1}),
    ],
}

# What no format may hold, by the cause that the message gives.
DAMAGED = {
    "it is cut short": [in_chain()[:27]],
    "there is no format version 0": [in_chain(header_0_version=0)],
    "the file is cut short, or has bytes added": [sealed(in_chain() + b"\0"), in_chain(header_0_size=100)],
    "its checksum does not match": [in_chain()[:12] + bytes(4) + in_chain()[16:]],
    "its models lie outside the file": [
        in_chain(header_0_models=change) for change in ({0: FAR}, {1: 0}, {1: 2})
    ],
    "its name lies outside the file": [in_chain(model_0_name=FAR)],
    "a table lies outside the file": [in_chain(**{f"model_0_{name}": {1: 1 << 31}}) for name in _TABLES],
    "a name lies outside the file": [
        in_chain(**{place: FAR})
        for place in ("model_0_version", "model_0_recipe", "tensors_1_name", "ops_1_name")
    ],
    "its arena is too large": [in_chain(model_0_arena_bytes=1 << 31)],
    "a: bad shape": [
        in_chain(tensors_1_rank=9),
        in_chain(tensors_1_shape={0: 0}),
        in_chain(tensors_1_shape={0: 1 << 30}),
    ],
    "a: bad scale": [
        *(in_chain(tensors_1_scale=scale) for scale in (-1, np.inf, np.nan)),
        *(in_chain(tensors_1_zero_point=zero) for zero in (-1, 256)),
        *(
            in_chain(tensors_1_dtype=dtype, tensors_1_zero_point=zero)
            for dtype, zeros in {3: (-129, 128), 4: (-1, 65536), 5: (-32769, 32768), 1: (1,)}.items()
            for zero in zeros
        ),
    ],
    "bad order of axes": [in_chain(tensors_1_perm={1: axis}) for axis in (0, 2)],
    "a port's axes are out of order": [in_chain(tensors_0_perm={0: 1, 1: 0})],
    "it lies outside the file": [in_chain(tensors_4_where=len(in_chain()) - 255)],
    "it follows a constant": [in_chain(tensors_1_space=1)],
    "it lies outside the arena": [
        in_chain(tensors_2_where=121),
        in_chain(tensors_2_where=NONE),
        in_chain(tensors_2_dtype=5, tensors_2_where=65),
    ],
    "a port has no tensor": [in_chain(inputs_0_tensor=5)],
    "not a port, or listed twice": [in_chain(inputs_0_tensor=1), in_chain(outputs_0_tensor=0)],
    "no such views": [in_chain(ops_2_first_view=7), in_chain(ops_2_first_view=NONE)],
    "too few operands": [in_chain(ops_1_view_count=2)],
    "no such tensor": [in_chain(views_4_tensor=5)],
    "table: bad shape": [in_chain(views_4_rank=9), in_chain(views_4_shape={0: 0})],
    "table: bad scale": [
        *(in_chain(views_4_scale=scale) for scale in (0, np.inf)),
        in_chain(views_4_zero_point=256),
    ],
    "a view lies outside its tensor": [in_chain(views_4_offset=1), in_chain(views_4_strides={1: -1})],
    "an operand is missing": [alone(MATMUL, b=None)],
    "it reads what nothing wrote": [in_chain(views_4_tensor=2)],
    "its output overlaps an operand": [in_chain(tensors_2_where=7), in_chain(views_3_tensor=1)],
    "bad output": [in_chain(views_3_tensor=0), in_chain(views_3_strides={0: 3})],
    "nothing writes this output": [in_chain(model_0_ops={1: 2})],
    "no such conversion": [in_chain(inputs_0_conversion=3)],
    "bad conversion": [
        in_chain(inputs_0_conversion=1),
        in_chain(tensors_0_dtype=6),
        in_chain(views_8_tensor=0),
    ],
    "its conversion has the wrong views": [
        in_chain(inputs_0_conversion=2),
        in_chain(tensors_0_shape={0: 3}),
        in_chain(views_2_strides={0: 0}),
        in_chain(views_8_strides={0: 0}),
        in_chain(tensors_1_dtype=3),
        in_chain(views_8_tensor=4),
    ],
    # Conv and Pool
    "wrong rank of weights": [alone(CONV, weights=ones(2, 1, 4, dtype=np.int8))],
    "pool: wrong rank or batch": [alone(POOL, x=f32(2, 3, 3, 4)), alone(POOL, x=f32(1, 3, 3, 4, 1))],
    "its pixels are not evenly spaced": [alone(POOL, x=POOL.x.transpose((0, 2, 1, 3)))],
    "its window does not give its output's size": [
        alone(POOL, kernel=(1, 2)),
        alone(POOL, kernel=(2, 0)),
        alone(POOL, kernel=(2, 4)),
        alone(POOL, strides=(0, 1)),
        alone(POOL, dilations=(1, 0)),
        alone(POOL, pads=(0, 0, 1, 0)),
        alone(POOL, strides=(1 << 29, 1), pads=(0, 0, 1 << 29, 0)),
    ],
    "pool: wrong channels": [alone(POOL, x=f32(1, 3, 3, 5))],
    "conv: wrong channels": [
        alone(CONV, x=u8(1, 3, 3, 5)),
        alone(CONV, x=u8(1, 3, 3, 3)),
        alone(CONV, x=u8(1, 3, 3, 12)),
        alone(CONV, weights=ones(3, 1, 1, 4, dtype=np.int8)),
    ],
    "conv: wrong types": [
        alone(CONV, x=FLOAT_CONV.x),
        alone(FLOAT_CONV, x=CONV.x),
        alone(FLOAT_CONV, weights=ones(2, 1, 1, 4, dtype=np.float16)),
        alone(FLOAT_CONV, bias=ones(2, dtype=np.int32)),
        alone(FLOAT_CONV, weight_zero=ones(2, dtype=np.int8)),
    ],
    "bad constants": [
        alone(FLOAT_CONV, weights=f32(2, 1, 1, 4)),
        alone(CONV, multiplier=ones(1)),
        alone(CONV, weight_zero=ones(2)),
        alone(CONV, bias=ones(2)),
        alone(CONV, offset=ones(3)),
    ],
    "conv: bad table": [
        alone(CONV, table=ones(255, dtype=np.uint8)),
        alone(CONV, table=TABLE.table, out=f32(1, 3, 3, 2)),
    ],
    "bad residual": [
        alone(CONV, residual=view) for view in (f32(1, 3, 3, 3), f32(1, 2, 3, 3).transpose((0, 2, 3, 1)))
    ],
    "bad gain": [
        alone(CONV, activation=1),
        alone(CONV, gain=ones(2)),
        alone(CONV, activation=1, gain=ones(3)),
    ],
    "bad clamp": [alone(CONV, low=1.0, high=0.0), alone(CONV, low=np.nan)],
    # The other operators
    "matmul: wrong rank or batch": [alone(MATMUL, b=f32(2, 3, 4)), alone(MATMUL, b=f32(1, 3, 4, 1))],
    "matmul: wrong shapes": [
        alone(MATMUL, a=f32(1, 1, 3)),
        alone(MATMUL, a=f32(1, 2, 2)),
        alone(MATMUL, b=f32(1, 3, 3)),
    ],
    "reduce: wrong shapes": [alone(REDUCE, x=f32(*shape)) for shape in ((1, 3, 4), (2, 3, 3), (2, 3, 4, 1))],
    "it has too many plans": [plans(*map(plan, range(33, 0, -1))).to_bytes()],
    "bad named size": [
        edited(plans(plan(3)), tensors_0_where=FAR),
        plans(plan(3, y=(None, "n"))).to_bytes(),
        plans(plan(3), plan(2, x=("n", "other"))).to_bytes(),
    ],
    "its plans do not match": [
        plans(plan(3), other).to_bytes() for other in (plan(4), plan(2, y=()), plan(2, dtype=np.uint8))
    ],
    "bad state": [
        in_chain(tensors_0_where=1),
        edited(artifact_of(COPY), tensors_1_where=1),
        edited(artifact_of(REDUCE), tensors_0_where=1, tensors_1_where=1),
        edited(artifact_of(MAP), tensors_0_where=1, tensors_1_where=1),
    ],
    "bad formula": [
        edited(artifact_of(MAP), tensors_2_dtype=1),
        edited(artifact_of(MAP), views_1_rank=3, views_1_shape={2: 1}),
    ],
    "bad size of formula": [with_formula(*[(0, 0, 0)] * 49), with_formula((7, 0))],
    "a function lacks an argument": [with_formula((17, 0, 0))],
    "an argument is not computed yet": [with_formula(row) for row in ((0, 1, 0), (0, 0, -1), (17, 0, 0, 1))],
    "map: wrong shapes": [alone(MAP, inputs=[u8(5)])],
    "copy: wrong shapes": [alone(COPY, x=f32(4, 1))],
    "copy: wrong types": [alone(COPY, x=u8(4))],
    "table: bad table": [
        alone(TABLE, x=f32(4)),
        alone(TABLE, out=f32(4), table=ones(256)),
        alone(TABLE, table=u8(256)),
    ],
    "gather: wrong shapes": [alone(GATHER, x=f32(*shape)) for shape in ((1, 3, 4), (2, 3, 3), (2, 3, 4, 1))],
    "its views are not dense": [
        alone(GATHER, x=f32(3, 2, 4).transpose((1, 0, 2))),
        alone(LERP, out=port("y", (2, 5, 4), np.float32, slack=1)),
    ],
    "gather: bad indices": [
        alone(GATHER, indices=view)
        for view in (ones(5), ones(4, dtype=np.int32), replace(GATHER.indices, strides=(0,)))
    ],
    "gather: wrong types": [alone(GATHER, x=u8(2, 3, 4))],
    "lerp: bad indices": [alone(LERP, indices=GATHER.indices)],
    "an index is out of range": [alone(LERP, indices=steps(*[(0, 1)] * 4, (2, last))) for last in (3, -1)],
    "bad fractions": [alone(LERP, fractions=ones(4))],
    "pick: wrong shapes": [
        alone(PICK, x=f32(*shape)) for shape in ((5, 3), (5, 2, 2), (5, 3, 3), (5, 1, 2, 3))
    ],
    "pick: wrong types": [alone(PICK, x=u8(5, 2, 3))],
    "pick: bad indices": [alone(PICK, indices=[view]) for view in (ones(2, 3), ones(3, 2, dtype=np.int32))],
    "rank: wrong shapes": [alone(RANK, x=f32(*shape)) for shape in ((2, 2), (1, 5), (2, 5, 1))],
    "integers: wrong shapes": [alone(INTEGERS, x=i64(2, 2))],
    "integers: wrong types": [alone(INTEGERS, x=f32(2, 5)), alone(INTEGERS, out=f32(2, 3))],
    "taps: wrong shapes": [alone(TAPS, x=f32(*shape)) for shape in ((1, 3, 4), (2, 3, 3), (2, 3, 4, 1))],
    "taps: bad indices": [
        alone(TAPS, indices=ones(2, 5, 2)),
        *(alone(TAPS, indices=ones(*shape, dtype=np.int32)) for shape in ((1, 5, 2), (2, 4, 2), (2, 5))),
    ],
    "taps: bad weights": [alone(TAPS, weights=view) for view in (ones(2, 5, 1), TAPS.indices)],
    "roi: wrong shapes": [
        *(alone(ROI, x=f32(*shape)) for shape in ((1, 5, 5, 3), (5, 5, 4))),
        *(alone(ROI, boxes=f32(*shape)) for shape in ((1, 4), (2, 3), (2, 4, 1))),
    ],
    "roi: bad indices": [alone(ROI, images=view) for view in (f32(2), i64(1), i64(2, 1))],
    "roi: bad size": [alone(ROI, samples=4097)],
    "rank: wrong types": [alone(RANK, out=f32(2, 3))],
    "rank: bad size": [alone(RANK, out=i64(1, 1 << 23), x=f32(1, 1 << 23))],
    "suppress: wrong shapes": [
        *(alone(SUPPRESS, boxes=f32(*shape)) for shape in ((1, 5, 3), (2, 5, 4), (1, 4, 4), (5, 4))),
        *(alone(SUPPRESS, scores=f32(*shape)) for shape in ((2, 2, 5), (1, 1, 5), (2, 5))),
        *(alone(SUPPRESS, out=i64(*shape)) for shape in ((1, 2, 6), (1, 2))),
        alone(SUPPRESS, overlap=ones(2)),
        alone(SUPPRESS, threshold=ones(2)),
    ],
    "suppress: wrong types": [alone(SUPPRESS, out=u8(1, 2, 3))],
    "suppress: bad size": [alone(SUPPRESS, boxes=f32(1, 1 << 23, 4), scores=f32(1, 2, 1 << 23))],
    "find: wrong shapes": [alone(FIND, out=i64(*shape)) for shape in ((1, 6), (2, 5), (12,))],
    "find: wrong types": [alone(FIND, out=f32(2, 6))],
    "find: its views are not dense": [alone(FIND, x=f32(3, 2).transpose((1, 0)))],
    "dense: wrong shapes": [
        *(alone(DENSE, x=f32(*shape)) for shape in ((1, 4), (2, 5), (2, 4, 1))),
        *(alone(DENSE, out=f32(*shape)) for shape in ((2, 4), (2, 3, 1))),
    ],
    "dense: bad size": [
        alone(DENSE, x=f32(2, 1 << 23), weights=replace(DENSE.weights, shape=(3, 1 << 23), strides=(0, 0)))
    ],
    "dense: bad constants": [
        alone(DENSE, weights=ones(3, 4)),
        *(
            alone(DENSE, **{name: ones(5)})
            for name in ("multiplier", "weight_zero", "offset", "gain", "shift")
        ),
    ],
    "dense: bad range": [alone(DENSE, least=ones(3)), alone(DENSE, greatest=ones(1, 2))],
    "dense: bad residual": [alone(DENSE, residual=ones(3, 2))],
    "softmax: wrong shapes": [alone(SOFTMAX, x=f32(2, 3, 5)), alone(SOFTMAX, x=f32(4), out=f32(4))],
    "softmax: bad size": [alone(SOFTMAX, x=f32(1, 1 << 17, 1), out=f32(1, 1 << 17, 1))],
    "resize: wrong shapes": [alone(RESIZE, x=f32(2, 3, 3, 4)), alone(RESIZE, then=1)],
    "resize: bad size": [alone(RESIZE, x=f32(1, 3, 1 << 23, 4))],
    "resize: bad indices": [
        alone(RESIZE, row_pairs=GATHER.indices),
        alone(RESIZE, column_pairs=GATHER.indices),
    ],
    "resize: an index is out of range": [alone(RESIZE, x=f32(1, 1, 3, 4)), alone(RESIZE, x=f32(1, 3, 1, 4))],
    "moments: wrong shapes": [alone(MOMENTS, x=f32(1, 256, 4)), alone(MOMENTS, out=f32(1, 2, 1, 4))],
    "normalize: wrong shapes": [alone(NORMALIZE, x=f32(2, 5)), alone(NORMALIZE, x=f32(4), out=f32(4))],
    "normalize: bad size": [alone(NORMALIZE, x=f32(1, 1 << 25), out=f32(1, 1 << 25))],
    "normalize: bad constants": [alone(NORMALIZE, weight=ones(3)), alone(NORMALIZE, bias=f32(4))],
    "attention: wrong rank or batch": [alone(ATTENTION, k=f32(1, 1, 5, 4)), alone(ATTENTION, mask=f32(3, 5))],
    "attention: wrong shapes": [
        *(alone(ATTENTION, q=f32(1, 2, *shape)) for shape in ((2, 4), (3, 5))),
        *(alone(ATTENTION, v=f32(1, 2, *shape)) for shape in ((4, 6), (5, 7))),
        *(alone(ATTENTION, mask=f32(1, 2, *shape)) for shape in ((1, 5), (3, 1))),
    ],
    "attention: bad size": [alone(ATTENTION, k=f32(1, 2, 1 << 17, 4), v=f32(1, 2, 1 << 17, 6))],
    "recur: wrong shapes": [
        *(alone(RECUR, out=f32(*shape)) for shape in ((6, 2, 1, 3), (7, 1, 1, 3), (7, 2, 3, 3), (7, 2, 3))),
        alone(RECUR, out=f32(7, 2, 2, 3), backward=1),
        alone(RECUR, cell=Cell.RNN),
    ],
    "recur: bad size": [alone(RECUR, x=f32(5, 2, 1 << 17))],
    "recur: bad constants": [
        *(alone(RECUR, **{name: ones(1, 3, 4)}) for name in ("weights", "feedback", "bias", "peepholes")),
        alone(RECUR, weights=f32(1, 12, 4)),
        alone(RECUR, scales=RECUR.bias),
        alone(RECUR, functions=ones(1, 3, 1)),
        alone(RECUR, coefficients=ones(1, 3, 1)),
    ],
    "bad initial state": [alone(RECUR, hidden=f32(1, 2, 3)), alone(RECUR, memory=f32(2, 3))],
    "bad lengths": [alone(RECUR, lengths=f32(2)), alone(RECUR, lengths=ones(3, dtype=np.int32))],
    "recur: bad clamp": [alone(RECUR, clip=clip) for clip in (0.0, np.nan)],
    "scatter: wrong shapes": [alone(SCATTER, x=f32(4, 4)), alone(SCATTER, updates=f32(2, 3))],
    "scatter: bad indices": [alone(SCATTER, indices=view) for view in (i64(2, 2), i64(3, 1), f32(2, 1))],
    "scatter: wrong types": [alone(SCATTER, updates=u8(2, 4))],
    "scatter: its views are not dense": [alone(SCATTER, updates=f32(4, 2).transpose((1, 0)))],
    "lrn: wrong shapes": [alone(LRN, x=f32(2, 5)), alone(LRN, x=f32(4), out=f32(4))],
    "lrn: bad size": [
        alone(LRN, size=0),
        alone(LRN, size=1 << 30),
        alone(LRN, x=f32(1, 1 << 26), out=f32(1, 1 << 26)),
    ],
}
