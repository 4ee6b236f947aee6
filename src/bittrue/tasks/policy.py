"""What the quantizer asks of a task: how much of its metric a quantized model loses."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.tasks.statistics import Metrics, Z, mean_points

if TYPE_CHECKING:
    from bittrue.tasks.task import AnyTask, GroundTruth, Inference

T = TypeVar("T", bound="AnyTask")

_TIES = 50  # points, over the number of samples: what four near ties cost under any noise


class Drop(NamedTuple):
    """Points of the main metric that a model loses to the float one."""

    points: float  # on these samples
    margin: float  # the half-width of their 95% interval
    expected: float  # on other samples

    @classmethod
    def of_share(cls, share: Callable[[Any], float], items: Any, typical: float) -> Drop:
        """From the share of the metric that a draw of `items` loses, for a metric of `typical` size."""
        value, (low, high) = Metrics(lambda drawn: {"": share(drawn)}, items).estimates()[""]
        return cls(points := 100 * typical * value, 50 * typical * (high - low), points)


DropEstimator = Callable[[Sequence["Inference"]], Drop]


@dataclass(frozen=True)
class Policy(Generic[T]):
    """The defaults need only the task's `decode`, `score` and `distance`."""

    task: T

    answer: ClassVar[str] = "answer"  # as in "98% keep their answer"
    # The name of what `decisive` picks, whose SQNR the self-check then judges too.
    deciding: ClassVar[str | None] = None
    coarse: ClassVar[bool] = False  # without labels, the estimate is two to three times the true drop
    # Any error moves the answer, as it does a box, and not only one that decides a tie. The quantizer then
    # ranks noise by the drop itself, and spends a little time on the noisiest activations.
    shows_every_error: ClassVar[bool] = False
    fragile: ClassVar[bool] = False  # it then spends about twice that time

    def drop(self, reference: Sequence[Inference], ground_truth: GroundTruth[Any] | None) -> DropEstimator:
        """A function of a model's outputs for the samples on which the float model gave `reference`."""
        if ground_truth is None:
            return self.unlabelled_drop(reference)
        task = self.task

        def metrics(inferences: Sequence[Inference]) -> Metrics:
            return task.aggregate(
                [task.score(task.decode(x), y) for x, y in ground_truth.paired_with(inferences)]
            )

        def estimate(actual: Sequence[Inference]) -> Drop:
            test = metrics(actual).compare(baseline, task.metric_name)
            margin = 50 * (test.interval[1] - test.interval[0])
            return Drop(test.drop, margin, test.drop + margin / Z)  # these labels may flatter it by luck

        if (baseline := metrics(reference)).value == 0:  # any model would meet the budget
            raise BittrueError(
                f"{ground_truth.dataset.source}: the float model's {task.metric_name} is 0 on these labels, "
                "so no drop can show. Check them and the recipe, or leave them out."
            )
        return estimate

    def unlabelled_drop(self, reference: Sequence[Inference]) -> DropEstimator:
        """By default, the mean distance of the answers from the float model's."""
        task, answers = self.task, list(map(self.task.decode, reference))

        def estimate(actual: Sequence[Inference]) -> Drop:
            points, margin = mean_points(
                np.array(list(map(task.distance, map(task.decode, actual), answers)))
            )
            return Drop(points, margin, points)

        return estimate

    def weight(self, reference: Inference) -> float:
        """How much of the metric rests on this sample. Layers are ranked on the weightiest."""
        return 1

    def can_judge(self, reference: Sequence[Inference]) -> bool:
        """One class for every sample shows nothing, and the row may be a regression's."""
        if self.shows_every_error or len(reference) < 2:
            return True
        first = self.task.decode(reference[0])
        return any(self.task.distance(self.task.decode(each), first) for each in reference[1:])

    def least(self, expected: float, samples: int) -> float:
        """The points that are lost even if a few of these samples changed only by a tie."""
        return 0 if self.shows_every_error else expected - _TIES / samples

    def points_lost(self, distance: float) -> float:
        """Those that answers at this mean distance from the float model's may have lost."""
        return 100 * distance

    def decisive(self, expected: NDArray[Any], actual: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        """The values that decide the answer, of a sample's only output before any Softmax or Sigmoid."""
        return expected, actual
