"""The targets `tflite` and `ethos-u55`, from the command line to the vendor's own tools."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import scenes
import soundfile
import tiny
from graphs import parse
from PIL import Image
from tflite_files import operators
from tiny import EXAMPLE, cli, cli_json

import bittrue
from bittrue.backends.tflite import layers

litert = pytest.importorskip("ai_edge_litert.interpreter")
schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
pytest.importorskip("ethosu.vela")

ROOT = Path(__file__).parents[2]
MODEL, TEST = EXAMPLE / "model.onnx", EXAMPLE / "test.npz"
CALIBRATED = "--calib", EXAMPLE / "calib", "--preprocess", EXAMPLE / "recipe.toml"
MICRO = ROOT / "build/vendors/tflite-micro/bin/python"


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ethos")
    profile, classes = ROOT / "examples/npu/board.toml", EXAMPLE / "classes.txt"
    cli("deploy", MODEL, *CALIBRATED, "--eval", TEST, "--classes", classes, "--target", profile, "-o", folder)
    return folder, json.loads((folder / "summary.json").read_text())


def in_litert(path, stored, **options):
    """With no code of ours between."""
    interpreter = litert.Interpreter(str(path), **options)
    interpreter.allocate_tensors()
    (port,), (output,) = interpreter.get_input_details(), interpreter.get_output_details()
    results = []
    for x in stored(port):
        interpreter.set_tensor(port["index"], x.reshape(port["shape"]))
        interpreter.invoke()
        results.append(interpreter.get_tensor(output["index"]))
    return np.concatenate(results)


def test_deploy_reports_the_score_of_the_file_that_it_leaves(deployed):
    folder, summary = deployed
    data = np.load(TEST)

    def stored(port):
        assert (port["name"], port["dtype"], port["shape"].tolist()) == ("image", np.int8, [1, 28, 28, 1])
        scale, zero_point = port["quantization"]
        return (np.rint(data["image"] / np.float32(scale)) + zero_point).clip(-128, 127).astype(np.int8)

    top1 = np.mean(in_litert(folder / "model.tflite", stored).argmax(1) == data["labels"])
    assert summary["ok"] and summary["checked_in"] == "litert" and top1 > 0.91
    assert summary["eval"]["top1"] == pytest.approx(top1)
    assert len(summary["errors"]) > 8 and not list(folder.glob("*.btm"))
    assert "checked in LiteRT on this CPU, and on no silicon" in (folder / "report.html").read_text()


def test_vela_takes_all_of_it_with_the_boards_options(deployed):
    folder, summary = deployed
    assert [op.code for op in operators(folder / "model_vela.tflite")] == ["ethos-u"]
    assert (summary["vela"]["accelerator"], summary["vela"]["memory_mode"]) == ("ethos-u55-256", "Sram_Only")
    small, large = (cli_json("estimate", MODEL, "--target", f"ethos-u55-{n}") for n in (32, 256))
    assert small["cycles"] > 2 * large["cycles"] > 0 and small["cpu_layers"] == []
    assert (
        "Give the file that Vela compiled" in cli("eval", folder / "model_vela.tflite", TEST, status=2).output
    )


def test_the_file_is_all_int8_with_aligned_weights_and_no_transposes(deployed):
    content = (deployed[0] / "model.tflite").read_bytes()
    kinds = {op.code for op in operators(deployed[0] / "model.tflite")}
    assert kinds <= {"CONV_2D", "DEPTHWISE_CONV_2D", "PAD", "MEAN", "RESHAPE"}
    model, start = schema.Model.GetRootAs(content), np.frombuffer(content, np.uint8).ctypes.data
    tensors = schema.ModelT.InitFromObj(model).subgraphs[0].tensors
    assert {tensor.type for tensor in tensors if not tensor.buffer} == {schema.TensorType.INT8}
    assert {
        (model.Buffers(t.buffer).DataAsNumpy().ctypes.data - start) % 16 for t in tensors if t.buffer
    } == {0}


def test_the_example_runs_the_file_without_bittrue(deployed, tmp_path):
    image, path = sorted((EXAMPLE / "calib").iterdir())[0], deployed[0] / "model.tflite"
    done = subprocess.run(
        [sys.executable, ROOT / "examples/npu/classify.py", path, image], capture_output=True
    )
    ours = bittrue.predict(path, [Image.open(image)], tmp_path / "out").samples[0].text
    assert (
        done.stdout.split()[0].decode() in ours and ours.split()[0] in (EXAMPLE / "classes.txt").read_text()
    )


def test_a_detector_is_scored_with_no_options_and_exported_channels_last(tmp_path):
    scene, path = scenes.make(tmp_path), tmp_path / "detector.tflite"
    cli("quantize", scene.detector, "--calib", scene.images, "--preprocess", "yolov8", "-o", path)
    floating = cli_json("eval", scene.detector, scene.json, "--preprocess", "yolov8")
    assert cli_json("eval", path, scene.json)["map"] == pytest.approx(floating["map"], abs=0.01)
    exported = cli_json("export", path, "--input", scene.images, "-o", tmp_path / "inputs")
    assert exported["shapes"] == {"images": [1, scenes.SIDE, scenes.SIDE, 3]}


def test_a_keyword_spotter_deploys_from_recordings(tmp_path):
    text = """(float[1,1,400] x) => (float[1,3] y) {
        c = Conv<strides=[8]>(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, v) }"""
    onnx.save(parse(text, w=(8, 1, 16), v=(8, 3)), model := tmp_path / "kws.onnx")
    (recipe := tmp_path / "kws.toml").write_text("rate = 16000\nwindow = 400\nhop = 400\n")
    (clips := tmp_path / "clips").mkdir()
    for pitch in range(1, 9):
        soundfile.write(clips / f"{pitch}.wav", np.sin(np.arange(4000) * pitch / 5) / 2, 16000)
    options = "--calib", clips, "--preprocess", recipe, "--target", "ethos-u55", "-o", tmp_path / "out"
    summary = cli_json("deploy", model, *options)
    assert summary["ok"] and summary["vela"]["cpu_operators"] == {}


def test_a_fault_in_the_file_fails_the_build_and_stays_on_record(tmp_path, monkeypatch):
    data, path = tiny.make(tmp_path), tmp_path / "model.tflite"
    command = "quantize", data.model, "--calib", data.npz, "-o", path
    cli(*command)
    assert litert.Interpreter(str(path)).get_input_details()[0]["shape"].tolist() == [1, 8, 8, 3]
    good, tensors = path.read_bytes(), layers.Weights.tensors

    def reversed_rows(self, *arguments):
        return tensors(layers.Weights(self.values[::-1], self.scales, self.bias), *arguments)

    monkeypatch.setattr(layers.Weights, "tensors", reversed_rows)
    cli(*command, status=1)
    assert path.read_bytes() == good
    assert (
        "far from float" in bittrue.Runner(tmp_path / "model.failed.tflite").facts["verdict"]["failures"][0]
    )


def test_an_operator_that_tflite_lacks_is_named_with_the_cut(tmp_path):
    model = parse(
        "(float[1,3,8,8] x) => (float[1,4,8,8] y) { c = Conv(x, w) y = CumSum(c, k) }", w=(4, 3, 1, 1), k=1
    )
    onnx.save(model, path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((20, 3, 8, 8), np.float32))
    command = "quantize", path, "--calib", tmp_path / "x.npy", "-o", tmp_path / "m.tflite"
    message = cli(*command, status=2).output
    assert "CumSum: 'make_y'" in message and "--outputs c" in message
    cli(*command, "--outputs", "c")
    assert (
        "PASS"
        in cli(
            "deploy",
            *command[1:4],
            "--eval",
            command[3],
            "--outputs",
            "c",
            "--target",
            "tflite",
            "-o",
            tmp_path / "o",
        ).output
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("quantize", "--target", "kneron", "-o", "m.tflite"), "writes no TFLite"),
        (("quantize", "--target", "ethos-u65-128", "-o", "m.tflite"), "256, 512"),
        (("compile", "--target", "tflite", "-o", "m.btm"), "takes a file of its own"),
        (("deploy", "--target", "tflite", "--camera", "gray", "-o", "out"), "--camera is for bittrue's own"),
    ],
)
def test_what_cannot_work_is_refused(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert message in cli(*words, MODEL, *CALIBRATED, status=2).output
    assert not list(tmp_path.iterdir())


def test_a_missing_extra_gets_its_install_command(tmp_path, monkeypatch):
    data = tiny.make(tmp_path)
    command = "deploy", data.model, "--calib", data.npz, "--target", "ethos-u85", "-o", tmp_path / "out"
    monkeypatch.setitem(sys.modules, "ethosu.vela", None)
    assert (
        "pip install 'bittrue[ethos-u]'" in cli("estimate", MODEL, "--target", "ethos-u55", status=2).output
    )
    summary = cli_json(*command)
    assert (
        "pip install 'bittrue[ethos-u]'" in " ".join(summary["warnings"]) and "vela" not in summary["files"]
    )
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    assert "pip install 'bittrue[litert]'" in cli(*command, status=2).output


IN_MICRO = """
import sys, numpy as np
from tflite_micro import runtime
interpreter, results = runtime.Interpreter.from_file(sys.argv[1], arena_size=1 << 22), []
for x in np.load(sys.argv[2]):
    interpreter.set_input(x, 0)
    interpreter.invoke()
    results.append(interpreter.get_output(0).copy())
