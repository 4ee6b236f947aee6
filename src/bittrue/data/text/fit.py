"""Whether a tokenizer is the model's own. With another, every answer is wrong and nothing else shows it."""

from collections.abc import Mapping, Sequence

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.core.stated import origin_of
from bittrue.data.dataset import Dataset
from bittrue.data.recipe import Recipe, TextRecipe
from bittrue.data.text.inputs import required_roles
from bittrue.engines.base import TensorInfo

_SPARE, _ROUNDED = 0.03, 1024  # a table's rows are often rounded up: by a share, or by so many at most


def uses_stated_tokenizer(dataset: Dataset) -> bool:
    return dataset.adds_padding and origin_of(dataset.feeder.facts) is not None


def check_tokenizer(
    recipe: Recipe | None,
    inputs: Sequence[TensorInfo],
    tables: Mapping[str, int],
    carried: str | None = None,
    facts: Facts | None = None,
) -> list[str]:
    """Raises if it cannot be, and returns any warning. `carried` is the model's own recipe."""
    if not isinstance(recipe, TextRecipe) or (tokenizer := recipe.tokenizer) is None:
        return []
    ids, way_out = required_roles(inputs, recipe)["ids"], "Use the tokenizer.json that came with the model"
    # One that only lay beside the model may be another's.
    own = (
        TextRecipe.of(Recipe.from_toml(carried)).tokenizer if carried and not origin_of(facts or {}) else None
    )
    if own and own != tokenizer and own.vocabulary != tokenizer.vocabulary:
        raise BittrueError(
            f"{tokenizer.origin} has another vocabulary than the tokenizer that the model was built with. "
            "Leave it out: the model carries its own."
        )
    # An artifact lists no tables, but its facts have their sizes.
    proved = (facts or {}).get("text", {}).get("inputs", {}).get(ids.name, {}) if own is None else {}
    if (rows := tables.get(ids.name, proved.get("rows"))) is None:
        return []
    size = max(tokenizer.vocabulary.values(), default=0) + 1
    sizes = f"{tokenizer.origin} has {size:,} tokens, but the model's table for {ids.name!r} has {rows:,}"
    if size > rows:
        raise BittrueError(f"{sizes}. {way_out}.")
    known = rows in (recipe.vocab_size, tokenizer.stated.get("vocab_size")) or tokenizer == own
    if known or tokenizer.size >= rows * (1 - _SPARE):
        return []
    warning = (
        f"{sizes}, so it may be another model's. {way_out}; if this is it, set vocab_size = {rows} in a "
        "recipe."
    )
    if rows - tokenizer.size > _ROUNDED:
        raise BittrueError(warning)
    return [warning]
