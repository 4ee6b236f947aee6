"""The task of a model that tells two classes apart by one score."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bittrue.data.labels import as_classes
from bittrue.tasks.classification.task import Classification
from bittrue.tasks.values import Inference, Subject

_SLACK = 0.02  # rounding can take a probability this far outside 0..1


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
        labels = {entry.label for entry in as_classes(subject.dataset).entries} - {None}
        if len(labels) > 2:
            return None
        values = (outputs[found[0].name].item() for outputs in subject.trial())
        logit = any(abs(value - 0.5) > 0.5 + _SLACK for value in values)
        return None if logit and not labels else cls((found[0],), logit)  # it may be any measurement

    @property
    def classes(self) -> int:
        return 2

    @property
    def signature(self) -> str:
        return repr(self)

    def scores(self, inference: Inference) -> NDArray[Any]:
        score = super().scores(inference).item()
        return np.array([0 if self.logit else 1 - score, score])
