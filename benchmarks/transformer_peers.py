"""Transformers, and their INT8 versions by each tool, built on first use and kept in build/peers.

    python benchmarks/transformer_peers.py minilm distilbert_sst2 vit_base

A model is build/models/NAME.onnx, and one that reads text has NAME.tokenizer.json beside it. Every tool
has the same samples. ONNX Runtime's `quantize_dynamic` gets a scale for each channel of weights, and a
model after `quant_pre_process`. OpenVINO's is `nncf.quantize` for `ModelType.TRANSFORMER`.
Delete build/peers/*.btm after a change to the quantizer or the compiler.
"""

import logging
import sys
import tempfile
from pathlib import Path

import peers  # first, as it switches telemetry off

# isort: split
import onnx
import runtimes
from onnxruntime import quantization

import bittrue
from bittrue import Runner
from bittrue.core.files import replacing
from bittrue.data import Dataset, open_samples

MODELS = ("minilm", "distilbert_sst2", "vit_base")
PEERS = ("ort-dynamic", "openvino")
TOKENS = 64
FOLDER = peers.ROOT / "build" / "models"


def model_path(name: str) -> Path:
    if not (path := FOLDER / f"{name}.onnx").exists():
        raise SystemExit(f"{path} is missing. docs/measurements.md says where each model comes from.")
    return path


def reads_text(name: str) -> bool:
    return (FOLDER / f"{name}.tokenizer.json").exists()


def recipe_path(name: str) -> Path:
    return (
        FOLDER / f"{name}.tokenizer.json" if reads_text(name) else peers.recipe_path(f"transformers/{name}")
    )


def calibration_path(name: str) -> Path:
    return _data(name, "sst2_calib.tsv", "stsb_calib.csv", "calib")


def evaluation_path(name: str) -> Path:
    return _data(name, "sst2_dev.tsv", "stsb_dev.csv", "val.txt")


def dims(name: str, tokens: int = TOKENS) -> dict[str, int]:
    """The value of each symbolic size, for one sample."""
    if not reads_text(name):
        return {}
    batch, length = onnx.load(model_path(name)).graph.input[0].type.tensor_type.shape.dim
    return {batch.dim_param: 1, length.dim_param: tokens}


def dataset(name: str, source: Path, tokens: int = TOKENS) -> Dataset:
    with Runner(model_path(name), dims=dims(name, tokens)) as runner:
        return open_samples(source, runner.inputs, recipe=recipe_path(name), outputs=runner.outputs)


def ours(name: str, tokens: int = TOKENS) -> Path:
    """The artifact that default settings give."""
    path = peers.CACHE / (f"{name}.{tokens}.btm" if reads_text(name) else f"{name}.btm")
    if not path.exists():
        options = {"preprocess": recipe_path(name), "dims": dims(name, tokens)}
        bittrue.compile(model_path(name), calibration=calibration_path(name), **options).save(path)
    return path


def build(name: str, peer: str) -> Path:
    """The peer's quantized model, for any length: an .onnx file, or an .xml file for OpenVINO."""
    path = peers.CACHE / f"{name}.{peer}.{'xml' if peer == 'openvino' else 'onnx'}"
    if not path.exists():
        (_quantize_with_nncf if peer == "openvino" else _quantize_with_onnxruntime)(name, path)
    return path


def load(name: str, peer: str, threads: int = 1, tokens: int = TOKENS) -> runtimes.Run:
    """A function from feeds to the list of outputs, on the peer's own runtime and with its sizes fixed.

    `ort-fp32` is the float model. `openvino-f32` keeps in float32 what OpenVINO would run in bfloat16.
    """
    if peer.startswith("openvino"):
        precision, shape = (
            "f32" if peer == "openvino-f32" else None,
            [1, tokens] if reads_text(name) else None,
        )
        return runtimes.open_vino(build(name, "openvino"), threads, precision, shape)
    path = model_path(name) if peer == "ort-fp32" else build(name, peer)
    return runtimes.onnx_runtime(path, threads, dims(name, tokens))


def _data(name: str, sentiments: str, pairs: str, images: str) -> Path:
    if not reads_text(name):
        return peers.SHARED / "data" / "imagenet" / images
    return peers.SHARED / "data" / "text" / (sentiments if name.endswith("sst2") else pairs)


def _quantize_with_onnxruntime(name: str, path: Path) -> None:
    logging.getLogger().setLevel(logging.ERROR)
    with replacing(path) as scratch, tempfile.TemporaryDirectory() as folder:
        model = onnx.load(model_path(name))
        del model.graph.value_info[
            :
        ]  # it transposes a Gemm's weights, and then trips over their stated shape
        onnx.save(model, bare := Path(folder) / "bare.onnx")
        quantization.quant_pre_process(bare, bare, skip_symbolic_shape=True, skip_onnx_shape=True)
        model = onnx.load(bare)
        del model.graph.value_info[:]
        kinds = ["MatMul", "Gemm", "Gather"]  # its integer Conv is slower than its float one
        quantization.quantize_dynamic(model, scratch, kinds, per_channel=True)


def _quantize_with_nncf(name: str, path: Path) -> None:
    import nncf
    import openvino

    samples = nncf.Dataset([sample.feeds for sample in dataset(name, calibration_path(name))])
    model = openvino.convert_model(model_path(name))  # which fuses, as `read_model` does not
    quantized = nncf.quantize(model, samples, model_type=nncf.ModelType.TRANSFORMER)
    with replacing(path) as scratch:
        openvino.serialize(quantized, scratch, path.with_suffix(".bin"))


if __name__ == "__main__":
    for model_name in sys.argv[1:]:
        print(*(build(model_name, peer) for peer in PEERS), sep="\n", flush=True)
