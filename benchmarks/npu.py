"""Our files for other runtimes and NPUs, beside those of each one's usual quantizer.

    python benchmarks/npu.py [MODEL...] [--parts PART...] [--rounds 15] [--limit N]

    tflite        in LiteRT, beside onnx2tf with ai-edge-quantizer
    onnxruntime   beside `quantize_static`, with the layers that run on integers
    time          the same two files, taking turns as in speed.py; it needs a quiet machine
    rknn          in RKNN's simulator, beside RKNN's own quantizer
    qnn           in Qualcomm's HTP emulator with no fallback to the CPU, beside the same file in ONNX Runtime

A classifier's loss is the images whose top class differs from the float model's. Another model's is in points
of mAP or mIoU. Every tool calibrates on the same images, and no silicon is involved. The simulators are slow:
--limit scores only that many images. `make test-vendors` installs the tools. Files and scores are kept in
build/peers: delete `*.for-*` there after a change to the quantizer. Exits 1 if a goal is missed.
"""

import argparse
import hashlib
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

import detectors
import litert_peer
import numpy as np
import onnx
import peers
from runtimes import onnx_runtime, onnxruntime, race, row, turn

import bittrue
from bittrue import Runner
from bittrue.data import open_dataset

CLASSIFIERS = (
    "resnet18", "resnet50", "efficientnet_lite0", "mobilenet_v1_025", "squeezenet",
    "timm/mobilenet_v4", "timm/efficientnet_b0",
)  # fmt: skip
SCORED = {f"tasks/{name}": peers.SHARED / "data" / data for name, data in detectors.MODELS.items()}
MODELS = {Path(name).name: name for name in (*CLASSIFIERS, *SCORED)}
SIMULATED = ("mobilenet_v1_025", "efficientnet_lite0", "tasks/yolox_nano")
INTEGER_LAYERS = ("QLinearConv", "QGemm", "QLinearMatMul")
FLOAT_LAYERS = ("Conv", "FusedConv", "ConvTranspose", "Gemm", "FusedGemm", "MatMul", "FusedMatMul")
WORKER = next(Path(bittrue.__file__).parent.rglob("serve.py"))


def ours(name: str, target: str) -> Path:
    path = peers.CACHE / f"{name}.for-{target}.{'tflite' if target == 'tflite' else 'onnx'}"
    if not path.exists():
        options = {"preprocess": peers.recipe_path(name), "target": target}
        bittrue.quantize(peers.model_path(name), peers.calibration_path(name), **options).save(path)
    return path


def simulator(engine: str) -> dict[str, str]:
    return {"engine": engine, "python": str(litert_peer.VENDORS / engine / "bin" / "python")}


def measured(name: str, file: Path, limit: int | None, **engine) -> np.ndarray:
    """Each image's top class, or the score in points. It is kept until the file changes."""
    digest = hashlib.sha256(file.read_bytes()).hexdigest()[:16]
    label = engine.get("engine", "default") + (f".{limit}" if limit else "")
    kept = peers.CACHE / "results" / f"{file.name}.{label}.{digest}.npy"
    if not kept.exists():
        recipe = peers.recipe_path(name)
        if name in SCORED:
            options = {"preprocess": recipe, "limit": limit, "diagnose": False, **engine}
            result = 100 * bittrue.evaluate(file, SCORED[name], **options).value
        else:
            with Runner(file, **engine) as runner:
                samples = open_dataset(peers.evaluation_path(name), runner.inputs, recipe=recipe, limit=limit)
                result = [runner.run(sample.feeds).popitem()[1].argmax() for sample in samples]
        kept.parent.mkdir(parents=True, exist_ok=True)
        np.save(kept, result)
    return np.load(kept)


def loss(name: str, file: Path, limit: int | None = None, **engine) -> float:
    expected, found = measured(name, peers.model_path(name), limit), measured(name, file, limit, **engine)
    return round(float(expected - found), 2) if name in SCORED else int((found != expected).sum())


def tflite(names: list[str], args: argparse.Namespace) -> bool:
    row("Loss in LiteRT", "bittrue", "onnx2tf with ai-edge-quantizer", header=True)
    met, ratios = True, []
    for name in names:
        own = loss(name, ours(name, "tflite"), args.limit)
        try:
            peer = loss(name, litert_peer.converted(name), args.limit)
        except subprocess.CalledProcessError:
            peer = None
        row(Path(name).name, str(own), "does not convert" if peer is None else str(peer))
        if name in SCORED:
            met &= own <= 1
        elif peer is not None:
            ratios.append(max(own, 1) / max(peer, 1))
    if ratios:
        print(f"\nChanged answers over the peer's, geometric mean: {statistics.geometric_mean(ratios):.2f}")
    return met and (not ratios or (statistics.geometric_mean(ratios) <= 0.5 and max(ratios) <= 1))


