"""Finding the first node at which another form of a model leaves the ONNX model that it came from.

Outputs alone cannot tell a fault from rounding: a deep model magnifies the last bit, and an ArgMax turns it
into another answer. So each node of the reference is run in ONNX Runtime on the other side's own tensors.
Only a fault makes that result differ.
"""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from bittrue.core.errors import BittrueError
from bittrue.core.extents import padded
from bittrue.core.metrics import ErrorStats
from bittrue.graph.edit import IR_VERSION, Array
from bittrue.graph.editor import Editor
from bittrue.graph.session import open_session

Tensors = dict[str, Array]
Shapes = Mapping[str, Sequence[int]]

FINE, COARSE = 1e-4, 1e-2  # of a tensor's norm: in float32, and in a model that rounds to fewer bits
_FLOOR = 1e-6  # ONNX Runtime's Sigmoid and Erf are good to about this, however small their result
_LONG_SUM = 4096  # terms: past this, the error of a plain float32 sum grows with their number
# The share of values that may lie on the other side of a step, as of a Floor or a hidden QuantizeLinear.
_FINE_OUTLIERS, _COARSE_OUTLIERS = 1e-5, 1e-3
_ROUNDINGS = ("Cast", "QuantizeLinear")
_WEIGHING = ("Conv", "ConvTranspose", "Gemm", "MatMul", "Resize", "Upsample")
_SUMS = re.compile("^Reduce(?!Max|Min)|^Global(?!Max)|Softmax|(?<!Batch)Normalization")


@dataclass(frozen=True)
class Counterpart:
    """The other side's form of one of the reference's tensors. This one is stored as the reference has it."""

    name: str  # on the other side
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # the reference's

    @property
    def is_rounded(self) -> bool:
        """Whether it has only the rounded values of what the reference has whole."""
        return False

    @property
    def step(self) -> float:
        """From one of its values to the next, if it is quantized."""
        return 0

    def value(self, stored: Tensors) -> Array:
        """As the reference would hold it."""
        return stored[self.name]

    def pair(self, stored: Tensors, expected: Array) -> tuple[Array, Array]:
        """Its real values, and those that it should have."""
        return stored[self.name], expected


@dataclass(frozen=True)
class Difference:
    node: str
    operator: str
    tensor: str
    finding: str
    fused: Sequence[str] = ()  # the tensors before it that the other side never stores

    def __str__(self) -> str:
        fused = f" It is computed in one with {', '.join(map(repr, self.fused[-5:]))}." if self.fused else ""
        return (
            f"the first node that differs is {self.node!r} ({self.operator}): "
            f"its output {self.tensor!r} {self.finding}.{fused}"
        )


def first_differing_node(
    reference: ir.Model,
    names: Sequence[str],
    match: Callable[[Tensors], Mapping[str, Counterpart]],
    other: Callable[[Tensors], Tensors],
    samples: Sequence[Tensors],
    capacities: Shapes,
) -> Difference | None:
    """None if each of the tensors `names` that both sides have differs only by rounding.

    `match` finds the counterparts of the reference's tensors, and `other` gives those as stored, from feeds.
    """
    plain = open_reference(reference, names, capacities)(samples[0])
    coarse, floats = _rounds(reference, plain), {name for name, x in plain.items() if x.dtype.kind == "f"}
    held = match(plain)
    terms = _terms(reference, plain | samples[0], held)
    del plain
    run, errors = open_reference(reference, names, capacities, held), {name: ErrorStats() for name in held}
    for feeds in samples:
        stored = other(feeds)
        expected = run(feeds, stored)
        for name in held.keys() - _undefined(reference, feeds | expected, held):
            errors[name].add(
                *beyond_rounding(*held[name].pair(stored, expected[name]), held[name].step, coarse)
            )
    for name, stats in errors.items():
        if stats.relative_error > (COARSE if coarse else min(FINE * max(terms[name] / _LONG_SUM, 1), COARSE)):
            finding = f"is off by up to {stats.max_error + held[name].step:.3g}"
            return difference_at(
                reference, name, finding, [n for n in _fused(reference, name, held) if n in floats]
            )
    return None


def beyond_rounding(actual: Array, expected: Array, step: float, coarse: bool) -> tuple[Array, Array]:
    """The pair, less the error that one quantization step and a few outliers explain."""
    a, e = actual.astype(np.float64).ravel(), expected.astype(np.float64).ravel()
    differs = (a != e) & ~(np.isnan(a) & np.isnan(e))
    with np.errstate(invalid="ignore"):
        errors = np.where(differs, np.nan_to_num(np.abs(a - e), nan=np.inf, posinf=np.inf), 0)
    if outliers := int(e.size * (_COARSE_OUTLIERS if coarse else _FINE_OUTLIERS)):
        errors[np.argpartition(errors, -outliers)[-outliers:]] = 0
    # In float32, a mask of -1e9 is equal on both sides, and must not drown the values beside it.
    signal = np.where(np.isfinite(e) & (differs | coarse), e, 0)
    return signal + np.maximum(errors - (1.01 * step or _FLOOR), 0), signal


