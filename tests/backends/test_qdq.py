"""The QDQ targets, each in the tool that it is for. `make test-vendors` installs QNN and RKNN."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import parse, reference, sqnr
from tiny import EXAMPLE

import bittrue
from bittrue import BittrueError, Runner
from bittrue.graph.session import onnxruntime

VENDORS = Path(__file__).parents[2] / "build" / "vendors"
SAMPLES = np.random.default_rng(1).standard_normal((40, 3, 16, 16), np.float32)
FEEDS = {"x": SAMPLES[:1]}


def network(middle="m = Identity(n)", **more):
    """SiLU, squeeze-excite, a residual, arithmetic with constants, clamps, and a classifier's head."""
    random = np.random.default_rng(2)
    weights = {f"w{i}": np.float32(random.normal(0, 0.3, (16, 16, 1, 1))) for i in range(1, 5)}
    return parse(
        f"""(float[1,3,16,16] x) => (float[1,10] y) {{
            a = Conv<pads = [1, 1, 1, 1]>(x, w0, bias) s = Sigmoid(a) b = Mul(a, s)
            p = ReduceMean(b, axes) q = Conv(p, w1, bias) g = Sigmoid(q) c = Mul(b, g)
            d = Conv(c, w2, bias) e = Add(d, b) r = Relu(e) f = Mul(r, gain) h = Add(f, gain)
            i = Conv(h, w3, bias) j = Clip(i, low, high) k = Conv(j, w4, bias) n = Relu(k) {middle}
            o = GlobalAveragePool(m) t = Flatten(o) y = Gemm<transB = 1>(t, head) }}""",
        w0=np.float32(random.normal(0, 0.3, (16, 3, 3, 3))),
        bias=(16,),
        gain=np.float32(random.uniform(0.5, 1.5, (16, 1, 1))),
        head=(10, 16),
        axes=np.int64([2, 3]),
        low=np.float32(1),  # a rounding's range includes 0, so it cannot stand in for this clamp
        high=np.float32(6),
        **weights,
        **more,
    )


def written(folder, target, model=None, **options):
    onnx.save(model or network(), source := folder / "float.onnx")
    result = bittrue.quantize(source, {"x": SAMPLES}, target=target, **options)
    result.save(path := folder / "qdq.onnx")
    onnx.checker.check_model(path, full_check=True)
    return path, result


def simulator(engine):
    if not (python := VENDORS / engine / "bin" / "python").exists():
        pytest.skip("run `make test-vendors`")
    return {"engine": engine, "python": str(python)}


def output(path, **engine):
    with Runner(path, **engine) as runner:
        return runner.run(FEEDS)["y"]


@pytest.mark.parametrize("target", ["onnxruntime", "qnn", "rknn"])
def test_the_file_is_near_float_and_says_what_checked_it(target, tmp_path):
    path, result = written(tmp_path, target)
    assert result.ok and "ONNX Runtime" in result.caveat and "no silicon" in result.caveat
    assert sqnr(reference(onnx.load(path), FEEDS)["y"], reference(network(), FEEDS)["y"]) > 28


def test_onnx_runtime_runs_it_all_on_integers_and_its_fast_kernels_do_not_saturate(tmp_path):
    path, _ = written(tmp_path, "onnxruntime")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "optimized.onnx"), 3
    as_users_run_it = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    kinds = Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)
    assert kinds["QLinearConv"] >= 5 and kinds["QGemm"] == 1
    in_float = {kind for kind in kinds if not kind.startswith("Q")}
    assert in_float <= {"Transpose", "Flatten", "DequantizeLinear", "Max"}
    np.testing.assert_array_equal(as_users_run_it.run(None, FEEDS)[0], output(path))


def test_scores_for_onnx_runtime_are_not_rounded_to_eight_bits(tmp_path):
    path, _ = written(tmp_path, "onnxruntime")
    with Runner(path) as runner:
        assert len(np.unique([runner.run({"x": x[None]})["y"] for x in SAMPLES])) > 256


