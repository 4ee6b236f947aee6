"""Long sums keep their accuracy, and long lists of inputs compile."""

import numpy as np
import pytest
from graphs import parse, random_feeds, reference, run_everywhere

import bittrue

f32, i64 = np.float32, np.int64


def model_of(shape, body, **weights):
    return parse(f"(float{list(shape)} x) => (float[] y) {{ {body} }}", **weights)


def run(model, x):
    return bittrue.Runner(bittrue.compile(model)).run({"x": x})["y"]


ONES = np.ones((100_003, 1), f32)
TENTHS = {
    "mean": ((1000, 1000), "y = ReduceMean(x)", {}, 0.1),
    "mean of a prime count": ((2, 100_003), "y = ReduceMean(x, a)", {"a": i64([1])}, 0.1),
    "sum": ((100_003, 3), "y = ReduceSum(x, a)", {"a": i64([0])}, 10_000.3),
    "length": ((500, 500), "y = ReduceL2(x)", {}, 50),
    "global pool": ((1, 2, 500, 500), "y = GlobalAveragePool(x)", {}, 0.1),
    "global Lp pool": ((1, 1, 500, 500), "y = GlobalLpPool(x)", {}, 50),
    "pool of all": ((1, 1, 500, 500), "y = AveragePool<kernel_shape=[500,500]>(x)", {}, 0.1),
    "large pool": ((1, 1, 500, 500), "y = AveragePool<kernel_shape=[400,400], strides=[50,50]>(x)", {}, 0.1),
    "long pool": (
        (1, 2, 100_000), "y = AveragePool<kernel_shape=[60000], strides=[30000], pads=[9,20000]>(x)", {}, 0.1
    ),
    "softmax": (
        (1, 100_000), "s = Mul(x, k) p = Softmax(s) y = ReduceMax(p)",
        {"k": f32([0] + [-10] * 99_999)}, 1 / (1 + 99_999 / np.e),
    ),
    "constant matrix": ((2, 100_003), "y = MatMul(x, w)", {"w": ONES}, 10_000.3),
    "convolution": ((1, 9000, 3, 3), "y = Conv(x, w)", {"w": np.ones((2, 9000, 3, 3), f32)}, 8100),
    "Gram matrix": ((2, 100_003), "t = Transpose(x) y = MatMul(x, t)", {}, 1000.03),
}  # fmt: skip


@pytest.mark.parametrize("name", TENTHS)
def test_a_long_sum_of_tenths(name):
    shape, body, weights, expected = TENTHS[name]
    y = run(model_of(shape, body, **weights), np.full(shape, 0.1, f32))
    np.testing.assert_allclose(y, expected, rtol=2e-5 if "matrix" in name or "conv" in name else 5e-6)


@pytest.mark.parametrize("body", ["LayerNormalization<axis=2>(x, g)", "InstanceNormalization(x, g, z)"])
def test_a_norm_over_many_values(body):
    x = np.random.default_rng(0).normal(100, 1, (1, 1, 500, 500)).astype(f32)
    y = run(model_of(x.shape, f"y = {body}", g=f32([1]), z=f32([0])), x)
    np.testing.assert_allclose(y, (x - x.mean(dtype=float)) / x.std(dtype=float), atol=2e-4)


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ((3, 1031, 5), "y = ReduceMean(x, one)"),
        ((3, 1100, 5), "t = Transpose<perm=[2,1,0]>(x) y = ReduceSum<keepdims=0>(t, one)"),
        ((2, 3, 40, 45), "y = AveragePool<kernel_shape=[33,35], strides=[4,3], pads=[5,0,2,7]>(x)"),
        ((1, 2, 70, 45), "y = AveragePool<kernel_shape=[33,35], dilations=[2,1], pads=[5,0,2,7]>(x)"),
        ((1, 2, 1500), "y = LpPool<kernel_shape=[1031], strides=[200], pads=[30,0]>(x)"),
        ((1, 2, 12, 12, 13), "y = AveragePool<kernel_shape=[11,11,11]>(x)"),
        (
            (1, 2, 40, 45),
            """y = AveragePool<kernel_shape=[33,35], strides=[4,7], pads=[1,0,2,1], ceil_mode=1,
                count_include_pad=1>(x)""",
        ),
        ((2, 3, 17_000), "t = Transpose<perm=[0,2,1]>(x) r = Relu(t) y = MatMul(x, r)"),
        ((1, 4000, 4, 3), "c = Conv<group=2>(x, w, b) y = Relu(c)"),
    ],
)
def test_stages_take_every_term_once(shape, body):
    weights = {"w": (4, 2000, 3, 3), "b": (4,)} if "Conv" in body else {"one": i64([1])}
    model = model_of(shape, body, **weights)
    feeds = random_feeds(model)
    expected = reference(model, feeds)["y"]
    actual = run_everywhere(bittrue.compile(model), feeds)["y"]
    np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())


@pytest.mark.parametrize("count", [16, 17, 61])
@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min", "Concat<axis=0>"])
def test_many_inputs(op, count):
    parts = ", ".join(f"p{index}" for index in range(count))
    model = model_of((count, 5), f"{parts} = Split<num_outputs={count}>(x) y = {op}({parts})")
    x = np.random.default_rng(0).integers(-99, 99, (count, 5)).astype(f32)
    expected = x if "Concat" in op else getattr(np, op.lower())(x, axis=0, keepdims=True)
    np.testing.assert_array_equal(run(model, x), expected)


def test_a_sum_of_one_tensor_many_times():
    assert run(model_of([2], f"y = Sum({', '.join('x' * 1500)})"), f32([1, -2])).tolist() == [1500, -3000]


@pytest.mark.parametrize("size", [1, 2, 13])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_cumulative_sums(size, exclusive, reverse):
    body = f"y = CumSum<exclusive={exclusive}, reverse={reverse}>(x, axis)"
    model = parse(f"(float[2,{size},3] x) => (float[] y) {{ {body} }}", axis=np.int64(-2))
    feeds = {"x": np.arange(6 * size, dtype=np.float32).reshape(2, size, 3) ** 2}
    feeds["x"][0, size // 2] = np.inf  # which must not reach the sums before it
    actual = bittrue.Runner(bittrue.compile(model)).run(feeds)["y"]
    np.testing.assert_array_equal(actual, reference(model, feeds)["y"])
