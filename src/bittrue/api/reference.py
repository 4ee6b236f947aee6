"""The check of the importer and the compiler in `deploy`: what they make, beside the file in ONNX Runtime."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from bittrue.api.compile import compile
from bittrue.core.errors import BittrueError
from bittrue.core.extents import extents_among
from bittrue.core.files import scratch_folder, suffix_of
from bittrue.core.metrics import ErrorStats
from bittrue.core.options import Importing, keywords
from bittrue.engines import Runner, TensorInfo, Tensors
from bittrue.engines.base import EngineOptions
from bittrue.engines.onnxruntime import activations, as_written
from bittrue.graph.difference import (
    FINE,
    Counterpart,
    Difference,
    beyond_rounding,
    difference_at,
    first_differing_node,
    open_reference,
)
from bittrue.graph.edit import Array, dims, serialized
from bittrue.program import Artifact, Program
from bittrue.quantizer import Quantized

Shape = tuple[int, ...]


class Reference:
    """The float model, as a file that ONNX Runtime runs, and what came of comparing with it."""

    def __init__(self, path: Path, options: Importing, imported: ir.Model) -> None:
        self.path, self.options, self._imported = path, options, imported
        self.engine = "onnxruntime"  # that scores and times it
        self.failures: list[str] = []
        self.warnings: list[str] = []

    def runner(self) -> Runner:
        return Runner(self.path, "onnxruntime", **keywords(Importing, self.options))

    def check(self, quantized: Quantized, artifact: Artifact | None, samples: Sequence[Tensors]) -> None:
        """Compare the unquantized build with the file, and then any artifact with the quantized model.

        Samples hold any state, so that both sides start each frame from the same values.
        """

        def plain(outputs: Sequence[str] | None) -> Artifact:
            if outputs is None:
                return _unpaired(compile(self._imported))
            return _unpaired(compile(self.path, **keywords(Importing, self.options, outputs=outputs)))

        def rounded(outputs: Sequence[str] | None) -> Artifact:
            return _unpaired(
                artifact if artifact and outputs is None else compile(quantized.model, outputs=outputs)
            )

        try:
            written = as_written(self.path, EngineOptions(**keywords(Importing, self.options)))
            what, found = "the file", first_difference(written, self._imported, plain, samples)
            if not found and artifact and quantized.reference:
                what, found = (
                    "its quantized form",
                    first_difference(quantized.model, quantized.model, rounded, samples),
                )
        except BittrueError as error:
            self.warnings.append(f"the results were not compared with ONNX Runtime's: {error}")
            return
        if found:
            self.failures.append(
                f"the compiled model does not compute what ONNX Runtime does for {what}; {found} "
                "This is a fault in one of the two tools: please report it."
            )


def _unpaired(artifact: Artifact) -> Artifact:
    """With its state as ordinary inputs and outputs."""

    def plain(plan: Program) -> Program:
        inputs, outputs = ([replace(p, state=False) for p in side] for side in (plan.inputs, plan.outputs))
        return replace(plan, inputs=inputs, outputs=outputs, smaller=list(map(plain, plan.smaller)))

    program = artifact.select()
    return Artifact([plain(program)]) if program.pairs else artifact


@contextmanager
def open_float(path: Path, options: Importing, imported: ir.Model) -> Iterator[Reference]:
    """The file itself or, if ONNX Runtime cannot load that, as for a new opset, its imported form."""
    with scratch_folder() as scratch:
        reference = Reference(path, options, imported)
        try:
            reference.runner().close()
        except BittrueError as error:
            cause = " ".join(str(error).split()).rstrip(".")
            reference = Reference(Path(scratch, f"{path.stem}.onnx"), Importing(), imported)
            reference.warnings.append(f"{cause}. The imported model stands in, so the import is unchecked.")
            try:
                reference.path.write_bytes(serialized(imported))
                reference.runner().close()
            except BittrueError:
                raise BittrueError(
                    f"{cause}. deploy measures against ONNX Runtime. "
                    "Without it, `bittrue compile` works with --precision fp32 or bf16, and no --calib."
                ) from error
        if suffix_of(reference.path) == ".tflite":
            try:
                Runner(path, "litert", **keywords(Importing, options)).close()
                reference.engine = "litert"
            except BittrueError as error:
                reference.warnings.append(f"{error} Its ONNX form stands in as the baseline.")
        yield reference


def first_difference(
    reference: ir.Model,
    imported: ir.Model,
    compile: Callable[[Sequence[str] | None], Artifact],
    samples: Sequence[Tensors],
) -> Difference | None:
    """None if the outputs agree, or differ only through rounding.

    `imported` is `reference` in canonical form, and `compile` makes its artifact, with any outputs given.
    """
    artifact = compile(None)
    outputs = [str(value.name) for value in reference.graph.outputs]
    with Runner(artifact) as runner:
        run = open_reference(reference, outputs, _capacities(runner))
        errors = {name: ErrorStats() for name in outputs}
        for feeds in samples:
            actual, expected = runner.run(feeds, trim=False), run(feeds)
            for info in runner.extents:
                expected.setdefault(info.name, actual[info.name])  # the zeros show a wrong count
            if {name: x.shape for name, x in actual.items()} != {n: x.shape for n, x in expected.items()}:
                return _first_in_shape(reference, imported, runner, feeds)
            for info in runner.outputs:
                pair = actual[info.name], _saturated(expected[info.name], actual[info.name], info)
                errors[info.name].add(*beyond_rounding(*pair, info.scale or 0, coarse=False))
    if all(stats.relative_error <= FINE for stats in errors.values()):
        return None
    found = _first_in_value(reference, imported, artifact, samples)
    if found and found.fused:
        with suppress(BittrueError):  # as outputs, the fused tensors can be told apart
            suspects = [*found.fused, found.tensor]
            finer = _first_in_value(reference, imported, compile([*outputs, *suspects]), samples)
            return finer if finer and finer.tensor in suspects else found
    return found


def _first_in_shape(reference: ir.Model, imported: ir.Model, runner: Runner, feeds: Tensors) -> Difference:
    outputs = [*runner.outputs, *runner.extents]
    ours: dict[str, Shape | None] = {str(value.name): None for value in reference.graph.outputs}
    ours |= {str(value.name): dims(value) for node in imported.graph for value in node.outputs if value.name}
    ours |= {info.name: info.shape for info in outputs}
    expected = open_reference(reference, _names(reference), _capacities(runner))(feeds)
    for name, array in expected.items():
        if ours.get(name, array.shape) != array.shape:
            return difference_at(
                reference, name, f"has the shape {ours[name]}, and in ONNX Runtime {array.shape}"
            )
    raise BittrueError(f"the artifact has the outputs {[info.name for info in outputs]}, and the file fewer.")


def _first_in_value(
    reference: ir.Model, imported: ir.Model, artifact: Artifact, samples: Sequence[Tensors]
) -> Difference | None:
    with Runner(artifact, all_tensors=True) as runner:
        match = partial(_counterparts, imported, runner.tensors)
        other = partial(runner.run, raw=True)
        return first_differing_node(reference, _names(reference), match, other, samples, _capacities(runner))


def _capacities(runner: Runner) -> dict[str, Shape]:
    shapes = {info.name: info.shape for info in (*runner.outputs, *runner.extents)}
    return {name: shapes[name] for name in extents_among(shapes)}


def _names(model: ir.Model) -> list[str]:
    """The tensors that can be looked at, in the graph's order."""
    wanted = {*activations(model), *(value.name for value in model.graph.outputs)}
    computed = [str(value.name) for node in model.graph for value in node.outputs if value.name in wanted]
    return list(dict.fromkeys([*computed, *(str(value.name) for value in model.graph.outputs)]))


