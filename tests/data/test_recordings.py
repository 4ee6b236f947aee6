"""Recordings and arrays as streams."""

import tracemalloc

import numpy as np
import onnx
import pytest
import soundfile
from graphs import parse
from scipy import signal

import bittrue
from bittrue import BittrueError, Recipe, TensorInfo
from bittrue.data import open_dataset

KEYS = "rate = 8000\nwindow = 12\nhop = 8\n"
PCM = np.random.default_rng(0).integers(-20000, 20000, 43).astype(np.int16)


def opened(source, shape=(1, 12), keys=KEYS, dtype=np.float32, **options):
    inputs = [TensorInfo("x", shape, np.dtype(dtype))]
    dataset = open_dataset(source, inputs, recipe=keys and Recipe.from_toml(keys), **options)
    return np.array([sample.feeds["x"] for sample in dataset])


@pytest.fixture
def wav(tmp_path):
    soundfile.write(tmp_path / "a.wav", PCM, 8000)
    return tmp_path / "a.wav"


def test_each_window_ends_a_hop_after_the_last(wav):
    padded = [0] * 4 + [*PCM] + [0] * 5
    expected = np.array([[padded[start : start + 12]] for start in range(0, 48, 8)])
    np.testing.assert_array_equal(opened(wav), expected / 32768)
    np.testing.assert_array_equal(opened(wav, dtype=np.int16), expected)
    np.testing.assert_array_equal(opened(wav, (3, 12)), expected.reshape(2, 3, 12) / 32768)


def test_a_spectrum_is_scipys(wav):
    taper = np.sqrt(signal.get_window("hann", 16))
    expected = signal.stft(PCM / 32768, window=taper, nperseg=16)[2][:, :6] * taper.sum()
    keys = 'rate = 8000\nwindow = 16\nhop = 8\ntaper = "sqrt-hann"\nspectrum = true'
    found = opened(wav, (1, 9, 3, 2), keys)[:, 0].transpose(1, 0, 2, 3).reshape(9, 6, 2)
    np.testing.assert_allclose(found[..., 0] + 1j * found[..., 1], expected, atol=1e-6)
    assert Recipe.from_toml(Recipe.from_toml(keys).to_toml()) == Recipe.from_toml(keys)


@pytest.mark.parametrize(("name", "subtype"), [("b.WAV", "PCM_24"), ("b.wav", "FLOAT"), ("b.flac", "PCM_16")])
def test_other_encodings_and_a_list_give_the_same_frames(wav, name, subtype):
    soundfile.write(wav.with_name(name), PCM / 32768, 8000, subtype)
    wav.with_name("list.txt").write_text(f"a.wav\n{name}\n")
    for source in (wav.parent, wav.with_name("list.txt")):
        np.testing.assert_array_equal(opened(source), np.tile(opened(wav), (2, 1, 1)))


def model(path, text, **constants):
    onnx.save(parse(text, **constants), path)
    return path


def fed(path, dtype="float", window=8):
    """The samples that a model gets in `run`."""
    copy = model(
        path.with_name("m.onnx"), f"({dtype}[1,{window}] x) => (float[1,{window}] y) {{ y = Cast<to=1>(x) }}"
    )
    recipe = Recipe(rate=8000, window=window, hop=window)
    return bittrue.run(copy, path, preprocess=recipe).tensors["y"].ravel()


@pytest.mark.parametrize("subtype", ["FLOAT", "DOUBLE"])
def test_floats_are_scaled_and_clipped_for_an_int16_input(wav, subtype):
    soundfile.write(wav, [0, 0.5, -0.25, 1, -1, 1.5, -3, 0.7 / 32768], 8000, subtype)
    assert fed(wav, "int16").tolist() == [0, 16384, -8192, 32767, -32768, 32767, -32768, 1]
    for samples, cause in [(np.float32(PCM), "Scale them to run from -1 to 1"), ([np.nan] * 8, "NaN")]:
        soundfile.write(wav, samples, 8000, subtype)
        with pytest.raises(BittrueError, match=cause):
            fed(wav, "int16")


NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, 140_000)  # more than is read at once


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {}),
        ("a.wav", {"format": "RF64"}),
        ("a.wav", {"endian": "BIG"}),
        ("a.wav", {"subtype": "GSM610"}),
        ("a.flac", {}),
        ("a.ogg", {}),
    ],
)
def test_a_recording_is_read_whole_or_called_truncated(tmp_path, name, options):
    soundfile.write(path := tmp_path / name, NOISE, 8000, **options)
    expected = soundfile.read(path, dtype="float32")[0]
    np.testing.assert_array_equal(fed(path, window=1000)[: len(expected)], expected)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(BittrueError, match=f"{name}: .*truncated"):
        fed(path, window=1000)


@pytest.mark.parametrize(
    ("name", "at", "size"),
    [("a.flac", 22, bytes(4)), ("a.wav", 40, b"\xff" * 4), ("a.wav", 40, b"\0\xf0\xff\x7f")],
)
def test_a_recording_that_was_written_to_a_pipe_states_no_length(tmp_path, name, at, size):
    soundfile.write(path := tmp_path / name, NOISE, 8000)
    expected, content = soundfile.read(path, dtype="float32")[0], path.read_bytes()
    path.write_bytes(content[:at] + size + content[at + 4 :])
    np.testing.assert_array_equal(fed(path, window=1000), expected)


