"""DFT and STFT, against NumPy."""

import graphs
import numpy as np
import pytest

import bittrue


def run(text, opset=21, **constants):
    model = graphs.parse(text, opset, **constants)
    feeds = graphs.random_feeds(model)
    y = graphs.run_everywhere(bittrue.compile(model), feeds)["y"]
    return feeds["x"] @ [1, 1j][: feeds["x"].shape[-1]], y


def parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize(
    ("size", "width", "n", "inverse", "onesided"),
    [(400, 1, 400, 0, 1), (67, 2, 67, 1, 0), (100, 2, 134, 0, 0), (90, 1, 75, 1, 0), (8192, 1, 8192, 0, 1)],
)
def test_dft(size, width, n, inverse, onesided):
    node = f"y = DFT <inverse = {inverse}, onesided = {onesided}> (x, n)"
    x, y = run(f"(float[1, {size}, 2, {width}] x) => (float[A, B, C, D] y) {{ {node} }}", 17, n=np.int64(n))
    expected = (np.fft.ifft if inverse else np.fft.rfft if onesided else np.fft.fft)(x, n, axis=1)
    assert graphs.sqnr(y, parts(expected)) > 120


@pytest.mark.parametrize("n", [128, 129])
def test_a_real_signal_comes_back_from_half_of_its_spectrum(n):
    text = "(float[3, 65, 2] x) => (float[A, B, C] y) { y = DFT <inverse = 1, onesided = 1> (x, n) }"
    x, y = run(text, n=np.int64(n))
    assert graphs.sqnr(y[..., 0], np.fft.irfft(x, n)) > 120


def test_stft_of_a_signal_as_pytorch_exports_it():
    window = np.float32(np.hanning(320))
    text = "(float[2, 1000] x) => (float[A, B, C, D] y) { y = STFT(x, hop, window) }"
    x = graphs.random_feeds(model := graphs.parse(text, hop=np.int64(160), window=window))["x"]
    y = graphs.run_everywhere(bittrue.compile(model), {"x": x})["y"]
    frames = np.lib.stride_tricks.sliding_window_view(x, 320, axis=1)[:, ::160]
    assert graphs.sqnr(y, parts(np.fft.rfft(frames * window))) > 120


@pytest.mark.parametrize(
    ("node", "message"),
    [("DFT(x)", "the prime factor 2053"), ("STFT(x, hop, , long)", "a frame of 1 to 2053 samples")],
)
def test_what_cannot_be_done_is_refused(node, message):
    text = f"(float[1, 2053, 1] x) => (float[A] y) {{ y = {node} }}"
    with pytest.raises(bittrue.BittrueError, match=message):
        bittrue.compile(graphs.parse(text, hop=np.int64(1), long=np.int64(4096)))
