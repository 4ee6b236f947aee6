"""A .tflite file in the commands: its ports, its metadata, damage, and published models."""

import io
import json
import zipfile
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert.interpreter import OpResolverType
from tflite_models import Net, check, filled, reference, sample, step
from tiny import cli

import bittrue
from bittrue.program.ops import Copy

SAME = {"options": "Conv2D", "padding": 0, "strideH": 2, "strideW": 2, "fusedActivationFunction": 1}


def classifier(dtype="float32", **fields):
    net = Net(dtype)
    x = net.input(1, 12, 12, 3, name="image", within=(-1, 1), **fields)
    for name, inputs in (("first", 3), ("second", 8)):
        w = net.weights(8, 3, 3, inputs, axis=0)
        x = net.op("CONV_2D", x, w, net.bias(8, x, w), out={"span": (0, 4), "name": name}, **SAME)
    x, w = net.op("MEAN", x, net.const([1, 2]), options="Reducer"), net.weights(4, 8)
    return net.returns(
        net.op("FULLY_CONNECTED", x, w, net.bias(4, x, w), out={"span": (-3, 3), "name": "scores"})
    )


def arrays(count=24):
    return np.random.default_rng(0).uniform(-1, 1, (count, 12, 12, 3)).astype(np.float32)


@pytest.mark.parametrize("dtype", ["float32", "int8", "uint8"])
def test_ports_are_the_files_and_nothing_is_copied(dtype, tmp_path):
    artifact = check(classifier(dtype), tmp_path)
    assert not any(isinstance(op, Copy) for op in artifact.select().ops)
    with bittrue.Runner(artifact) as ours, bittrue.Runner(tmp_path / "model.tflite") as theirs:
        assert theirs.engine == "litert"
        for a, b in zip(ours.inputs + ours.outputs, theirs.inputs + theirs.outputs, strict=True):
            assert (a.name, a.shape, a.dtype, a.scale) == (b.name, b.shape, b.dtype, b.scale)


def test_an_inner_tensor_as_an_output_has_the_files_layout(tmp_path):
    net = classifier("int8")
    path, feeds = net.save(tmp_path / "whole.tflite"), {"image": np.rint(arrays(1) * 128) / 128}
    inner = next(at for at, tensor in enumerate(net.graph.tensors) if tensor.name == "second")
    expected, scale = step(
        reference(net.returns(inner).save(tmp_path / "cut.tflite")), {"image": feeds["image"].clip(-1, 0.99)}
    )["second"]
    with bittrue.Runner(path, "native", outputs=["second"]) as runner:
        np.testing.assert_allclose(runner.run(feeds)["second"], expected, atol=2.01 * scale)


@pytest.mark.parametrize("signature", [None, [-1, -1, -1, 3]])
def test_other_sizes_are_padded_as_in_litert(signature, tmp_path):
    check(classifier(shapeSignature=signature), tmp_path, shapes={"image": [2, 9, 14, 3]})


