"""What detection and segmentation share: answers located in the image, and a recipe that names the task."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePosixPath
from typing import Any, ClassVar, Self

from bittrue.core.errors import BittrueError
from bittrue.data.feeder import Feeder
from bittrue.data.task_keys import TaskKeys
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.tasks.class_names import given_names, stated_names
from bittrue.tasks.output_facts import MismatchError, NoTaskError
from bittrue.tasks.presenter import Alternative, Finding, Presenter, T
from bittrue.tasks.task import A, GroundTruth, L, ModelInfo, S, Task

_LETTERBOXES = {False: "false", True: "true", "top-left": '"top-left"'}
_CHECKED_SAMPLES, _OFFSET_SAMPLES = 3, 200  # that check the outputs' format, and that try other offsets


@contextmanager
def naming_recipe(feeder: Feeder, outputs: Sequence[TensorInfo]) -> Iterator[None]:
    """Name the recipe and the outputs in an error that says why they do not go together."""
    try:
        yield
    except (MismatchError, NoTaskError) as error:
        keys = feeder.image_recipe.task or TaskKeys("detect")
        shapes = ", ".join(str(info.shape) for info in outputs[:12]) or "none"
        message = f"{keys.origin} does not fit the model's outputs, {shapes}: {error}."
        if isinstance(error, MismatchError):
            # A model that was cut or edited keeps its metadata, and that is no fault of the user's.
            raise (NoTaskError if keys.stated else BittrueError)(message) from error
        raise NoTaskError(
            f"{message} With no task, `deploy`, `run` and `compare` judge its raw outputs."
        ) from error


@dataclass(frozen=True)
class SpatialTask(Task[A, L, S]):
    feeder: Feeder = field(repr=False)  # it knows where an image lies in the input

    kind: ClassVar[str]  # in the recipe's [task]
    needs = 'a recipe whose [task] has a kind, such as "detect" or "segment"'

    @classmethod
    def of(cls, model: ModelInfo) -> Self | None:
        dataset, keys = model.dataset, model.keys
        if not (keys and keys.kind == cls.kind):
            return None
        if dataset.feeder.image_recipe.function:
            raise BittrueError(
                f"{keys.origin}: answers cannot be placed on an image that a function has resized. "
                "Write its steps as the recipe's keys."
            )
        named = len(given_names(dataset) or stated_names(dataset, None))
        with naming_recipe(dataset.feeder, model.candidates):
            return cls.from_keys(model, keys, named, list(islice(model.sample_outputs(), _CHECKED_SAMPLES)))

    @classmethod
    @abstractmethod
    def from_keys(cls, model: ModelInfo, keys: TaskKeys, named: int, samples: Sequence[Tensors]) -> Self:
        """`named` classes have names. The outputs of the `samples` can refute a format, but choose none."""

    def check_labels(self, ground_truth: GroundTruth[L], skip: bool) -> None:
        """Only an image that cannot be read has no label, and reading it says why."""
        super().check_labels(ground_truth, skip=True)


class SpatialPresenter(Presenter[T]):
    """Its answers have `shifted(by)`, which adds to each class's number."""

    noticeable, side_by_side = 0.01, True

    def class_name(self, number: int) -> str:
        names = self.ground_truth.dataset.classes
        return (names[number] if 0 <= number < len(names) else "") or str(number)

    def image_id(self, row: int) -> object:
        """For COCO's results: the file's name, as a number if it is one."""
        stem = PurePosixPath(self.ground_truth.dataset.entries[row].name).stem
        return int(stem) if stem.isdecimal() else stem

    def agreement(self, distances: Sequence[float]) -> str:
        return f"The answers agree with the baseline's to {1 - sum(distances) / len(distances):.1%}"

    def alternatives(self) -> Iterator[Alternative]:
        """Where the image lies in the input."""
        task: Any = self.task
        recipe = task.feeder.image_recipe
        plain = replace(recipe, resize=None, crop=None, crop_fraction=None)
        sized = [key for key in ("resize", "crop", "crop_fraction") if getattr(recipe, key)]
        for letterbox, text in _LETTERBOXES.items():
            if letterbox != recipe.letterbox or recipe.crop or recipe.crop_fraction:
                advice = f"The letterbox looks wrong. Set letterbox = {text} in the recipe"
                advice += f", and remove {' and '.join(sized)}" if sized else ""
                feeder = replace(task.feeder, recipe=replace(plain, letterbox=letterbox))
                yield Alternative("letterbox", advice, feeder, replace(task, feeder=feeder))

    def label_offset(self, answers: Sequence[Any]) -> Finding | None:
        task, offset, pairs = self.task, self.ground_truth.offset, self.ground_truth.paired_with(answers)
        pairs = pairs[:: -(-len(pairs) // _OFFSET_SAMPLES)]

        def shifted(by: int) -> float:
            return task.aggregate([task.score(answer.shifted(-by), label) for answer, label in pairs]).value

        value, shift = max((shifted(by), by) for by in (1, -1, -offset or 1))
        if not value > 2 * shifted(0) + 0.02:
            return None
        fix = f"with --label-offset {offset + shift}, {task.metric_name} would be about {value:.1%}"
        return Finding("label offset", f"The label offset looks wrong: {fix}.", value)
