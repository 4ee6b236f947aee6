"""What a text model's outputs are. For embeddings, the two texts of a pair are two samples, and else one."""

import re
from collections.abc import Sequence

from bittrue.core.facts import Facts
from bittrue.data.dataset import Dataset
from bittrue.data.recipe import Recipe, TextRecipe
from bittrue.data.text.conventions import Conventions, stated
from bittrue.data.text.inputs import required_roles, roles_of
from bittrue.engines.base import TensorInfo

_SCORES = re.compile(r"logit|score|prob|class|label", re.I)
_SENTENCE = re.compile(r"embed", re.I)
_VECTORS = re.compile(r"embed|hidden|pool", re.I)
_WIDE, _ROUND = 64, 32  # an embedding's usual width is at least the first, and a multiple of the second


def embedding_among(
    outputs: Sequence[TensorInfo], inputs: Sequence[TensorInfo], recipe: Recipe | None, facts: Facts
) -> TensorInfo | None:
    """The output to embed with: a sentence's own vector, or else a row for each token, or any vector."""
    keys, roles = recipe and recipe.task, roles_of(inputs, recipe)
    tokenized = bool(TextRecipe.of(recipe).tokenizer)
    if not roles or not (tokenized or keys or "mask" in roles) or (keys and keys.kind != "embed"):
        return None
    floats = [info for info in outputs if info.dtype.kind not in "biu"]
    if not keys:
        if any(_SCORES.search(info.name) for info in outputs):
            return None
        known = stated(recipe, facts)
        by_shape, pools = tokenized and not known.get("classifier"), "pooling" in known
        floats = [
            t
            for t in floats
            if _VECTORS.search(t.name) or (by_shape and (_is_wide(t) or (pools and len(t.shape) == 3)))
        ]
    rows = [info for info in floats if len(info.shape) == 3 and info.shape[1] == roles["ids"].shape[1]]
    vectors = [info for info in floats if len(info.shape) == 2]
    named = [info for info in vectors if _SENTENCE.search(info.name)]
    pooling = keys.pooling if keys else None
    choices = (
        [*named, *rows, *vectors] if pooling is None else [*named, *vectors] if pooling == "none" else rows
    )
    return next(iter(choices), None)


def pooling_fault(inputs: Sequence[TensorInfo], recipe: Recipe | None, facts: Facts) -> str | None:
    """Why pooling the model's tokens would not give the embeddings that its makers meant."""
    known, recipe = stated(recipe, facts), TextRecipe.of(recipe)
    rules = Conventions(required_roles(inputs, recipe), recipe, known)
    if "lacking" in known:
        return str(known["lacking"])
    if rules.prefix and known.get("pools_prefix") is False:
        return "the model leaves the prefix out of its pooling (include_prompt), which bittrue cannot"
    if "pooling" not in known and (known.get("decoder") or rules.stated_side == "left"):
        return "the model is a decoder or pads on the left, and nothing states how it pools its tokens"
    return None


def implies_ranking(dataset: Dataset) -> bool:
    """Whether a model's one number is a text's score, and not that of one class of two."""
    recipe, written = dataset.feeder.recipe, dataset.written
    if not (TextRecipe.of(recipe).tokenizer and roles_of(dataset.feeder.inputs, recipe)):
        return False
    two_classes = (
        0 < len({entry.label for entry in written.entries} - {None}) <= 2 or written.labels is not None
    )
    return len(dataset.entries[0].texts) == 2 or not two_classes


def _is_wide(info: TensorInfo) -> bool:
    return len(info.shape) > 1 and info.shape[-1] >= _WIDE and not info.shape[-1] % _ROUND
