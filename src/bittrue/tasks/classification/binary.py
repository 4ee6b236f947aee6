"""The task of a model that tells two classes apart by one score."""

import math
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.data import Dataset
from bittrue.data.labels import as_classes
from bittrue.tasks.classification.ranking import Ranking
from bittrue.tasks.classification.task import Classification
from bittrue.tasks.names import given_names, stated_names
from bittrue.tasks.proofs import MisfitError, Proof, UnreadError, check_probabilities, values_of
from bittrue.tasks.values import Inference, Subject

_WAY_OUT = 'Give a recipe whose [task] has kind = "classify", and values = "logits" or "probabilities"'


@dataclass(frozen=True)
class Binary(Classification):
    """The score is class 1's. It wins above 0.5 if it is a probability, and above 0 if it is a logit."""

    logit: bool = False

    needs = "one float score for two classes"

    @classmethod
    def of(cls, subject: Subject) -> Self | None:
        found = [t for t in subject.candidates if math.prod(t.shape) == 1 and t.dtype.kind not in "biu"]
        if len(found) != 1 or (len(subject.outputs) > 1 and subject.chosen is None):
            return None
        dataset, name = subject.dataset, found[0].name
        keys, proof = (
            dataset.feeder.recipe and dataset.feeder.recipe.task,
            Proof.of(dataset.feeder.facts, name),
        )
        declared = bool(keys and keys.kind == "classify")
        if not declared and not _allows_two_classes(dataset):
            return None
        labelled = _is_labelled(dataset, folders=not subject.unaided)
        named = len(given_names(dataset) or stated_names(dataset, 2)) == 2
        if not (declared or labelled or named or values_of([], name) or proof.whole == "probability"):
            if subject.chosen is None and len(subject.outputs) == 1:
                raise UnreadError(
                    f"nothing says that the one number {name!r} is a class's score, so it is a regression's. "
                    f"Check it with `run` and `compare`. Or if it is a classifier's: {_WAY_OUT}."
                )
            return None
        if (values := (keys and keys.values) or values_of([proof.whole], name)) is None:
            error = BittrueError if declared or (labelled and not subject.unaided) else UnreadError
            raise error(f"nothing says whether {name!r} is a logit or a probability. {_WAY_OUT}.")
        return cls((found[0],), values == "logits")

    @property
    def classes(self) -> int:
        return 2

    @property
    def signature(self) -> str:
        return repr(self)

    def scores(self, inference: Inference) -> NDArray[Any]:
        score = super().scores(inference).item()
        return np.array([0 if self.logit else 1 - score, score])

    def decode(self, inference: Inference) -> Ranking:
        try:
            if not self.logit:
                check_probabilities(super().scores(inference), _WAY_OUT)
        except MisfitError as error:
            raise BittrueError(f"in the output {self.outputs[0].name!r}, {error}.") from error
        return super().decode(inference)


def _is_labelled(dataset: Dataset, *, folders: bool) -> bool:
    """Whether the user has given classes to score by. In calibration, folders may only group the samples."""
    entries = dataset.written.entries
    return dataset.written.labels is not None or any(
        entry.label is not None and (folders or entry.place or not entry.path) for entry in entries
    )


def _allows_two_classes(dataset: Dataset) -> bool:
    """Labels that are measurements refute a classifier. Classes count from 0 or from 1."""
    labels = {entry.label for entry in as_classes(dataset).entries} - {None}
    return len(labels) <= 2 and all(
        label in (0, 1, 2) or not re.fullmatch(r"[-+0-9.e]+", str(label)) for label in labels
    )
