"""`deploy` fails where bittrue and ONNX Runtime part, and only there."""

from dataclasses import replace

import numpy as np
import onnx
import pytest
from google.protobuf.message import EncodeError
from graphs import parse
from quantized import network, samples
from tiny import cli, cli_json

import bittrue
from bittrue import compiler
from bittrue.compiler.lowering import convolution
from bittrue.graph import check, importer
from bittrue.graph.edit import set_attributes
from bittrue.graph.passes import fold_affine

CHAIN = """(float[1,4,8,8] x) => (float[N,C,H,W] y) {
    a = Conv(x, w) n = BatchNormalization(a, one, bias, bias, one) t = Tanh(n) l = LeakyRelu<alpha=0.2>(t)
    s = Sigmoid(l) p = MaxPool<kernel_shape=[3,3]>(s) y = Conv(p, w) }"""


def chain():
    return parse(CHAIN, w=(4, 4, 1, 1), one=np.float32([1, 2, 3, 4]), bias=(4,))


def deploy(folder, model, data=None, **options):
    onnx.save(model, folder / "m.onnx")
    data = samples(model, 6) if data is None else data
    return bittrue.deploy(folder / "m.onnx", data, folder / "out", **{"effort": "fast"} | options)


@pytest.fixture
def unchecked_import(monkeypatch):
    """As for a model too large for the importer's own check, or a fault that its random input misses."""
    monkeypatch.setattr(check, "check", lambda *arguments, **keywords: None)


def plant_in_import(monkeypatch, operator, **attributes):
    honest = importer.Editor

    def faulty(graph):
        for node in graph:
            if node.op_type == operator:
                set_attributes(node, **attributes)
        return honest(graph)

    monkeypatch.setattr(importer, "Editor", faulty)


@pytest.mark.parametrize(
    ("operator", "attributes", "finding"),
    [
        ("LeakyRelu", {"alpha": 0.21}, "'make_l' (LeakyRelu): its output 'l' is off"),
        ("BatchNormalization", {"epsilon": 0.01}, "'make_n' (BatchNormalization): its output 'n' is off"),
        (
            "MaxPool",
            {"pads": [1, 1, 0, 0]},
            "'make_p' (MaxPool): its output 'p' has the shape (1, 4, 7, 7), and in ONNX Runtime (1, 4, 6, 6)",
        ),
    ],
)
def test_a_fault_in_the_importer(tmp_path, monkeypatch, unchecked_import, operator, attributes, finding):
    plant_in_import(monkeypatch, operator, **attributes)
    result = deploy(tmp_path, chain())
    assert not result.ok and f"the first node that differs is {finding}" in result.verdict


def test_a_fault_in_folding_names_the_nodes_that_were_folded(tmp_path, monkeypatch, unchecked_import):
    honest = fold_affine.fold_affine

    def faulty(editor):
        before = len(editor.graph)
        first = editor.graph.node("make_a")
        name = first.outputs[0].name
        honest(editor)
        if len(editor.graph) < before and first.outputs[0].name != name:
            first.replace_input_with(2, editor.constant(np.zeros(4, np.float32), "lost"))

    monkeypatch.setattr(fold_affine, "fold_affine", faulty)
    verdict = deploy(tmp_path, chain()).verdict
    assert "'make_n' (BatchNormalization)" in verdict and "in one with 'a'" in verdict


def test_a_fault_in_lowering_exits_1_and_names_the_node_inside_a_fused_chain(tmp_path, monkeypatch):
    honest = compiler.lowering.lower

    def faulty(graph):
        for node in graph:
            if node.op_type == "LeakyRelu":
                set_attributes(node, alpha=0.25)
        return honest(graph)

    monkeypatch.setattr(compiler.lowering, "lower", faulty)
    onnx.save(chain(), model := tmp_path / "m.onnx")
    np.save(data := tmp_path / "x.npy", samples(chain(), 6))
    summary = cli_json("deploy", model, "--calib", data, "-o", tmp_path / "out", "--effort=fast", status=1)
    assert summary["verified"] and "'make_l' (LeakyRelu)" in summary["differences"][0]
    assert "make_l" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("quantized_before", [False, True])
