"""A frame's time through Python on one thread beside ONNX Runtime, and the same artifacts' accuracy.

    python benchmarks/streams.py [MODEL...] [--rounds 15] [--isa NAME] [--sequences]

Each round streams one recording through each runtime in turn. A ratio is our time over ONNX Runtime's in
the same round, and the table has its median. Accuracy is over all recordings that calibration did not see.
--sequences instead times recurrent layers of random weights, with hundreds of steps in a call.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import soundfile
import streaming

import bittrue
from bittrue.graph.session import onnxruntime

# The operator, its directions, and the steps, batch, inputs and units.
SEQUENCES = [
    ("LSTM", 1, 300, 1, 40, 64),
    ("LSTM", 2, 200, 1, 128, 128),
    ("LSTM", 1, 200, 1, 256, 256),
    ("LSTM", 1, 100, 16, 64, 128),
    ("GRU", 1, 300, 1, 64, 128),
    ("GRU", 2, 200, 1, 256, 256),
]


def session(model: Path | bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model, options)


def ours(runner: bittrue.Runner) -> Callable[[list[dict]], list]:
    def stream(frames: list[dict]) -> list:
        runner.reset()
        name = runner.outputs[0].name
        return [runner.run(feeds)[name] for feeds in frames]

    return stream


def theirs(name: str, runner: bittrue.Runner) -> Callable[[list[dict]], list]:
    """The file as it comes, with its state fed back by hand."""
    options, run = streaming.MODELS[name][1], session(streaming.model_path(name)).run
    outputs, inputs = [runner.outputs[0].name, *options["state"]], list(options["state"].values())
    start = {info.name: np.zeros(info.shape, info.dtype) for info in runner.states}
    start |= {key: np.array(value) for key, value in options.get("constants", {}).items()}

    def stream(frames: list[dict]) -> list:
        given, results = dict(start), []
        for feeds in frames:
            given.update(feeds)
            result, *state = run(outputs, given)
            given.update(zip(inputs, state, strict=True))
            results.append(result)
        return results

    return stream


def race(calls: list[Callable], argument: object, rounds: int) -> tuple[list[float], list[float]]:
    """The median seconds of each call, and the median ratio of each to the last."""
    seconds = np.empty((rounds, len(calls)))
    for turn, which in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[which](argument)
        seconds[turn, which] = time.perf_counter() - start
    return np.median(seconds, axis=0).tolist(), np.median(seconds / seconds[:, -1:], axis=0).tolist()


def decibels(signal: np.ndarray, noise: np.ndarray) -> float:
    return 10 * np.log10(np.square(signal, dtype=float).sum() / np.square(noise, dtype=float).sum())


def si_snr(spectra: np.ndarray, clean_path: str) -> float:
    """Of the speech that GTCRN's frames add up to."""
    frames = np.fft.irfft(spectra.reshape(len(spectra), -1, 2) @ [1, 1j]) * np.sqrt(np.hanning(513)[:-1])
    speech = (frames[:-1, 256:] + frames[1:, :256]).ravel()
    speech, clean = (x - x.mean() for x in (speech, soundfile.read(clean_path)[0][: len(speech)]))
    target = clean * (speech @ clean) / (clean @ clean)
    return decibels(target, speech - target)


def task_loss(actual: list[np.ndarray], expected: list[np.ndarray]) -> str:
    if actual[0][0].size == 1:
        changed = (np.concatenate(actual) > 0.5) != (np.concatenate(expected) > 0.5)
        return f"{changed.mean():.2%} of decisions change ({changed.sum()} of {changed.size:,})"
    paths = streaming.listed(calibration=False).read_text().splitlines()
    noisy = {i: path.replace("_noisy.", "_clean.") for i, path in enumerate(paths) if "_noisy." in path}
    after, before = (
        statistics.mean(si_snr(side[i], clean) for i, clean in noisy.items()) for side in (actual, expected)
    )
    return f"SI-SNR {after:.3f} dB, from {before:.3f}"


