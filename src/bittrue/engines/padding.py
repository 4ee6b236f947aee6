"""The trial that decides whether a named size may be padded. docs/lengths.md describes it."""

import functools
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.engines.base import EngineOptions, TensorInfo, Tensors
from bittrue.engines.native import NativeEngine
from bittrue.errors import BittrueError
from bittrue.program import Artifact, Program
from bittrue.sizes import Sizes, is_mask

_RANGES = (1000, 100, 10, 2)  # of an integer input, which may index a table
_LOUD = 8  # float padding is this much larger than the values, so that it wins any maximum


class Trial:
    """Runs the same values at two sizes, and with several paddings. No byte of any tensor may change.

    Only `tensors` are compared, since a name that the compiler made may mean another in another plan.
    """

    def __init__(self, program: Program, tensors: Collection[str]) -> None:
        self.program, self._tensors = program, tensors
        self._engine = _engine_of(program)
        self._random = np.random.default_rng(0)

    def holds_among_plans(self, dim: str) -> bool:
        sizes = [plan.sizes for plan in self.program.plans]
        values = sorted({each[dim] for each in sizes})
        return all(
            self._holds(self._engine, each | {dim: less}, each, dim)
            for less, more in itertools.pairwise(values)
            for each in sizes[::-1]
            if each[dim] == more
        )

    def holds_for(self, probe: Program, dim: str) -> bool:
        """Whether a smaller plan, which the program lacks, agrees with its greatest."""
        return self._holds(_engine_of(probe), probe.sizes, self.program.sizes, dim)

    def _holds(self, engine: NativeEngine, small: Sizes, large: Sizes, dim: str) -> bool:
        try:
            return all(self._agreements(engine, small, large, dim))
        except BittrueError:  # an index out of range: such values show nothing
            return False

    def _agreements(self, engine: NativeEngine, small: Sizes, large: Sizes, dim: str) -> Iterator[bool]:
        less, more, ranges = small[dim], large[dim], self._ranges
        engine.resize(small)
        shapes, outputs = {info.name: info.shape for info in engine.tensors}, [o.name for o in engine.outputs]
        self._engine.resize(large)
        inputs = self._engine.inputs
        # For each tensor that can be compared: the axes along which it has this size.
        along = {}
        for info in self._engine.tensors:
            if len(other := shapes.get(info.name, ())) == len(info.shape) and info.name in shapes:
                pairs = list(zip(other, info.shape, strict=True))
                if all(a == b or (a, b) == (less, more) for a, b in pairs) and info.name in {
                    *self._tensors,
                    *outputs,
                }:
                    along[info.name] = [a != b for a, b in pairs]
        yield along.keys() >= set(outputs) and outputs == [o.name for o in self._engine.outputs]

        for size in dict.fromkeys((less, 1, more - 1)):
            draws = {info.name: self._draw(info, ranges) for info in inputs}
            zeros, *noisy = (
                {i.name: _padded(draws[i.name], i, dim, size, kind, ranges) for i in inputs}
                for kind in (0, 1, -1)
            )
            expected = self._real(self._engine, large, zeros, along, size)
            yield not any(np.isnan(x).any() for x in expected.values() if x.dtype.kind not in "iu")
            for feeds in noisy:
                yield _same(expected, self._real(self._engine, large, feeds, along, size))
            if size <= less:
                cut = {i.name: _first(zeros[i.name], [name == dim for name in i.axes], less) for i in inputs}
                yield _same(expected, self._real(engine, small, cut, along, size))

    @staticmethod
    def _real(
        engine: NativeEngine, sizes: Sizes, feeds: Tensors, along: dict[str, list[bool]], size: int
    ) -> Tensors:
        """The tensors of a run, without their padding."""
        engine.resize(sizes)
        results = engine.run(feeds, {}, raw=False, timeout=None)
        return {name: _first(results[name], axes, size) for name, axes in along.items()}

    @functools.cached_property
    def _ranges(self) -> dict[str, int]:
        """For each integer input, how many values from 0 the model takes."""
        self._engine.resize(self.program.plans[-1].sizes)
        inputs = self._engine.inputs

        def takes(info: TensorInfo, count: int) -> bool:
            feeds = {each.name: np.full(each.shape, is_mask(each.name), each.dtype) for each in inputs}
            try:
                feeds[info.name][...] = count - 1
                self._engine.run(feeds, {}, raw=True, timeout=None)
            except (BittrueError, OverflowError):
                return False
            return True

        integers = [info for info in inputs if info.dtype.kind in "iu" and not is_mask(info.name)]
        return {info.name: next((n for n in _RANGES if takes(info, n)), 1) for info in integers}

    def _draw(self, info: TensorInfo, ranges: dict[str, int]) -> NDArray[Any]:
        if is_mask(info.name):
            return np.ones(info.shape, info.dtype)
        if info.name in ranges:
            return np.asarray(self._random.integers(0, ranges[info.name], info.shape), info.dtype)
        return np.asarray(self._random.standard_normal(info.shape), info.dtype)


def _engine_of(program: Program) -> NativeEngine:
    return NativeEngine(Artifact([replace(program, recipe="")]).to_bytes(), EngineOptions(all_tensors=True))


def _padded(
    values: NDArray[Any], info: TensorInfo, dim: str, size: int, kind: int, ranges: dict[str, int]
) -> NDArray[Any]:
    """`values` up to `size`. After that come zeros, or for a `kind` of 1 or -1, noise or its opposite."""
    if not kind or is_mask(info.name):
        padded = np.zeros_like(values)
    elif info.name in ranges:
        padded = np.array(values if kind > 0 else ranges[info.name] - 1 - values, values.dtype)
    else:
        padded = np.array(values * (kind * _LOUD), values.dtype)
    real = tuple(slice(size if name == dim else None) for name in info.axes)
    padded[real] = values[real]
    return padded


def _first(array: NDArray[Any], axes: list[bool], size: int) -> NDArray[Any]:
    return np.array(array[tuple(slice(size if cut else None) for cut in axes)], order="C")


def _same(expected: Tensors, actual: Tensors) -> bool:
    return all(array.tobytes() == actual[name].tobytes() for name, array in expected.items())
