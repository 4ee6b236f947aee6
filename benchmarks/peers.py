"""The real models, and their INT8 versions by each tool, built on first use and kept in build/peers.

    python benchmarks/peers.py resnet18 squeezenet

Every tool calibrates on the same 100 images. The peers get the model at opset 13 or later and after ONNX
Runtime's `quant_pre_process`, without which they are handicapped. For the same reason, they
leave a detector's decoding in float. Needs the `benchmarks` extra.
Delete build/peers/*.btm after a change to the quantizer or the compiler.
"""

import logging
import os
import random
import string
import subprocess
import sys
import tempfile
from pathlib import Path

import runtimes  # first, as it switches telemetry off

# isort: split
import onnx
from onnxruntime import quantization
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed
from PIL import Image, ImageDraw, ImageFont

import bittrue
from bittrue import Runner
from bittrue.core.files import replacing
from bittrue.data import Dataset, open_dataset

ROOT = Path(__file__).resolve().parent.parent
SHARED = Path(os.environ.get("BITTRUE_SHARED", ROOT.parent / "shared"))
CACHE = ROOT / "build" / "peers"
PEERS = ("ort-fast", "ort-exact", "openvino")
# The models that read text, which have no fixed input shape either.
SHAPES = {"ppocr_v4_det": {"x": (1, 3, 320, 320)}, "ppocr_v4_rec": {"x": (1, 3, 48, 320)}}


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples: list[dict]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> dict | None:
        return next(self.samples, None)


def every_name() -> list[str]:
    return sorted({path.stem for suffix in ("onnx", "toml") for path in SHARED.glob(f"models/*.{suffix}")})


def model_path(name: str) -> Path:
    if (path := SHARED / "models" / f"{name}.onnx").exists():
        return path
    if name.startswith("tasks/"):  # a recipe there may be for a model of the folder above
        return model_path(name.removeprefix("tasks/"))
    built = ROOT / "build" / "models"
    if not (built / path.name).exists():
        subprocess.run([sys.executable, SHARED / "tools" / "build_models.py", built], check=True)
    return built / path.name


def recipe_path(name: str) -> Path:
    return SHARED / "models" / f"{name}.toml"


def calibration_path(name: str) -> Path:
    if name.startswith("tasks/"):
        return SHARED / "data" / "coco" / "calib"
    return _rendered_text(name, seed=0) if name in SHAPES else SHARED / "data" / "imagenet" / "calib"


def evaluation_path(name: str) -> Path:
    return _rendered_text(name, seed=1) if name in SHAPES else SHARED / "data" / "imagenet" / "val.txt"


def dataset(name: str, source: Path) -> Dataset:
    with Runner(model_path(name), shapes=SHAPES.get(name)) as runner:
        return open_dataset(source, runner.inputs, recipe=recipe_path(name))


def ours(name: str) -> Path:
    """The artifact that default settings give. Every benchmark measures this one file."""
    path = CACHE / f"{name}.btm"
    if not path.exists():
        options = {"preprocess": recipe_path(name), "shapes": SHAPES.get(name)}
        bittrue.quantize(model_path(name), calibration_path(name), **options).save(path.with_suffix(".onnx"))
        bittrue.compile(path.with_suffix(".onnx")).save(path)
    return path


def build(name: str, peer: str) -> Path:
    """The peer's quantized model: an .onnx file for ONNX Runtime, an .xml file for OpenVINO."""
    path = CACHE / f"{name}.{peer}.{'xml' if peer == 'openvino' else 'onnx'}"
    if not path.exists():
        samples = [sample.feeds for sample in dataset(name, calibration_path(name))]
        if peer == "openvino":
            _quantize_with_nncf(prepared(name), samples, path)
        else:
            _quantize_with_onnxruntime(prepared(name), samples, peer, path)
    return path


def load(name: str, peer: str, threads: int = 1) -> runtimes.Run:
    """The peer's model on its own runtime, with its default kernels."""
    path = prepared(name) if peer == "ort-fp32" else build(name, peer)
    return (runtimes.open_vino if peer == "openvino" else runtimes.onnx_runtime)(path, threads)


