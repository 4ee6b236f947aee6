"""A dataset for the same model at smaller sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, TypeVar

import numpy as np

from bittrue.data.dataset import Dataset
from bittrue.data.feeder import Feeder, Stored
from bittrue.engines.base import TensorInfo, Tensors

D = TypeVar("D", bound=Dataset)


@dataclass(frozen=True, kw_only=True)
class _Cutting(Feeder):
    greatest: Feeder

    def __call__(self, stored: Stored) -> Tensors:
        if stored.texts:  # a shorter text still ends in its special tokens, and may be padded on the left
            return super().__call__(stored)
        feeds = self.greatest(stored)
        return {i.name: np.array(feeds[i.name][tuple(map(slice, self.shape(i)))]) for i in self.inputs}


def resized(dataset: D, inputs: Sequence[TensorInfo]) -> D:
    """Each sample keeps the start of every axis that has shrunk."""
    own: dict[str, Any] = {field.name: getattr(dataset.feeder, field.name) for field in fields(Feeder)}
    own["inputs"] = tuple(inputs)
    if (recipe := dataset.feeder.text_recipe).tokenizer:
        own["recipe"] = replace(recipe, truncate=True)
    return replace(dataset, feeder=_Cutting(**own, greatest=dataset.feeder))