np.save(sys.argv[2], np.concatenate(results))
"""


@pytest.mark.skipif(not MICRO.exists(), reason="needs tflite-micro: run `make test-vendors`")
@pytest.mark.parametrize("name", ["example", "kws_dscnn", "mobilenet_v1_025"])
def test_tflite_micro_gives_the_bytes_of_the_reference_kernels(name, tmp_path, request):
    model, recipe, data = MODEL, EXAMPLE / "recipe.toml", EXAMPLE / "calib"
    if name != "example":
        shared = request.getfixturevalue("shared")
        model, data = shared / f"models/{name}.onnx", shared / "data/imagenet/calib"
        recipe = model.with_suffix(".toml")
    if name == "kws_dscnn":  # there are no recordings for it
        recipe, data = None, np.random.default_rng(0).normal(0, 8, (32, 49, 10, 1)).astype(np.float32)
    path, scratch = tmp_path / "model.tflite", tmp_path / "x.npy"
    bittrue.quantize(model, data, preprocess=recipe, limit=32, output=path)
    port = bittrue.Runner(path).inputs[0]
    bittrue.export(path, data, tmp_path / "inputs", limit=16, scale=port.scale, zero_point=port.zero_point)

    def stored(port):
        files = sorted((tmp_path / "inputs").glob("*.bin"))
        np.save(scratch, [np.fromfile(file, np.int8).reshape(port["shape"]) for file in files])
        return np.load(scratch)

    expected = in_litert(path, stored, experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF)
    subprocess.run([MICRO, "-c", IN_MICRO, path, scratch], check=True)
    assert len(np.unique(expected, axis=0)) > 8
    np.testing.assert_array_equal(np.load(scratch), expected)
