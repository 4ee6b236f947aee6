"""`bittrue.estimate`."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bittrue.api.inspect import artifact_of
from bittrue.api.requests import EstimateRequest, takes
from bittrue.backends import firmware
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes, suffix_of
from bittrue.core.options import Importing, Quantizing, Reading, keywords
from bittrue.core.random_inputs import random_inputs
from bittrue.core.results import Result
from bittrue.engines.base import EngineOptions
from bittrue.engines.native import LoadedModel
from bittrue.program import Artifact, Program, ops
from bittrue.targets import costs, host
from bittrue.targets.costs import LayerCost
from bittrue.targets.profile import Profile

if TYPE_CHECKING:
    import onnx_ir as ir

    from bittrue.backends.tflite.vela import VelaReport


@dataclass(frozen=True)
class Estimate(Result):
    """The predicted cost of one inference. On an accelerator, the times leave out `cpu_layers`."""

    extra_keys = ("ok",)

    model: str
    target: str
    priced_as: str  # the precision that was assumed
    macs: int  # multiply-adds
    weight_bytes: int
    traffic_bytes: int  # each operand read once, and each result written once
    latency_ms: float | None  # None on a microcontroller
    frames_per_second: float | None
    cycles: int | None
    bound: str  # what takes the most time: compute, memory or overhead
    peak_memory_bytes: int  # weights, activations, inputs and outputs
    memory_bytes: int | None  # what the target has
    fits: bool | None
    cpu_layers: list[str]  # the nodes that the accelerator does not take
    layers: list[LayerCost]
    figures: dict[str, dict[str, Any]]  # of the profile, each with its source
    caveat: str | None
    warnings: list[str]
    footprint: firmware.Footprint | None = None  # on a microcontroller
    excesses: Sequence[str] = ()  # the memory limits that it passes
    vela: "VelaReport | None" = None  # on an Ethos-U

    @property
    def ok(self) -> bool:
        return self.fits is not False


@takes(EstimateRequest)
def estimate(request: EstimateRequest) -> Estimate:
    """Predict the time and memory of one inference on one thread, with no data.

    A float model is estimated as the artifact that `precision`, by default int8, would make of it.
    """
    source, isa, refit, cpu = request.source, request.isa, request.refit, str(request.target).lower()
    budget = firmware.Budget(request.max_flash, request.max_ram, request.max_stack)
    if cpu in firmware.CPUS:
        profile = Profile(cpu, rules=replace(Profile.load("host").rules, weight_bounds=False))
    elif budget.limits() or re.fullmatch(r"cortex-\w+", cpu):
        raise BittrueError(
            f"flash, RAM and stack are not known for {cpu!r}. Give --target {', '.join(firmware.CPUS)}."
        )
    else:
        profile = Profile.load(request.target)
    warnings: list[str] = []
    ports = keywords(Importing, request)
    if not profile.is_host and (isa or refit):
        raise BittrueError(
            f"--isa and --refit are for the target host, not {profile.name!r}. Leave them out."
        )
    if profile.backend.vela:
        return _on_ethos(request, profile)
    if not isinstance(source, str | os.PathLike) or suffix_of(source) == ".btm":
        if any((ports | {"dims": None}).values()) or request.precision or request.layer_precision:
            raise BittrueError("an artifact's shapes, outputs and precision are fixed. Give its ONNX file.")
        program, priced_as = artifact_of(source).select(request.model).plan_for(request.dims), "it stands"
    else:
        program, priced_as, warnings = preview(
            source, ports, profile, request.precision, request.layer_precision
        )
        Artifact([program]).select(request.model)

    if cpu in firmware.CPUS:
        return _on_microcontroller(program, cpu, budget, priced_as, warnings)
    weights = sum(tensor.nbytes for tensor in program.constants())
    resident = weights + program.arena_bytes
    if profile.is_host:
        kernels, resident = host.kernels(program, isa)
        prices, timing_warnings = host.prices(isa, refit=refit)
        warnings += timing_warnings
        layers = costs.on_host(program, kernels, prices)
    else:
        layers = costs.on_accelerator(program, profile)
    latency = sum(layer.latency_ms or 0.0 for layer in layers)
    peak = resident + sum(p.tensor.nbytes for p in (*program.inputs, *program.outputs))
    memory, chip = costs.capacity(profile), profile.accelerator
    frames = next((port.tensor.shape[0] for port in program.inputs if len(port.tensor.shape) > 1), 1)
    return Estimate(
        model=program.name,
        target=profile.name,
        priced_as=priced_as,
        macs=sum(layer.macs for layer in layers),
        weight_bytes=weights,
        traffic_bytes=sum(layer.traffic_bytes for layer in layers),
        latency_ms=latency,
        frames_per_second=frames * 1000 / latency if latency else None,
        cycles=round(latency * chip.clock_mhz * 1000) if chip.clock_mhz else None,
        bound=costs.main_bound(layers),
        peak_memory_bytes=peak,
        memory_bytes=memory,
        fits=None if memory is None else peak <= memory,
        cpu_layers=list(dict.fromkeys(layer.name for layer in layers if layer.bound == "cpu")),
        layers=layers,
        figures={
            key: {"value": value, "basis": profile.basis[key].kind, "note": profile.basis[key].note}
            for key, value in asdict(chip).items()
            if key in profile.basis
        },
        caveat=profile.caveat,
        warnings=warnings,
    )


def _on_ethos(request: EstimateRequest, profile: Profile) -> Estimate:
    """Vela's figures, for a .tflite file as it stands or for the one that an ONNX model would give."""
    from bittrue.backends import formats
    from bittrue.backends.tflite import vela

    source, ports = request.source, keywords(Importing, request)
    warnings: list[str] = []
    vela.version()  # a missing extra shows before the work
    if not isinstance(source, str | os.PathLike) or suffix_of(source) == ".btm":
        raise BittrueError(f"the target {profile.name!r} runs no artifact. Give an ONNX or a .tflite file.")
    if suffix_of(source) == ".tflite":
        if any(ports.values()) or request.precision or request.layer_precision:
            raise BittrueError(
                "a .tflite file's shapes, outputs and precision are fixed. Give its ONNX file."
            )
        file, priced_as = formats.TargetFile(read_bytes(source), ".tflite", "litert"), "it stands"

    else:
        model, priced_as, warnings = _on_noise(
            source, ports, profile, request.precision, request.layer_precision
        )
        file = formats.export(model, profile)
    report, memory = vela.compile_for(file, profile), costs.capacity(profile)
    layers = [
        LayerCost(x.name, (x.operator,), x.macs, 0, 0, x.cycles / report.clock_mhz / 1000, x.bound)
        for x in report.layers
    ]
    return Estimate(
        model=Path(source).stem,
        target=profile.name,
        priced_as=priced_as,
        macs=report.macs,
        weight_bytes=report.weight_bytes,
        traffic_bytes=report.traffic_bytes,
        latency_ms=report.latency_ms,
        frames_per_second=None,
        cycles=report.cycles,
        bound=costs.main_bound(layers) if layers else "cpu",
        peak_memory_bytes=report.sram_bytes,
        memory_bytes=memory,
        fits=None if memory is None else report.sram_bytes <= memory,
        cpu_layers=report.cpu_integer_tensors,
        layers=layers,
        figures={},
        caveat="These are the figures of Vela's cost model, and not measurements on silicon.",
        warnings=warnings + report.warnings,
        vela=report,
    )