def test_a_fault_that_only_integer_layers_have(tmp_path, monkeypatch, quantized_before):
    model, honest = network(), convolution.convolve

    def faulty(b, out, x, weights, bias, window, gain=1):
        if weights.scale is not None and weights.values.shape[0] == 8:
            weights = replace(weights, scale=weights.scale * np.float32(1.1))
        honest(b, out, x, weights, bias, window, gain)

    if quantized_before:
        bittrue.quantize(model, samples(model), effort="fast").save(tmp_path / "q.onnx")
        model = onnx.load(tmp_path / "q.onnx")
    assert deploy(tmp_path, model).ok
    monkeypatch.setattr(convolution, "convolve", faulty)
    assert "the first node that differs is 'make_d' (Conv)" in deploy(tmp_path, model).verdict


def test_a_huge_mask_in_an_output_hides_no_fault(tmp_path, monkeypatch, unchecked_import):
    text = "(float[1,64] x) => (float[1,64] y) { l = LeakyRelu<alpha=0.2>(x) y = Add(l, mask) }"
    plant_in_import(monkeypatch, "LeakyRelu", alpha=0.3)
    result = deploy(tmp_path, parse(text, mask=np.float32([0, -1e9] * 32)), precision="fp32")
    assert "'make_l'" in result.verdict


def magnifier():
    """Each step magnifies the error in the last bit."""
    steps = "".join(f"m{i} = MatMul(s{i}, wide) s{i + 1} = Tanh(m{i}) " for i in range(6))
    return f"s0 = Reshape(a, rows) {steps} y = Identity(s6)"


HARMLESS = {
    "NaN": ("float", "r = Sqrt(a) c = Relu(r) y = MaxPool<kernel_shape=[2,2]>(c)"),
    "argmax of NaN": ("int64", "r = Log(a) y = ArgMax<axis=1>(r)"),
    "infinity": ("float", "r = Relu(a) y = Log(r)"),
    "weighed infinity": ("float", 'r = Relu(a) l = Log(r) y = Resize<mode="linear">(l, , double)'),
    "overflow": ("float", "m = Mul(a, large) y = Exp(m)"),
    "near ties": ("int64", "r = Conv(a, twins) y = ArgMax<axis=1>(r)"),
    "steps": ("float", "m = Mul(a, large) n = Mul(m, large) y = Floor(n)"),
    "tiny": ("float", "s = Sub(a, large) y = Sigmoid(s)"),
    "cancelling": ("float", "r = Conv(a, twins) u, v = Split<axis=1, num_outputs=2>(r) y = Sub(u, v)"),
    "magnified": ("float", magnifier()),
}


@pytest.mark.parametrize(("kind", "ending"), HARMLESS.values(), ids=HARMLESS)
def test_rounding_raises_no_alarm(tmp_path, kind, ending):
    random = np.random.default_rng(0)
    model = parse(
        f"(float[1,32,8,8] x) => ({kind}[] y) {{ a = Conv<pads=[1,1,1,1]>(x, w) {ending} }}",
        w=np.float32(random.normal(0, 0.1, (32, 32, 3, 3))),
        twins=np.float32(random.normal(size=(1, 32, 1, 1)) + random.normal(0, 1e-7, (2, 32, 1, 1))),
        wide=np.float32(random.normal(0, 3, (64, 64))),
        rows=np.int64([32, 64]),
        double=np.float32([1, 1, 2, 2]),
        large=np.float32(100),
    )
    result = deploy(tmp_path, model, precision="bf16" if "Resize" in ending else "int8")
    assert not result.differences and not any("not compared" in warning for warning in result.warnings)


def test_samples_that_are_not_finite_raise_no_alarm(tmp_path):
    data = samples(network(), 8)
    data[0], data[1], data[2, 0, 0, 0] = np.nan, np.inf, -np.inf
    assert not deploy(tmp_path, network(), data).differences


