"""Which input of a text model takes what, and filling them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.data.arrays import Array
from bittrue.data.recipe import ROLES, Recipe, TextRecipe
from bittrue.data.text.conventions import Conventions, Roles, UnknownError, stated
from bittrue.data.text.tokenizer import Tokens
from bittrue.engines.base import TensorInfo, Tensors

_NAMES = {
    "mask": re.compile(r"(?<!key_padding_)mask", re.I),  # PyTorch's key_padding_mask is 1 for padding
    "types": re.compile(r"type|segment", re.I),
    "positions": re.compile(r"position", re.I),
}


def roles_of(inputs: Sequence[TensorInfo], recipe: Recipe | None) -> Roles | None:
    """Each input by what it takes, if they are those of a text model. The ids are what no name explains."""
    names = TextRecipe.of(recipe).inputs or [_role(info.name) for info in inputs]
    roles = dict(zip(names, inputs, strict=False))
    if "ids" not in roles or not len(roles) == len(names) == len(inputs):
        return None
    ids = roles["ids"]
    fits = len(ids.shape) == 2 and ids.dtype.kind in "iu" and all(info.shape == ids.shape for info in inputs)
    return roles if fits else None


def required_roles(inputs: Sequence[TensorInfo], recipe: Recipe) -> Roles:
    if roles := roles_of(inputs, recipe):
        return roles
    listed = ", ".join(f"{info.name!r} {info.dtype} {info.shape}" for info in inputs)
    way_out = "Check the model and --preprocess"
    if len(inputs) > 1 and len({info.shape for info in inputs}) == 1:
        example = ", ".join(f'"{role}"' for role in ROLES[: len(inputs)])
        way_out = f"Say in the recipe what each takes, in this order, as in inputs = [{example}]"
    raise BittrueError(
        "a tokenizer gives integer ids of (batch, tokens), and perhaps a mask, token types and positions of "
        f"that shape, but the model's inputs are {listed}. {way_out}."
    )


def needed(
    texts: Sequence[str], inputs: Sequence[TensorInfo], recipe: Recipe, facts: Facts
) -> tuple[int, int]:
    """How many tokens a sample has, and how many the model takes."""
    rules = _conventions(required_roles(inputs, recipe), recipe, facts)
    return _tokens(texts, rules).needed, rules.length


def feeds_of(texts: Sequence[str], inputs: Sequence[TensorInfo], recipe: TextRecipe, facts: Facts) -> Tensors:
    """The padded inputs for a text or a pair. Raises ValueError for a fault of the text."""
    if recipe.tokenizer is None:
        raise no_tokenizer()
    rules = _conventions(required_roles(inputs, recipe), recipe, facts)
    ids, types, count = _tokens(texts, rules)
    if count > rules.length and not recipe.truncate:
        raise ValueError(
            f"the text has {count} tokens, and the model takes {rules.length}. Shorten it, compile for more, "
            "or give --preprocess a recipe with `truncate = true`"
        )
    if not count:
        raise ValueError("the text is empty, and this tokenizer adds no token of its own. Remove it")
    rows = {"ids": np.array([ids]), "types": np.array([types]), "mask": np.ones((1, len(ids)), bool)}
    return _filled(rows, rules, rules.pads_left)


def completed(
    found: dict[str, Array], inputs: Sequence[TensorInfo], recipe: Recipe | None, facts: Facts
) -> dict[str, Array]:
    """Arrays as any tokenizer writes them, under the model's names and at its length. Raises ValueError."""
    roles = roles_of(inputs, recipe)
    if not roles or all(i.name in found and found[i.name].shape[-1:] == i.shape[1:] for i in inputs):
        return found
    own, rules = {info.name: role for role, info in roles.items()}, _conventions(roles, recipe, facts)
    given = {own.get(name) or _role(name): array for name, array in found.items()}
    whole = len(given) == len(found) and len({x.shape for x in given.values()}) == 1
    if not whole or "ids" not in given or len(given["ids"].shape) != 2 or given["ids"].dtype.kind not in "iu":
        return found
    rows = {role: array[...] for role, array in given.items()}
    if not (_knows_pad(rules) or ("mask" in rows and "mask" in roles)) or not rows["ids"].size:
        return found
    if "mask" not in rows:
        rows["mask"] = _unpadded(rows["ids"], rules)
    counts = _span(rows["mask"] != 0).sum(axis=1)
    if len(long := np.flatnonzero(counts > rules.length)):
        raise ValueError(
            f"sample {long[0]} has {counts[long[0]]} tokens, and the model takes {rules.length}. "
            "Compile for more"
        )
    if len(pads := np.unique(rows["ids"][rows["mask"] == 0])) == 1:  # so their tokenizer has told it
        rules = replace(rules, stated={"pad_token_id": int(pads[0]), **rules.stated})
    padded_left = ((rows["mask"][:, 0] == 0) & (rows["mask"][:, -1] != 0)).any()
    return {**_filled(rows, rules, (rules.stated_side is None and padded_left) or rules.pads_left)}


