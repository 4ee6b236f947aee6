"""The default checks itself, promotes what it must, and never passes a model far from float."""

import json
import re
import shlex

import graphs
import numpy as np
import onnx
import pytest
from quantized import network, outputs, quantize, samples
from tiny import cli, cli_json

import bittrue

ENDINGS = {
    "joined": "s = Sigmoid(c) y = Concat<axis=1>(boxes, s)",
    "joined and moved": "s = Sigmoid(c) j = Concat<axis=1>(boxes, s) t = Transpose<perm=[0,2,3,1]>(j) "
    "y = Flatten<axis=3>(t)",
    "one tensor": "s = Sigmoid(c) j = Concat<axis=1>(boxes, s) y = Abs(j)",
}


def detector(ending=ENDINGS["joined"]):
    """Boxes in hundreds beside scores. `make_c` reads one huge channel that equalization can't reach."""
    random = np.random.default_rng(0)
    w = {name: np.float32(random.standard_normal((8, 8, 1, 1)) / 2) for name in ("w1", "w2", "w3", "w4")}
    w["w2"][0] *= 400
    w["w3"][:, 0] = 0
    return graphs.parse(
        f"""(float[1,8,4,4] x) => (float[] y) {{
        a = Conv(x, w1) b = Conv(a, w2) e = Elu(b) c = Conv(e, w3) boxes = Conv(a, far) {ending} }}""",
        far=300 * w.pop("w4")[:4],
        **w,
    )


def scores_db(model, result):
    data = samples(model, 12, seed=1)
    return graphs.sqnr(outputs(result.model, data)[:, 4:], outputs(model, data)[:, 4:])


def saved(folder, model, count=40):
    onnx.save(model, folder / "m.onnx")
    np.save(folder / "x.npy", samples(model, count))
    return folder / "m.onnx", "--calib", folder / "x.npy", "-o", folder / "out"


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_noisy_scores_show_beside_large_boxes(ending):
    plain = quantize(detector(ending), plain=True)
    assert plain.measured.sqnr_db["y"] > 30 and plain.self_check.after.sqnr_db < 10
    assert not plain.ok and list(plain.self_check.advised) == ["make_c"]
    assert {layer.precision for layer in plain.layers} == {"int8"}


def test_the_default_promotes_only_the_layer_at_fault():
    model = detector()
    result = quantize(model)
    check = result.self_check
    assert result.ok and not result.warnings and (check.before.state, check.after.state) == ("far", "near")
    assert check.raised == {layer.name: layer.precision for layer in result.layers if layer.raised}
    assert check.raised == {"make_c": "int16"} and check.macs_share == pytest.approx(8 / 28)
    assert scores_db(model, result) > 25 > 12 > scores_db(model, quantize(model, plain=True))


def test_a_healthy_model_is_what_plain_makes_of_it():
    default, plain = (bittrue.compile(quantize(network(), plain=plain)) for plain in (False, True))
    assert default.ok and default.to_bytes() == plain.to_bytes()


def test_a_faint_output_of_scores_is_no_noise():
    text = "(float[1,4,4,4] x) => (float[] y) { a = Conv(x, w, b) y = Sigmoid(a) }"
    model = graphs.parse(text, w=np.full((1, 4, 1, 1), 3, np.float32), b=np.float32([-13]))
    data = samples(model)
    data[:, 0, 0, 0] = -60  # widens the steps
    result = quantize(model, data)
    assert result.measured.sqnr_db["y"] < 16 and result.ok and not result.self_check.raised


def test_an_arg_max_is_judged_by_what_it_chooses_from():
    model = detector("m = ArgMax<axis=1>(c) y = Cast<to=1>(m)")
    check = quantize(model).self_check
    assert check.before.part == "'c'" and list(check.raised) == ["make_c"]


@pytest.mark.parametrize(("count", "held_out"), [(4, "1"), (1, "none")])
def test_very_few_samples_are_all_checked_and_that_is_said(tmp_path, count, held_out):
    said = " ".join(cli("quantize", *saved(tmp_path, detector(), count)).stdout.split())
    assert f"on {count} sample(s), {held_out} of them held out" in said
    assert "promoted layer" in said and " make_c " in said and "too few calibration samples" in said


@pytest.mark.parametrize(
    ("command", "forcing"),
    [("deploy", "--plain"), ("compile", "--effort=fast"), ("quantize", "--target=kneron")],
)
def test_a_model_far_from_float_fails_and_the_advice_works(tmp_path, command, forcing):
    start = command, *saved(tmp_path, detector()), forcing
    advice = cli_json(*start, status=1)["warnings"][-1]
    flags = shlex.split(advice[advice.index("--layer-precision") :])
    assert len(flags) <= 6 and any(flag.startswith("make_c=") for flag in flags)
    cli(*start, *flags)


def test_a_layer_that_the_user_holds_down_stays_and_fails():
    result = quantize(detector(), layer_precision={"make_c": "int8"})
    assert not result.ok and not result.self_check.raised and "--layer-precision" in result.warnings[-1]


def test_an_sqnr_floor_that_the_boxes_meet_does_not_excuse_the_scores():
    result = quantize(detector(), min_sqnr=20)
    assert result.ok and result.budget.raised == 1 and list(result.self_check.raised) == ["make_c"]


def test_deploy_says_what_it_promoted_in_all_three_places(tmp_path):
    said = " ".join(cli("deploy", *saved(tmp_path, detector())).stdout.split())
    for text in (said, (tmp_path / "out" / "report.html").read_text()):
        assert "make_c int16 28.6%" in " ".join(re.sub("<.*?>", " ", text).split())
        assert "28.6% of the multiplies" in text
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert summary["quantize"]["self_check"]["raised"] == {"make_c": "int16"}


def test_deploy_fails_on_a_loss_that_only_the_evaluation_shows(tmp_path):
    model = graphs.parse("(float[1,8] x) => (float[1,5] y) { y = Gemm(x, w) }", w=(8, 5))
    small = samples(model, 60, seed=1) / 40
    np.savez(tmp_path / "small.npz", x=small, labels=outputs(model, small).argmax(axis=1))
    start = "deploy", *saved(tmp_path, model), "--eval", tmp_path / "small.npz"
    report = cli_json(*start, status=1)
    assert (
        not report["quantize"]["self_check"]["advised"] and not report["quantize"]["ok"]
    )  # the QDQ file is marked too
    assert "points under float's" in report["verdict"]
    cli(*start, "--max-drop", 100)


def test_calibrating_our_own_file_again_keeps_its_float_layers(tmp_path):
    model = detector()
    quantize(model, layer_precision={"make_c": "fp32"}).save(path := tmp_path / "q.onnx")
    again = bittrue.quantize(path, samples(model))
    assert scores_db(model, again) > 25 and "starting with make_c" in again.warnings[0]
    with pytest.raises(bittrue.BittrueError, match="start from the float model"):
        bittrue.quantize(path, samples(model), min_sqnr=10)
