"""--const."""

import graphs
import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import bittrue
from bittrue.cli import app

RATES = """(float[1, 3] x, int64 sr, float[N] gain) => (float[1, 3] y) {
    wide = Constant <value = int64 {16000}> ()
    is_wide = Equal(sr, wide)
    y = If(is_wide) <then_branch = a () => (float[1, 3] p) { p = Mul(x, gain) },
                     else_branch = b () => (float[1, 3] q) { q = Add(x, gain) }>
}"""
X = np.float32([[1, 2, 3]])


@pytest.fixture
def path(tmp_path):
    onnx.save(graphs.parse(RATES), tmp_path / "rates.onnx")
    return tmp_path / "rates.onnx"


@pytest.mark.parametrize("engine", ["native", "onnxruntime"])
@pytest.mark.parametrize(
    ("constants", "expected"),
    [({"sr": 16000, "gain": 2}, [2, 4, 6]), ({"sr": "8e3", "gain": "1, 0,-1"}, [2, 2, 2])],
)
def test_a_constant_chooses_the_branch(path, engine, constants, expected):
    assert bittrue.Runner(path, engine, constants=constants).run({"x": X})["y"].tolist() == [expected]


def test_the_flag_and_the_manifest_agree(path):
    path.with_name("m.toml").write_text(
        '[[model]]\npath = "rates.onnx"\nconst = {sr = 16000, gain = [1, 2, 3]}'
    )
    out = path.with_name("rates.btm")
    words = ["compile", str(path), "--const", "sr=16000", "--const", "gain=[1,2,3]", "-o", str(out)]
    assert CliRunner().invoke(app, words).exit_code == 0
    assert out.read_bytes() == bittrue.compile(path.with_name("m.toml")).to_bytes()
    assert bittrue.Runner(out).run({"x": X})["y"].tolist() == [[1, 4, 9]]


@pytest.mark.parametrize(
    ("constants", "message"),
    [
        ({"rate": 1}, "no input 'rate'"),
        ({"sr": "16k"}, "give a number"),
        ({"sr": 0.5}, "the input is int64"),
        ({"sr": 1, "gain": 1e39}, "the input is float"),
        ({"sr": [1, 2]}, "2 values do not fill"),
        ({"sr": 1, "gain": 1, "x": 0}, "no input"),
    ],
)
def test_errors_name_the_way_out(path, constants, message):
    with pytest.raises(bittrue.BittrueError, match=message):
        bittrue.compile(path, constants=constants)


def test_another_constant_does_not_resume_the_same_answers(tmp_path):
    text = "(float[1,3] x, float sign) => (float[1,3] y) { y = Mul(x, sign) }"
    onnx.save(graphs.parse(text), model := tmp_path / "m.onnx")
    data, options = np.eye(3, dtype=np.float32), {"labels": [0, 1, 2], "predictions": tmp_path / "p.csv"}
    for resume in (False, True):
        bittrue.evaluate(model, data, constants={"sign": 1}, resume=resume, **options)
    with pytest.raises(bittrue.BittrueError, match="resume"):
        bittrue.evaluate(model, data, constants={"sign": -1}, resume=True, **options)