def test_open_sizes_are_asked_for(tmp_path):
    path = classifier(shapeSignature=[-1, -1, 12, 3]).save(tmp_path / "model.tflite")
    with pytest.raises(bittrue.BittrueError, match="--shape image=1,SIZE,12,3"):
        bittrue.compile(path)
    assert bittrue.inspect(path).operators["CONV_2D"] == 2


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_every_command(dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = classifier(dtype).save(tmp_path / "m.tflite")
    labels = bittrue.run(path, arrays()).tensors["scores"].reshape(-1, 4).argmax(axis=1)
    np.savez("data.npz", image=arrays(), labels=labels)
    deployed = bittrue.deploy(path, "data.npz", "out", evaluation="data.npz", effort="fast")
    assert deployed.ok and deployed.float_speed.engine == "litert"
    assert all(
        layer.precision == "int8" for layer in bittrue.inspect("out/m.btm").models[0].layers if layer.macs
    )
    for command in (
        "compile m.tflite -o m.btm",
        "quantize m.tflite --calib data.npz --effort fast -o m.onnx",
        "inspect m.tflite",
        "estimate m.tflite --target cvitek",
        "run m.tflite --input data.npz -o litert.npz",
        "run m.tflite --input data.npz -o native.npz --engine native",
        "compare native.npz litert.npz --min-sqnr 30",
        "verify m.tflite --input data.npz",
        "verify m.tflite --input data.npz --reference litert.npz --outputs-only",
        "eval m.btm data.npz --baseline m.tflite",
        "bench m.tflite --engine native --repeat 2",
        "embed m.tflite -o firmware --target host",
    ):
        cli(*command.split())


def test_a_file_that_we_wrote_comes_back(tmp_path):
    path, example = tmp_path / "model.tflite", Path(__file__).parents[2] / "examples/fashion_mnist"
    options = {"preprocess": example / "recipe.toml", "classes": example / "classes.txt", "effort": "fast"}
    bittrue.quantize(example / "model.onnx", example / "calib", output=path, **options)
    bittrue.compile(path, output=tmp_path / "model.btm")
    with bittrue.Runner(tmp_path / "model.btm") as ours, bittrue.Runner(path) as theirs:
        assert ours.inputs[0].shape == (1, 28, 28, 1) and ours.recipe == theirs.recipe
        assert ours.facts["outputs"]["names"] == (example / "classes.txt").read_text().splitlines()
    result = bittrue.evaluate(tmp_path / "model.btm", example / "test.npz", baseline=path, limit=200)
    assert result.agreement == 1


def packed(builder, value):
    """A FlatBuffer's table from a dict by field number. A number is a byte."""
    if isinstance(value, str | np.ndarray):
        return builder.CreateString(value) if isinstance(value, str) else builder.CreateNumpyVector(value)
    if isinstance(value, list):
        items = [packed(builder, each) for each in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    offsets = {field: packed(builder, each) for field, each in value.items() if not isinstance(each, int)}
    builder.StartObject(8)
    for field, each in value.items():
        add = builder.PrependUOffsetTRelativeSlot if field in offsets else builder.PrependUint8Slot
        add(field, offsets.get(field, each), 0)
    return builder.EndObject()


def with_files(path, files):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        for name, text in files.items():
            writer.writestr(name, text)
    path.write_bytes(path.read_bytes() + archive.getvalue())
    return path


def described(net, path, labels="cat\r\ndog\r\n???\r\nowl\r\n"):
    normalization = {0: 1, 1: {0: np.float32([100, 110, 120.1]), 1: np.float32([127.5])}}
    image, scores = {3: {0: 2, 1: {0: 1}}, 4: [normalization]}, {6: [{0: "labels.txt", 2: 2}]}
    builder = flatbuffers.Builder()
    builder.Finish(packed(builder, {3: [{2: [image], 3: [scores]}]}), b"M001")
    net.model.metadata = [filled("Metadata", name="TFLITE_METADATA", buffer=net.buffer(builder.Output()))]
    return with_files(net.save(path), {"labels.txt": "\ufeff" + labels})


@pytest.mark.parametrize("engine", ["native", "litert"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_metadata_gives_the_recipe_and_the_classes(dtype, engine, tmp_path):
    path = described(classifier(dtype), tmp_path / "model.tflite")
    pixels = np.random.default_rng(0).integers(0, 256, (1, 12, 12, 3), np.uint8)
    real = (pixels - 128.0) / 128 if dtype == "uint8" else (pixels - [100, 110, 120.1]) / 127.5
    with bittrue.Runner(path, engine) as runner:
        assert runner.facts["outputs"]["names"] == ["cat", "dog", "", "owl"]
        expected = runner.run({"image": real.astype(np.float32)})["scores"]
    np.testing.assert_allclose(
        bittrue.run(path, pixels, engine=engine).tensors["scores"].ravel(), expected[0], 1e-5
    )


def test_ultralytics_metadata(tmp_path):
    stated = {"task": "classify", "imgsz": [12, 12], "names": dict(enumerate("abcd"))}
    path = with_files(classifier().save(tmp_path / "model.tflite"), {"metadata.json": json.dumps(stated)})
    with bittrue.Runner(bittrue.compile(path)) as runner:
        assert "std = [255.0]" in runner.recipe and runner.facts["outputs"]["names"] == list("abcd")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "Mystery",
            "Mystery (an unknown custom operator): 'odd'\n"
            "To compile the part before them, pass --outputs scores",
        ),
        ("FlexErf", "FlexErf (an operator of TensorFlow itself)"),
        ("UNIQUE", "UNIQUE (a builtin that is not read)"),
        ("edgetpu-custom-op", "compiled for an Edge TPU"),
    ],
)
def test_unknown_operators(code, message, tmp_path):
    net = classifier()
    y = net.op("RELU", net.op(code, *net.graph.outputs, out={"name": "odd"}))
    path = net.returns(y).save(tmp_path / "model.tflite")
    error = cli("compile", path, "-o", tmp_path / "model.btm", status=2).output
    assert message in error and "RELU" not in error
    if code == "Mystery":
        assert bittrue.compile(path, outputs=["scores"]).ok


@pytest.mark.parametrize("kept", [6, 40, 0.5])
def test_a_truncated_file(kept, tmp_path):
    content = (path := classifier().save(tmp_path / "model.tflite")).read_bytes()
    path.write_bytes(content[: kept if isinstance(kept, int) else len(content) // 2])
    with pytest.raises(
        bittrue.BittrueError, match=r"model\.tflite: this is not a TFLite model, or it is damaged"
    ):
        bittrue.compile(path)


def mutated(content, random):
    """With a few bytes or words changed, which are mostly offsets, sizes and options in so small a file."""
    damaged = bytearray(content)
    for at in random.integers(0, len(content) // 4, random.integers(1, 4)) * 4:
        word = int.from_bytes(damaged[at : at + 4], "little")
        choices = [
            0,
            1,
            2,
            -1,
            1 << 15,
            (1 << 31) - 1,
            word + 1,
            word - 1,
            word ^ 1 << int(random.integers(32)),
        ]
        damaged[at : at + 4] = (choices[random.integers(len(choices))] % (1 << 32)).to_bytes(4, "little")
    return damaged


def test_a_damaged_file_compiles_or_is_refused(tmp_path):
    path = described(classifier("int8"), tmp_path / "model.tflite")
    content, random, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(120):
        path.write_bytes(mutated(content, random))
        try:
            bittrue.compile(path)
        except bittrue.BittrueError:
            refused += 1
    assert 20 < refused < 110


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "conv0",
        "face_detection_short_range",
        "kws_ref_model_float32",
        "pretrainedResnet",
        "trained_lstm",
        "vww_96_int8",
    ],
)
def test_published_models(name, shared):
    path, random = shared / f"models/tflite/{name}.tflite", np.random.default_rng(0)
    feeds = sample(exact := reference(path), random)
    expected, other = step(exact, feeds), step(reference(path, OpResolverType.AUTO), feeds)
    assert bittrue.verify(path, {key: x[None] for key, x in feeds.items()}).ok
    with bittrue.Runner(path, "native") as runner:
        for key, actual in runner.run(feeds).items():
            values, scale = expected[key]
            room = np.abs(other[key][0] - values).max() + (1.01 * scale or 1e-5 * np.abs(values).max())
            assert np.abs(actual - values).max() <= room


@pytest.mark.slow
@pytest.mark.parametrize("stem", ["coco_ssd", "deeplab", "movenet"])
def test_published_models_with_selections_give_the_simulators_bytes(stem, shared):
    (path,) = (shared / "models/tflite").glob(f"{stem}*")
    feeds = sample(reference(path), np.random.default_rng(0), {0: (0, 255)} if stem == "movenet" else None)
    assert bittrue.verify(path, {key: x[None] for key, x in feeds.items()}).ok


@pytest.mark.slow
def test_a_published_detector_needs_no_recipe(shared):
    path = shared / "models/tflite/coco_ssd_mobilenet_v1_quant.tflite"
    result = bittrue.evaluate(bittrue.compile(path), shared / "data/coco/val.json", baseline=path, limit=20)
    ours, theirs = (score.value for score in result.scores)
    assert ours > 0.15 and abs(ours - theirs) < 0.02
