"""The speech example, in Python and in C."""

import contextlib
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

import bittrue

EXAMPLE = Path(__file__).parents[2] / "examples" / "speech"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("speech")):
        runpy.run_path(str(EXAMPLE / "make_inputs.py"), run_name="__main__")
        bittrue.compile("vad.onnx", state={"stateN": "state"}, preprocess="vad.toml").save("vad.btm")
    return folder


@pytest.fixture
def both(build, capsys):
    """What each program prints, errors included."""

    def run(model, recording):
        try:
            runpy.run_path(str(EXAMPLE / "segments.py"))["main"](model, recording)
        except bittrue.BittrueError as error:
            print(error)
        c = subprocess.run([build / "bittrue-segments", model, recording], capture_output=True, text=True)
        assert c.returncode == 2 * bool(c.stderr)
        return capsys.readouterr().out, c.stdout + c.stderr

    return run


def test_both_find_the_hums(folder, both, tmp_path):
    python, c = both(folder / "vad.btm", folder / "speech/0.wav")
    assert python == c
    np.testing.assert_allclose(np.float32(c.split()), [0.5, 1.5, 2.5, 3], atol=0.07)
    samples, rate = soundfile.read(folder / "speech/0.wav", 20001)
    soundfile.write(tmp_path / "cut.wav", samples, rate, format="WAVEX")
    assert both(folder / "vad.btm", tmp_path / "cut.wav") == (f"{c.split()[0]} 1.28\n",) * 2


@pytest.mark.parametrize(
    ("shape", "rate", "cause"),
    [(999, 8000, "sample rate"), ((999, 2), 16000, "mono"), (575, 16000, "shorter than a frame")],
)
def test_both_refuse_a_wrong_recording(folder, both, tmp_path, shape, rate, cause):
    soundfile.write(tmp_path / "a.wav", np.zeros(shape), rate)
    assert all(cause in printed for printed in both(folder / "vad.btm", tmp_path / "a.wav"))


def test_both_agree_on_silero(shared, folder, both, tmp_path):
    options = {"constants": {"sr": 16000}, "shapes": {"input": (1, 576)}, "state": {"stateN": "state"}}
    model = shared / "models/streaming/silero_vad.onnx"
    artifact = bittrue.compile(model, preprocess=folder / "vad.toml", **options).save(tmp_path / "m.btm")
    python, c = both(artifact, shared / "data/speech/fileid_44_noisy.wav")
    assert python == c and len(c.splitlines()) > 1
