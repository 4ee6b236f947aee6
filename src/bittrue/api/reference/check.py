"""Finding the first node at which an artifact leaves the ONNX model that it came from.

Outputs alone cannot tell a fault from rounding: a deep model magnifies the last bit, and an ArgMax turns it
into another answer. So where outputs differ, each node of the reference is run again on the artifact's own
tensors. Only a fault makes that result differ.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from bittrue.api.reference.mismatch import Mismatch
from bittrue.api.reference.stepping import Held, held_tensors, open_reference, rounds
from bittrue.core.errors import BittrueError
from bittrue.core.extents import extents_among
from bittrue.engines import Runner, Tensors
from bittrue.engines.onnxruntime import activations
from bittrue.graph.edit import dims
from bittrue.program import Artifact

Shape = tuple[int, ...]
_WEIGHING = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Resize", "Upsample")
_SUMS = re.compile("^Reduce(?!Max|Min)|^Global(?!Max)|Softmax|(?<!Batch)Normalization")


@dataclass(frozen=True)
class Difference:
    node: str
    operator: str
    tensor: str
    finding: str
    fused: Sequence[str] = ()  # the tensors before it that the artifact never stores

    def __str__(self) -> str:
        fused = f" It is computed in one with {', '.join(map(repr, self.fused[-5:]))}." if self.fused else ""
        return (
            f"the first node that differs is {self.node!r} ({self.operator}): "
            f"its output {self.tensor!r} {self.finding}.{fused}"
        )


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
        mismatches = {name: Mismatch(False) for name in outputs}
        for feeds in samples:
            actual, expected = runner.run(feeds, trim=False), run(feeds)
            for info in runner.extents:
                expected.setdefault(info.name, actual[info.name])  # the zeros show a wrong count
            if {name: x.shape for name, x in actual.items()} != {n: x.shape for n, x in expected.items()}:
                return _first_in_shape(reference, imported, runner, feeds)
            for info in runner.outputs:
                mismatches[info.name].add(actual[info.name], expected[info.name], info)
    if not any(mismatches.values()):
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
            return _at(reference, name, f"has the shape {ours[name]}, and in ONNX Runtime {array.shape}")
    raise BittrueError(f"the artifact has the outputs {[info.name for info in outputs]}, and the file fewer.")


def _first_in_value(
    reference: ir.Model, imported: ir.Model, artifact: Artifact, samples: Sequence[Tensors]
) -> Difference | None:
    names = _names(reference)
    with Runner(artifact, all_tensors=True) as runner:
        plain = open_reference(reference, names, _capacities(runner))(samples[0])
        coarse, floats = rounds(reference, plain), {name for name, x in plain.items() if x.dtype.kind == "f"}
        held = held_tensors(plain, imported, runner.tensors)
        terms = _terms(reference, plain | samples[0], held)
        del plain
        run = open_reference(reference, names, _capacities(runner), held)
        mismatches = {name: Mismatch(coarse, terms[name]) for name in held}
        for feeds in samples:
            stored = runner.run(feeds, raw=True)
            expected = run(feeds, stored)
            doubtful = _left_open(reference, feeds | expected, held)
            for name in held.keys() - doubtful:
                mismatches[name].add(*held[name].pair(stored, expected[name]), held[name].info)
    for name, mismatch in mismatches.items():
        if mismatch:
            finding = f"is off by up to {mismatch.worst:.3g}"
            return _at(reference, name, finding, [n for n in _fused(reference, name, held) if n in floats])
    return None


def _capacities(runner: Runner) -> dict[str, Shape]:
    shapes = {info.name: info.shape for info in (*runner.outputs, *runner.extents)}
    return {name: shapes[name] for name in extents_among(shapes)}


def _names(model: ir.Model) -> list[str]:
    """The tensors that can be looked at, in the graph's order."""
    wanted = {*activations(model), *(value.name for value in model.graph.outputs)}
    computed = [str(value.name) for node in model.graph for value in node.outputs if value.name in wanted]
    return list(dict.fromkeys([*computed, *(str(value.name) for value in model.graph.outputs)]))


def _left_open(model: ir.Model, tensors: Tensors, held: Mapping[str, Held]) -> set[str]:
    """ONNX does not say what Relu or ArgMax makes of a NaN, or whether a weight of 0 meets an infinity."""
    floats = {name: x for name, x in tensors.items() if x.dtype.kind == "f" and not np.isfinite(x).all()}
    spoiled = {name for name, x in floats.items() if np.isnan(x).any()}
    doubtful: set[str] = set()
    for node in model.graph:
        read = {value.name for value in node.inputs if value is not None}
        if read & spoiled or (node.op_type in _WEIGHING and read & floats.keys()):
            doubtful.update(results := {str(value.name) for value in node.outputs})
            spoiled |= results - held.keys()
    return doubtful


def _terms(model: ir.Model, tensors: Tensors, held: Mapping[str, Held]) -> Counter[str]:
    """For each tensor, the most values that were summed since the last held one."""
    terms = Counter[str]()
    for node in model.graph:
        names = [str(value.name) for value in node.inputs if value is not None]
        counts = [terms[name] for name in names if name not in held]
        if _SUMS.search(node.op_type):
            counts += [tensors[name].size for name in names if name in tensors]
        terms.update({str(value.name): max(counts, default=1) for value in node.outputs})
    return terms


def _fused(model: ir.Model, name: str, held: Mapping[str, Held]) -> list[str]:
    wanted, found = {name}, []
    for node in reversed(model.graph):
        if results := [str(value.name) for value in node.outputs if value.name in wanted]:
            found += results
            wanted |= {str(value.name) for value in node.inputs if value and value.name not in held}
    return found[:0:-1]


def _at(model: ir.Model, tensor: str, finding: str, fused: Sequence[str] = ()) -> Difference:
    node = next((n for n in model.graph if any(value.name == tensor for value in n.outputs)), None)
    return Difference(
        (node and node.name) or tensor, node.op_type if node else "input", tensor, finding, fused
    )
