"""The remote engine with bittrue-run behind it, against the simulator."""

import shlex

import numpy as np
import pytest

import bittrue
from bittrue.core.errors import BittrueError, RunTimeoutError
from bittrue.engines import Runner
from bittrue.program import Artifact

FEEDS = {"image": np.random.default_rng(2).normal(size=(1, 3, 11, 10)).astype(np.float32)}


@pytest.fixture
def via(build):
    return shlex.quote(str(build / "bittrue-run"))


def contents(tensors):
    return [(name, array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()]


@pytest.mark.parametrize("precision", ["int8", "int16", "bf16", "fp32"])
@pytest.mark.parametrize("all_tensors", [False, True])
def test_a_device_gives_the_simulators_bytes(artifacts, via, precision, all_tensors):
    path = artifacts / f"{precision}.btm"
    simulator = Runner(path, "simulator", all_tensors=all_tensors)
    with Runner(path, via=via, threads=2, all_tensors=all_tensors) as device:
        assert (device.inputs, device.outputs) == (simulator.inputs, simulator.outputs)
        for raw in (False, True, False):
            assert contents(device.run(FEEDS, raw=raw)) == contents(simulator.run(FEEDS, raw=raw))
        assert device.device_seconds > 0


def test_a_quantized_input_goes_as_it_is(artifacts, via):
    with Runner(artifacts / "int8.btm", via=via, quantized=True) as device:
        feeds = {"image": (np.arange(330) % 128).astype(device.inputs[0].stored_dtype).reshape(1, 3, 11, 10)}
        assert contents(device.run(feeds)) == contents(
            Runner(artifacts / "int8.btm", "simulator", quantized=True).run(feeds)
        )
    with (
        Runner(artifacts / "int8.btm", via=via) as device,
        pytest.raises(BittrueError, match="quantized=True"),
    ):
        device.run(feeds)


def test_the_model_the_kernels_and_the_recipe_cross_the_link(artifacts, via):
    first, second = (Artifact.load(artifacts / f"{name}.btm").select() for name in ("tiny", "int8"))
    first.name, second.name, second.recipe = "first", "zweite Größe", 'color = "bgr"\n# \\ \t é\n'
    with Runner(Artifact([first, second]), via=via, model=second.name, isa="portable") as device:
        assert (device.isa, device.recipe, len(device.outputs)) == ("portable", second.recipe, 3)
    with pytest.raises(BittrueError, match=r"bittrue-run`: .*first"):
        Runner(Artifact([first, second]), via=via)


def test_a_timeout_leaves_the_device_usable(artifacts, via):
    with Runner(artifacts / "int8.btm", via=via) as device:
        expected = contents(device.run(FEEDS))
        with pytest.raises(RunTimeoutError):
            device.run(FEEDS, timeout=1e-9)
        assert contents(device.run(FEEDS)) == expected


def test_a_command_that_hands_its_words_to_a_shell_works_as_typed(artifacts, build, tmp_path):
    """That is what ssh and adb do."""
    (tmp_path / "relay").write_text(f'shift; cd {shlex.quote(str(build))}; echo banner >&2; exec sh -c "$*"')
    via = f"sh {tmp_path / 'relay'} board ./bittrue-run"
    assert bittrue.verify(artifacts / "int8.btm", FEEDS, via=via).ok


def test_eval_keeps_its_predictions_when_the_device_dies(artifacts, via, tmp_path):
    random = np.random.default_rng(5)
    np.savez(
        tmp_path / "data.npz", image=random.normal(size=(99, 2, 3, 3)).astype("f"), labels=np.arange(99) % 7
    )
    arguments = artifacts / "tiny.btm", tmp_path / "data.npz"
    cable = f"dd bs=1 count={arguments[0].stat().st_size + 6000} 2>/dev/null | {via}"
    with pytest.raises(BittrueError, match="before it had answered"):
        bittrue.evaluate(*arguments, via=shlex.join(["sh", "-c", cable]), predictions=tmp_path / "kept.csv")
    assert 10 < len((tmp_path / "kept.csv").read_text().splitlines()) < 99
    resumed = bittrue.evaluate(*arguments, via=via, predictions=tmp_path / "kept.csv", resume=True)
    assert (resumed.samples, resumed.top1) == (99, bittrue.evaluate(*arguments).top1)


def test_a_device_s_selections_are_cut_to_their_size(artifacts, via):
    with Runner(artifacts / "select.btm", via=via) as device:
        for value, count in ((1, 3), (-1, 0)):
            feeds = {"boxes": np.full((1, 6, 4), value, np.float32)}
            assert contents(device.run(feeds)) == contents({"best": np.ones(count, np.float32)})
            assert device.run(feeds, trim=False)["best.extent"].tolist() == [count]
