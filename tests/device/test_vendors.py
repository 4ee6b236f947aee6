"""Other vendors' real runtimes on the example model, against ONNX Runtime."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import bittrue
from bittrue.core.errors import BittrueError
from bittrue.engines import Runner
from bittrue.engines.openvino import import_openvino

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples" / "fashion_mnist"
VENDORS = HERE.parents[1] / "build" / "vendors"
ENGINES = ["openvino", "litert", "paddlelite", "mindspore"]


def arguments(engine):
    """The example model for this engine, and what else `Runner` needs."""
    if engine == "openvino":
        if not find_spec("openvino"):  # importing it here would send its usage report
            pytest.skip("needs the openvino extra")
        return EXAMPLE / "model.onnx", {"engine": engine}
    if engine == "litert":
        pytest.importorskip("ai_edge_litert")
        return HERE.parents[1] / "examples/tflite/model.tflite", {}
    path = VENDORS / ("model.nb" if engine == "paddlelite" else "model.ms")
    if not path.exists():
        pytest.skip("needs an older Python: run `make test-vendors`")
    shapes = {"x2paddle_image": [1, 1, 28, 28]} if engine == "paddlelite" else None
    return path, {"python": str(VENDORS / engine / "bin" / "python"), "shapes": shapes}


def scores(runner, images):
    (port,) = runner.inputs  # one channel, so a reshape serves either layout
    return np.concatenate([runner.run({port.name: x.reshape(port.shape)}).popitem()[1] for x in images])


@pytest.fixture(scope="module")
def images():
    return np.load(EXAMPLE / "test.npz")["image"][:50]


@pytest.fixture(scope="module")
def expected(images):
    return scores(Runner(EXAMPLE / "model.onnx"), images)


@pytest.mark.parametrize("engine", ENGINES)
def test_scores_match_onnx_runtime(engine, images, expected):
    path, options = arguments(engine)
    with Runner(path, **options) as runner:
        assert (runner.engine, runner.outputs[0].shape) == (engine, (1, 10))
        np.testing.assert_allclose(scores(runner, images), expected, atol=1e-3)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_damaged_model_is_an_error(engine, tmp_path):
    path, options = arguments(engine)
    (tmp_path / path.name).write_bytes(path.read_bytes()[:500])
    with pytest.raises(BittrueError, match=r"model|float32"):
        Runner(tmp_path / path.name, **options)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("option", "value"), [("isa", "avx2"), ("all_tensors", True), ("outputs", ["x"])])
def test_an_option_that_the_engine_lacks_is_refused(engine, option, value):
    path, options = arguments(engine)
    with pytest.raises(BittrueError, match="--" + option.replace("_", "-")):
        Runner(path, **options, **{option: value})


def test_quantized_litert_ports_take_float_or_stored_values(images, expected):
    arguments("litert")
    runner = Runner(HERE / "int8.tflite", quantized=True)
    (port,), (output,) = runner.inputs, runner.outputs
    assert np.mean(scores(runner, images).argmax(1) == expected.argmax(1)) >= 0.9
    x = images[0].reshape(port.shape)
    stored = (np.rint(x / port.scale) + port.zero_point).clip(-128, 127).astype(np.int8)
    raw = runner.run({port.name: stored}, raw=True)[output.name]
    assert raw.dtype == np.int8
    np.testing.assert_array_equal(output.dequantize(raw), runner.run({port.name: x})[output.name])


def test_openvino_takes_the_recipe_and_the_facts_of_our_own_file(tmp_path):
    arguments("openvino")
    model = onnx.load(EXAMPLE / "model.onnx")
    recipe = (EXAMPLE / "recipe.toml").read_text()
    onnx.helper.set_model_props(model, {"bittrue.recipe": recipe, "bittrue.facts": "[model.a]\nb = [1]\n"})
    onnx.save(model, path := tmp_path / "m.onnx")
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(path), tmp_path / "m.xml", compress_to_fp16=False)
    expected = bittrue.run(path, EXAMPLE / "calib", limit=3)
    for file in (path, tmp_path / "m.xml"):
        assert Runner(file, "openvino").facts["a"] == {"b": [1]}
        assert bittrue.run(file, EXAMPLE / "calib", limit=3, engine="openvino").top == expected.top


def test_openvino_reads_its_own_format_and_fixes_dynamic_shapes(tmp_path):
    arguments("openvino")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[N, W] x) => (float[N, W] y) { y = Relu(x) }'
    )
    openvino = import_openvino()
    openvino.save_model(openvino.Core().read_model(model.SerializeToString()), tmp_path / "relu.xml")
    with pytest.raises(BittrueError, match="--shape x="):
        Runner(tmp_path / "relu.xml")
    runner = Runner(tmp_path / "relu.xml", shapes={"x": [1, 2]})
    assert runner.run({"x": np.float32([[-1, 2]])}, timeout=30)["y"].tolist() == [[0, 2]]


def test_openvino_never_loads_its_telemetry():
    path, _ = arguments("openvino")
    script = (
        f"import sys, bittrue.engines as e; e.Runner({str(path)!r}, 'openvino'); print(list(sys.modules))"
    )
    modules = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert "'openvino'" in modules and "'openvino_telemetry" not in modules


def test_paddle_lite_asks_for_the_shape():
    path, options = arguments("paddlelite")
    with pytest.raises(BittrueError, match="--shape x2paddle_image="):
        Runner(path, python=options["python"])


def test_a_python_without_the_package_names_the_option(tmp_path):
    (tmp_path / "model.ms").write_bytes(b"any")
    with pytest.raises(BittrueError, match=r"No module named 'mindspore_lite'\. Pass --python"):
        Runner(tmp_path / "model.ms")


@pytest.mark.parametrize("engine", ["native", "simulator", "remote", "onnxruntime", "openvino", "xml"])
def test_every_engine_keeps_the_onnx_names(engine, tmp_path, request):
    """An optimizer merges each output with a tensor whose name sorts before its own."""
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[1,2] z, float[1,2] x) => (float[1,2] y3, float[1,2] y1, float[1,2] y2) {
            a = Identity(z) b = Sub(a, x) y3 = Identity(b) y1 = Dropout(y3) c = Neg(x) y2 = Identity(c) }""")
    onnx.save(model, path := tmp_path / "m.onnx")
    via = str(request.getfixturevalue("build") / "bittrue-run") if engine == "remote" else None
    if engine in ("openvino", "xml"):
        arguments("openvino")
    if engine == "xml":
        openvino = import_openvino()
        openvino.save_model(openvino.Core().read_model(path), path := tmp_path / "m.xml")
    with Runner(path, None if engine == "xml" else engine, via=via) as runner:
        assert [info.name for info in runner.inputs] == ["z", "x"]
        results = runner.run({"z": np.float32([[5, 7]]), "x": np.float32([[1, 2]])})
    assert [(n, y.tolist()) for n, y in results.items()] == [
        ("y3", [[4, 5]]),
        ("y1", [[4, 5]]),
        ("y2", [[-1, -2]]),
    ]


