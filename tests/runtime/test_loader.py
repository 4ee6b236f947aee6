"""Each of the loader's checks alone, and what a loaded model may cost."""

import re
from pathlib import Path

import numpy as np
import pytest
from programs import port

from bittrue import BittrueError, Runner
from bittrue.engines.base import EngineOptions
from bittrue.engines.native import LoadedModel
from bittrue.program import Artifact, Port, Program, constant
from bittrue.program.ops import Conv, Gather
from runtime import faults

SOURCES = Path(__file__).parents[2] / "runtime" / "src"


def load(content):
    return LoadedModel(content, "artifact", EngineOptions())


def test_without_their_faults_they_load():
    sound = [faults.in_chain(), faults.with_formula((17, 0, 0, 0)), *map(faults.alone, faults.SOUND)]
    for content in sound:
        assert load(content).info.layers == len(Artifact.from_bytes(content).select().ops)


@pytest.mark.parametrize("cause", faults.DAMAGED)
def test_a_fault_is_named(cause):
    for content in faults.DAMAGED[cause]:
        with pytest.raises(BittrueError, match=rf"is damaged \((.*: )?{cause}\)"):
            load(content)


@pytest.mark.parametrize("reader", [load, Artifact.from_bytes], ids=["c", "python"])
@pytest.mark.parametrize("what", faults.NEWER)
def test_an_addition_needs_a_newer_runtime(what, reader):
    for content in faults.NEWER[what]:
        with pytest.raises(BittrueError, match=rf"needs a newer runtime \(.+: unknown {what}\). Upgrade"):
            reader(content)


# The loader folds all but the last 4,800 bytes, 8,192 at a time.
@pytest.mark.parametrize("checked", [12, 4799, 4800, 4801, 4803, 4804, 12_992, 12_993, 100_003])
def test_the_checksum_is_zlibs_at_any_size(checked):
    no_models = faults.in_chain()[:16] + (16 + checked).to_bytes(4, "little") + bytes(8)
    content = faults.sealed(no_models + np.random.default_rng(checked).bytes(checked - 12))
    with pytest.raises(BittrueError, match="its models lie outside"):
        load(content)
    for at in (20, 20 + checked // 2, len(content) - 1):
        with pytest.raises(BittrueError, match="its checksum does not match"):
            load(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])


def test_every_check_has_a_case():
    code = "".join(path.read_text() for path in SOURCES.rglob("*.c"))
    checks = set(re.findall(r'(?:BT_REQUIRE\w*|return bt_damaged)\([^;]*"([^"]+)"\);', code))
    assert len(checks) > 40
    assert checks - {cause.split(": ")[-1] for cause in faults.DAMAGED | faults.NEWER} == set()


def test_the_simulator_runs_only_what_the_loader_accepts(tmp_path):
    (tmp_path / "bad.btm").write_bytes(faults.DAMAGED["an index is out of range"][0])
    with pytest.raises(BittrueError, match=r"bad\.btm.*an index is out of range"):
        Runner(tmp_path / "bad.btm", "simulator")


def layers(ops):
    inputs = dict.fromkeys(view.tensor for op in ops for view in op.reads() if view.tensor.data is None)
    return Artifact([Program("layers", list(map(Port, inputs)), [Port(op.out.tensor) for op in ops], ops)])


def test_equal_constants_are_kept_once():
    tables = np.random.default_rng(0).random((3, 1, 1000, 100), np.float32)
    ids = port("ids", (1,), np.int32)
    ops = [
        Gather("", port(f"y{i}", (1, 1, 100), np.float32), constant(tables[i % 3]), ids) for i in range(60)
    ]
    runner = Runner(layers(ops))
    assert tables.nbytes < runner.memory[1] < 1.2 * tables.nbytes
    rows = list(runner.run({"ids": np.int32([7])}).values())
    np.testing.assert_array_equal(np.reshape(rows, (20, 3, 100)), [tables[:, 0, 7]] * 20)


@pytest.mark.parametrize(("dtype", "kernel"), [(np.int8, 1), (np.int8, 3), (np.float32, 1)])
def test_layers_that_share_a_weight_pack_it_once(dtype, kernel):
    channels = 768 // kernel
    x = port("x", (1, 12, 12, channels), np.uint8 if dtype == np.int8 else dtype)
    weights = np.random.default_rng(0).integers(-127, 128, (channels, kernel, kernel, channels)).astype(dtype)

    def loaded_bytes(count):
        outputs = [port(f"y{i}", (1, 13 - kernel, 13 - kernel, channels), np.uint8) for i in range(count)]
        ops = [Conv("", y, x, constant(weights), faults.ones(channels)) for y in outputs]
        return load(layers(ops).to_bytes()).info.weight_bytes

    assert loaded_bytes(20) < 2 * loaded_bytes(1)


def test_a_small_file_cannot_take_gigabytes():
    # Constants that overlap in the file but differ: a thousand copies of 1 MB.
    ids, table = port("ids", (1,), np.int32), np.zeros((1, 1000, 1000), np.uint8)
    ops = [Gather("", port(f"y{i}", (1, 1, 1000), np.uint8), constant(table), ids) for i in range(1000)]
    artifact = layers(ops)
    first = 1 + len(ops)
    shifted = faults.edited(artifact, **{f"tensors_{first + i}_where": 64 + i for i in range(len(ops))})
    assert len(shifted) < 2e6
    with pytest.raises(BittrueError, match="limit of 512 MiB more than 16 times the artifact's size"):
        load(shifted)
