"""bittrue beside ONNX Runtime, OpenVINO and LiteRT, on many kinds of network.

    python benchmarks/breadth.py [NAME...] [--threads 1 2] [--rounds 5] [--profile]

The ratio is the fastest peer's time over ours, so under 1 is a loss. `ort`, `ov` and `ov-bf16` run the file
that we are given. Delete build/breadth/*.btm after a change to the quantizer or the compiler.
"""

import argparse
import logging
import statistics
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import runtimes  # first, as it switches telemetry off

# isort: split
import networks
import numpy as np
import onnx
import peers
from onnxruntime import quantization

import bittrue
from bittrue.core.files import replacing
from bittrue.engines.native import isas

CACHE = peers.ROOT / "build" / "breadth"
SAMPLES = 4
AS_GIVEN = ("ort", "ov", "ov-bf16")
STATIC_PEERS = (*AS_GIVEN, "ort-int8", "ov-int8", "ov-int8-bf16", "litert")
DYNAMIC_PEERS = (*STATIC_PEERS, "ort-dynamic")


@dataclass(frozen=True)
class Case:
    build: Callable[[], onnx.ModelProto]
    peers: tuple[str, ...] = STATIC_PEERS
    precision: str | None = None  # by default, what calibration chooses
    quantized_by: str | None = None  # then every runtime is given that tool's file
    transformer: bool = False


def at_precision(build: Callable[[], onnx.ModelProto], precision: str) -> Case:
    """Raced against the peers that are about as precise, or more."""
    return Case(build, AS_GIVEN[:2] if precision == "fp32" else AS_GIVEN, precision)


def foreign(build: Callable[[], onnx.ModelProto], tool: str) -> Case:
    return Case(build, AS_GIVEN, quantized_by=tool)


excited_residuals = partial(networks.inverted_residuals, excite=True)
vit_layer = partial(networks.encoder, 197, 768, 12)

CASES = {
    "convnext": Case(networks.convnext),
    "resnext": Case(partial(networks.bottlenecks, [(128, 256, 4), (256, 512, 8), (512, 1024, 16)])),
    "regnet_x": Case(partial(networks.bottlenecks, [(64, 64, 16), (160, 160, 16), (400, 400, 16)])),
    "regnet_y": Case(partial(networks.bottlenecks, [(48, 48, 8), (104, 104, 8), (208, 208, 8)], excite=True)),
    "squeeze_excite": Case(excited_residuals),
    "densenet": Case(networks.densenet),
    "unet_512": Case(networks.unet),
    "super_resolution": Case(networks.super_resolution),
    "few_channels_720p": Case(networks.few_channels),
    "instance_norm": Case(networks.instance_norm),
    "group_norm": Case(networks.group_norm),
    "dilated_1d": Case(networks.dilated_1d),
    "depthwise_1d": Case(networks.depthwise_1d),
    "windowed_attention": Case(networks.windowed_attention, DYNAMIC_PEERS, transformer=True),
    "attention_1500": Case(partial(networks.encoder, 1500, 384, 6), DYNAMIC_PEERS, transformer=True),
    "vit_layer": Case(vit_layer, DYNAMIC_PEERS, transformer=True),
    "large_mlp": Case(networks.large_mlp, DYNAMIC_PEERS),
    "long_lstm": Case(networks.long_lstm, DYNAMIC_PEERS),
    "argmax_map": Case(partial(networks.segmenter_head, "ArgMax")),
    "softmax_map": Case(partial(networks.segmenter_head, "Softmax")),
    "softmax_rows": Case(networks.vocabulary_softmax, DYNAMIC_PEERS),
    "resnet_batch_1": Case(networks.residuals),
    "resnet_batch_8": Case(partial(networks.residuals, 8)),
    "mobile_int8": Case(networks.inverted_residuals),
    "resnet_int16": at_precision(networks.residuals, "int16"),
    "mobile_int16": at_precision(networks.inverted_residuals, "int16"),
    "resnet_bf16": at_precision(networks.residuals, "bf16"),
    "mobile_bf16": at_precision(networks.inverted_residuals, "bf16"),
    "vit_layer_bf16": at_precision(vit_layer, "bf16"),
    "mobile_fp32": at_precision(networks.inverted_residuals, "fp32"),
    "vit_layer_fp32": at_precision(vit_layer, "fp32"),
    "resnet_by_ort": foreign(networks.residuals, "ort-int8"),
    "excite_by_ort": foreign(excited_residuals, "ort-int8"),
    "excite_by_nncf": foreign(excited_residuals, "nncf-onnx"),
    "vit_layer_by_ort": foreign(vit_layer, "ort-int8"),
    "vit_layer_dynamic": foreign(vit_layer, "ort-dynamic"),
    "resnet_dynamic": foreign(networks.residuals, "ort-dynamic"),
    "tiny": Case(networks.tiny),
}
INT8 = list(CASES)[: list(CASES).index("resnet_int16")]
SUFFIXES = {"ov-int8": "xml", "litert": "tflite"}