def _rounds(model: ir.Model, tensors: Tensors) -> bool:
    """Whether some node computes in, or rounds to, fewer bits than float32 has."""
    casts = (node.attributes.get_int("to") for node in model.graph if node.op_type == "Cast")
    return ir.DataType.BFLOAT16 in casts or any(x.itemsize < 4 and x.dtype != bool for x in tensors.values())


def open_reference(
    model: ir.Model,
    names: Sequence[str],
    capacities: Shapes,
    held: Mapping[str, Counterpart] | None = None,
) -> Callable[..., Tensors]:
    """A function from the feeds, and with `held` the other side's stored tensors, to the tensors `names`.

    Those whose size depends on the data are padded to their `capacities`.
    """
    model, given = model.clone(), {}
    editor = Editor(model.graph)
    for value in [value for node in model.graph for value in node.outputs]:
        own = None if value.name in capacities else (held or {}).get(str(value.name))
        readers = [use.node.op_type for use in value.uses()]
        if own and readers and not (own.is_rounded and (len(readers) > 1 or readers[0] not in _ROUNDINGS)):
            port = ir.val(editor.fresh(f"{value.name}.given"), ir.DataType.from_numpy(own.dtype), own.shape)
            for reader, index in list(value.uses()):
                reader.replace_input_with(index, port)
            model.graph.inputs.append(port)
            given[str(port.name)] = own
    proto = ir.to_proto(model)
    proto.ir_version = min(proto.ir_version, IR_VERSION)
    del proto.graph.output[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
    session = open_session(proto, "written")
    inputs, outputs = [i.name for i in session.get_inputs()], [o.name for o in session.get_outputs()]

    def run(feeds: Tensors, stored: Tensors | None = None) -> Tensors:
        feeds = feeds | {name: own.value(stored or {}) for name, own in given.items()}
        try:
            results = session.run(outputs, {name: feeds[name] for name in inputs})
        except Exception as error:  # its exceptions share no other base
            raise BittrueError(f"onnxruntime could not run it: {error}") from error
        arrays = {name: x for name, x in zip(outputs, results, strict=True) if isinstance(x, np.ndarray)}
        return {name: padded(x, capacities.get(name, ())) for name, x in arrays.items()}

    return run


def _undefined(model: ir.Model, tensors: Tensors, held: Mapping[str, Counterpart]) -> set[str]:
    """ONNX does not say what Relu or ArgMax makes of a NaN, or whether a weight of 0 meets an infinity."""
    floats = {name: x for name, x in tensors.items() if x.dtype.kind == "f" and not np.isfinite(x).all()}
    tainted = {name for name, x in floats.items() if np.isnan(x).any()}
    undefined: set[str] = set()
    for node in model.graph:
        read = {value.name for value in node.inputs if value is not None}
        if read & tainted or (node.op_type in _WEIGHING and read & floats.keys()):
            undefined.update(results := {str(value.name) for value in node.outputs})
            tainted |= results - held.keys()
    return undefined


def _terms(model: ir.Model, tensors: Tensors, held: Mapping[str, Counterpart]) -> Counter[str]:
    """For each tensor, the most values that were summed since the last held one."""
    terms = Counter[str]()
    for node in model.graph:
        names = [str(value.name) for value in node.inputs if value is not None]
        counts = [terms[name] for name in names if name not in held]
        if _SUMS.search(node.op_type):
            counts += [tensors[name].size for name in names if name in tensors]
        terms.update({str(value.name): max(counts, default=1) for value in node.outputs})
    return terms


def _fused(model: ir.Model, name: str, held: Mapping[str, Counterpart]) -> list[str]:
    wanted, found = {name}, []
    for node in reversed(model.graph):
        if results := [str(value.name) for value in node.outputs if value.name in wanted]:
            found += results
            wanted |= {str(value.name) for value in node.inputs if value and value.name not in held}
    return found[:0:-1]


def difference_at(model: ir.Model, tensor: str, finding: str, fused: Sequence[str] = ()) -> Difference:
    node = next((n for n in model.graph if any(value.name == tensor for value in n.outputs)), None)
    return Difference(
        (node and node.name) or tensor, node.op_type if node else "input", tensor, finding, fused
    )
