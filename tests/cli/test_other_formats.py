"""Another framework's model is named, with the way in. No error grows with the model."""

import pickle
import sys
import zipfile

import pytest
import tiny
from onnx import helper

import bittrue
from bittrue import BittrueError


def each_way_in(source, folder):
    return [
        lambda: bittrue.compile(source),
        lambda: bittrue.quantize(source),
        lambda: bittrue.inspect(source),
        lambda: bittrue.estimate(source, target="host"),
        *([] if str(source).endswith(".onnx") else [lambda: bittrue.embed(source, folder / "out")]),
        lambda: bittrue.deploy(source, tiny.EXAMPLE / "test.npz", folder / "out"),
        lambda: bittrue.Runner(source, "native"),
        lambda: bittrue.bench(source),
    ]


class Bomb:
    def __reduce__(self):
        return sys.exit, ("it was unpickled",)


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("m.pt", ["m/data.pkl"], "PyTorch checkpoint.*torch.onnx.export"),
        ("m.ckpt", ["archive/data.pkl"], "PyTorch checkpoint"),
        ("old.PTH", pickle.dumps(Bomb(), 2), "PyTorch checkpoint"),
        ("m.pt2", ["m/archive_format", "m/data/data.pkl"], "torch.export.load"),
        ("m.keras", ["config.json", "model.weights.h5"], "Keras.*load_model.*export"),
        ("m.hdf5", b"\x89HDF\r\n\x1a\n", "Keras"),
        ("inference.pdmodel", b"\n\x02\x08\0", "paddle2onnx"),
        ("inference.json", b'{"base_code":{"magic":"pir"}}', "paddle2onnx"),
        ("m.safetensors", b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors.*optimum-cli"),
        ("m.pkl", pickle.dumps(Bomb()), "pickle"),
        ("saved/saved_model.pb", b"\x08\x01\x12\0", "--saved-model"),
        ("lfs.onnx", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_named(name, content, expected, tmp_path):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            for member in content:
                archive.writestr(member, pickle.dumps(Bomb()))
    source = tmp_path / name.split("/")[0]
    for call in each_way_in(source, tmp_path):
        with pytest.raises(BittrueError, match=expected) as caught:
            call()
        assert str(caught.value).count(str(source)) == 1


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [
        ("paddle.nn.layer.layers", "Layer", "Paddle"),
        ("keras.src.models.model", "Model", "Keras"),
    ],
)
def test_an_object_is_named(module, name, expected, tmp_path):
    model = type("Net", (type(name, (), {"__module__": module}),), {})()
    for call in each_way_in(model, tmp_path):
        with pytest.raises(BittrueError, match=expected):
            call()


def test_only_a_module_takes_example_inputs():
    with pytest.raises(BittrueError, match=r"example_inputs is for a torch\.nn\.Module"):
        bittrue.compile(tiny.EXAMPLE / "model.onnx", example_inputs=[1.0])


def test_an_onnx_file_may_have_any_suffix(tmp_path):
    path = tiny.save_model(tmp_path / "m.pb", [helper.make_node("Neg", ["x"], ["y"])], {"x": [2]}, {"y": [2]})
    assert bittrue.compile(path).names == ["m"]


def wide(path, size_of, count=60):
    inputs = {f"past_key_values.{i}.value": [1, size_of(i)] for i in range(count)}
    return tiny.save_model(path, [helper.make_node("Concat", inputs, ["y"], axis=1)], inputs, {"y": None})


@pytest.mark.parametrize("load", [bittrue.compile, bittrue.Runner])
def test_many_inputs_with_one_open_size_need_one_dim(load, tmp_path):
    with pytest.raises(BittrueError, match=r"and 57 more\. Fix it with --dim past=SIZE\.$") as caught:
        load(wide(tmp_path / "m.onnx", lambda _: "past"))
    assert len(str(caught.value).replace(str(tmp_path), "")) < 350


@pytest.mark.parametrize("load", [bittrue.compile, bittrue.Runner])
@pytest.mark.parametrize(
    "options", [{}, {"dims": {"absent": 1}}, {"shapes": {"absent": [1]}}, {"constants": {"absent": 1}}]
)
@pytest.mark.parametrize("size_of", [lambda i: f"n{i}", lambda _: None])
def test_errors_do_not_grow_with_the_model(load, options, size_of, tmp_path):
    with pytest.raises(BittrueError) as caught:
        load(wide(tmp_path / "m.onnx", size_of, 500), **options)
    assert len(str(caught.value)) < 900


def test_any_long_error_keeps_its_cause_and_its_way_out(tmp_path):
    nodes = [helper.make_node(f"Unknown{i}", [f"t{i}"], [f"t{i + 1}"], f"n{i}") for i in range(500)]
    with pytest.raises(BittrueError, match=r"(?s)cannot be compiled.*Export the model") as caught:
        bittrue.compile(tiny.save_model(tmp_path / "m.onnx", nodes, {"t0": [2]}, {"t500": [2]}))
    assert len(str(caught.value)) <= 2000
