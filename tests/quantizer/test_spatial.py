"""For boxes and masks, the default turns channels over, and spends time on the noisiest roundings."""

import graphs
import numpy as np
import pytest
from PIL import Image
from quantized import fidelity, quantize, samples

import bittrue


@pytest.fixture
def segment(tmp_path):
    """Quantizes on images, with a task unless `task` is empty."""

    def run(model, task='[task]\nkind = "segment"\n', **options):
        (tmp_path / "images").mkdir(exist_ok=True)
        for index, x in enumerate(samples(model, low=0, high=255)):
            Image.fromarray(np.uint8(x.transpose(1, 2, 0))).save(tmp_path / "images" / f"{index}.png")
        (tmp_path / "recipe.toml").write_text(f"mean = 127.5\nstd = 127.5\n{task}")
        return quantize(model, tmp_path / "images", preprocess=tmp_path / "recipe.toml", **options)

    return run


def noisy():
    """`make_c` takes the small difference of two large channels. The work is in the layers after it."""
    random = np.random.default_rng(0)
    first = random.standard_normal((4, 3, 1, 1))
    first[1] = first[0] + first[1] / 6
    second = random.standard_normal((32, 4, 1, 1))
    second[:, 0] *= 6
    second[:, 1] = -second[:, 0]
    return graphs.parse(
        """(float[1,3,16,16] x) => (float[1,5,16,16] y) {
        a = Conv(x, w1) b = Elu(a) c = Conv(b, w2) r = Relu(c) d = Conv<pads=[2,2,2,2]>(r, w3)
        s = Relu(d) y = Conv(s, w4) }""",
        w1=np.float32(first),
        w2=np.float32(second),
        w3=np.float32(random.standard_normal((32, 32, 5, 5)) / 28),
        w4=np.float32(random.standard_normal((5, 32, 1, 1)) / 20),
    )


def promoted(result):
    return {layer.name: layer.precision for layer in result.layers if layer.raised}


def test_the_noisy_tensor_is_promoted_and_the_costly_layer_is_not(segment):
    model = noisy()
    result, untold = segment(model), segment(model, task="")
    assert result.self_check.before.state == "near" and not promoted(untold)
    assert promoted(result) == result.self_check.raised and promoted(result)["make_c"] == "int16"
    assert "make_d" not in promoted(result) and result.self_check.macs_share < 0.15
    assert fidelity(model, result) > fidelity(model, untold) + 4


@pytest.mark.parametrize(
    "options",
    [{"plain": True}, {"effort": "fast"}, {"max_drop": 50}, {"layer_precision": {"make_c": "int8"}}],
)
def test_what_the_user_chose_stays(segment, options):
    assert "make_c" not in promoted(segment(noisy(), **options))


@pytest.mark.parametrize(("between", "turned"), [("AveragePool", True), ("MaxPool", False)])
def test_a_channel_in_the_dip_is_turned_over_where_that_keeps_the_function(segment, between, turned):
    spread = np.float32([3, 3, 3, 0.2]).reshape(4, 1, 1, 1)
    model = graphs.parse(
        f"""(float[1,3,16,16] x) => (float[1,4,15,15] y) {{
        a = Conv(x, w, bias) b = HardSwish(a) p = {between}<kernel_shape=[2,2]>(b)
        y = Conv<group=4>(p, v) }}""",
        w=np.float32(np.random.default_rng(0).standard_normal((4, 3, 1, 1))) * spread,
        bias=np.float32([3, 3, 3, -0.8]),
        v=1 / spread,
    )
    result = segment(model)
    gains = result.model.graph.initializers["b.gain"].const_value.numpy().ravel()
    assert list(gains < 0) == [False, False, False, turned]
    feeds = {"x": samples(model, 1, seed=2)}
    expected = graphs.reference(model, feeds)["y"]
    assert graphs.sqnr(graphs.reference(result.reference, feeds)["y"], expected) > 100
    assert graphs.sqnr(graphs.run_everywhere(bittrue.compile(result.model), feeds)["y"], expected) > 30