@dataclass(frozen=True)
class _Stored(Counterpart):
    """An artifact's tensor."""

    info: TensorInfo

    @property
    def is_rounded(self) -> bool:
        return self.dtype.kind == "f" and (self.info.scale is not None or self.info.dtype.kind == "V")

    @property
    def step(self) -> float:
        return self.info.scale or 0

    def value(self, stored: Tensors) -> Array:
        if self._shift is None:
            return self.info.dequantize(stored[self.name]).astype(self.dtype)
        return (stored[self.name].astype(np.int32) + self._shift).astype(self.dtype)

    def pair(self, stored: Tensors, expected: Array) -> tuple[Array, Array]:
        if self._shift is not None:
            expected = self.info.dequantize(expected.astype(np.int32) - self._shift)
        actual = self.info.dequantize(stored[self.name])
        return actual, _saturated(expected, actual, self.info)

    @property
    def _shift(self) -> int | None:
        """From the artifact's integers to the reference's, if both are quantized."""
        if self.info.stored_dtype is None or self.info.scale is None or self.dtype.kind not in "iu":
            return None
        return int(np.iinfo(self.dtype).min - np.iinfo(self.info.stored_dtype).min)


def _saturated(expected: Array, actual: Array, info: TensorInfo) -> Array:
    """Within the range of a quantized tensor, which has no NaN."""
    if info.scale is None or info.stored_dtype is None:
        return expected
    limits = np.iinfo(info.stored_dtype)
    low, high = info.dequantize(np.array([limits.min, limits.max]))
    return np.where(np.isnan(expected), actual, expected.clip(low, high))


def _counterparts(
    imported: ir.Model, tensors: Sequence[TensorInfo], reference: Tensors
) -> dict[str, _Stored]:
    """The tensors that both sides have, by the reference's names and in its order."""
    ours = {info.name: info for info in tensors}
    for node in imported.graph:
        if (shape := node.outputs[0].shape) is not None and shape.is_dynamic():  # only we hold it whole
            ours.pop(str(node.outputs[0].name), None)
        # The result of a QLinear operator goes by the name of a float tensor that the file does not have.
        source = node.inputs[0] if node.op_type == "QuantizeLinear" else None
        if source is not None and source.name in ours and source.name not in reference:
            ours.setdefault(str(node.outputs[0].name), ours[source.name])
    return {
        name: _Stored(ours[name].name, x.shape, x.dtype, ours[name])
        for name, x in reference.items()
        if name in ours and ours[name].shape == x.shape and (x.dtype.kind in "fb" or _is_alike(ours[name], x))
    }


def _is_alike(info: TensorInfo, integers: Array) -> bool:
    stored = info.stored_dtype if info.scale is not None else None
    return info.dtype == integers.dtype if stored is None else stored.itemsize == integers.itemsize
