"""Recordings and arrays as streams."""

import numpy as np
import pytest
import soundfile
from scipy import signal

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


def test_a_model_can_take_two_channels(wav):
    mono = opened(wav)
    soundfile.write(wav, np.stack([PCM, -PCM], 1), 8000)
    np.testing.assert_array_equal(opened(wav, (1, 12, 2), KEYS + "channels = 2"), np.stack([mono, -mono], -1))


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        (PCM, 44100, "its sample rate is 44100 Hz, and the recipe's 8000"),
        (np.stack([PCM, PCM], 1), 8000, "it is stereo, and the model takes mono"),
        (PCM[:11], 8000, "it has 11 samples, which is shorter than a frame"),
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
