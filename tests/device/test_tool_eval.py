"""bittrue-run --eval, against scores worked out by hand and against `eval`."""

import numpy as np
import pytest

import bittrue

# The model's scores are its inputs. Four rows are right, and three more have the label in the top five.
ROWS = [
    ([0, 1, 2, 3, 4, 5, 6], 6),
    ([-7, -1, -2, -3, -4, -5, -6], 1),
    ([0, 0, 0, 0, 0, 0, 0], 0),
    ([9, 0, 0, 0, 0, 0, 0], 0),
    ([0, 0, 0, 0, 0, 0, 0], 4),
    ([0, 1, 2, 3, 4, 5, 6], 2),
    ([0, 1, 2, 3, 4, 6, 6], 6),
    ([0, 0, 0, 0, 0, 0, 0], 5),
    ([0, 1, 2, 3, 4, 5, 6], 1),
    ([6, 5, 4, 3, 2, 1, 0], 6),
    ([np.nan] * 7, 0),
]
LABELS = [str(label) for _, label in ROWS]
SCORES = "top-1 36.36% (4 of 11; 95% interval 15.2 to 64.6)\ntop-5 63.64% (7 of 11;"


@pytest.fixture(autouse=True)
def files(recipes, tmp_path):
    for batch in (1, 4):
        text = f"g (float[{batch},7] x) => (float[{batch},7] y) {{ y = Add(x, x) }}"
        bittrue.compile(recipes["with_weights"](text)).save(tmp_path / f"{batch}.btm")
    for folder in ("labelled", "bare"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "@eaDir").mkdir()
        for name in (
            "README",
            "Icon\r",
            "0:Zone.Identifier",
            "0\uf03aZone.Identifier",
            "Thumbs.db:encryptable",
        ):
            (tmp_path / folder / name).write_text("not a sample")
    for index, (scores, label) in enumerate(ROWS):
        (tmp_path / "labelled" / str(index)).write_bytes(
            np.float32(scores).tobytes() + np.int32(label).tobytes()
        )
        np.float32(scores).tofile(tmp_path / "bare" / f"x{index + 1:05}.bin")


@pytest.mark.parametrize("batch", [1, 4])
def test_files_that_end_in_their_label(tool, batch):
    assert SCORES in tool(f"{batch}.btm", "--eval", "labelled", "--warmup", 1)
    assert "top-1 80.00% (4 of 5;" in tool(f"{batch}.btm", "--eval", "labelled", "--limit", 5)


@pytest.mark.parametrize(
    ("last", "name", "values"),
    [("Sigmoid", "y", None), ("Neg", "Logits", None), ("Neg", "y", "logits"), ("Neg", "y", None)],
)
def test_one_score_tells_two_classes_apart(tool, recipes, tmp_path, last, name, values):
    text = f"g (float[3,1] x) => (float[3,1] {name}) {{ {name} = {last}(x) }}"
    recipe = values and bittrue.Recipe.from_toml(f'[task]\nkind = "classify"\nvalues = "{values}"')
    bittrue.compile(recipes["with_weights"](text), preprocess=recipe).save(tmp_path / "two.btm")
    (tmp_path / "two").mkdir()
    for index, (logit, label) in enumerate([(0.25, 1), (0, 0), (0, 0), (0.75, 0), (1, 1)]):  # all in 0..1
        x = np.float32(-logit if last == "Neg" else logit)
        (tmp_path / "two" / str(index)).write_bytes(x.tobytes() + np.int32(label).tobytes())
    if (last, name, values) == ("Neg", "y", None):
        assert "a logit or a probability" in tool("two.btm", "--eval", "two", status=2)
    else:
        assert "top-1 80.00% (4 of 5;" in tool("two.btm", "--eval", "two")
        assert bittrue.evaluate(tmp_path / "two.btm", tmp_path / "two").top1 == 0.8


def test_eval_counts_the_same(tmp_path):
    result = bittrue.evaluate(tmp_path / "1.btm", tmp_path / "labelled", limit=10)
    assert (result.top1, result.top5) == (0.4, 0.7)


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LABELS),
        "\ufeff" + "\r\n".join(LABELS) + "\r\n\r\n",
        "\r".join(LABELS),
        "Validation set\n\nlabel\n" + "".join(f'"{label}";;\n;;\n' for label in LABELS),
        "# classes\n" + "".join(f" 0{label}.0\xa0\n" for label in LABELS),
        "".join(f"{int(label):.18e}\n" for label in LABELS),
    ],
)
@pytest.mark.parametrize("data", ["bare", "bare/x%05d.bin"])
def test_a_label_file_as_people_save_it(tool, tmp_path, text, data):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert SCORES in tool("1.btm", "--eval", data, "--labels", "labels.txt")


def test_an_offset_is_named_and_then_works(tool, tmp_path):
    (tmp_path / "labels.txt").write_text("".join(f"{label + 1}\n" for _, label in ROWS))
    message = tool("1.btm", "--eval", "bare", "--labels", "labels.txt", status=2)
    assert "labels.txt line 1: label 7" in message and "--label-offset -1" in message
    assert SCORES in tool("1.btm", "--eval", "bare", "--labels", "labels.txt", "--label-offset", -1)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (LABELS[1:], "10 class numbers for 11 samples"),
        ([*LABELS, "0"], "12 class numbers for 11 samples"),
        (["6x", *LABELS[1:]], "line 1, '6x', is not one"),
        ([*LABELS[:-1], "1.5"], "line 11: '1.5' is not a class"),
        ([*LABELS[:-1], "1.000"], "line 11: '1.000' is not a class"),
        (["6\0"], "UTF-8"),
    ],
)
def test_a_bad_label_file_is_named(tool, tmp_path, labels, message):
    (tmp_path / "labels.txt").write_text("\n".join(labels))
    assert message in tool("1.btm", "--eval", "bare", "--labels", "labels.txt", status=2)


def test_no_sample_is_passed_over(tool, tmp_path):
    assert "Pass --labels" in tool("1.btm", "--eval", "bare", status=2)
    assert "no samples" in tool("1.btm", "--eval", "bare/%05d.bin", status=2)
    (tmp_path / "labelled" / "7").write_bytes(bytes(27))
    assert "labelled/7 has 27 bytes" in tool("1.btm", "--eval", "labelled", status=2)
    (tmp_path / "labelled" / "7").unlink()
    assert "labelled/7 is missing" in tool("1.btm", "--eval", "labelled", status=2)
    assert "labelled/7 is missing" in tool("1.btm", "--eval", "labelled/%d", status=2)
