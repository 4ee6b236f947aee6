"""The quantizer as a user meets it: warnings, refusals, files and exit status."""

import graphs
import numpy as np
import onnx
import pytest
from quantized import fidelity, network, outputs, quantize, samples
from tiny import EXAMPLE, cli, cli_json

import bittrue
from bittrue import BittrueError

ARGUMENTS = (EXAMPLE / "model.onnx", "--calib", EXAMPLE / "calib", "--preprocess", EXAMPLE / "recipe.toml")


def test_a_real_model_keeps_its_answers_in_other_runtimes(tmp_path):
    report = cli_json(
        "quantize", *ARGUMENTS, "-o", tmp_path / "q.onnx", "--sensitivity", "--threads", 1, "--limit", 30
    )
    alone = [row["alone_db"] for row in report["sensitivity"]]
    assert report["ok"] and alone == sorted(alone) and len(alone) == len(report["layers"])
    onnx.checker.check_model(tmp_path / "q.onnx", full_check=True)
    images = np.load(EXAMPLE / "test.npz")["image"].reshape(-1, 1, 1, 28, 28)[:100]

    def answers(path, engine):
        with bittrue.Runner(path, engine=engine) as runner:
            assert engine == "openvino" or path.name != "q.onnx" or runner.recipe
            return np.array([runner.run({"image": x})["scores"].argmax() for x in images])

    expected = answers(EXAMPLE / "model.onnx", "onnxruntime")
    for engine in ("native", "onnxruntime", "openvino"):
        assert np.mean(answers(tmp_path / "q.onnx", engine) == expected) >= 0.97


def test_a_missed_budget_exits_1_and_leaves_the_best_result(tmp_path):
    onnx.save(network(), model := tmp_path / "model.onnx")
    np.save(data := tmp_path / "data.npy", samples(network()))
    result = cli("quantize", model, "--calib", data, "-o", tmp_path / "q.onnx", "--min-sqnr", 150, status=1)
    assert "FAIL" in result.stdout and "Wrote" not in result.stdout
    assert graphs.sqnr(*(outputs(onnx.load(p), np.load(data)) for p in (tmp_path / "q.onnx", model))) > 42


def test_no_input_is_overwritten(tmp_path):
    np.save(data := tmp_path / "data.npy", samples(network()))
    with pytest.raises(BittrueError, match="also an input"):
        quantize(network(), data).save(data)


@pytest.mark.parametrize("count", [1, 2, 4])
def test_a_few_samples_work_with_a_warning(count):
    result = quantize(network(), samples(network(), count))
    assert "too few" in result.warnings[0]
    assert result.ok and fidelity(network(), result) > 20


def test_identical_and_broken_samples_are_left_out_and_named():
    clean = samples(network())
    data = np.concatenate([clean, clean[:3], clean[:2]])
    data[-2:, 0, 0, 0] = np.nan, np.inf
    result = quantize(network(), data)
    assert [warning.split(",")[0] for warning in result.warnings] == [
        f"{n} of 45 calibration samples" for n in (2, 3)
    ]
    assert "NaN" in result.warnings[0] and "identical" in result.warnings[1]
    assert graphs.as_proto(result.model) == graphs.as_proto(quantize(network(), clean).model)


def test_nan_inside_the_float_model_is_named():
    text = "(float[1,2,6,6] x) => (float[1,2,6,6] y) { root = Sqrt(x) y = Conv(root, w) }"
    result = quantize(graphs.parse(text, w=(2, 2, 1, 1)))
    assert any("NaN or infinite values in 'root'" in warning for warning in result.warnings)


def test_an_output_that_became_constant_is_a_failure():
    """The signal rides on an offset, far under one step."""
    model = graphs.parse("(float[1,8] x) => (float[1,3] y) { y = Gemm(x, w) }", w=(8, 3))
    result = quantize(model, samples(model, low=1000, high=1000.1), plain=True)
    assert not result.ok and "same for every sample" in result.warnings[-1]


def test_a_batch_is_filled_from_the_samples():
    result = quantize(network(), samples(network(), 22), batch=4)
    assert result.measured.samples == 4 and result.measured.sqnr_db["y"] > 30


def test_a_quantized_model_is_left_as_it_is():
    first = bittrue.graph.load(quantize(network()).model)
    again = quantize(first, samples(network(), seed=5) * 9)
    assert graphs.as_proto(again.model) == graphs.as_proto(first)
    assert "quantized already" in again.warnings[0]
    with pytest.raises(BittrueError, match="quantized already"):
        bittrue.quantize(first, precision="bf16")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int4"}, "not a precision"),
        ({"layer_precision": {"make_z*": "fp32"}}, "matches no node"),
        ({"effort": "hard"}, "--effort"),
        ({"ranges": "best"}, "--ranges"),
        ({"percentile": 0.999}, "--percentile"),
        ({"max_drop": float("nan")}, "--max-drop"),
        ({"target": "nowhere"}, "no such target"),
        ({"data": np.full((3, 3, 12, 12), np.nan, np.float32)}, "every sample"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(BittrueError, match=message):
        quantize(network(), **options)


def test_only_floats_need_no_samples():
    assert fidelity(network(), bittrue.quantize(network(), precision="bf16")) > 42
    with pytest.raises(BittrueError, match="--calib"):
        bittrue.quantize(network(), precision="int8")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (
            {"layer_precision": {"make_a": "int8"}},
            "make_a=int8 changes nothing: its layers are int8 without it",
        ),
        ({"layer_precision": {"make_ar": "fp32"}}, "make_ar=fp32 changes nothing: it matches no layer"),
        ({"layer_precision": {"make_a": "fp32", "make_[ab]": "int16"}}, "a later one overrides it"),
        ({"layer_precision": {"make_a": "fp32"}}, None),
        ({"layer_precision": {"make_peak": "fp32"}}, None),
        ({"layer_precision": {"make_a": "int8"}, "min_sqnr": 20}, None),
        ({"percentile": 99}, "without --ranges percentile"),
        ({"ranges": "kl", "precision": "int16"}, "it is for int8"),
    ],
)
def test_an_option_that_changes_nothing_says_so(options, cause):
    warnings = quantize(network(), effort="fast", **options).warnings
    assert [cause in warning for warning in warnings] == [True] * bool(cause)


def test_the_advice_for_a_budget_works():
    with pytest.raises(BittrueError, match="at least 3"):
        quantize(network(), samples(network(), 2), min_sqnr=9)
    assert quantize(network(), samples(network(), 3), min_sqnr=9).ok
    assert "--precision fp32." in quantize(network(), min_sqnr=110, effort="fast").warnings[-1]
    assert quantize(network(), min_sqnr=110, precision="fp32").ok