def test_rknn_gets_opset_19_and_no_zero_point_that_it_takes_for_symmetric(tmp_path):
    model = network("u = Gelu(n) m = GroupNormalization<num_groups = 2>(u, bias, bias)")
    proto = onnx.load(written(tmp_path, "rknn", model)[0])
    assert (proto.ir_version, {o.domain: o.version for o in proto.opset_import}[""]) == (9, 19)
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    points = [constants[node.input[2]] for node in proto.graph.node if node.op_type == "DequantizeLinear"]
    assert all((p != (128 if p.dtype == np.uint8 else 0)).all() for p in points if p.itemsize == 1)
    assert sqnr(reference(proto, FEEDS)["y"], reference(model, FEEDS)["y"]) > 25


def test_a_profile_can_ask_for_an_older_opset(tmp_path):
    rules = '[quantization]\nround_everything = true\nprecisions = ["int8"]\n'
    (profile := tmp_path / "old.toml").write_text(rules + '[backend]\nformat = "qdq"\nopset = 13\n')
    proto = onnx.load(written(tmp_path, profile)[0])
    assert {o.domain: o.version for o in proto.opset_import}[""] == 13
    assert sqnr(reference(proto, FEEDS)["y"], reference(network(), FEEDS)["y"]) > 28
    with pytest.raises(BittrueError, match=r"opset 13"):
        written(
            tmp_path, profile, network('m = Pad<mode = "wrap">(n, pads)', pads=np.int64([0, 0, 1, 1] * 2))
        )


def test_deploy_scores_the_file_that_it_leaves(tmp_path):
    data, recipe = EXAMPLE / "test.npz", EXAMPLE / "recipe.toml"
    options = {"preprocess": recipe, "target": "rknn", "evaluation": data, "limit": 60}
    deployed = bittrue.deploy(EXAMPLE / "model.onnx", EXAMPLE / "calib", tmp_path, **options)
    assert deployed.ok
    assert onnx.load(path := tmp_path / "model.qdq.onnx").ir_version == 9
    assert Runner(path).recipe and not list(tmp_path.glob("*.btm"))


@pytest.mark.parametrize("promoted", [{}, {"make_d": "int16"}, {"make_k": "int16"}, {"*": "int16"}])
def test_qnn_takes_every_node_at_any_mix_of_widths(promoted, tmp_path):
    engine = simulator("qnn")
    path, _ = written(tmp_path, "qnn", layer_precision=promoted, effort="fast")
    assert sqnr(output(path, **engine), reference(network(), FEEDS)["y"]) > 25


def test_rknn_keeps_every_scale_and_weight(tmp_path):
    engine = simulator("rknn")
    path, _ = written(tmp_path, "rknn")
    np.testing.assert_allclose(output(path, **engine), reference(onnx.load(path), FEEDS)["y"], atol=1e-4)


@pytest.mark.parametrize("name", ["qnn", "rknn"])
def test_a_simulator_scores_the_file_and_says_that_it_is_one(name, tmp_path):
    engine, path = simulator(name), tmp_path / "qdq.onnx"
    options = {"preprocess": EXAMPLE / "recipe.toml", "target": name}
    bittrue.quantize(EXAMPLE / "model.onnx", EXAMPLE / "calib", **options).save(path)
    result = bittrue.evaluate(path, EXAMPLE / "test.npz", limit=40, workers=1, **engine)
    assert abs(result.value - bittrue.evaluate(path, EXAMPLE / "test.npz", limit=40).value) <= 0.05
    assert any("not on silicon" in warning for warning in result.warnings)


@pytest.mark.parametrize("name", ["qnn", "rknn"])
def test_a_file_for_another_target_is_refused_with_the_way_out(name, tmp_path):
    engine = simulator(name)
    with pytest.raises(BittrueError, match=f"--target {name}"):
        Runner(written(tmp_path, "host")[0], **engine)


@pytest.mark.parametrize(("name", "package"), [("qnn", "onnxruntime-qnn"), ("rknn", "rknn-toolkit2")])
def test_a_missing_tool_gets_its_install_command(name, package):
    with pytest.raises(BittrueError, match=rf"--python .* pip install .*{package}"):
        Runner(EXAMPLE / "model.onnx", name)