def _on_microcontroller(
    program: Program, cpu: str, budget: firmware.Budget, priced_as: str, warnings: list[str]
) -> Estimate:
    """The sizes of what `embed` would write. No time is claimed."""
    content = Artifact([program]).to_bytes()
    LoadedModel(content, program.name, EngineOptions())  # firmware trusts what this has checked
    footprint = firmware.measure(firmware.build(Artifact.from_bytes(content).select(), "model"), cpu)
    layers, excesses = costs.untimed(program), budget.excesses(footprint)
    return Estimate(
        model=program.name,
        target=cpu,
        priced_as=priced_as,
        macs=sum(layer.macs for layer in layers),
        weight_bytes=sum(tensor.nbytes for tensor in program.constants()),
        traffic_bytes=sum(layer.traffic_bytes for layer in layers),
        latency_ms=None,
        frames_per_second=None,
        cycles=None,
        bound="cpu",
        peak_memory_bytes=footprint.ram_bytes or footprint.arena_bytes + footprint.state_bytes,
        memory_bytes=budget.limits().get("ram"),
        fits=not excesses if budget.limits() else None,
        cpu_layers=[],
        layers=layers,
        figures={},
        caveat=None,
        warnings=[*warnings, firmware.UNMEASURED] if footprint.flash_bytes is None else warnings,
        footprint=footprint,
        excesses=excesses,
    )


def preview(
    path: StrPath,
    ports: dict[str, Any],
    profile: Profile,
    precision: str | None = None,
    layer_precision: Mapping[str, str] | None = None,
) -> tuple[Program, str, list[str]]:
    """A Program with the layers that the model would get, its precision, and warnings about the options.

    Calibrated on noise, it is of no other use.
    """
    from bittrue import compiler

    model, priced_as, warnings = _on_noise(path, ports, profile, precision, layer_precision)
    program = compiler.build(compiler.load(model), name=Path(path).stem)
    if priced_as == "it stands":
        return program, priced_as, warnings
    for op in program.ops:
        # The default effort bounds most layers' weights, which admits the fastest kernel. So do zeros.
        if (
            profile.rules.weight_bounds
            and isinstance(op, ops.Conv | ops.Dense)
            and op.weights.dtype.kind == "i"
        ):
            op.weights.tensor.data = np.zeros_like(op.weights.tensor.data)
    return program, priced_as, warnings


def _on_noise(
    path: StrPath,
    ports: dict[str, Any],
    profile: Profile,
    precision: str | None,
    layer_precision: Mapping[str, str] | None,
) -> tuple["ir.Model", str, list[str]]:
    """The model quantized on noise, unless it is quantized already."""
    from bittrue import compiler, quantizer  # an artifact needs none of their libraries
    from bittrue.api.quantize import open_for
    from bittrue.backends import formats
    from bittrue.graph.edit import input_types
    from bittrue.quantizer.warnings import IDLE

    model = compiler.load(path, **ports)
    formats.check(model, profile)
    if quantizer.is_quantized(model) and not (precision or layer_precision):
        return model, "it stands", []
    # A logarithm or a root may come first, so none is negative.
    noise = {name: np.abs(x) for name, x in random_inputs(input_types(model.graph), index_bytes=2).items()}
    precision = precision or profile.rules.precisions[0]
    wanted = (precision, *(layer_precision or {}).values())
    samples = [noise] if any("int" in text.lower() for text in wanted) else None
    options = Quantizing(effort="fast", precision=precision, layer_precision=layer_precision, target=profile)
    settings = replace(quantizer.Settings.of(options), searches=False)
    result = quantizer.quantize(model, open_for(model, samples, Reading()) if samples else None, settings)
    return result.model, precision, [warning for warning in result.warnings if warning.startswith(IDLE)]
