import graphs
import numpy as np
import onnx
import pytest
from tiny import cli, cli_json

import bittrue
from bittrue import BittrueError, TensorInfo
from bittrue.data import open_dataset
from bittrue.tasks import GroundTruth, inferences
from bittrue.tasks.classification.task import Classification

X = np.random.default_rng(0).standard_normal((90, 4), np.float32)
W = np.float32([[1], [-2], [0.5], [3]])
LABELS = np.int64(X @ W > 0).ravel() ^ (np.arange(90) % 10 == 0)  # a tenth are against the model


def binary(path, last):
    text = f"(float[N,4] x) => (float[N,1] y) {{ z = MatMul(x, w) y = {last}(z) }}"
    onnx.save(graphs.parse(text, w=W), path)
    return path


@pytest.mark.parametrize("last", ["Sigmoid", "Identity"])
@pytest.mark.parametrize("batch", [1, 7])
def test_one_score_tells_two_classes_apart(tmp_path, last, batch):
    model, baseline = binary(tmp_path / "m.onnx", last), binary(tmp_path / "b.onnx", "Sigmoid")
    result = bittrue.evaluate(model, X, labels=LABELS, batch=batch, baseline=baseline)
    assert (result.top1, result.baseline.top1, result.flips) == (0.9, 0.9, [])


def test_a_chip_may_return_logits_but_not_integers(tmp_path):
    model = binary(tmp_path / "m.onnx", "Sigmoid")
    logits = bittrue.Recipe.from_toml('[task]\nkind = "classify"\nvalues = "logits"')
    assert bittrue.evaluate(model, X, labels=LABELS, results=X @ W, preprocess=logits).top1 == 0.9
    with pytest.raises(BittrueError, match=r'no probability.*values = "logits"'):
        bittrue.evaluate(model, X, labels=LABELS, results=X @ W)
    with pytest.raises(BittrueError, match="Convert these int8 results"):
        bittrue.evaluate(model, X, labels=LABELS, results=np.int8(X @ W), dtype="int8")


def test_a_binary_classifier_deploys_within_a_budget(tmp_path):
    np.savez(data := tmp_path / "d.npz", x=X, labels=LABELS)
    model = binary(tmp_path / "m.onnx", "Sigmoid")
    summary = cli_json("deploy", model, "--calib", data, "--eval", data, "--max-drop", 3, "-o", tmp_path)
    assert summary["eval"]["baseline"]["top1"] == 0.9 and summary["quantize"]["budget"]["labelled"]


def test_a_measurement_is_not_taken_for_a_logit(tmp_path):
    model = binary(tmp_path / "m.onnx", "Identity")
    for options in ({"baseline": model}, {"labels": np.arange(90)}):
        with pytest.raises(BittrueError, match="Check it with `run` and `compare`"):
            bittrue.evaluate(model, X, **options)
    with pytest.raises(BittrueError, match="--min-sqnr"):
        bittrue.quantize(model, X, max_drop=1)


def test_the_advice_on_outputs_names_those_that_can_be_scored(tmp_path):
    text = """(float[1,4] x) => (float[1,1] p, float[1,1] z, float[4,4] other) {
        z = MatMul(x, w) p = Sigmoid(z) other = Mul(x, w) }"""
    onnx.save(graphs.parse(text, w=W), model := tmp_path / "m.onnx")
    np.savez(data := tmp_path / "d.npz", x=X, labels=LABELS)
    for scores in ([], ["--scores", "other"], ["--scores", "misspelt"]):
        assert "Choose with --scores: p or z." in cli("eval", model, data, *scores, status=2).stderr
    assert cli_json("eval", model, data, "--scores", "z")["top1"] == 0.9


def test_drops_worked_out_by_hand():
    scores = np.float32([[0.9, 0.1], [0.55, 0.45], [0.3, 0.7], [0.2, 0.8]])
    info = TensorInfo("y", (1, 2), scores.dtype)
    task, dataset = Classification((info,)), open_dataset(scores, [info])
    before = inferences(({"y": row} for row in scores), dataset, range(4))
    after = [before[row] for row in (2, 2, 2, 3)]  # the first two answers change
    assert task.policy.drop(before, None)(after).points == pytest.approx(100 * (0.8 + 0.25) / 4)
    assert task.policy.drop(before, GroundTruth(dataset, [0, 1, 1, 1]))(after).points == 0
    assert task.policy.drop(before, GroundTruth(dataset, [0, 0, 1, 1]))(after).points == 50
    assert task.policy.drop(before, None)(before).expected == 0
