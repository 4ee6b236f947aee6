"""What format versions 2 to 4 added keeps its bytes. The files in their folders are never made again."""

import pytest
from compatibility import kept
from programs import VIA

import bittrue
from bittrue.engines.native import isas
from bittrue.program import ops

each_file = pytest.mark.parametrize("path", kept.FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")


def held(version, kind=ops.Op):
    paths = (path for path in kept.FILES if path.parent.name == f"v{version}")
    return [op for path in paths for op in bittrue.Artifact.load(path).select().ops if isinstance(op, kind)]


@each_file
def test_each_engine_gives_the_kept_bytes(path):
    engines = [{"engine": "simulator"}, *({"isa": isa} for isa in isas())]
    for options in [{"via": VIA}] if VIA else engines:
        with bittrue.Runner(path, **options) as runner:
            assert kept.differences(path, runner) == [], options


@each_file
def test_a_file_has_its_folders_version_and_is_written_back_unchanged(path):
    content = path.read_bytes()
    assert f"v{content[8]}" == path.parent.name
    assert bittrue.Artifact.load(path).to_bytes() == content


def test_the_files_hold_all_of_version_2():
    assert set(map(type, held(2))) >= set(ops.OPS[10:14])
    functions = {function for op in held(2, ops.Map) for function, _ in op.formula()}
    assert functions >= {function for function in ops.Function if function.version == 2}
    assert {op.activation for op in held(2, ops.Conv)} >= set(ops.CONV_ACTIVATIONS[:3])
    assert any(op.gain for op in held(2, ops.Conv))


def test_the_files_hold_all_of_version_3():
    assert set(map(type, held(3))) >= set(ops.OPS[14:19])
    assert {op.activation for op in held(3, ops.Dense)} == set(ops.DENSE_ACTIVATIONS)
    assert {op.centered for op in held(3, ops.Normalize)} == {0, 1}
    assert len({(op.integer, op.mask is None) for op in held(3, ops.Attention)}) == 4
    assert {op.combination for op in held(3, ops.Scatter)} == set(ops.Combination)
    layers = held(3, ops.Recur)
    assert {op.cell for op in layers} == set(ops.Cell) - {ops.Cell.LSTM_BOUNDED}  # which came later
    assert {gate for op in layers for gate in op.functions.values().flat} == set(ops.Gate)
    assert {op.weights.dtype.name for op in layers} == {"int8", "float32"}
    runners = [bittrue.Runner(path) for path in kept.FILES]
    assert any(runner.states for runner in runners) and any(runner.dims for runner in runners)


def test_the_files_hold_all_of_version_4():
    assert set(map(type, held(4))) >= set(ops.OPS[19:25])
    assert {op.activation for op in held(4, ops.Conv)} >= set(ops.CONV_ACTIVATIONS[3:])
    assert {op.then for op in held(4, ops.Resize)} == set(ops.Then)
    assert {op.logarithm for op in held(4, ops.Softmax)} == {0, 1}
    assert {op.cell for op in held(4, ops.Recur)} == {ops.Cell.LSTM_BOUNDED}
