"""An option is declared once, and means the same wherever it is given."""

import dataclasses
import inspect
import json

import numpy as np
import onnx
import pytest
import tiny
from PIL import Image
from quantized import network, samples
from tiny import cli

import bittrue
from bittrue.api import manifest
from bittrue.cli import app
from bittrue.core import options

GROUPS = (options.Importing, options.Reading, options.Quantizing)
FIELDS = (field for group in GROUPS for field in dataclasses.fields(group))
DECLARED = {field.name: field for field in FIELDS if field.name != "example_inputs"}  # only Python has it
COMMANDS = ("quantize", "compile", "deploy")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_function_command_and_manifest_has_every_option(name):
    parameters = inspect.signature(getattr(bittrue, name)).parameters
    command = app.get_command(None, name)
    assert DECLARED.keys() <= parameters.keys() & {p.name for p in command.params} & manifest.KEYS.keys()
    others = [key for key, field in DECLARED.items() if parameters[key].default != field.default]
    assert others == ["threads"] * (name == "deploy")


def test_a_misspelt_keyword_is_a_type_error_and_none_is_the_default():
    with pytest.raises(TypeError, match="precison"):
        bittrue.compile(network(), precison="int8")
    assert bittrue.compile(network(), effort=None, target=None).quantized == {}


def test_every_way_gives_the_same_model(tmp_path):
    onnx.save(network(), model := tmp_path / "m.onnx")
    np.save(data := tmp_path / "x.npy", samples(network()).transpose(0, 2, 3, 1))
    given = {
        "ranges": "percentile",
        "percentile": 99.99,
        "effort": "fast",
        "limit": 20,
        "channels_last": True,
    }
    lines = (f"{key} = {json.dumps(value)}\n" for key, value in given.items())
    (tmp_path / "m.toml").write_text('[[model]]\npath = "m.onnx"\ncalib = "x.npy"\n' + "".join(lines))
    flags = ["--ranges=percentile", "--percentile=99.99", "--effort=fast", "--limit=20", "--channels-last"]
    cli("deploy", model, "--calib", data, "-o", tmp_path / "out", *flags)
    expected = bittrue.compile(bittrue.quantize(model, data, **given), name="m").to_bytes()
    assert (tmp_path / "out" / "m.btm").read_bytes() == expected
    assert bittrue.compile(tmp_path / "m.toml").to_bytes() == expected
    assert bittrue.compile(model, data, **given).to_bytes() == expected
    assert bittrue.compile(model, data, **given | {"percentile": 99}).to_bytes() != expected


@pytest.mark.parametrize("evaluation", [None, "calib", "val"])
def test_deploy_searches_with_the_labels_that_quantize_does(tmp_path, evaluation):
    t = tiny.make(tmp_path, count=40, noise=60)
    names = list("jihgfedcba")  # the model's order, which is not the folders'
    (tmp_path / "classes.txt").write_text("\n".join(names))
    for folder in ("calib", "val"):
        for index, (pixels, label) in enumerate(zip(t.pixels, t.labels, strict=True)):
            (tmp_path / folder / names[label]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(tmp_path / folder / names[label] / f"{index}.png")
    given = {"preprocess": t.recipe, "classes": tmp_path / "classes.txt", "max_drop": 20, "effort": "fast"}
    expected = bittrue.quantize(t.model, tmp_path / "calib", **given).budget
    evaluation = evaluation and tmp_path / evaluation
    result = bittrue.deploy(t.model, tmp_path / "calib", tmp_path / "out", evaluation=evaluation, **given)
    assert expected.labelled and result.quantized.budget == expected


def test_deploy_takes_samples_that_can_be_read_only_once(tmp_path):
    t = tiny.make(tmp_path)
    result = bittrue.deploy(t.model, iter(t.x), tmp_path / "out", evaluation=iter(t.x), labels=t.labels)
    assert result.evaluation.scores[1].top1 == t.top1


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_shows_what_a_budget_reached_and_the_sensitivity(tmp_path, name):
    onnx.save(network(), model := tmp_path / "m.onnx")
    np.save(data := tmp_path / "x.npy", samples(network(), 10))
    flags = ["--calib", data, "-o", tmp_path / "out", "--effort=fast", "--min-sqnr=44", "--sensitivity"]
    printed = cli(name, model, *flags).stdout
    result = bittrue.quantize(model, data, effort="fast", min_sqnr=44).summary()
    promoted = [f"{x['name']} {x['precision']} " for x in result["layers"] if x["precision"] != "int8"]
    assert promoted and all(row in " ".join(printed.split()) for row in promoted)
    assert f"SQNR is {result['budget']['sqnr_db']:.1f} dB (44 needed)" in printed
    assert "alone, dB" in printed
