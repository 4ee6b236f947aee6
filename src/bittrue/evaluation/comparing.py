"""Comparing two dumps, tensor by tensor."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bittrue.core.metrics import ErrorStats, Values
from bittrue.core.options import Tolerance
from bittrue.core.progress import track
from bittrue.core.results import Result
from bittrue.data.arrays import Array
from bittrue.data.feeder import squeezed
from bittrue.evaluation import dumps
from bittrue.evaluation.dumps import Dump, Raw
from bittrue.evaluation.tolerance import TensorCheck, check_tensor, transposition
from bittrue.tasks.drift import Drift, drift_of


class Advice(NamedTuple):
    """The ways out that the command has."""

    raw: str = "check --dtype"
    unscaled: str = "give --scale or --scales"


@dataclass(frozen=True)
class Comparison(Result):
    extra_keys = ("ok", "passed", "failed", "absent", "first_divergence")

    actual: str
    expected: str
    tolerance: Tolerance | None  # None: exact
    tensors: list[TensorCheck]
    unchecked: list[str] = field(default_factory=list)  # actual tensors with nothing expected of them
    allow_absent: bool = False
    drifts: list[Drift] = field(default_factory=list)  # of each tensor, if the samples were streams

    @property
    def failures(self) -> list[TensorCheck]:
        bad = ("FAIL",) if self.allow_absent else ("FAIL", "ABSENT")
        return [check for check in self.tensors if check.status in bad]

    @property
    def first_divergence(self) -> str | None:
        return next((check.name for check in self.tensors if check.status == "FAIL"), None)

    @property
    def ok(self) -> bool:
        return self.count("PASS") > 0 and not self.failures

    def count(self, status: str) -> int:
        return sum(check.status == status for check in self.tensors)

    @property
    def passed(self) -> int:
        return self.count("PASS")

    @property
    def failed(self) -> int:
        return self.count("FAIL")

    @property
    def absent(self) -> int:
        return self.count("ABSENT")

    @property
    def verdict(self) -> str:
        passed, failed, absent = self.passed, self.failed, self.absent
        if not passed + failed:
            return f"FAIL: {self.actual} and {self.expected} have no tensor in common."
        alike = "within tolerance" if self.tolerance else "identical"
        text = f"{'PASS' if self.ok else 'FAIL'}: {passed} of {len(self.tensors)} tensors {alike}"
        text += (f", {failed} failed" if failed else "") + (f", {absent} absent." if absent else ".")
        if failed:
            return f"{text} The first to diverge is {self.first_divergence!r}."
        return text if self.ok else f"{text} If they were fused away, pass --allow-absent."


def compare_dumps(
    actual: Dump,
    expected: Dump,
    tolerance: Tolerance | None,
    dtype: np.dtype[Any] | None = None,
    advice: Advice = Advice(),  # noqa: B008 - a tuple
) -> tuple[list[TensorCheck], list[str], list[Drift]]:
    """The checks in graph order with the absent last, the names that were not checked, and any drifts."""
    pairs = pair_names(actual.tensors, expected.tensors, actual.nameless or expected.nameless)
    ordered = not any(isinstance(tensor, Raw) for tensor in actual.tensors.values())
    names = list(actual.tensors) if ordered else list(pairs.values())
    position = {name: index for index, name in enumerate(names)}
    checks, drifts, ours = [], [], actual.padding.mask is not None
    padding = actual.padding if ours else expected.padding
    for name, own in track(sorted(pairs.items(), key=lambda pair: position[pair[1]]), "Comparing"):
        shown = own if expected.nameless else name
        try:
            a = _load(actual.tensors[own], expected.tensors[name], dtype)
            e = _load(expected.tensors[name], actual.tensors[own], dtype)
        except ValueError as error:
            checks.append(TensorCheck(shown, "FAIL", f"{error}: {advice.raw}"))
            continue
        left, right = actual.scales.get(own), expected.scales.get(name)
        sides = _scaled(a, left, e, right), _scaled(e, right, a, left)
        check = _check(shown, *sides, tolerance, advice, partial(padding.real, own if ours else name))
        if drift := _drift(check, sides, actual.streams or expected.streams):
            drifts.append(drift)
            if tolerance and check.status == "PASS" and not drift.holds(tolerance.min_sqnr):
                note = f"it drifts: {drift.late_db:.1f} dB in the last quarter of the streams"
                check = replace(check, status="FAIL", note=note)
        checks.append(check)
    checks += [
        TensorCheck(name, "ABSENT", "not among the actual tensors")
        for name in expected.tensors
        if name not in pairs
    ]
    matched = set(pairs.values())
    return checks, [name for name in actual.tensors if name not in matched], drifts


def _drift(check: TensorCheck, sides: Sequence[Values], streams: Sequence[int]) -> Drift | None:
    """If the tensors could be compared, differ, and have a part for each frame."""
    if not streams or not check.differing or sides[0].stored.size % sum(streams):
        return None
    actual, expected = (np.split(x.real().reshape(sum(streams), -1), np.cumsum(streams)[:-1]) for x in sides)
    return drift_of(check.name, zip(actual, expected, strict=True))


def pair_names(actual: Collection[str], expected: Collection[str], nameless: bool) -> dict[str, str]:
    """The actual tensor for each expected one: by name, or by the name that a file would have."""
    if len(actual) == len(expected) == 1 and nameless:
        return dict(zip(expected, actual, strict=True))
    spare = [name for name in actual if name not in expected]
    lacking = [name for name in expected if name not in actual]
    counts = Counter(map(dumps.file_name, spare + lacking))
    loose = {key: name for name in spare if counts[key := dumps.file_name(name)] == 2 and key}
    found = {name: name if name in actual else loose.get(dumps.file_name(name)) for name in expected}
    return {name: own for name, own in found.items() if own is not None}


def _load(tensor: Array | Raw, other: Array | Raw, dtype: np.dtype[Any] | None) -> NDArray[Any]:
    """A raw file takes its shape, and by default its type, from the other side."""
    if not isinstance(tensor, Raw):
        array = np.asarray(tensor[...])
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    content = tensor.read()
    if dtype is None:
        dtype = np.dtype(np.float32) if isinstance(other, Raw) else other.dtype
    count = len(content) // dtype.itemsize if isinstance(other, Raw) else int(np.prod(other.shape))
    if len(content) != count * dtype.itemsize:
        raise ValueError(f"the raw file has {len(content)} bytes, not {count} {dtype} values")
    return np.frombuffer(content, dtype).reshape(-1 if isinstance(other, Raw) else other.shape)


def _scaled(
    array: NDArray[Any], own: tuple[float, int] | None, other: NDArray[Any], theirs: tuple[float, int] | None
) -> Values:
    """Integers without a scale borrow that of the other side."""
    if array.dtype.kind not in "iu":
        return Values(array)
    if own or not theirs:
        return Values(array, own)
    if other.dtype.kind not in "iu":
        return Values(array, theirs)  # a nameless dump, with scales under the other side's name
    if array.itemsize != other.itemsize:
        return Values(array)
    shift = int(np.iinfo(array.dtype).min) - int(np.iinfo(other.dtype).min)  # int8 for uint8
    return Values(array, (theirs[0], theirs[1] + shift))


def _check(
    name: str,
    actual: Values,
    expected: Values,
    tolerance: Tolerance | None,
    advice: Advice,
    unpadded: Callable[[tuple[int, ...]], NDArray[np.bool_] | None],
) -> TensorCheck:
    a, e = actual.real(), expected.real()
    for array in (a, e):
        if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
            return TensorCheck(name, "FAIL", f"{array.dtype} values are not real numbers", e.shape)
    if a.size == e.size and 1 in (a.ndim, e.ndim) and max(a.ndim, e.ndim) > 1:  # one side was flattened
        a, e = (array.reshape(max(a.shape, e.shape, key=len)) for array in (a, e))
    if squeezed(a.shape) != squeezed(e.shape):
        check = TensorCheck(name, "FAIL", f"shape {a.shape}, expected {e.shape}", e.shape)
    else:
        if (where := unpadded(max(a.shape, e.shape, key=len))) is not None:
            actual, expected = (
                x._replace(stored=x.stored.ravel()[where.ravel()]) for x in (actual, expected)
            )
        (errors := ErrorStats(detailed=True)).add(actual, expected)
        check = check_tensor(name, e.shape, errors, tolerance)
    if check.status == "PASS":
        return check
    if (a.dtype.kind in "iu") != (e.dtype.kind in "iu"):
        return replace(check, note=f"{a.dtype} against {e.dtype} with no scale: {advice.unscaled}")
    return replace(check, note=transposition(a, e) or check.note)
