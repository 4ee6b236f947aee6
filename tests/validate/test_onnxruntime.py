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
    with pytest.raises(BittrueError, match="--shape x=1,N"):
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
