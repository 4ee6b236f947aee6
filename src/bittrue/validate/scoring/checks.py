"""Whether a dataset's labels fit a model's classes. `evaluate` asks before it runs anything."""

from collections.abc import Sequence

from bittrue.data import Dataset
from bittrue.data.dataset import SampleError
from bittrue.errors import BittrueError


def class_numbers(
    dataset: Dataset, classes: int, offset: int, required: bool, skip: bool
) -> Sequence[int | None]:
    """Each sample's class in the model: its label plus the offset.

    With `skip`, a raw file that has lost its end, and so its label, is left for the reader to report.
    """
    entries, names = dataset.entries, dataset.classes
    if all(entry.label is None for entry in entries):
        if required:
            raise BittrueError(
                f"{dataset.source} has no labels. Give --labels, or a --baseline to measure agreement with."
            )
        return [None] * len(entries)
    if skip:
        entries = [
            entry for row, entry in enumerate(entries) if entry.label is not None or _readable(dataset, row)
        ]
    for entry in entries:
        if entry.label is None:
            raise BittrueError(f"{entry.where} has no label, though other samples do. Give it one.")
        if isinstance(entry.label, str):
            raise BittrueError(
                f"{entry.place}: label {entry.label!r} is not a number. "
                "If it is a name, give --classes: the model's classes, one a line."
            )
    if names and len(names) + offset != classes:
        found = f"{dataset.source} has" if dataset.guessed_classes else "the list of classes has"
        way_out = "Give --classes with every class of the model, one a line in its order"
        if classes - len(names) == 1 and classes > 10:
            way_out += "; or if the model's first class is a background, pass --label-offset 1"
        raise BittrueError(f"{found} {len(names)} classes, but the model has {classes}. {way_out}.")

    labels = [entry.label for entry in entries if isinstance(entry.label, int)]
    low, high = min(labels), max(labels)
    for entry, label in zip(entries, labels, strict=True):
        if not 0 <= label + offset < classes:
            if high - low >= classes:
                way_out = "check that they are this model's"
            elif offset and low >= 0 and high < classes:
                way_out = "they fit without --label-offset"
            else:
                fitting = -low if low + offset < 0 else classes - 1 - high
                way_out = f"if they start at {-fitting}, pass --label-offset {fitting}"
            shifted = f" with offset {offset}" if offset else ""
            raise BittrueError(
                f"{entry.place or entry.where}: label {label}{shifted} is outside the model's "
                f"{classes} classes (0..{classes - 1}).\nLabels here run from {low} to {high}; {way_out}."
            )
    return [entry.label + offset if isinstance(entry.label, int) else None for entry in dataset.entries]


def _readable(dataset: Dataset, row: int) -> bool:
    try:
        dataset[row]
    except SampleError:
        return False
    return True
