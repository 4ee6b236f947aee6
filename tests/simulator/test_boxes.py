"""The simulator works in parts, which bounds its memory and changes no result."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from programs import port, random_values

import bittrue
from bittrue.program import Port, Program, constant, ops
from bittrue.simulator import boxes, simulate

V1 = Path(__file__).parents[1] / "compatibility" / "v1"


@pytest.mark.parametrize("elements", [7, 300])
@pytest.mark.parametrize("precision", ["int8", "fp32"])
def test_small_parts_give_the_released_bytes(precision, elements, monkeypatch):
    monkeypatch.setattr(boxes, "ELEMENTS", elements)
    actual = bittrue.Runner(V1 / f"{precision}.btm", "simulator").run({"image": np.load(V1 / "image.npy")})
    for name, expected in np.load(V1 / f"{precision}.npz").items():
        assert actual[name].tobytes() == expected.tobytes()


def large_layers():
    x, y = (port(name, (1, 256, 256, 16), np.uint8) for name in "xy")
    x3, y3 = (port(name, (256, 256, 16), np.uint8) for name in "xy")
    x2, y2 = (port(name, (65536, 16), np.uint8) for name in "xy")
    weights, scales = constant(np.ones((16, 3, 3, 16)), np.int8), constant(np.ones(16), np.float32)
    yield ops.Conv("conv", y, x, weights, scales, pads=(1, 1, 1, 1))
    yield ops.Pool("pool", y, x, (1, 1), (1, 1), (1, 1, 1, 1), (3, 3), 0, ops.Reduction.MEAN)
    yield ops.Map("map", y, ops.steps_of([(ops.Function.ADD, (0, i)) for i in range(8)]), [x])
    yield ops.Table("table", y, x, constant(range(256), np.uint8))
    yield ops.Reduce("reduce", port("y", (256, 16), np.float32), x3, ops.Reduction.MEAN)
    yield ops.MatMul("matmul", y3, x3, constant(np.ones((256, 16, 16)), np.float32))
    yield ops.Lerp("lerp", y3, x3, constant(np.ones((256, 2)), np.int32), constant(np.ones(256), np.float32))
    yield ops.Lrn("lrn", y2, x2, 3, 1.0, 0.75, 1.0)


@pytest.mark.parametrize("op", list(large_layers()), ids=lambda op: op.name)
def test_memory_stays_near_the_tensors_size(op, monkeypatch):
    monkeypatch.setattr(boxes, "ELEMENTS", boxes.ELEMENTS // 64)  # as if the images were 2048x2048
    x = next(view for view in op.reads() if view.tensor.data is None)
    program = Program("large", [Port(x.tensor)], [Port(op.out.tensor)], [op])
    feeds = {"x": random_values(np.random.default_rng(0), x)}
    tracemalloc.start()
    simulate(program, feeds, [op.out])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 3 * x.tensor.nbytes  # the input, the output, and as much again
