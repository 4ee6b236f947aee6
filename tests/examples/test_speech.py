"""The speech example, in Python and in C."""

import contextlib
import runpy
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
import soundfile
from graphs import parse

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


@pytest.mark.parametrize("subtype", ["PCM_24", "PCM_32", "FLOAT"])
def test_both_read_other_encodings_and_refuse_half_a_file(folder, both, tmp_path, subtype):
    soundfile.write(path := tmp_path / "a.wav", *soundfile.read(folder / "speech/0.wav"), subtype)
    assert both(folder / "vad.btm", path) == both(folder / "vad.btm", folder / "speech/0.wav")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert all("truncated" in printed for printed in both(folder / "vad.btm", path))


def test_both_scale_and_clip_floats_for_an_int16_input(both, tmp_path):
    text = "(int16[1,800] x) => (float[1,1] y) { a = Cast<to=1>(x)  y = MatMul(a, mean) }"
    onnx.save(parse(text, mean=np.full((800, 1), 1 / 800 / 32768, np.float32)), tmp_path / "m.onnx")
    recipe = bittrue.Recipe(rate=8000, window=800, hop=800)
    artifact = bittrue.compile(tmp_path / "m.onnx", preprocess=recipe).save(tmp_path / "m.btm")
    soundfile.write(tmp_path / "a.wav", np.repeat([0.1, 0.6, 1.5, -1.5], 4000), 8000, "FLOAT")
    assert both(artifact, tmp_path / "a.wav") == ("0.50 1.50\n",) * 2


def test_both_agree_on_silero(shared, folder, both, tmp_path):
    options = {"constants": {"sr": 16000}, "shapes": {"input": (1, 576)}, "state": {"stateN": "state"}}
    model = shared / "models/streaming/silero_vad.onnx"
    artifact = bittrue.compile(model, preprocess=folder / "vad.toml", **options).save(tmp_path / "m.btm")
    python, c = both(artifact, shared / "data/speech/fileid_44_noisy.wav")
    assert python == c and len(c.splitlines()) > 1
