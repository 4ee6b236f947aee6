"""Which input of a text model takes what, and filling them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bittrue.data.arrays import Array
from bittrue.data.language.padding import Mask
from bittrue.data.recipe import ROLES, Recipe
from bittrue.engines.base import TensorInfo, Tensors
from bittrue.errors import BittrueError

Roles = dict[str, TensorInfo]

_NAMES = {
    "mask": re.compile(r"(?<!key_padding_)mask", re.I),  # PyTorch's key_padding_mask is 1 for padding
    "types": re.compile(r"type|segment", re.I),
    "positions": re.compile(r"position", re.I),
}


def roles_of(inputs: Sequence[TensorInfo], recipe: Recipe | None) -> Roles | None:
    """Each input by what it takes, if they are those of a text model. The ids are what no name explains."""
    names = recipe.inputs if recipe and recipe.inputs else [_role(info.name) for info in inputs]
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


def needed(texts: Sequence[str], inputs: Sequence[TensorInfo], recipe: Recipe) -> tuple[int, int]:
    """How many tokens a sample has, and how many the model takes."""
    assert recipe.tokenizer
    length = required_roles(inputs, recipe)["ids"].shape[1]
    return recipe.tokenizer(_prefixed(texts, recipe), length).needed, length


def feeds_of(texts: Sequence[str], inputs: Sequence[TensorInfo], recipe: Recipe | None) -> Tensors:
    """The inputs for a text or a pair, padded at the end. Raises ValueError for a fault of the text."""
    if recipe is None or recipe.tokenizer is None:
        raise no_tokenizer()
    roles = required_roles(inputs, recipe)
    length = roles["ids"].shape[1]
    ids, types, count = recipe.tokenizer(_prefixed(texts, recipe), length)
    if count > length and not recipe.truncate:
        raise ValueError(
            f"the text has {count} tokens, and the model takes {length}. Shorten it, compile for more, or "
            "remove `truncate = false` from the recipe"
        )
    if not count:
        raise ValueError("the text is empty, and this tokenizer adds no token of its own. Remove it")
    rows = {"ids": np.array([ids]), "types": np.array([types]), "mask": np.ones((1, len(ids)), bool)}
    return _filled(rows, roles, recipe.tokenizer.pad)


def completed(
    found: dict[str, Array], inputs: Sequence[TensorInfo], recipe: Recipe | None
) -> dict[str, Array]:
    """Arrays as any tokenizer writes them, under the model's names and at its length. Raises ValueError."""
    roles = roles_of(inputs, recipe)
    if not roles or all(i.name in found and found[i.name].shape[-1:] == i.shape[1:] for i in inputs):
        return found
    own, pad = {info.name: role for role, info in roles.items()}, _pad(recipe)
    given = {own.get(name) or _role(name): array for name, array in found.items()}
    whole = len(given) == len(found) and len({x.shape for x in given.values()}) == 1
    if not whole or "ids" not in given or len(given["ids"].shape) != 2 or given["ids"].dtype.kind not in "iu":
        return found
    rows, length = {role: array[...] for role, array in given.items()}, roles["ids"].shape[1]
    if pad is None and not ("mask" in rows and "mask" in roles):
        return found
    mask = rows.setdefault("mask", _before_padding(rows["ids"], pad or 0))
    if len(long := np.flatnonzero(mask[:, length:].any(axis=1))):
        count = np.flatnonzero(mask[long[0]])[-1] + 1
        raise ValueError(
            f"sample {long[0]} has {count} tokens, and the model takes {length}. Compile for more"
        )
    return {**_filled({role: x[:, :length] for role, x in rows.items()}, roles, pad or 0)}


def mask_of(feeds: Tensors, inputs: Sequence[TensorInfo], recipe: Recipe | None) -> Mask | None:
    """True where these feeds have a token, and false for padding. None if they are no text."""
    roles = roles_of(inputs, recipe) or {}
    if "mask" in roles:
        return np.asarray(feeds[roles["mask"].name] != 0)
    pad = _pad(recipe) if roles else None
    return None if pad is None else _before_padding(feeds[roles["ids"].name], pad)


def no_tokenizer(source: str = "texts") -> BittrueError:
    return BittrueError(
        f"reading {source} needs a tokenizer, and the model carries none. Pass --preprocess with its "
        'tokenizer.json, or with a recipe that has tokenizer = "tokenizer.json".'
    )


def _role(name: str) -> str:
    return next((role for role, pattern in _NAMES.items() if pattern.search(name)), "ids")


def _prefixed(texts: Sequence[str], recipe: Recipe) -> list[str]:
    return [recipe.prefix + texts[0], *texts[1:]]


def _pad(recipe: Recipe | None) -> int | None:
    return recipe.tokenizer.pad if recipe and recipe.tokenizer else None


def _before_padding(ids: NDArray[Any], pad: int) -> Mask:
    return np.logical_or.accumulate(ids[:, ::-1] != pad, axis=1)[:, ::-1]


def _filled(rows: Mapping[str, NDArray[Any]], roles: Roles, pad: int) -> Tensors:
    feeds, (count, used) = {}, rows["ids"].shape
    for role, info in roles.items():
        values = np.full((count, info.shape[1]), pad if role == "ids" else 0, np.int64)
        values[:, :used] = rows.get(role, np.arange(used) if role == "positions" else 0)
        feeds[info.name] = values.astype(info.dtype)
        if not np.array_equal(feeds[info.name], values):
            raise BittrueError(
                f"input {info.name!r} is {info.dtype}, which cannot hold {values.max()}. "
                "Check that the tokenizer is this model's."
            )
    return feeds
