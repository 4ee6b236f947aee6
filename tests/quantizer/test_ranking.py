"""The one ranking of layers: it needs one session, and finds the noisy layers in a limited number of runs."""

import graphs
import numpy as np
import pytest
from quantized import fidelity, quantize, samples

from bittrue.graph.session import onnxruntime
from bittrue.quantizer.search import sensitivity
from bittrue.quantizer.search.candidate import Candidate


def chain(depth, fragile):
    """Rotations. Each layer in `fragile` also reads a huge channel, which it ignores."""
    random, text, weights = np.random.default_rng(0), [], {}
    for index in range(depth):
        weights[f"w{index}"] = w = np.zeros((9, 9), np.float32)
        w[:8, :8] = np.linalg.qr(random.standard_normal((8, 8)))[0]
        w[8, :8] = 40 * (index + 1 in fragile)
        text.append(f"t{index + 1} = Gemm<transB=1>(t{index}, w{index})")
    return graphs.parse(f"(float[1,9] t0) => (float[1,9] t{depth}) {{ {' '.join(text)} }}", **weights)


def counted(monkeypatch, owner, name):
    calls, honest = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: calls.append(1) or honest(*args, **options))
    return calls


def promoted(result):
    return {layer.name: layer.precision for layer in result.layers if layer.raised}


def test_a_deeper_model_opens_no_more_sessions(monkeypatch):
    opened, counts = counted(monkeypatch, onnxruntime, "InferenceSession"), []
    for depth in (4, 24):
        opened.clear()
        result = quantize(chain(depth, [2]), effort="fast", sensitivity=True, max_drop=100)
        assert result.sensitivity[0].layer == "make_t3" and len(result.sensitivity) == depth
        counts.append(len(opened))
    assert counts[0] == counts[1]


def test_a_large_model_is_ranked_in_few_runs(monkeypatch):
    monkeypatch.setattr(Candidate, "float_seconds", 1)  # as if each run were slow
    runs, model = counted(monkeypatch, sensitivity.Probe, "_run"), chain(48, [7, 31])
    result = quantize(model, samples(model, 300), effort="fast", min_sqnr=15)
    assert 0 < len(runs) <= 32 and promoted(result) == {"make_t8": "int16", "make_t32": "int16"}
    assert fidelity(model, result) > 15


@pytest.mark.parametrize("wider", ["int16", "bf16"])
def test_a_target_gets_only_its_own_precisions(tmp_path, wider):
    target = tmp_path / "npu.toml"
    target.write_text(f'[quantization]\nround_everything = true\nprecisions = ["int8", "{wider}"]\n')
    model = chain(6, [3])
    result = quantize(model, samples(model, 300), effort="fast", target=target, min_sqnr=20)
    assert result.ok and promoted(result) == {"make_t4": wider} and fidelity(model, result) > 20


def test_the_default_promotes_a_noisy_layer_that_costs_little():
    """The last layer also reads a large channel, which it ignores. Softsign stops any gain."""
    last = np.float32(np.random.default_rng(0).standard_normal((6, 9)))
    last[:, 8] = 0
    model = graphs.parse(
        """(float[1,8,32,32] x) => (float[1,6] y) {
        a = Conv(x, w) r = Relu(a) c = Conv<strides=[30,30]>(r, v) f = Flatten(c) s = Softsign(f)
        m = Mul(s, spread) e = Elu(m) y = Gemm<transB=1>(e, last) }""",
        w=(64, 8, 3, 3),
        v=(9, 64, 1, 1),
        spread=np.float32([1] * 8 + [10]),
        last=last,
    )
    result, pinned = quantize(model), quantize(model, layer_precision={"make_y": "int8"})
    assert result.self_check.before.state == "near" and result.self_check.time_factor < 1.03
    assert promoted(result)["make_y"] == "int16" and "make_a" not in promoted(result)
    assert fidelity(model, result) > fidelity(model, pinned) + 1.5


def test_a_layer_that_hardly_reaches_the_output_gets_the_tightest_bound():
    """Two branches of equal work. The noise that each adds to its own result is the same."""
    model = graphs.parse(
        """(float[1,256,8,8] x) => (float[1,256,8,8] y) {
        e = Elu(x) loud = Conv(e, w) g = Selu(x) quiet = Conv(g, v) q = Mul(quiet, faint) t = Tanh(q)
        h = Tanh(loud) y = Add(h, t) }""",
        w=np.float32(np.random.default_rng(0).standard_t(3, (256, 256, 1, 1)) / 4),
        v=np.float32(np.random.default_rng(1).standard_t(3, (256, 256, 1, 1)) / 16),
        faint=np.float32(0.01),
    )
    bounds = {layer.name: layer.bound for layer in quantize(model).layers}
    assert bounds["make_quiet"] == "octet" != bounds["make_loud"]
