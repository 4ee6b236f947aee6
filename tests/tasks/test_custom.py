"""The user's own task, named by a recipe: the OCR example's, on a toy model."""

import json
import pickle
import shutil
from pathlib import Path

import graphs
import numpy as np
import onnx
import pytest
from tiny import cli, cli_json

import bittrue

EXAMPLE = Path(__file__).parents[2] / "examples/ocr"
# Each step's class, where 0 is the blank and 4 the space; the label; and the character accuracy.
LINES = [
    ([1, 1, 0, 1, 2, 2, 0, 0], "aab", 1),
    ([3, 4, 4, 2, 0, 2, 1, 0], "c bba", 1),
    ([0, 2, 3, 3, 0, 0, 1, 1], "bca", 1),
    ([1, 2, 3, 0, 0, 0, 0, 0], "abbc", 3 / 4),
]
CHARACTERS = np.mean([accuracy for *_, accuracy in LINES])


def reader(path, order=range(5)):
    """A huge channel beside the scores, which nothing reads, drowns them in int8."""
    text = """(float[N,5,1,8] x) => (float[N,8,5] y) {
        a = Conv(x, first) b = Elu(a) c = Conv(b, second) d = Conv(c, third)
        e = Squeeze(d, axis) y = Transpose<perm=[0,2,1]>(e) }"""
    first, second, third = np.vstack([np.eye(5), [3000] * 5]), np.eye(5, 6), np.eye(5)[list(order)]
    weights = {"first": first, "second": second, "third": third}
    weights = {name: np.float32(x)[..., None, None] for name, x in weights.items()}
    onnx.save(graphs.parse(text, axis=np.int64([2]), **weights), path)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE / "task.py", tmp_path)
    Path("characters.txt").write_text("a\nb\nc\n")
    Path("r.toml").write_text('[task]\nscript = "task.py:TextLines"')
    steps, labels, _ = zip(*LINES * 16, strict=True)
    x = np.eye(5)[np.array(steps)] + np.random.default_rng(0).uniform(0, 0.5, (64, 8, 5))
    np.save("bare.npy", x := np.float32(x).transpose(0, 2, 1)[:, :, None])
    np.savez("d.npz", x=x, labels=labels)
    reader("m.onnx")


def score(model="m.onnx", **options):
    return bittrue.evaluate(model, "d.npz", preprocess="r.toml", **options)


def test_the_example_is_short():
    assert len((EXAMPLE / "task.py").read_text().splitlines()) < 40


def test_eval_gives_its_metrics_their_intervals_and_a_paired_test():
    reader("worse.onnx", (0, 2, 1, 3, 4))
    summary = cli_json("eval", "worse.onnx", "d.npz", "--preprocess", "r.toml", "--baseline", "m.onnx")
    good = summary["baseline"]
    assert (good["characters"], good["lines"], summary["lines"]) == (CHARACTERS, 0.75, 0)
    assert good["lines_interval"] == pytest.approx([0.632, 0.840], abs=1e-3)  # Wilson's, for 48 of 64
    assert good["characters_interval"] == pytest.approx([0.911, 0.964], abs=0.01)  # 1.96 standard errors
    assert summary["flips"] == 64 and "Character accuracy is" in summary["paired"]["sentence"]


def test_predict_writes_the_answers():
    records = bittrue.predict("m.onnx", "bare.npy", preprocess="r.toml", limit=4).records
    assert [record["answer"] for record in records] == ["aab", "c bba", "bca", "abc"]


def test_it_resumes_until_the_script_changes_and_can_travel():
    score(limit=10, predictions="p.csv")
    result = score(predictions="p.csv", resume=True)
    assert (result.resumed, result.value) == (10, CHARACTERS)
    assert pickle.loads(pickle.dumps(result.task)).score("ab", "abcd") == (0.5, False)
    Path("task.py").write_text(Path("task.py").read_text().replace(".strip()", ".upper()"))
    with pytest.raises(bittrue.BittrueError, match="Leave out --resume"):
        score(predictions="p.csv", resume=True)
    with pytest.raises(bittrue.BittrueError, match=r"task\.py"):
        score(predictions="task.py")


@pytest.mark.parametrize("data", ["d.npz", "bare.npy"])
def test_the_self_check_and_the_budget_use_it(data):
    command = ("quantize", "m.onnx", "--calib", data, "--preprocess", "r.toml", "-o", "q.onnx")
    assert "character accuracy" in cli(*command, "--plain", status=1).stdout
    budget = cli_json(*command, "--max-drop", 1)["budget"]
    assert (budget["metric"], budget["labelled"]) == ("character accuracy", data == "d.npz")
    assert score("q.onnx").value == CHARACTERS


def test_labels_that_the_float_model_never_matches_meet_no_budget():
    with pytest.raises(bittrue.BittrueError, match="character accuracy is 0 on these labels"):
        bittrue.quantize("m.onnx", "bare.npy", labels=["z"] * 64, preprocess="r.toml", max_drop=1)


def test_deploy_reports_it_and_the_artifact_never_runs_it():
    result = bittrue.deploy("m.onnx", "d.npz", "out", evaluation="d.npz", preprocess="r.toml")
    assert result.ok and "Line accuracy" in result.files["report"].read_text()
    for folder in (".", "out"):
        Path(folder, "task.py").write_text("open('ran', 'w').close()")
    artifact = result.files["artifact"]
    for command in (("eval", artifact, "d.npz"), ("predict", artifact, "d.npz", "-o", "shown")):
        assert "task.py:TextLines, which runs only from" in cli(*command, status=2).stderr
    cli("run", artifact, "--input", "bare.npy", "-o", "y.npz")
    assert "task.py:TextLines" in json.dumps(cli_json("inspect", artifact)) and not Path("ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import bittrue", "import bittrue; 1 / 0", "task.py failed to load"),
        ("class TextLines", "class Other", "has no class 'TextLines'"),
        ("(bittrue.Task)", "", "Subclass bittrue.Task"),
        ("def decode", "def read", "write decode"),
        ("ClassVar = ", "ClassVar = () and ", "write metrics as"),
        ("[0].argmax", "[1].argmax", "task.py line 27: TextLines.decode failed: IndexError"),
        ('return "".join', "return set() if 1 else str", "not a set"),
        ("return 1 - ", "return 100 - ", "from 0 to 1 for each of characters, lines"),
        (", answer == label", "", "from 0 to 1 for each"),
        ("return 1 - ", "return 0.5 * bool(answer) + 0 * ", "Write distance"),
    ],
)
def test_a_fault_in_it_gets_a_short_error(old, new, message):
    Path("task.py").write_text(Path("task.py").read_text().replace(old, new))
    command = ("eval", "m.onnx", "d.npz", "--preprocess", "r.toml", "--baseline", "m.onnx", "--limit", 4)
    assert message in cli(*command, status=2).stderr
