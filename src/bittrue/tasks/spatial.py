"""What detection and segmentation share: answers that lie on the image, and a recipe that declares them."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, ClassVar, Self

from bittrue.core.errors import BittrueError
from bittrue.data.feeder import Feeder
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.proofs import MisfitError, UnreadError
from bittrue.tasks.task import A, L, M, Task, refuse_gaps
from bittrue.tasks.values import Finding, GroundTruth, Subject

_TRIAL, _SHIFTED = 3, 200  # samples that may refute a reading at once, and that show a wrong offset


@contextmanager
def fitting(feeder: Feeder, outputs: Sequence[TensorInfo]) -> Iterator[None]:
    """Name the recipe and the outputs in an error that says why they do not go together."""
    try:
        yield
    except (MisfitError, UnreadError) as error:
        origin = feeder.recipe.task.origin if feeder.recipe and feeder.recipe.task else "the recipe"
        shapes = ", ".join(str(info.shape) for info in outputs[:12]) or "none"
        message = f"{origin} does not fit the model's outputs, {shapes}: {error}."
        if isinstance(error, MisfitError):
            raise BittrueError(message) from error
        way_out = (
            "No head reads such a model. `deploy`, `run` and `compare` take it, and judge its raw outputs."
        )
        raise UnreadError(f"{message} {way_out}") from error


@dataclass(frozen=True)
class PlacedTask(Task[A, L, M]):
    feeder: Feeder  # it knows where an image lies in the input

    kind: ClassVar[str]
    placed = True
    noticeable = 0.01

    @classmethod
    def of(cls, subject: Subject) -> Self | None:
        feeder = subject.dataset.feeder
        if not (feeder.recipe and (keys := feeder.recipe.task) and keys.kind == cls.kind):
            return None
        if feeder.recipe.function:
            raise BittrueError(
                f"{keys.origin}: answers cannot be placed on an image that a function has resized. "
                "Write its steps as the recipe's keys."
            )
        with fitting(feeder, subject.candidates):
            return cls.fitted(subject, keys, list(islice(subject.trial(), _TRIAL)))

    @classmethod
    @abstractmethod
    def fitted(cls, subject: Subject, keys: TaskKeys, trial: Sequence[Tensors]) -> Self:
        """Raises MisfitError. `trial` has the outputs of a few samples or none, which may only refute."""

    @abstractmethod
    def shifted(self, answer: A, by: int) -> A:
        """With each class's number raised."""

    @property
    def signature(self) -> str:
        """The feeder and the outputs would bring in the batch size."""
        return repr({key: value for key, value in vars(self).items() if key not in ("feeder", "outputs")})

    def check(self, truth: GroundTruth[L], skip: bool) -> None:
        """Only an image that cannot be read has no label, and reading it says why."""
        if any(label is not None for label in truth.labels):
            refuse_gaps(truth.dataset, truth.labels, skip=True)

    def image_id(self, truth: GroundTruth[L], row: int) -> object:
        """For COCO's results: the file's name, as a number if it is one."""
        stem = PurePosixPath(truth.dataset.entries[row].name).stem
        return int(stem) if stem.isdecimal() else stem

    def mislabelling(self, answers: Sequence[A], truth: GroundTruth[L]) -> Finding | None:
        pairs = [(a, label) for a, label in zip(answers, truth.labels, strict=True) if label is not None]
        pairs = pairs[:: -(-len(pairs) // _SHIFTED)]

        def score(shift: int) -> float:
            marks: list[Any] = [self.mark(self.shifted(answer, -shift), label) for answer, label in pairs]
            return self.measure(marks)[self.metric]

        now = score(0)
        value, shift = max((score(shift), shift) for shift in (1, -1, -truth.offset or 1))
        if not value > 2 * now + 0.02:
            return None
        cure = f"with --label-offset {truth.offset + shift}, {self.metric_name} would be about {value:.1%}"
        return Finding("label offset", f"The label offset looks wrong: {cure}.", value)
