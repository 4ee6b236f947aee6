"""Classifiers: one class for each sample, scored by top-1 and top-5."""

from bittrue.tasks.classification.binary import Binary
from bittrue.tasks.classification.ranking import Ranking, rank
from bittrue.tasks.classification.task import Classification, is_scores

__all__ = ["Binary", "Classification", "Ranking", "is_scores", "rank"]
