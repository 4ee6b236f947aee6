"""An option, a command and an engine are each added in one place."""

import subprocess
import sys

import numpy as np
import pytest
import tiny
from cli import extensions
from tiny import cli, cli_json

import bittrue
from bittrue.cli.commands import COMMANDS, Command
from bittrue.engines import ENGINES

# Adds one line to the source of bittrue.core.options, and gives the new option in each of the seven ways.
NEW_OPTION = """
import importlib.util, pathlib, sys
spec = importlib.util.find_spec("bittrue.core.options")
sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
line = "    grain: Annotated[int, Flag('integer', '--grain', 'N', 'Is new.')] = 0\\n"
source = pathlib.Path(spec.origin).read_text().replace("    effort: ", line + "    effort: ")
exec(source, vars(module))

import bittrue
from bittrue import quantizer
from bittrue.cli import app

def spy(model, dataset, settings, *rest):
    print(settings.grain, file=sys.__stdout__)
    raise bittrue.BittrueError("seen")

quantizer.quantize = spy
pathlib.Path("m.toml").write_text('[[model]]\\npath = "model.onnx"\\ngrain = 4')
for call in (
    lambda: bittrue.quantize("model.onnx", grain=1),
    lambda: bittrue.compile("model.onnx", grain=2),
    lambda: bittrue.deploy("model.onnx", "data.npz", "out", grain=3),
    lambda: bittrue.compile("m.toml"),
):
    try:
        call()
    except bittrue.BittrueError:
        pass
for grain, name in enumerate(("quantize", "compile", "deploy"), 5):
    app(f"{name} model.onnx --calib data.npz -o out --grain {grain}".split(), standalone_mode=False)
assert "grain: Is new." in bittrue.quantize.__doc__
app(["compile", "--help"])
"""


@pytest.fixture
def t(tmp_path):
    return tiny.make(tmp_path)


def test_a_new_option_is_one_field(t):
    done = subprocess.run([sys.executable, "-c", NEW_OPTION], cwd=t.folder, capture_output=True, text=True)
    assert done.stdout.split()[:7] == list("1234567"), done.stderr
    assert "--grain N Is new." in " ".join(done.stdout.partition("\nQuantization:\n")[2].split())


def test_a_new_command_is_one_row(t, monkeypatch):
    row = Command(extensions.CountRequest, "cli.extensions:count", "cli.extensions:view", "most")
    monkeypatch.setitem(COMMANDS, "count", row)
    macs = t.weights.size
    assert "Count a model's multiply-adds." in cli("--help").stdout
    assert cli("count", t.model).stdout == f"{macs} multiply-adds\n"
    assert cli_json("count", t.model, "--batch", 2, "--most", macs, status=1) == {
        "macs": 2 * macs,
        "ok": False,
    }
    assert "none.onnx" in cli("count", "none.onnx", status=2).stderr
    assert extensions.count(t.model, batch=3).macs == 3 * macs
    shown = cli("count", "--help").stdout
    places = [
        shown.index(text) for text in ("Common options:", "--most N", "ONNX inputs", "--batch N", "--json")
    ]
    assert places == sorted(places)


def test_a_new_engine_is_one_row(t, monkeypatch):
    monkeypatch.setitem(ENGINES, "matrix", ("cli.extensions:MatrixEngine", ".matrix"))
    with (model := t.folder / "model.matrix").open("wb") as file:
        np.save(file, np.float32(t.weights))
    assert bittrue.Runner(model).engine == "matrix"
    result = cli_json("eval", model, t.npz, "--baseline", t.model, "--no-diagnose")
    assert (result["top1"], result["agreement"]) == (t.top1, 1)
    assert cli_json("bench", model, "--repeat", 1)["engine"] == "matrix"
