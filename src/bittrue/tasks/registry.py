"""The tasks that bittrue knows."""

from collections.abc import Sequence
from typing import Any

from bittrue.data import Dataset
from bittrue.engines.base import TensorInfo
from bittrue.tasks.classification import Binary, Classification
from bittrue.tasks.detection import Detection
from bittrue.tasks.language import Embedding, Relevance
from bittrue.tasks.proofs import UnreadError
from bittrue.tasks.segmentation import Segmentation
from bittrue.tasks.task import Task
from bittrue.tasks.values import Subject

AnyTask = Task[Any, Any, Any]

TASKS: list[type[AnyTask]] = [Detection, Segmentation, Embedding, Relevance, Classification, Binary]


def find_task(subject: Subject, *, needed: bool = False) -> AnyTask | None:
    """The first task that reads the model's outputs. If one is `needed`, an error may say why none does."""
    try:
        return next(filter(None, (kind.of(subject) for kind in TASKS)), None)
    except UnreadError:
        if needed:
            raise
        return None


def vetted(dataset: Dataset, outputs: Sequence[TensorInfo], offset: int = 0) -> Dataset:
    """For work that needs no labels: the dataset, unless the task finds a fault in those that it has."""
    recipe = dataset.feeder.recipe
    if recipe and (recipe.task or recipe.tokenizer):  # its labels are read only to be scored
        return dataset
    given = dataset.written.labels is not None or any(entry.label is not None for entry in dataset.entries)
    named = dataset.written.classes is not None
    if (given or named) and (task := find_task(Subject(outputs, dataset, trial=tuple, unaided=True))):
        task.read_labels(dataset, 0)
        if named:  # the artifact will keep them
            task.read_names(dataset, offset)
    return dataset


def needs() -> str:
    """For a message about a model that has no task."""
    return ", or ".join(kind.needs for kind in sorted(TASKS, key=lambda kind: kind.placed))