def test_litert_answers_to_its_tensors_names_and_to_those_of_the_signature(tmp_path, images, expected):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    import flatbuffers

    model = schema.ModelT.InitFromPackedBuf(
        (HERE.parents[1] / "examples/tflite/model.tflite").read_bytes(), 0
    )
    (graph,) = model.subgraphs
    graph.tensors[graph.inputs[0]].name = "serving_default_image:0"  # as TensorFlow's converter writes them
    graph.tensors[graph.outputs[0]].name = "StatefulPartitionedCall:0"
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    (tmp_path / "m.tflite").write_bytes(builder.Output())
    for port, output in ("serving_default_image:0", "StatefulPartitionedCall:0"), ("image", "scores"):
        runner = Runner(tmp_path / "m.tflite", shapes={port: (1, 28, 28, 1)})
        out = {output: np.zeros((1, 10), np.float32)}
        results = runner.run({port: images[0].reshape(1, 28, 28, 1)}, out)
        assert list(results) == [info.name for info in runner.outputs] == ["StatefulPartitionedCall:0"]
        np.testing.assert_allclose([results[output], out[output]], [expected[:1]] * 2, atol=1e-3)


def test_verify_is_told_how_to_do_with_outputs_alone(images, expected):
    path, options = arguments("openvino")
    options |= {"reference": {"scores": expected[:1]}, "tolerance": bittrue.Tolerance()}
    with pytest.raises(BittrueError, match="--outputs-only"):
        bittrue.verify(path, images[:1], **options)
    assert bittrue.verify(path, images[:1], outputs_only=True, **options).ok
