import graphs
import numpy as np
import pytest
from quantized import integer_weights, quantize

from bittrue import graph
from bittrue.program import bounds
from bittrue.quantizer.algorithms.rounding import Feedback, least_scales, round_rows
from bittrue.quantizer.layers import Layer


def correlated(random, groups, width):
    x = random.standard_normal((groups, width, 3)) @ random.standard_normal((groups, 3, 500))
    x += 0.2 * random.standard_normal(x.shape)
    return np.float32(x @ x.swapaxes(1, 2) / 500)


@pytest.mark.parametrize(("groups", "width"), [(1, 150), (4, 9)])
def test_compensation_lowers_the_output_error_and_reports_it(groups, width):
    random = np.random.default_rng(0)
    covariance = correlated(random, groups, width)
    steps = np.float32(random.uniform(-100, 100, (groups, 40, width)))
    integers, reported = round_rows(steps, None, Feedback.of(covariance))

    def variance(rounded):
        return np.einsum("grj,gjk,grk->gr", rounded - steps, covariance, rounded - steps, dtype=float)

    np.testing.assert_allclose(reported, variance(integers), rtol=0.02)
    assert variance(integers).sum() < 0.5 * variance(np.rint(steps)).sum()


@pytest.mark.parametrize("bound", ["pair", "quad", "octet"])
@pytest.mark.parametrize("width", [1, 2, 7, 27, 64, 131])
def test_no_lane_can_saturate(bound, width):
    random = np.random.default_rng(width)
    rows = np.float32(random.standard_t(3, (1, 200, width)))
    lanes = bounds.lanes(width, bound)
    steps = rows / least_scales(rows, lanes)[..., None]
    feedback = Feedback.of(correlated(random, 1, width))
    for integers, _ in (round_rows(steps, lanes, None), round_rows(steps * 1.5, lanes, feedback)):
        for signed in (integers[0].astype(int), -integers[0].astype(int)):
            sums = [signed[:, lanes == lane].clip(min=0).sum(axis=1) for lane in set(lanes)]
            assert 120 <= np.max(sums) <= 128


def test_a_heavy_layer_meets_a_bound_in_the_kernels_order():
    model = graphs.parse(
        """(float[1,5,40,40] x) => (float[1,2,1,1] y) {
        heavy = Conv(x, w) r = Relu(heavy) p = GlobalAveragePool(r) y = Conv(p, v) }""",
        w=(64, 5, 3, 3),
        v=(2, 64, 1, 1),
    )
    result = quantize(model)
    rows = integer_weights(result.model, "make_heavy").transpose(0, 2, 3, 1).reshape(64, -1)
    assert bounds.tightest_bound(rows) == result.layers[0].bound != "none"
    assert result.layers[1].bound == "none"


@pytest.mark.parametrize(
    ("shape", "kernel", "attributes"),
    [
        ((2, 4, 9, 7), (6, 2, 3, 2), "<group=2, strides=[2,1], dilations=[1,3], pads=[2,0,1,3]>"),
        ((1, 3, 11), (4, 3, 5), "<strides=[3], pads=[1,2]>"),
    ],
)
def test_rows_times_columns_is_the_convolution(shape, kernel, attributes):
    free = ",".join("abcd"[: len(shape)])
    text = f"(float{list(shape)} x) => (float[{free}] y) {{ y = Conv{attributes}(x, w) }}"
    model = graphs.parse(text, w=kernel)
    x = graphs.random_feeds(model)["x"]
    layer = Layer.of(graph.load(model).graph.node(0))
    product = layer.rows() @ layer.columns(x, 10_000, np.random.default_rng(0))
    expected = graphs.reference(model, {"x": x})["y"].swapaxes(0, 1)
    np.testing.assert_allclose(product.reshape(expected.shape), expected, atol=1e-5)
