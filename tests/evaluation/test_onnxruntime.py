import numpy as np
import onnx
import pytest
import tiny
from onnx import helper

from bittrue import BittrueError, Runner, RunTimeoutError


def test_int8_sums_do_not_saturate(tmp_path):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        g (uint8[1,64,4,4] x) => (uint8[1,16,4,4] y)
        <float one = {{1}}, float step = {{16384}}, uint8 u = {{0}}, int8 s = {{0}},
         int8[16,64,1,1] w = {{{",".join(["127"] * 1024)}}}>
        {{ y = QLinearConv(x, one, u, w, one, s, step, u) }}""")
    onnx.save(model, tmp_path / "m.onnx")
    y = Runner(tmp_path / "m.onnx").run({"x": np.full((1, 64, 4, 4), 255, np.uint8)})["y"]
    assert (y == round(64 * 255 * 127 / 16384)).all()


def test_shapes_outputs_and_all_tensors(tmp_path):
    nodes = [helper.make_node("Neg", ["x"], ["a"]), helper.make_node("Add", ["a", "z"], ["y"])]
    path = tiny.save_model(tmp_path / "m.onnx", nodes, {"x": ["N", "W"], "z": [1]}, {"y": ["N", "W"]})
    with pytest.raises(BittrueError, match="--shape x=1,SIZE"):
        Runner(path)
    cut = Runner(path, shapes={"x": (2, 3)}, outputs=["a"])
    assert [(info.name, info.shape) for info in cut.inputs + cut.outputs] == [("x", (2, 3)), ("a", (2, 3))]
    feeds = {"x": np.float32([[2]]), "z": np.float32([5])}
    results = Runner(path, shapes={"x": (1, 1)}, all_tensors=True).run(feeds)
    assert [(name, value.item()) for name, value in results.items()] == [("a", -2), ("y", 3)]


def test_a_timeout_leaves_the_runner_usable(tmp_path):
    nodes = [helper.make_node("MatMul", [f"t{i}", "t0"], [f"t{i + 1}"]) for i in range(60)]
    runner = Runner(tiny.save_model(tmp_path / "m.onnx", nodes, {"t0": [400, 400]}, {"t60": [400, 400]}))
    identity = np.eye(400, dtype=np.float32)
    with pytest.raises(RunTimeoutError):
        runner.run({"t0": identity}, timeout=1e-4)
    assert np.array_equal(runner.run({"t0": identity})["t60"], identity)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = DequantizeLinear(w, one, z) b = MatMul(f, a) c = MatMul(f, a)",
        "a = DequantizeLinear(w, one, z) b = MatMul(f, a) d = DequantizeLinear(w, one, z) c = MatMul(f, d)",
        "a = DequantizeLinear(w, one, z) b = MatMul(f, a) d = DequantizeLinear(v, one, z) c = MatMul(f, d)",
        "i = MatMulInteger(x, w, u, z) b = Cast<to=1>(i) j = MatMulInteger(x, v, u, z) c = Cast<to=1>(j)",
        "k = Constant<value=int8[2,1] {127, 127}>() a = DequantizeLinear(k, one) b = MatMul(f, a) "
        "c = MatMul(f, a)",
        "s = ReduceMax<keepdims=0>(f) t = Greater(s, one) b, c = If(t) <"
        "then_branch = g1 () => (p, q) <int8[2,1] k = {127, 127}> "
        "{ a = DequantizeLinear(k, one) p = MatMul(f, a) q = MatMul(f, a) }, "
        "else_branch = g2 () => (p, q) { p = ReduceMax(f) q = ReduceMin(f) }>",
    ],
)
def test_int8_weights_may_be_shared(nodes, tmp_path):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21]>
        g (uint8[1,2] x) => (float[1,1] b, float[1,1] c)
        <float one = {{1}}, uint8 u = {{0}}, int8 z = {{0}},
         int8[2,1] w = {{127, 127}}, int8[2,1] v = {{127, 127}}>
        {{ f = DequantizeLinear(x, one, u) {nodes} }}""")
    onnx.save(model, tmp_path / "m.onnx")
    results = Runner(tmp_path / "m.onnx").run({"x": np.full((1, 2), 255, np.uint8)})
    assert [x.item() for x in results.values()] == [2 * 255 * 127] * 2
