"""What a runner holds, and what becomes of it at `close`, at `fork` and when the process is ended."""

import gc
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny
from device.test_link import is_running

import bittrue
from bittrue import BittrueError, Runner
from bittrue.core.options import Quantizing
from bittrue.engines.locks import RunLock
from bittrue.inference import Pool
from bittrue.quantizer import Settings

MODEL = tiny.EXAMPLE / "model.onnx"
FEEDS = {"image": np.ones((1, 1, 28, 28), np.float32)}

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def content():
    return bittrue.compile(MODEL).to_bytes()


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_child(check):
    """Whether `check` is true in a forked child."""
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_an_artifact_s_bytes_run(content, kind):
    scores = Runner(kind(content)).run(FEEDS)["scores"]
    np.testing.assert_allclose(scores, Runner(MODEL).run(FEEDS)["scores"], atol=1e-4)
    assert bittrue.verify(kind(content), FEEDS).ok


def test_what_is_no_model_is_refused():
    for source in (MODEL.read_bytes(), onnx.load(MODEL), None, 3, b"", b"junk"):
        with pytest.raises(BittrueError, match=r"path|artifact"):
            Runner(source)


@pytest.mark.parametrize(
    ("engine", "weights"), [("native", "_model"), ("simulator", "_program"), ("onnxruntime", "_session")]
)
def test_closing_frees_the_weights_of_a_runner_that_is_still_referenced(engine, weights):
    runner = Runner(MODEL, engine)
    held = weakref.ref(getattr(runner._engine, weights))
    gc.disable()
    try:
        runner.close()
        assert held() is None
    finally:
        gc.enable()
    runner.close()
    for use in (runner.run, runner.profile):
        with pytest.raises(BittrueError, match="closed"):
            use(FEEDS)


def test_a_clone_outlives_its_original(content):
    with Runner(content) as first:
        clone, memory, wanted = first.clone(), first.memory, first.run(FEEDS)["scores"]
    assert np.array_equal(clone.run(FEEDS)["scores"], wanted) and first.memory == memory


@pytest.mark.parametrize("quick", [False, True])
def test_a_child_that_is_forked_during_a_run_runs(content, monkeypatch, quick):
    runner, inside, forked = Runner(content, threads=2), threading.Event(), threading.Event()
    wanted, options = runner.run(FEEDS)["scores"], {} if quick else {"timeout": 60}
    caller = (runner._engine.quick, "_call") if quick else (bittrue.native.capi.library(), "bt_run")
    run = getattr(*caller)

    def held_up(*arguments):
        if threading.current_thread() is other:
            inside.set()
            forked.wait()
        return run(*arguments)

    monkeypatch.setattr(*caller, held_up)
    (other := threading.Thread(target=runner.run, args=[FEEDS], kwargs=options)).start()
    assert inside.wait(60)
    try:
        assert in_child(lambda: np.array_equal(runner.run(FEEDS)["scores"], wanted) and not runner.close())
    finally:
        forked.set()
        other.join()


def test_an_engine_that_cannot_carry_on_says_so():
    def refuses():
        with pytest.raises(BittrueError, match="spawn"), lock:
            pass
        return True

    lock = RunLock(fragile=True)
    assert in_child(lambda: lock.__enter__() is None)
    with lock:
        assert in_child(refuses)


@pytest.mark.parametrize(
    ("program", "stop"),
    [
        (["-m", "bittrue.cli", "bench", __file__, "--via"], signal.SIGTERM),
        (["-c", f"import bittrue, sys; bittrue.Runner({__file__!r}, via=sys.argv[1])"], signal.SIGKILL),
    ],
    ids=["command", "library"],
)
def test_a_device_ends_with_its_host(tmp_path, program, stop):
    pids = tmp_path / "pids"
    script = f"trap '' TERM HUP; read hello; sleep 100 & echo $$ $! >{pids}; wait"
    with subprocess.Popen([sys.executable, *program, shlex.join(["sh", "-c", script])]) as host:
        wait_for(lambda: pids.exists() and pids.read_text())
        host.send_signal(stop)
    assert host.returncode in (128 + signal.SIGTERM, -signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, pids.read_text().split())))


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="needs Linux's affinity masks")
def test_default_counts_follow_the_affinity_mask(content):
    mask = os.sched_getaffinity(0)
    try:
        for allowed in ({min(mask)}, mask):
            os.sched_setaffinity(0, allowed)
            with Pool(content, workers=None) as pool:
                assert pool.workers == Settings.of(Quantizing(), 0).threads == min(len(allowed), 8)
    finally:
        os.sched_setaffinity(0, mask)
