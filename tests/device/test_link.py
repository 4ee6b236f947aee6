"""A device that hangs, dies or answers garbage. Each is a short shell script."""

import os
import shlex
import time
from pathlib import Path

import numpy as np
import pytest

from bittrue.core.errors import BittrueError, RunTimeoutError
from bittrue.engines import Runner
from bittrue.engines.pipes import windows

PORT = '[{"name": "x", "dtype": "uint8", "shape": [2]}]'


def says(kind, payload):
    return f"printf %s {shlex.quote(f'{kind} {len(payload)}{chr(10)}{payload}')};"


READY = says("ready", "1")
LOADED = READY + says("model", f'{{"inputs": {PORT}, "outputs": {PORT}}}')
FEEDS = {"x": np.zeros(2, np.uint8)}


@pytest.fixture
def device(tmp_path, monkeypatch):
    """Starts a script behind a Runner, and checks afterwards that it and its child are gone."""
    monkeypatch.setattr("bittrue.engines.link.EXIT_SECONDS", 0.05)
    model, pids = tmp_path / "model.any", tmp_path / "pids"
    model.write_bytes(bytes(1 << 20))  # more than a pipe holds

    def start(script):
        command = f"sleep 60 <&- >&- 2>&- & echo $$ $! >{pids}; {script}"
        return Runner(model, via=shlex.join(["sh", "-c", command]))

    yield start
    for pid in pids.read_text().split():
        deadline = time.monotonic() + 30
        while is_running(pid):
            assert time.monotonic() < deadline
            time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_a_device_of_ones_own_needs_only_the_documented_messages(device):
    with device(LOADED + says("tensor", "AB") + says("done", "1500000") + "cat >/dev/null") as runner:
        assert runner.run(FEEDS)["x"].tolist() == [65, 66]
        assert runner.device_seconds == 0.0015


@pytest.mark.parametrize("script", ["", READY, LOADED, LOADED + "printf 'tensor 2\nA';"])
def test_a_silent_device_is_stopped(device, monkeypatch, script):
    monkeypatch.setenv("BITTRUE_DEVICE_TIMEOUT", "0.2")
    with pytest.raises(RunTimeoutError, match=r"silent for 0\.2 s.*BITTRUE_DEVICE_TIMEOUT"):
        device(script + "trap '' TERM; sleep 60").run(FEEDS)


def test_endless_logs_are_no_sign_of_life(device, monkeypatch):
    monkeypatch.setenv("BITTRUE_DEVICE_TIMEOUT", "0.2")
    with pytest.raises(RunTimeoutError) as error:
        device("yes busy >&2")
    assert len(str(error.value)) < 2000


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("printf 'no \033[2Jroute' >&2; exit 255", r"(?s)status 255.*messages:\nno \\x1b\[2Jroute"),
        (LOADED + "kill -SEGV $$", "signal 11"),
        (LOADED + "printf 'tensor 2\nA'", "status 0"),
        (LOADED + "exec sleep 60 >&-", "closed its output"),
    ],
)
def test_a_dead_device_is_reported(device, monkeypatch, script, message):
    monkeypatch.setattr("bittrue.engines.link.EXIT_SECONDS", 0.5)
    with pytest.raises(BittrueError, match=message):
        device(script).run(FEEDS)


@pytest.mark.parametrize(
    "script",
    [
        "echo Welcome to the board;",
        "cat /dev/zero;",
        "cat;",
        r"printf 'ready 1\r\n1';",
        says("ready", "2"),
        READY + "echo model 9999999999;",
        READY + says("model", "{"),
        READY + says("model", "[]"),
        READY + says("model", f'{{"inputs": {PORT}, "outputs": []}}'),
        READY + says("model", f'{{"inputs": {PORT}, "outputs": {PORT.replace("2", "99999, 99999")}}}'),
        LOADED + says("tensor", "A"),
        LOADED + says("tensor", "ABC"),
        LOADED + says("done", "1"),
        LOADED + says("tensor", "AB") + says("done", "soon"),
    ],
)
def test_garbage_is_refused(device, script):
    with pytest.raises(BittrueError, match="protocol does not allow"):
        device(script + "sleep 60").run(FEEDS)


def test_earlier_results_stand_and_later_runs_fail_clearly(device):
    runner = device(LOADED + says("tensor", "AB") + says("done", "1"))
    first = runner.run(FEEDS)
    with pytest.raises(BittrueError, match="before it had answered"):
        runner.run(FEEDS)
    with pytest.raises(BittrueError, match="is closed"):
        runner.run(FEEDS)
    assert first["x"].tolist() == [65, 66]


def test_a_forked_child_leaves_the_device_alone(device):
    with device(LOADED + "sleep 0.3;" + says("tensor", "AB") + says("done", "1") + "sleep 60") as runner:
        if (child := os.fork()) == 0:
            try:
                runner.run(FEEDS)
            except BittrueError:
                runner.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert runner.run(FEEDS)["x"].tolist() == [65, 66]


def test_the_pipes_of_windows_carry_answers_silence_and_last_words(device, monkeypatch):
    monkeypatch.setattr("bittrue.engines.link.Pipes", windows.Pipes)
    answer = says("tensor", "AB") + says("done", "1")
    with device(f"{READY} head -c {1 << 20} >/dev/null; {LOADED[len(READY) :]} {answer} cat") as runner:
        assert runner.run(FEEDS)["x"].tolist() == [65, 66]
    with pytest.raises(BittrueError, match=r"(?s)status 3.*no route"):
        monkeypatch.setattr("bittrue.engines.link.EXIT_SECONDS", 5)
        device("kill $!; echo no route >&2; exit 3")
    monkeypatch.setenv("BITTRUE_DEVICE_TIMEOUT", "0.2")
    with pytest.raises(RunTimeoutError, match="silent"):
        device(READY + "sleep 60")  # it reads nothing, so a write is stuck


@pytest.mark.parametrize(
    ("via", "message"), [("", "needs a command"), ("'a", "Quote"), ("./absent", "cannot start")]
)
def test_a_bad_command_is_named(via, message):
    with pytest.raises(BittrueError, match=message):
        Runner(__file__, via=via)
