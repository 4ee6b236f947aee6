"""One artifact that holds every operator, in every precision, so that one build tests them all."""

from pathlib import Path

import numpy as np
from graphs import parse
from programs import artifact_of, port

import bittrue
from bittrue.compiler import memory
from bittrue.program import Artifact, Program, constant
from bittrue.program.ops import Activation, Attention, Dense, Moments, Normalize, Resize, Softmax, Then

V1 = Path(__file__).parent / "compatibility/v1"
LATER = """(float[1,6,4] boxes, float[4,2,5] steps) => (float[n] best, float[4,1,2,3] y, float[1,6,4] put) {
    scores = Transpose<perm=[0,2,1]>(boxes)
    found = NonMaxSuppression(boxes, scores, most, overlap)
    kept = GatherND(scores, found)
    count = Shape(kept)
    k = Min(count, most)
    best, order = TopK(kept, k)
    exact = DequantizeLinear<axis=1>(w, scale)
    feedback = DequantizeLinear<axis=1>(r, scale)
    first = LSTM<hidden_size=5>(steps, exact, feedback, b)
    middle = Squeeze(first, one)
    y = GRU<hidden_size=3>(middle, gw, gr, gb)
    put = ScatterND<reduction="add">(boxes, where, updates)
}"""
SAMPLING = """(float[1,5,6,7] x, float[1,3,2,2] grid, float[2,4] boxes, int64[5] counts) => (y, z, best, at) {
    y = GridSample<mode="cubic">(x, grid)
    z = RoiAlign<output_height=2, spatial_scale=3.0>(x, boxes, images)
    best, at = TopK(counts, k)
}"""
FIND = "(float[7] x) => (int64[1,n] y) { above = Greater(x, zero) y = NonZero(above) }"


def joined(artifacts):
    """The models side by side, each with its own ports."""
    programs = [artifact.select() for artifact in artifacts]
    for number, program in enumerate(programs):
        for tensor in program.activations():
            tensor.name = f"{number}.{tensor.name}"
    inputs, outputs, ops = (
        [x for p in programs for x in getattr(p, f)] for f in ("inputs", "outputs", "ops")
    )
    arena = memory.plan(ops, {port.tensor for port in inputs + outputs})
    return Artifact([Program("all", inputs, outputs, ops, arena)])


def everything():
    random = np.random.default_rng(0)

    def floats(*shape):
        return constant(random.normal(0, 0.1, shape), np.float32)

    def f32(name, *shape):
        return port(name, shape, np.float32)

    weights = constant(random.integers(-128, 128, (21, 70)), np.int8)
    vectors = floats(21), None, floats(21), floats(70), floats(70)
    between = [constant([[0, 0], [0, 1], [1, 1]], np.int32), constant([0, 0.4, 0], np.float32)] * 2
    ops = [
        Dense("dense", f32("y", 3, 21), f32("x", 3, 70), weights, *vectors, activation=Activation.GELU),
        Normalize("norm", f32("y", 3, 70), f32("x", 3, 70), floats(70), None, 1e-5, 1),
        *(Softmax("softmax", f32("y", 2, 19, 3), f32("x", 2, 19, 3), logarithm) for logarithm in (0, 1)),
        Moments("moments", f32("y", 1, 2, 2, 3), f32("x", 1, 260, 3)),
        *(
            Resize(
                "resize",
                f32("y", 1, 3, 3, 1 if then == Then.ARGMAX else 5),
                f32("x", 1, 2, 2, 5),
                *between,
                then,
            )
            for then in Then
        ),
        *(
            Attention("attention", *(f32(name, 1, 2, 5, 7) for name in "yqkv"), None, 0.25, integer)
            for integer in (0, 1)
        ),
    ]
    later = parse(
        LATER,
        **{name: random.integers(-128, 128, (1, 20, 5), np.int8) for name in "wr"},
        **{"b": (1, 40), "gw": (1, 9, 5), "gr": (1, 9, 3), "gb": (1, 18), "updates": (2, 4)},
        **{"most": np.int64([3]), "one": np.int64([1]), "where": np.int64([[0, 4], [0, 1]])},
        **{"overlap": np.float32([0.3]), "scale": np.full(20, 0.004, np.float32)},
    )
    sampling = parse(SAMPLING, images=np.int64([0, 0]), k=np.int64([3]))
    compiled = [bittrue.compile(model) for model in (later, sampling, parse(FIND, zero=np.float32(0)))]
    return joined([*map(Artifact.load, sorted(V1.glob("*.btm"))), *map(artifact_of, ops), *compiled])
