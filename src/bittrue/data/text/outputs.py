"""Whether a text model gives embeddings. If so, the two texts of a pair are two samples, and else one."""

import re
from collections.abc import Sequence

from bittrue.core.facts import Facts
from bittrue.data.recipe import Recipe
from bittrue.data.text.conventions import stated
from bittrue.data.text.inputs import roles_of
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
    tokenized = bool(recipe and recipe.tokenizer)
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


def _is_wide(info: TensorInfo) -> bool:
    return len(info.shape) > 1 and info.shape[-1] >= _WIDE and not info.shape[-1] % _ROUND
