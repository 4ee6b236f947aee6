"""A length that is padded gives the float model's answer at that length."""

import numpy as np
import pytest
from graphs import parse, reference, sqnr

import bittrue
from bittrue import BittrueError, Runner

CONSTANTS = """int64[1] a0 = {0}, int64[1] a1 = {1}, int64[1] a2 = {2}, int64[1] back = {-1}, int64 i0 = {0},
    int64 i1 = {1}, int64 end = {-1}, int64[1] far = {-999}, float one = {1}, float huge = {-1e30},
    float loud = {3000}, int64[6] before = {0,1,0,0,0,0}, int64[6] after = {0,0,0,0,1,0},
    int64[3] flat = {0,-1,1}"""
CONV = "$a = Transpose<perm=[0,2,1]>(IN) $b = Conv<pads=[%s]>($a, k, bias) OUT = Transpose<perm=[0,2,1]>($b)"
ATTENTION = "$k = Transpose<perm=[0,2,1]>(IN) $s = MatMul(IN, $k) %s OUT = MatMul($p, IN)"

# Each takes and gives (batch, time, width). The first never let padding reach a real position.
SAFE = [
    "$a = MatMul(IN, w) OUT = Add($a, bias)",
    "OUT = Tanh(IN)",
    "OUT = Softmax(IN)",
    "OUT = LayerNormalization(IN, bias)",
    "OUT = Mul(IN, keep)",
    "OUT = CumSum(IN, i1)",
    CONV % "2,0",
    ATTENTION % "$m = Add($s, hide) $p = Softmax($m)",
    "$a = Mul(IN, keep) $b = ReduceSum($a, a1) OUT = Add(IN, $b)",
    "$a = Slice(IN, a0, a1, a1) OUT = Add(IN, $a)",
    "$a = Slice(places, a0, count, a0) OUT = Add(IN, $a)",
    "$a = Transpose<perm=[1,0,2]>(IN) $b = MatMul($a, w) OUT = Transpose<perm=[1,0,2]>($b)",
    "$s = Shape(IN) $a = Reshape(IN, flat) $b = Relu($a) OUT = Reshape($b, $s)",
]
DOUBTFUL = [
    CONV % "1,1",
    CONV % "0,2",
    ATTENTION % "$p = Softmax($s)",
    "OUT = Softmax<axis=1>(IN)",
    "OUT = CumSum<reverse=1>(IN, i1)",
    "$s = Shape<start=1>(IN) $g = Expand(one, $s) OUT = LayerNormalization<axis=1>(IN, $g)",
    "$a = ReduceMean(IN, a1) OUT = Add(IN, $a)",
    "$a = ReduceSum(IN, a1) OUT = Add(IN, $a)",
    "$a = ReduceMax(IN, a1) OUT = Add(IN, $a)",
    "$a = Sub(IN, loud) $b = Relu($a) $c = ReduceMean($b, a1) OUT = Add(IN, $c)",
    "$a = Relu(IN) $b = ReduceMax($a, a1) OUT = Add(IN, $b)",
    "$a = Gather<axis=1>(IN, back) OUT = Add(IN, $a)",
    "OUT = Slice(IN, back, far, a1, back)",
    "$n = Cast<to=1>(count) OUT = Div(IN, $n)",
    "$a = Pad(IN, before) OUT = Slice($a, a0, back, a1)",
    "$a = Pad(IN, after) $n = Add(count, a1) OUT = Slice($a, a1, $n, a1)",
    "$a = Transpose<perm=[0,2,1]>(IN) $s = Shape(IN) OUT = Reshape($a, $s)",
    "$a = Transpose<perm=[0,2,1]>(IN) $b = MaxPool<kernel_shape=[3],pads=[1,1]>($a) "
    "OUT = Transpose<perm=[0,2,1]>($b)",
]
HEADS = {
    "y = Identity(IN)": "batch,time,W",
    "y = Transpose<perm=[0,2,1]>(IN)": "batch,W,time",
    "y = Gather<axis=1>(IN, i0)": "batch,W",
    "$a = Mul(IN, keep) y = ReduceSum<keepdims=0>($a, a1)": "batch,W",
}


def chain(blocks, head, width):
    names = ["x", *(f"h{at}" for at in range(len(blocks)))]
    body = " ".join(
        text.replace("IN", name).replace("OUT", f"h{at}").replace("$", f"t{at}")
        for at, (name, text) in enumerate(zip(names, [*blocks, head], strict=True))
    )
    return parse(
        f"""(float[batch,time,W] x, float[batch,time] mask) => (float[{HEADS[head]}] y) <{CONSTANTS}> {{
            count = Shape<start=1,end=2>(x)  keep = Unsqueeze(mask, a2)
            gone = Sub(one, mask)  low = Mul(gone, huge)  hide = Unsqueeze(low, a1)  {body}
        }}""".replace("W", str(width)),
        w=(width, width),
        k=(width, width, 3),
        bias=(width,),
        places=(16, width),
    )


def padded_runs_are_right(seed, choices):
    """Whether a random chain is padded. Its batch, width and lengths are often equal."""
    random = np.random.default_rng(seed)
    batch, width, length = (int(random.choice(sizes)) for sizes in ([1, 4], [4, 6], [4, 6]))
    blocks = [choices[seed % len(choices)], *random.choice(SAFE, 2)]
    model = chain(random.permutation(blocks).tolist(), str(random.choice(list(HEADS))), width)
    runner = Runner(bittrue.compile(model, dims={"batch": batch, "time": [length - 2, length]}))
    (time,) = (dim for dim in runner.dims if dim.name == "time")
    for size in range(1, length + 1) if time.padded else time.values:
        for offset in (0, -5):
            x = random.standard_normal((batch, size, width), np.float32) + offset
            feeds = {"x": x, "mask": np.ones((batch, size), np.float32)}
            assert sqnr(runner.run(feeds)["y"], reference(model, feeds)["y"]) > 45, (blocks, size)
    return time.padded


@pytest.mark.parametrize("seed", range(len(SAFE)))
def test_what_keeps_padding_apart_is_padded(seed):
    assert padded_runs_are_right(seed, SAFE)


@pytest.mark.parametrize("seed", range(len(DOUBTFUL)))
def test_a_length_that_is_padded_gives_the_float_answer(seed):
    padded_runs_are_right(seed, DOUBTFUL)


def test_a_mean_over_time_is_not_padded_though_small_inputs_hide_it():
    text = """(float[1,2,time] x) => (float[1,4] y) <int64[1] last = {2}> {
        c = Conv(x, w, b)  r = Relu(c)  y = ReduceMean<keepdims=0>(r, last) }"""
    model = parse(text, w=np.ones((4, 2, 1), np.float32), b=np.full(4, -5900, np.float32))
    x = np.random.default_rng(0).normal(3000, 50, (20, 2, 128)).astype(np.float32)
    runner = Runner(bittrue.compile(bittrue.quantize(model, x, dims={"time": [64, 128]})))
    with pytest.raises(BittrueError, match=r"time is 20, but the model takes only 64, 128, since .*'make_y'"):
        runner.run({"x": x[:1, :, :20]})
