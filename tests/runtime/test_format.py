"""The writer stamps the lowest version that a file needs, and cuts nothing."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from graphs import parse

import bittrue
from bittrue.program import Artifact, View, ops, reader, writer
from bittrue.program.ops import Function, steps_of
from bittrue.simulator import simulate
from bittrue.simulator.meanings import meaning
from bittrue.targets import work
from runtime import faults


def version_of(content):
    return int.from_bytes(content[8:12], "little")


def test_the_released_operators_and_functions_are_version_1():
    assert {type(op) for op in faults.SOUND} == set(ops.OPS[:10])
    assert {version_of(faults.alone(op)) for op in faults.SOUND} == {1}
    for function in Function:
        content = faults.alone(faults.MAP, steps=steps_of([(function, [0] * function.arity)]))
        assert version_of(content) == (1 if function <= 13 else 2 if function <= 18 else 4)
    assert version_of(faults.alone(faults.MAP, steps=faults.steps((0, 0, 0, 0)))) == 2


def test_a_file_has_the_version_of_its_newest_model():
    plain, newer = (
        bittrue.compile(parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}"), name=op).select()
        for op in ("Sigmoid", "Sign")
    )
    assert version_of(Artifact([plain]).to_bytes()) == 1
    assert version_of(Artifact([plain, newer]).to_bytes()) == 2


def test_a_new_operator_is_a_record_a_meaning_and_a_row(monkeypatch):
    @dataclass(eq=False)
    class Roll(ops.Op):
        x: View
        by: int
        version = 2

    @meaning.register
    def roll(op: Roll, memory):
        memory[op.out] = np.roll(memory[op.x], op.by)

    for module in (reader, writer):
        monkeypatch.setattr(module, "OPS", (*ops.OPS, Roll))
    content = faults.alone(Roll("roll", faults.f32(4), faults.f32(4, 1), 1))
    program = Artifact.from_bytes(content).select()
    (op,) = program.ops
    (y,) = simulate(program, {"4x1": np.float32([1, 2, 3, 4])}, [op.out])
    assert (version_of(content), y.tolist()) == (2, [4, 1, 2, 3])
    assert work.count(op, "roll") == {"layer": 1, "copy bytes": 32}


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
