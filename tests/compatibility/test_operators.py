"""The released commit wrote rest.btm and its outputs, for what the other files in v1 do not reach."""

from pathlib import Path

import numpy as np
import pytest

import bittrue
from bittrue.engines.native import isas
from bittrue.program.ops import OPS, Function, Map, Pool, Reduce, Reduction

V1 = Path(__file__).parent / "v1"


@pytest.mark.parametrize("isa", [None, *isas()])
def test_the_rest_give_their_bytes(isa):
    runner = bittrue.Runner(V1 / "rest.btm", "native" if isa else "simulator", isa=isa)
    actual = runner.run({"image": np.load(V1 / "image.npy"), "ids": np.int64([8, -9, 0, 3, -1])})
    expected = np.load(V1 / "rest.npz")
    assert {n: x.tobytes() for n, x in actual.items()} == {n: x.tobytes() for n, x in expected.items()}


def test_the_files_hold_all_of_version_1_and_are_written_back_unchanged():
    ops = []
    for path in V1.glob("*.btm"):
        artifact = bittrue.Artifact.load(path)
        assert artifact.to_bytes() == path.read_bytes()
        ops += artifact.select().ops
    assert set(map(type, ops)) == set(OPS[:10])
    functions = {function for op in ops if isinstance(op, Map) for function, _ in op.formula()}
    assert functions == {function for function in Function if function.version == 1}
    assert {op.reduction for op in ops if isinstance(op, Pool | Reduce)} == set(map(Reduction, range(6)))