def network(name: str) -> Path:
    if not (path := CACHE / f"{name}.onnx").exists():
        with replacing(path) as scratch:
            onnx.save_model(CASES[name].build(), scratch, "protobuf")
    return path


def samples(name: str) -> list[dict[str, np.ndarray]]:
    shape = [size.dim_value for size in onnx.load(network(name)).graph.input[0].type.tensor_type.shape.dim]
    random = np.random.default_rng(1)
    return [{"x": random.standard_normal(shape, np.float32)} for _ in range(SAMPLES)]


def given(name: str) -> Path:
    """The file that every runtime starts from."""
    tool = CASES[name].quantized_by
    return quantized(name, tool) if tool else network(name)


def ours(name: str) -> Path:
    if not (path := CACHE / f"{name}.btm").exists():
        case = CASES[name]
        calibration = None if case.quantized_by or case.precision in ("bf16", "fp32") else samples(name)
        bittrue.compile(given(name), calibration=calibration, precision=case.precision).save(path)
    return path


def quantized(name: str, tool: str) -> Path:
    """The file that a peer's tool makes with its usual settings."""
    source, path = network(name), CACHE / f"{name}.{tool}.{SUFFIXES.get(tool, 'onnx')}"
    if path.exists():
        return path
    if tool == "litert":
        peers.write_tflite(source, samples(name), path)
    elif tool.startswith("ort"):
        with replacing(path) as scratch:
            quantization.quant_pre_process(source, scratch, skip_symbolic_shape=True)
            model, unsigned = onnx.load(scratch, "protobuf"), quantization.QuantType.QUInt8
            if tool == "ort-dynamic":
                quantization.quantize_dynamic(model, scratch, per_channel=True)
            else:
                reader = peers.Reader(samples(name))
                quantization.quantize_static(
                    model, scratch, reader, per_channel=True, activation_type=unsigned
                )
    else:
        _quantize_with_nncf(name, path)
    return path


def _quantize_with_nncf(name: str, path: Path) -> None:
    import nncf
    import openvino

    kind = nncf.ModelType.TRANSFORMER if CASES[name].transformer else None
    quantize = partial(
        nncf.quantize, calibration_dataset=nncf.Dataset(samples(name)), subset_size=SAMPLES, model_type=kind
    )
    if path.suffix == ".onnx":
        onnx.save(quantize(onnx.load(network(name))), path)
    else:
        openvino.save_model(quantize(openvino.convert_model(network(name))), path, compress_to_fp16=False)


def contestants(name: str, threads: int) -> runtimes.Calls:
    feeds = samples(name)[0]
    calls = {"bittrue": partial(bittrue.Runner(ours(name), threads=threads).run, feeds)}
    for peer in CASES[name].peers:
        if peer.endswith("bf16") and not runtimes.has_bfloat16():
            continue
        try:
            path = given(name) if peer in AS_GIVEN else quantized(name, peer.removesuffix("-bf16"))
        except bittrue.BittrueError as error:  # TFLite has no integer form of some operators
            print(f"<!-- {name} has no {peer}: {str(error).splitlines()[0]} -->")
            continue
        if peer == "litert":
            calls[peer] = runtimes.litert(path, threads, feeds)
        elif peer.startswith("ort"):
            calls[peer] = partial(runtimes.onnx_runtime(path, threads), feeds)
        else:
            precision = "bf16" if peer.endswith("bf16") else "f32"
            calls[peer] = partial(runtimes.open_vino(path, threads, precision), feeds)
    return calls


def dearest_kernels(name: str) -> str:
    """As `bittrue bench --profile` names them."""
    ms, macs = Counter(), Counter()
    for layer in bittrue.bench(ours(name), samples(name)[:1], threads=1, repeat=5, profile=True).layers:
        ms[layer.kernel] += layer.median_ms
        macs[layer.kernel] += layer.macs
    return ", ".join(
        f"{kernel} {spent / ms.total():.0%}"
        + (f" at {macs[kernel] / spent / 1e6:.0f} GMAC/s" if macs[kernel] else "")
        for kernel, spent in ms.most_common(4)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), metavar="NAME", help="\n".join(CASES))
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--profile", action="store_true", help="also list bittrue's dearest kernels")
    args = parser.parse_args()
    if unknown := set(args.names) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    logging.disable(logging.WARNING)

    print(f"Kernels: {isas()[0]}")
    for threads in args.threads:
        columns = ["bittrue", "Fastest peer", "Fastest peer / bittrue", *["Kernels"] * args.profile]
        runtimes.row(runtimes.heading(threads), *columns, header=True)
        ratios = {}
        for name in args.names:
            race = runtimes.race(contestants(name, threads), args.rounds)
            ratios[name] = race.ratio
            cells = [race.ms("bittrue"), f"{race.ms(race.fastest)} ({race.fastest})", str(race)]
            runtimes.row(name, *cells, *([dearest_kernels(name)] if args.profile else []))
        if int8 := [ratios[name] for name in ratios if name in INT8]:
            print(f"\nGeometric mean of {len(int8)} in int8: {statistics.geometric_mean(int8):.2f}")


if __name__ == "__main__":
    main()