def mask_of(
    feeds: Tensors, inputs: Sequence[TensorInfo], recipe: Recipe | None, facts: Facts
) -> NDArray[np.bool_] | None:
    """True where these feeds have a token, and false for padding. None if they are no text."""
    if not (roles := roles_of(inputs, recipe)):
        return None
    if "mask" in roles:
        return np.asarray(feeds[roles["mask"].name] != 0)
    rules = _conventions(roles, recipe, facts)
    return _unpadded(feeds[roles["ids"].name], rules) if _knows_pad(rules) else None


def no_tokenizer(source: str = "texts") -> BittrueError:
    return BittrueError(
        f"reading {source} needs a tokenizer, and the model carries none. Pass --preprocess with its "
        'tokenizer.json, or with a recipe that has tokenizer = "tokenizer.json".'
    )


def _role(name: str) -> str:
    return next((role for role, pattern in _NAMES.items() if pattern.search(name)), "ids")


def _conventions(roles: Roles, recipe: Recipe | None, facts: Facts) -> Conventions:
    return Conventions(roles, TextRecipe.of(recipe), stated(recipe, facts))


def _tokens(texts: Sequence[str], rules: Conventions) -> Tokens:
    assert rules.recipe.tokenizer
    texts = [rules.prefix + texts[0], *texts[1:]]
    texts = [text.lower() for text in texts] if rules.stated.get("lowercase") else texts
    return rules.recipe.tokenizer(texts, rules.length, rules.stated.get("truncation_side"))


def _knows_pad(rules: Conventions) -> bool:
    """Without a tokenizer, integers may be no text at all."""
    try:
        return bool(rules.recipe.tokenizer) and rules.pad >= 0
    except UnknownError:
        return False


def _unpadded(ids: NDArray[Any], rules: Conventions) -> NDArray[np.bool_]:
    """The mask that the ids show. The token that pads may also open or close each text, as in CLIP."""
    assert rules.recipe.tokenizer
    step, added = -1 if rules.stated_side == "left" else 1, rules.recipe.tokenizer.traits.added
    counts = np.logical_or.accumulate(ids[:, ::-step] != rules.pad, axis=1).sum(axis=1, keepdims=True)
    counts += added[::-step][:1] == (rules.pad,)
    return np.asarray(np.arange(ids.shape[1])[::step] < counts)


def _span(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """From each row's first token to its last."""
    onward = np.logical_or.accumulate
    return np.asarray(onward(mask, axis=1) & onward(mask[:, ::-1], axis=1)[:, ::-1])


def _filled(rows: Mapping[str, NDArray[Any]], rules: Conventions, left: bool) -> Tensors:
    """The rows without their own padding, and with the model's."""
    feeds, taken = {}, _span(rows["mask"] != 0)
    places = np.arange(rules.length)[:: -1 if left else 1] < taken.sum(axis=1, keepdims=True)
    for role, info in rules.roles.items():
        values = np.full(places.shape, rules.pad if role == "ids" else 0, np.int64)
        if role in rows:
            values[places] = rows[role][taken]
        elif role == "positions":  # padding has the number before the first, if there is one
            first = rules.first_position
            values = np.maximum(places.cumsum(axis=1) * places + first - 1, 0)
        feeds[info.name] = values.astype(info.dtype)
        if not np.array_equal(feeds[info.name], values):
            raise BittrueError(
                f"input {info.name!r} is {info.dtype}, which cannot hold {values.max()}. "
                "Check that the tokenizer is this model's."
            )
    return feeds