def tflite(name: str) -> Path:
    """The file that LiteRT races with."""
    if not (path := CACHE / f"{name}.plain.tflite").exists():
        options = {"preprocess": recipe_path(name), "shapes": SHAPES.get(name), "limit": 8}
        write_tflite(model_path(name), calibration_path(name), path, **options)
    return path


def write_tflite(model: Path, calibration: object, path: Path, **options: object) -> None:
    """Plain int8 is LiteRT's fastest: no gates and no int16. It is timed whatever its accuracy."""
    bittrue.quantize(model, calibration, target="tflite", plain=True, effort="fast", **options).save(path)


def prepared(name: str) -> Path:
    path = CACHE / f"{name}.float.onnx"
    if path.exists():
        return path
    model = onnx.load(model_path(name))
    constants = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in constants]
    model.graph.ClearField("input")  # old exporters list the weights as inputs, which stops folding
    model.graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, 7)
    for info in dataset(name, calibration_path(name)).feeder.inputs:
        make_input_shape_fixed(model.graph, info.name, list(info.shape))
    if next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")) < 13:
        model = onnx.version_converter.convert_version(model, 13)
    with replacing(path) as scratch, tempfile.TemporaryDirectory() as folder:
        onnx.save(model, lifted := Path(folder) / "lifted.onnx")
        quantization.quant_pre_process(lifted, scratch, skip_symbolic_shape=True)
        model = onnx.load(scratch)
        for index, node in enumerate(model.graph.node):  # leaving out one with no name would leave out all
            node.name = node.name or f"node_{index}"
        onnx.save_model(model, scratch, "protobuf")
    return path


def _quantize_with_onnxruntime(model: Path, samples: list, peer: str, path: Path) -> None:
    signed, unsigned = quantization.QuantType.QInt8, quantization.QuantType.QUInt8
    logging.getLogger().setLevel(logging.ERROR)
    with replacing(path) as scratch:
        quantization.quantize_static(
            model,
            scratch,
            Reader(samples),
            per_channel=True,
            activation_type=signed if peer == "ort-signed" else unsigned,  # which suits Arm
            weight_type=unsigned if peer == "ort-exact" else signed,
            nodes_to_exclude=_joining_tail(model),
        )


def _joining_tail(model: Path) -> list[str]:
    """The nodes after the last layers, if they join heads. On one grid with boxes, scores round to 0."""
    read, tail = set(), []
    for node in reversed(onnx.load(model).graph.node):
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul") or read.intersection(node.output):
            read.update(node.input)
        else:
            tail.append(node)
    return [node.name for node in tail] if any(node.op_type == "Concat" for node in tail) else []


def _quantize_with_nncf(model: Path, samples: list, path: Path) -> None:
    import nncf
    import openvino

    tail = nncf.IgnoredScope(names=_joining_tail(model), validate=False)  # some of them are fused away
    # read_model would leave biases and SiLU unfused, and NNCF would then round between their parts.
    quantized = nncf.quantize(openvino.convert_model(model), nncf.Dataset(samples), ignored_scope=tail)
    with replacing(path) as scratch:
        openvino.serialize(quantized, scratch, path.with_suffix(".bin"))


def _rendered_text(name: str, seed: int) -> Path:
    """A folder of 100 images of printed words, in the model's input size."""
    folder = CACHE / f"{name}.text{seed}"
    if (folder / "99.png").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    *_, height, width = SHAPES[name]["x"]
    chance = random.Random(seed)
    for index in range(100):
        paper, ink = ([chance.randint(*shades) for _ in range(3)] for shades in ((170, 255), (0, 90)))
        image = Image.new("RGB", (width, height), tuple(paper))
        for top in range(0, height - 47, 48):
            words = (
                "".join(chance.choices(string.ascii_letters + string.digits, k=chance.randint(2, 7)))
                for _ in range(3)
            )
            place, font = (
                (chance.randint(2, 30), top + chance.randint(2, 8)),
                ImageFont.load_default(chance.randint(20, 32)),
            )
            ImageDraw.Draw(image).text(place, " ".join(words), tuple(ink), font)
        image.save(folder / f"{index}.png")
    return folder


if __name__ == "__main__":
    for model_name in sys.argv[1:]:
        print(
            ours(model_name),
            *(build(model_name, peer) for peer in PEERS),
            tflite(model_name),
            sep="\n",
            flush=True,
        )
