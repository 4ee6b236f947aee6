"""PyTorch's objects go wherever a model goes. .ci/pytorch installs PyTorch, and runs these."""

import gc
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from graphs import sqnr

import bittrue
from bittrue import BittrueError

torch = pytest.importorskip("torch")
nn = torch.nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Dropout(0.5))
        self.head = nn.Linear(8, 4)

    def forward(self, image):
        return self.head(self.features(image).amax((2, 3)))


class Branching(nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x * 2
        return -x


IMAGES = torch.randn(24, 3, 8, 8, generator=torch.Generator().manual_seed(1))


def expected(images):
    with torch.no_grad():
        return Net().eval()(images).numpy()


@pytest.fixture(scope="module")
def program():
    return torch.onnx.export(Net().eval(), (IMAGES[:1],), output_names=["output"], verbose=False)


def test_a_module_in_training_deploys_and_is_left_as_it_was(tmp_path, capfd):
    model = Net()
    model.head.eval()
    before = {name: x.clone() for name, x in model.state_dict().items()}
    result = bittrue.deploy(model, IMAGES[1:], tmp_path, example_inputs=IMAGES[:1])
    assert result.ok and result.verified
    assert [name for name, part in model.named_modules() if not part.training] == ["head"]
    assert all(torch.equal(x, before[name]) for name, x in model.state_dict().items())
    actual = bittrue.Runner(tmp_path / "Net.btm").run({"image": IMAGES[:1]})["output"]
    assert sqnr(actual, expected(IMAGES[:1])) > 25
    assert __file__.encode() not in (tmp_path / "Net.qdq.onnx").read_bytes()
    assert "bittrue.deploy(model=Net," in (tmp_path / "report.html").read_text("utf-8")
    assert "torch" not in "".join(capfd.readouterr())


def test_every_function_takes_an_onnx_program(program):
    labelled = {"image": IMAGES.numpy(), "labels": expected(IMAGES).argmax(1)}
    assert bittrue.inspect(program).models[0].macs == 6 * 6 * 8 * 27 + 32
    assert bittrue.estimate(program, target="ethos-u55").summary()
    artifact = bittrue.compile(bittrue.quantize(program, IMAGES, effort="fast"))
    assert bittrue.compile([program, program]).names == ["model0", "model1"]
    assert bittrue.evaluate(program, labelled).summary()["top1"] == 1
    assert bittrue.evaluate(artifact, labelled, baseline=program).ok
    for engine in ("onnxruntime", "native"):
        actual = bittrue.Runner(program, engine).run({"image": IMAGES[:1]})["output"]
        assert sqnr(actual, expected(IMAGES[:1])) > 100


def test_an_exported_program_keeps_its_open_batch(tmp_path, monkeypatch):
    exported = torch.export.export(Net().eval(), (IMAGES[:2],), dynamic_shapes=[{0: torch.export.Dim("n")}])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    actual = bittrue.Runner(exported, "native", batch=5).run({"image": IMAGES[:5]})["output"]
    assert sqnr(actual, expected(IMAGES[:5])) > 100
    gc.collect()
    assert list(tmp_path.rglob("*.onnx")) == []


def test_keywords_and_dicts_give_the_ports_their_names():
    class Pair(nn.Module):
        def forward(self, a, b=None):
            return {"add": a - b, "scaled": (a + b) * 2}

    feeds = {"b": np.float32([1, 2]), "a": np.float32([5, 7])}
    results = bittrue.Runner(Pair(), "native", example_inputs=feeds).run(feeds)
    assert {name: y.tolist() for name, y in results.items()} == {"add": [4, 5], "scaled": [12, 18]}


def test_a_failed_export_is_a_short_error_whose_way_out_works(capfd):
    model, x = Branching(), torch.ones(2)
    with pytest.raises(BittrueError, match=r"could not export Branching.*torch\.jit\.script") as caught:
        bittrue.compile(model, example_inputs=x)
    assert len(str(caught.value)) < 500 and model.training and capfd.readouterr() == ("", "")
    runner = bittrue.Runner(torch.jit.script(model), "native", example_inputs=x)
    assert [runner.run({"x": x * k})[runner.outputs[0].name][0] for k in (3, -3)] == [6, 3]


def test_packed_sequences_compile_when_traced():
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(4, 6, batch_first=True, bidirectional=True)

        def forward(self, x, lengths):
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            return nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0]

    model, x = Tagger().eval(), IMAGES[:3, 0, :5, :4]
    example = x, torch.tensor([5, 4, 3])
    runner = bittrue.Runner(torch.jit.trace(model, example), "native", example_inputs=example)
    (actual,) = runner.run({"x": x, "lengths": np.int64([2, 5, 3])}).values()
    assert sqnr(actual, model(x, torch.tensor([2, 5, 3])).detach()) > 100


@pytest.mark.parametrize(
    ("example", "message"),
    [(None, "Net is a PyTorch module.*Give example_inputs"), (IMAGES[:1, :2], "export Net")],
)
def test_a_module_needs_inputs_that_it_takes(example, message):
    with pytest.raises(BittrueError, match=message):
        bittrue.inspect(Net(), example_inputs=example)


def test_the_example_passes(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["deploy.py", str(tmp_path)])
    with pytest.raises(SystemExit) as caught:
        runpy.run_path(str(Path(__file__).parents[2] / "examples/pytorch/deploy.py"))
    assert not caught.value.code and capsys.readouterr().out.startswith("PASS")
