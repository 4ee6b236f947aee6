"""How a text model wants its tokens padded and numbered: by the recipe, the config files, or the graph."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.data.recipe import Recipe, TextRecipe
from bittrue.engines.base import TensorInfo

Roles = dict[str, TensorInfo]


class UnknownError(BittrueError):
    """Nothing states or proves it, and so the recipe must."""


def _ask(what: str, line: str) -> UnknownError:
    return UnknownError(
        f"{what}. Keep the model's config files beside it, or give --preprocess a recipe with {line}."
    )


def stated(recipe: Recipe | None, facts: Facts) -> dict[str, Any]:
    """The files beside the model count for more than those beside the tokenizer, which may be borrowed."""
    tokenizer = TextRecipe.of(recipe).tokenizer
    return {**(tokenizer.stated if tokenizer else {}), **facts.get("text", {})}


@dataclass(frozen=True)
class Conventions:
    """Each is worked out when it is needed, so that nobody is asked for what does not matter."""

    roles: Roles
    recipe: TextRecipe
    stated: Mapping[str, Any]

    @property
    def prefix(self) -> str:
        return str(self.stated.get("prefix", "")) if self.recipe.prefix is None else self.recipe.prefix

    @property
    def pad(self) -> int:
        tokenizer, compared = self.recipe.tokenizer, self._uses("ids").get("compared", [])
        if (given := self.recipe.pad_token) is not None:
            if (found := self._id(given)) is None:
                raise BittrueError(
                    f"pad_token = {given!r} is no token of the tokenizer. Give one, or its id."
                )
            return found
        own = tokenizer.traits.pad if tokenizer else None
        named = [own, *(self._id(self.stated.get(key)) for key in ("pad_token", "pad_token_id"))]
        if pads := [pad for pad in named if pad is not None]:
            return next((pad for pad in pads if pad in compared), pads[0])
        # A graph that looks for an id which no text has is looking for the padding.
        sought = {pad for pad in compared if tokenizer and tokenizer.may_pad(pad)}
        usual = tokenizer.traits.usual_pads if tokenizer else ()
        if len(agreed := sought.intersection(usual) or sought.union(usual)) == 1:
            return int(agreed.pop())
        if "mask" in self.roles and (self._uses("ids").get("looked_up") or not (tokenizer or compared)):
            return min(usual, default=0)  # only the mask tells it from a token
        raise _ask("nothing says which token pads a text", 'pad_token = "<|endoftext|>", or its id')

    @property
    def stated_side(self) -> str | None:
        own = self.recipe.tokenizer.traits.side if self.recipe.tokenizer else None
        return self.recipe.padding_side or self.stated.get("padding_side") or own  # as transformers has it

    @property
    def pads_left(self) -> bool:
        if self.stated_side is None and self.stated.get("reads_last"):
            raise _ask(
                "the model reads its last position, and nothing says on which side a text is padded",
                'padding_side = "left" or "right"',
            )
        return self.stated_side == "left"

    @property
    def first_position(self) -> int:
        if self.recipe.first_position is not None:
            return self.recipe.first_position
        uses, first = self._uses("positions"), self.stated.get("first_position")
        if first or (uses and "rows" not in uses):  # with no learned table, no row is kept for padding
            return int(first or 0)
        pad, blank = self.pad, uses.get("blank", [])
        if pad and blank == [pad]:  # RoBERTa's table has a row for padding, which is never trained
            return pad + 1
        if first == 0 or (pad == 0 and not blank) or (uses and pad + self.length >= uses["rows"]):
            return 0
        raise _ask(
            f"nothing says which number {self.roles['positions'].name!r} starts from",
            f"first_position = 0, as for BERT and GPT-2, or {pad + 1}, as for RoBERTa and its relatives",
        )

    @property
    def length(self) -> int:
        return self.roles["ids"].shape[1]

    def _uses(self, role: str) -> Mapping[str, Any]:
        return dict(self.stated.get("inputs", {}).get(self.roles[role].name, {}))

    def _id(self, token: str | int | None) -> int | None:
        tokenizer = self.recipe.tokenizer
        return (tokenizer.id_of(token) if tokenizer else None) if isinstance(token, str) else token