def frames_table(names: list[str], rounds: int, isa: str | None) -> None:
    print("| Model | Build | Size | Integer multiplies | A frame | ONNX Runtime | Ratio | SQNR | Task |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    ratios = []
    for name in names:
        builds = {
            "default": bittrue.Artifact.load(streaming.ours(name)),
            "fp32": bittrue.compile(streaming.model_path(name), **streaming.MODELS[name][1]),
        }
        runners = [bittrue.Runner(artifact, isa=isa) for artifact in builds.values()]
        calls, recordings = [*map(ours, runners), theirs(name, runners[0])], streaming.recordings(name)
        *results, expected = ([np.array(call(frames)) for frames in recordings] for call in calls)
        timed = recordings[0][:200]
        seconds, ratio = race(calls, timed, rounds)
        ratios.append(ratio)
        for (build, artifact), actual, own, share in zip(
            builds.items(), results, seconds, ratio, strict=False
        ):
            summary = bittrue.inspect(artifact).models[0]
            integer = 1 - summary.macs_by_precision.get("fp32", 0) / summary.macs
            reference = np.concatenate(expected)
            print(
                f"| {name} | {build} | {len(artifact.to_bytes()) / 1e3:,.0f} KB | {integer:.0%} "
                f"| {own / len(timed) * 1e6:.1f} µs | {seconds[-1] / len(timed) * 1e6:.0f} µs | {share:.2f} "
                f"| {decibels(reference, np.concatenate(actual) - reference):.0f} dB "
                f"| {task_loss(actual, expected)} |"
            )
    default, fp32, _ = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean of the ratios: {default:.2f} by default, and {fp32:.2f} in fp32")


def layer(kind: str, ways: int, steps: int, batch: int, inputs: int, units: int) -> onnx.ModelProto:
    """Initialized as PyTorch would."""
    options = ', direction = "bidirectional"' * (ways == 2) + ", linear_before_reset = 1" * (kind == "GRU")
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 17]>
        layer (float[{steps}, {batch}, {inputs}] x) => (float[{steps}, {ways}, {batch}, {units}] y) {{
            y = {kind} <hidden_size = {units}{options}> (x, w, r, b) }}"""
    )
    rows, random = units * (4 if kind == "LSTM" else 3), np.random.default_rng(0)
    for name, shape in {"w": (rows, inputs), "r": (rows, units), "b": (2 * rows,)}.items():
        values = np.float32(random.uniform(-1, 1, (ways, *shape)) / np.sqrt(units))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def sequences_table(rounds: int, isa: str | None) -> None:
    print("| Layer | Steps | Batch | Inputs | Units | ONNX Runtime | fp32 | Default | Its SQNR |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    for kind, ways, *sizes in SEQUENCES:
        model = layer(kind, ways, *sizes)
        *samples, feeds = ({"x": x} for x in np.random.default_rng(1).standard_normal((5, *sizes[:3]), "f"))
        calls = [bittrue.Runner(bittrue.compile(model, data), isa=isa).run for data in (None, samples)]
        reference = session(model.SerializeToString())
        calls.append(lambda feeds, reference=reference: reference.run(None, feeds)[0])
        seconds, ratios = race(calls, feeds, rounds)
        expected = calls[-1](feeds)
        sqnr = decibels(expected, calls[1](feeds)["y"] - expected)
        print(
            f"| {'Bi' * (ways - 1)}{kind} | {' | '.join(map(str, sizes))} | {seconds[-1] * 1e3:.2f} ms "
            f"| {ratios[0]:.2f} | {ratios[1]:.2f} | {sqnr:.0f} dB |"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(streaming.MODELS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--isa")
    parser.add_argument("--sequences", action="store_true")
    arguments = parser.parse_args()
    if arguments.sequences:
        sequences_table(arguments.rounds, arguments.isa)
    else:
        frames_table(arguments.models, arguments.rounds, arguments.isa)
