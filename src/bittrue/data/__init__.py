"""Datasets and preprocessing: from the files people have to the tensors a model takes."""

from bittrue.data.dataset import Dataset, Sample
from bittrue.data.recipe import PRESETS, Recipe, RecipeLike
from bittrue.data.sources import Data, open_dataset, open_samples

__all__ = [
    "PRESETS",
    "Data",
    "Dataset",
    "Recipe",
    "RecipeLike",
    "Sample",
    "open_dataset",
    "open_samples",
]