def test_memory_does_not_grow_with_a_recording(wav):
    recipe = Recipe(rate=8000, window=4096, hop=2048, spectrum=True)
    peak = model(wav.with_name("m.onnx"), "(float[1,2049,2] x) => (float[1,1,1] y) { y = ReduceMax(x) }")

    def most_bytes(copies):
        soundfile.write(wav, np.tile(NOISE, copies), 8000)
        tracemalloc.start()
        try:
            bittrue.run(peak, wav, preprocess=recipe)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert most_bytes(2) + 2e6 > most_bytes(20)  # whose spectra take 22 MB


def test_a_model_can_take_two_channels(wav):
    mono = opened(wav)
    soundfile.write(wav, np.stack([PCM, -PCM], 1), 8000)
    np.testing.assert_array_equal(opened(wav, (1, 12, 2), KEYS + "channels = 2"), np.stack([mono, -mono], -1))


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (PCM, 44100, "its sample rate is 44100 Hz, and the recipe's 8000"),
        (np.stack([PCM, PCM], 1), 8000, "it is stereo, and the model takes mono"),
        (PCM[:0], 8000, "it has 0 samples"),
        (np.where(np.arange(43) == 17, np.nan, 0.1), 8000, "frame 2 has NaN or infinity"),
        (None, 0, "not a readable recording"),
    ],
)
def test_a_wrong_recording_is_named(wav, samples, rate, cause):
    bad = wav.with_name("b.wav")
    bad.write_text("RIFF") if samples is None else soundfile.write(bad, samples, rate, "FLOAT")
    with pytest.raises(BittrueError, match=rf"b\.wav: {cause}"):
        opened(wav.parent)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (None, "recordings need a recipe"),
        ("rate = 8000\nwindow = 12", "Add hop"),
        ("sample_rate = 8000", "unknown key 'sample_rate'. Use rate"),
        (KEYS.replace("12", "10"), r"gives samples of shape \(10,\), but input 'x' takes \(1, 12\)"),
        (KEYS.replace("hop = 8", "hop = 0.032"), "a whole number of samples"),
        (KEYS.replace("hop = 8", "hop = 16"), "hop is longer than window"),
        (KEYS + "resize = 8", "resize is not for recordings"),
    ],
)
def test_a_wrong_recipe_is_explained(wav, keys, cause):
    with pytest.raises(BittrueError, match=cause):
        opened(wav, keys=keys)


def test_arrays_have_their_frames_along_the_first_axis(tmp_path):
    stream = np.arange(60.0).reshape(5, 12)
    np.save(tmp_path / "s.npy", stream)
    np.testing.assert_array_equal(opened(tmp_path, keys=None, stateful=True), stream[:, None])
    with pytest.raises(BittrueError, match=r"a stream for input 'x' has \(frames, 1, 12\)"):
        opened(stream.T, keys=None, stateful=True)
    (tmp_path / "t.bin").write_bytes(bytes(48))
    with pytest.raises(BittrueError, match=r"t\.bin is no stream"):
        opened(tmp_path, keys=None, stateful=True)


@pytest.mark.parametrize("length", [790, 800, 810, 1200, 1610])
def test_a_clip_is_not_scored_on_padding(tmp_path, length):
    """The model says "loud" if at least three quarters of its window are."""
    text = "(float[1,800] x) => (float[1,2] y) { a = Abs(x)  y = Gemm(a, w, b) }"
    weights = np.float32([[0, 1 / 400]] * 800)
    classifier = model(tmp_path / "m.onnx", text, w=weights, b=np.float32([0.75, 0]))
    for name, level in [("faint", 0.01), ("loud", 0.5)]:
        (tmp_path / "clips" / name).mkdir(parents=True)
        soundfile.write(tmp_path / "clips" / name / "a.wav", np.full(length, level), 8000)
    recipe = Recipe(rate=8000, window=800, hop=800)
    assert bittrue.evaluate(classifier, tmp_path / "clips", preprocess=recipe).value == 1
    (tmp_path / "labels.txt").write_text("0\n1\n")
    listed = bittrue.evaluate(
        classifier, tmp_path / "clips", preprocess=recipe, labels=tmp_path / "labels.txt"
    )
    assert listed.value == 1
    answers = bittrue.predict(classifier, tmp_path / "clips/loud", preprocess=recipe).samples
    assert {sample.answer.best for sample in answers} == {1}


def test_a_first_axis_that_may_be_a_batch_needs_the_recipe_to_say(wav):
    with pytest.raises(BittrueError, match="add windows = 2 to the recipe"):
        opened(wav, (2, 12), stateful=True)
    with pytest.raises(BittrueError, match=r"windows = 3, but .* takes 2"):
        opened(wav, (2, 12), KEYS + "windows = 3")
    frames = opened(wav, (2, 12), KEYS + "windows = 2", stateful=True)
    np.testing.assert_array_equal(frames.reshape(-1, 1, 12), opened(wav))
