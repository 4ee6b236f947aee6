"""The writer stamps the lowest version that a file needs, and cuts nothing."""

from dataclasses import dataclass, replace

import pytest
from graphs import parse

import bittrue
from bittrue.program import Artifact, ops, writer
from bittrue.program.ops import Function, steps_of
from runtime import faults


def version_of(content):
    return int.from_bytes(content[8:12], "little")


def test_the_released_operators_and_functions_are_version_1():
    assert {type(op) for op in faults.SOUND} == set(ops.OPS[:10])
    assert {version_of(faults.alone(op)) for op in faults.SOUND} == {1}
    for function in Function:
        content = faults.alone(faults.MAP, steps=steps_of([(function, [0] * function.arity)]))
        assert version_of(content) == (1 if function <= 13 else 2)
    assert version_of(faults.alone(faults.MAP, steps=faults.steps((0, 0, 0, 0)))) == 2


def test_a_file_has_the_version_of_its_newest_model():
    plain, newer = (
        bittrue.compile(parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"), name=op).select()
        for op in ("Sigmoid", "Sign")
    )
    assert version_of(Artifact([plain]).to_bytes()) == 1
    assert version_of(Artifact([plain, newer]).to_bytes()) == 2


def test_parameters_that_do_not_fit_are_refused(monkeypatch):
    @dataclass(eq=False)
    class Wider(ops.Pool):
        more: int = 0

    monkeypatch.setattr(writer, "OPS", (*ops.OPS, Wider))
    with pytest.raises(bittrue.BittrueError, match="layer pool: its parameters take 52 bytes"):
        faults.alone(Wider(**vars(faults.POOL)))


def test_a_name_is_not_cut_at_a_zero_byte():
    with pytest.raises(bittrue.BittrueError, match="holds a zero byte"):
        faults.alone(replace(faults.COPY, name="a\0b"))
