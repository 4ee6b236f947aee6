"""Writes vad.onnx, vad.toml and speech/*.wav here, as stand-ins for a real detector and real recordings.

The model has Silero's ports. It smooths the level of a few low bands in its state.
Each recording hums from 0.5 to 1.5 s and from 2.5 to 3 s.
"""

from pathlib import Path

import numpy as np
import onnx
import soundfile

RATE, WINDOW, HOP = 16000, 576, 512
GRAPH = """
<ir_version: 10, opset_import: ["": 21]>
vad (float[1,576] input, float[1,32] state) => (float[1,1] output, float[1,32] stateN) {
    bands = MatMul(input, waves)
    levels = Abs(bands)
    sum = Add(state, levels)
    stateN = Mul(sum, half)
    logit = Gemm(stateN, weights, bias)
    output = Sigmoid(logit)
}"""


def model():
    angles = 2 * np.pi * np.outer(np.arange(WINDOW), np.arange(4, 20)) / WINDOW
    constants = {
        "waves": np.hstack([np.cos(angles), np.sin(angles)]) / WINDOW,
        "half": 0.5,
        "weights": np.full((32, 1), 40),
        "bias": [-5],
    }
    result = onnx.parser.parse_model(GRAPH)
    result.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.array(x, "f"), n) for n, x in constants.items()
    )
    return result


def recording(seed):
    random, t = np.random.default_rng(seed), np.arange(int(3.5 * RATE)) / RATE
    hum = sum(np.sin(2 * np.pi * random.uniform(130, 170) * harmonic * t) for harmonic in (1, 2, 3)) / 8
    return hum * ((abs(t - 1) < 0.5) | (abs(t - 2.75) < 0.25)) + random.normal(0, 0.01, len(t))


if __name__ == "__main__":
    onnx.save(model(), "vad.onnx")
    Path("vad.toml").write_text(f"rate = {RATE}\nwindow = {WINDOW}\nhop = {HOP}\n")
    Path("speech").mkdir(exist_ok=True)
    for seed in range(4):
        soundfile.write(f"speech/{seed}.wav", recording(seed), RATE)
