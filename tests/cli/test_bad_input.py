"""Every command names bad input, exits 2, and leaves nothing behind."""

import json
import subprocess
import sys

import pytest
import tiny
from onnx import helper
from tiny import cli

import bittrue

COMMANDS = {
    "deploy": "deploy {model} --calib images --eval list.txt --preprocess recipe.toml -o out --effort fast",
    "inspect": "inspect {model}",
    "quantize": "quantize {model} --calib list.txt --preprocess recipe.toml -o out",
    "compile": "compile {model} --calib list.txt --preprocess recipe.toml -o out",
    "run": "run {model} --input list.txt --preprocess recipe.toml -o out",
    "verify": "verify {model} --input list.txt --preprocess recipe.toml --junit out",
    "eval": "eval {model} list.txt --preprocess recipe.toml --report out",
    "bench": "bench {model} --input list.txt --preprocess recipe.toml --repeat 1",
    "export": "export {model} --input list.txt --preprocess recipe.toml -o out",
    "compare": "compare data.npz other.npz --junit out",
}
READS_DATA = [name for name, line in COMMANDS.items() if "list.txt" in line]
CASES = [
    *((name, "model.onnx") for name in COMMANDS if name != "compare"),
    *((name, "model.btm") for name in ("inspect", "run", "verify", "eval", "bench", "export")),
    *((name, file) for name in READS_DATA for file in ("images/0.png", "list.txt", "recipe.toml")),
    ("compare", "data.npz"),
    ("compare", "other.npz"),
]
DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(
        path.read_bytes()[: 9 if path.suffix == ".txt" else path.stat().st_size * 3 // 5]
    ),
    "garbage": lambda path: path.write_bytes(bytes(range(255, -1, -1))),
}


@pytest.fixture
def t(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = tiny.make(tmp_path, count=4)
    (tmp_path / "other.npz").write_bytes(made.npz.read_bytes())
    return made


def refused(t, line):
    before = {path: path.read_bytes() if path.is_file() else None for path in t.folder.rglob("*")}
    result = cli(*line.split(), status=2)
    assert before == {path: path.read_bytes() if path.is_file() else None for path in t.folder.rglob("*")}
    assert not result.stdout
    return result.stderr


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("name", "file"), CASES)
def test_a_bad_file(t, name, file, damage):
    model = file if file.startswith("model") else "model.onnx"
    if file == "model.btm":
        bittrue.compile(t.model).save(file)
    DAMAGE[damage](t.folder / file)
    assert file in refused(t, COMMANDS[name].format(model=model))


@pytest.mark.parametrize("name", READS_DATA)
def test_a_bad_label_line(t, name):
    t.list.write_text(t.list.read_text().replace("2.png 2", "2.png 2x"))
    assert "list.txt line 3" in refused(t, COMMANDS[name].format(model="model.onnx"))


@pytest.mark.parametrize("name", ["deploy", "inspect", "compile", "verify"])
def test_unsupported_operators_are_listed_together(t, name):
    nodes = [
        helper.make_node("Det", ["x"], ["a"], "first"),
        helper.make_node("Acosh", ["a"], ["y"], "second"),
    ]
    tiny.save_model(t.model, nodes, {"x": [1, 3, 8, 8]}, {"y": [1, 3]})
    message = refused(t, COMMANDS[name].format(model="model.onnx"))
    assert all(word in message for word in ("Det", "first", "Acosh", "second"))


@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx --input data.npz -o data.npz",
        "run model.onnx --input list.txt --preprocess recipe.toml -o images/1.png",
        "eval model.onnx list.txt --preprocess recipe.toml --predictions recipe.toml",
        "eval model.onnx list.txt --preprocess recipe.toml --report images/1.png",
        "compare data.npz other.npz --junit other.npz",
        "compile model.onnx -o model.onnx",
        "export model.onnx --input data.npz -o images",
        "deploy model.onnx --calib data.npz -o model.onnx",
    ],
)
def test_no_input_is_overwritten(t, line):
    assert line.split()[-1] in refused(t, line)


@pytest.mark.parametrize(
    "option", ["--shape x", "--shape x=0,3", "--shape y=1", "--engine none", "--outputs y", "--isa avx2"]
)
def test_a_bad_option(t, option):
    assert option.split()[0].strip("-") in refused(t, f"run model.onnx --input data.npz -o out {option}")


def test_a_misspelt_command_or_option_gets_a_suggestion(t):
    assert "'quantize'" in refused(t, "quantise model.onnx")
    assert "--shape" in refused(t, "inspect model.onnx --shpe x=1")


def test_json_is_alone_on_standard_output(t):
    (t.folder / "pre.py").write_text(
        "import numpy\nprint('hello')\nf = lambda image: numpy.zeros((3, 8, 8))\n"
    )
    assert tiny.cli_json("eval", t.model, t.list, "--preprocess", "pre.py:f")["samples"] == 4
    assert "none.onnx" in json.loads(cli("bench", "none.onnx", "--json", status=2).stdout)["error"]


def test_help_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bittrue.cli", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "onnx", "rich", "PIL"}