def test_a_nan_with_the_simulators_bytes_is_verified_and_named(tmp_path):
    model = parse("(float[1,64] x) => (float[1,64] y) { y = Sqrt(x) }")
    result = deploy(tmp_path, model, precision="fp32")
    assert result.verification.ok and any("output 'y' has" in warning for warning in result.warnings)


def test_a_nan_that_only_the_artifact_makes_is_a_fault(tmp_path, monkeypatch, unchecked_import):
    plant_in_import(monkeypatch, "Elu", alpha=float("nan"))
    model = parse("(float[1,64] x) => (float[1,64] y) { e = Elu(x) y = Neg(e) }")
    assert "'make_e' (Elu)" in deploy(tmp_path, model, precision="fp32").verdict


def test_a_long_sum_and_float16_raise_no_alarm(tmp_path):
    mean = parse("(float[1,1,1000,1000] x) => (float[] y) { y = ReduceMean(x) }")
    data = np.float32([0.1, 0.3]).reshape(2, 1, 1, 1) * np.ones((1, 1000, 1000), np.float32)
    assert not deploy(tmp_path, mean, data, precision="fp32").differences
    text = "(float16[1,8,6,6] x) => (float16[] y) { a = Conv(x, w) t = Tanh(a) y = Conv(t, w) }"
    half = parse(text, w=np.float16(np.random.default_rng(0).normal(size=(8, 8, 1, 1))))
    assert not deploy(tmp_path, half).differences


@pytest.mark.parametrize("name", ["mnist", "mobilenet_v1_05_qdq"])
def test_real_models_raise_no_alarm(shared, real_model, tmp_path, name):
    options = {"preprocess": shared / "models" / f"{name}.toml", "limit": 3, "effort": "fast"}
    result = bittrue.deploy(real_model(name), shared / "data/imagenet/calib", tmp_path, **options)
    assert not result.differences and not any("not compared" in warning for warning in result.warnings)


def test_an_opset_newer_than_onnx_runtime_deploys(tmp_path):
    model = network()
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    model.ir_version = onnx.IR_VERSION
    onnx.save(model, tmp_path / "new.onnx")
    try:
        bittrue.Runner(tmp_path / "new.onnx").close()
        pytest.skip("this ONNX Runtime knows the newest opset")
    except bittrue.BittrueError:
        result = deploy(tmp_path, model, samples(model), evaluation=samples(model, 9, seed=1))
    assert result.ok and result.evaluation.samples == 9 and "stands in" in result.warnings[0]


@pytest.mark.parametrize("command", ["quantize", "compile", "deploy", "estimate"])
def test_a_model_that_onnx_runtime_cannot_run_is_refused_with_advice_that_works(tmp_path, command):
    text = "(float[1,8,6,6] x) => (float[] y) { a = Conv(x, w) b = LRN<size=4>(a) y = Conv(b, w) }"
    onnx.save(model := parse(text, w=(8, 8, 1, 1)), path := tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", samples(model))
    options = ["--calib", tmp_path / "x.npy", "-o", tmp_path / "out"] * (command != "estimate")
    message = cli(command, path, *options, status=2).stderr
    assert "onnxruntime could not load it" in message and "lrn" in message.lower()
    assert "--precision fp32" in message
    cli("compile", path, "--precision", "fp32", "-o", tmp_path / "m.btm")
    cli("estimate", path, "--precision", "fp32")


@pytest.mark.parametrize(
    "command",
    ["quantize --calib x.npy", "quantize --precision fp32", "compile --calib x.npy", "deploy --calib x.npy"],
)
def test_a_model_over_2_gib_is_refused_with_that_cause(tmp_path, monkeypatch, command):
    def too_large(model):
        raise EncodeError("Failed to serialize proto")  # as protobuf does

    monkeypatch.chdir(tmp_path)
    onnx.save(network(), "m.onnx")
    np.save("x.npy", samples(network()))
    monkeypatch.setattr(onnx.ModelProto, "SerializeToString", too_large)
    assert "over 2 GiB" in cli(*command.split(), "m.onnx", "-o", "out", status=2).stderr
    assert not (tmp_path / "out").exists()