def layers(file: Path) -> tuple[int, int]:
    """Those on integers and those in float, in the graph that ONNX Runtime runs."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = f"{folder}/optimized.onnx"
        onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        nodes = onnx.load(options.optimized_model_filepath).graph.node
    kinds = Counter(node.op_type for node in nodes)
    return sum(kinds[kind] for kind in INTEGER_LAYERS), sum(kinds[kind] for kind in FLOAT_LAYERS)


def in_onnxruntime(names: list[str], args: argparse.Namespace) -> bool:
    row("Loss in ONNX Runtime (layers on integers)", "bittrue", "quantize_static", header=True)
    met = True
    for name in names:
        files = ours(name, "onnxruntime"), peers.build(name, "ort-fast")
        losses, counts = [loss(name, file, args.limit) for file in files], [layers(file) for file in files]
        cells = (
            f"{lost} ({whole} of {whole + rest})" for lost, (whole, rest) in zip(losses, counts, strict=True)
        )
        row(Path(name).name, *cells)
        met &= losses[0] <= losses[1] / 2 and counts[0][1] <= counts[1][1]
    return met


def time(names: list[str], args: argparse.Namespace) -> bool:
    row("ONNX Runtime, ms", "bittrue", "quantize_static", "float", "bittrue / quantize_static", header=True)
    met = True
    for name in names:
        feeds = peers.dataset(name, peers.calibration_path(name))[0].feeds
        files = {"bittrue": ours(name, "onnxruntime"), "peer": peers.build(name, "ort-fast")}
        calls = {tool: partial(onnx_runtime(file, 1), feeds) for tool, file in files.items()}
        result = race(calls, args.rounds)
        in_float = turn(partial(peers.load(name, "ort-fp32"), feeds))
        high, middle, low = 1 / result.quartiles
        row(
            Path(name).name,
            *map(result.ms, files),
            f"{in_float:#.3g}",
            f"{middle:.2f} ({low:.2f} to {high:.2f})",
        )
        met &= bool(middle <= 1.4)
    return met


def rknn_peer_loss(name: str, limit: int | None) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder, samples = Path(scratch), peers.dataset(name, peers.calibration_path(name))
        for index, sample in enumerate(samples):
            np.save(folder / f"{index}.npy", *sample.feeds.values())
        (listed := folder / "samples.txt").write_text(
            "".join(f"{folder}/{i}.npy\n" for i in range(len(samples)))
        )
        # Under the suffix .onnx, bittrue would compile it for the device.
        model = shutil.copy(peers.prepared(name), folder / f"{Path(name).name}.rknn-peer")
        command = [
            simulator("rknn")["python"],
            Path(__file__).with_name("rknn_peer.py"),
            "rknn",
            WORKER,
            listed,
        ]
        return loss(name, model, limit, via=shlex.join(map(str, command)))


def rknn(names: list[str], args: argparse.Namespace) -> bool:
    row("Loss in RKNN's simulator", "bittrue", "RKNN's quantizer", "Ours in ONNX Runtime", header=True)
    met = True
    for name in names:
        file = ours(name, "rknn")
        own, peer = loss(name, file, args.limit, **simulator("rknn")), rknn_peer_loss(name, args.limit)
        row(Path(name).name, str(own), str(peer), str(loss(name, file, args.limit)))
        met &= own < peer
    return met


def qnn(names: list[str], args: argparse.Namespace) -> bool:
    """A model that would fall back to the CPU is an error."""
    row("Loss in QNN's emulator", "bittrue", "The same file in ONNX Runtime", header=True)
    for name in names:
        file = ours(name, "qnn")
        row(Path(name).name, *(str(loss(name, file, args.limit, **on)) for on in (simulator("qnn"), {})))
    return True


PARTS = {"tflite": tflite, "onnxruntime": in_onnxruntime, "time": time, "rknn": rknn, "qnn": qnn}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--limit", type=int)
    args = parser.parse_args()
    if unknown := set(args.models) - MODELS.keys():
        parser.error(f"unknown models {sorted(unknown)}: choose from {', '.join(MODELS)}")
    os.environ.setdefault("BITTRUE_DEVICE_TIMEOUT", "1800")  # RKNN's quantizer is silent for minutes
    met = []
    for part in args.parts:
        usual = SIMULATED if part in ("rknn", "qnn") else MODELS.values()
        met.append(PARTS[part]([MODELS[name] for name in args.models] or list(usual), args))
        print()
    raise SystemExit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
