"""Gathering the evidence on a build: for each sample, and at each listed size."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.quantizer.qdq.plan import Plan
from bittrue.quantizer.search.comparator import FloatComparator, Measured, energies
from bittrue.quantizer.search.parts import Part, choices, parts_of
from bittrue.tasks.drift import Drift, drift_of
from bittrue.verdict import Distance, Evidence, Loss, Rule, SampleErrors

TIES = 50  # points, over the number of samples: what four near ties cost under any noise


class Gauge:
    """The task's answers are evidence. Outputs that no task explains are measured a part at a time."""

    def __init__(self, comparator: FloatComparator) -> None:
        self.comparator, task = comparator, comparator.task
        self._drop = task.policy.drop(comparator.reference, None) if task else None
        explained = {info.name for info in task.outputs} if task and self._answers_vary else set()
        rest = set(comparator.outputs) - explained if explained else set(comparator.compared)
        values = [value for value in comparator.comparable if value.name in rest]
        self._parts = [part for value in values for part in parts_of(value, comparator.expected)]
        self._choices = [] if explained else choices(comparator.model.graph)

    def __call__(self, measured: Measured) -> Evidence:
        comparator, task = self.comparator, self.comparator.task
        deciding = task and task.policy.deciding and (task.policy.deciding, measured.deciding)
        changed = {
            name: float(np.mean(self._rows(measured.results, name) != self._rows(comparator.expected, name)))
            for name in self._choices
        }
        return Evidence(
            comparator.where,
            list(self._losses(measured)),
            deciding or None,
            {part.name: self._errors(part, measured) for part in self._parts},
            changed,
            list(self._drifts(measured)),
            {name: db for name, db in measured.sqnr.items() if name in comparator.compared},
            [name for name in measured.constant if name in comparator.compared],
        )

    @cached_property
    def _answers_vary(self) -> bool:
        """One class for every sample shows nothing, and the row may be a regression's."""
        task, reference = self.comparator.task, self.comparator.reference
        if task is None or task.spatial or len(reference) < 2:
            return True
        first = task.decode(reference[0])
        return any(task.distance(task.decode(each), first) for each in reference[1:])

    def _losses(self, measured: Measured) -> Iterator[Loss]:
        if (task := self.comparator.task) and self._drop:
            points, doubt, expected = self._drop(measured.inferences)
            expected = max(expected, 0)
            least = max(points - doubt, 0 if task.spatial else expected - TIES / len(measured.inferences))
            yield Loss(task.metric_name, expected, min(least, expected), coarse=task.policy.coarse)

    def _errors(self, part: Part, measured: Measured) -> SampleErrors:
        expected, actual = (
            self._rows(side, part.tensor, part.where) for side in (self.comparator.expected, measured.results)
        )
        signal, noise = np.array([energies(*pair) for pair in zip(expected, actual, strict=True)]).T
        finite = np.nan_to_num(expected, posinf=0, neginf=0)
        variation = np.square(finite - finite.mean(axis=0), dtype=np.float64).sum(axis=1)
        variation *= len(finite) / max(len(finite) - 1, 1)
        amplitudes = self.comparator.amplitudes[: len(signal)]
        if part.floor:  # scores count from their mean, since a guess of one half is never far off
            signal = np.square(finite - finite.mean(), dtype=np.float64).sum(axis=1)
        return SampleErrors(signal + part.floor, noise, amplitudes, variation + part.floor)

    def _rows(
        self, results: Sequence[Any], name: str, where: NDArray[np.bool_] | None = None
    ) -> NDArray[Any]:
        return self.comparator.rows([x[name] if where is None else x[name][where] for x in results], name)

    def _drifts(self, measured: Measured) -> Iterator[Drift]:
        if lengths := self.comparator.samples.stream_lengths:
            for name in self.comparator.compared:
                actual, expected = (
                    np.split(np.stack([results[name] for results in side]), np.cumsum(lengths)[:-1])
                    for side in (measured.results, self.comparator.expected)
                )
                yield drift_of(name, zip(actual, expected, strict=True))


class Gauges:
    """A plan's distance from float at every listed size, the greatest first."""

    def __init__(self, comparators: Sequence[FloatComparator], rule: Rule) -> None:
        self.each, self.rule = [Gauge(comparator) for comparator in comparators], rule

    def __call__(self, plan: Plan) -> Distance:
        return self.rule.distance(gauge(gauge.comparator.of(plan)) for gauge in self.each)

    @property
    def greatest(self) -> FloatComparator:
        return self.each[0].comparator

    def worst(self, distance: Distance) -> FloatComparator:
        """That of the size at which `distance` was found."""
        return next(gauge.comparator for gauge in self.each if gauge.comparator.where == distance.where)
