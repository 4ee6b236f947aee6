"""A `tokenizer.json`, which a recipe carries within itself so that a model never loses or mistakes it."""

import base64
import functools
import hashlib
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.hub import GZIP, PACKED, packed, stated_about_text
from bittrue.data.tables import MAX_TEXT_BYTES, read_text

MAX_CHARACTERS = 100_000  # of one text
_PADS = ("[PAD]", "<pad>", "<PAD>", "<|pad|>", "<|padding|>")


class Tokens(NamedTuple):
    ids: list[int]
    types: list[int]
    needed: int  # how many there were before any was cut


class Traits(NamedTuple):
    """What the file itself says."""

    pad: int | None
    side: str | None  # that it pads on
    cuts: str | None  # the side that it cuts
    usual_pads: tuple[int, ...]  # the tokens that are named like padding
    added: tuple[int, ...]  # those that it adds to every text


@dataclass(frozen=True, repr=False)
class Tokenizer:
    """The file's own lengths and dropout are never applied: the model's input decides."""

    packed: str  # as a data URL
    origin: str = field(default="the model's tokenizer", compare=False)
    stated: Mapping[str, Any] = field(default_factory=dict, compare=False)  # by the config files beside it

    @classmethod
    def read(cls, path: StrPath) -> Self:
        tokenizer = cls(packed(read_text(path)), str(path))
        _load(tokenizer)
        return replace(tokenizer, stated=stated_about_text(Path(path).absolute().parent))

    def __repr__(self) -> str:
        return f"Tokenizer({hashlib.sha256(self.text.encode()).hexdigest()[:16]})"

    @property
    def text(self) -> str:
        """The file's content."""
        stream = zlib.decompressobj(GZIP)
        try:
            content = stream.decompress(base64.b64decode(self.packed.removeprefix(PACKED)), MAX_TEXT_BYTES)
            if not stream.eof:
                raise ValueError("it is cut short, or too large")
            return content.decode()
        except (ValueError, zlib.error) as error:
            raise BittrueError(f"{self.origin} is damaged: {error}. Name a tokenizer.json.") from error

    @property
    def vocabulary(self) -> dict[str, int]:
        return dict(_load(self)[0].get_vocab(with_added_tokens=False))

    @property
    def size(self) -> int:
        """With the tokens that were added to its vocabulary."""
        return int(_load(self)[0].get_vocab_size())

    @property
    def traits(self) -> Traits:
        return _load(self)[1]

    def id_of(self, token: str) -> int | None:
        found: int | None = _load(self)[0].token_to_id(token)
        return found

    def may_pad(self, number: int) -> bool:
        """Whether the id is of no token, or of a special one that no text gets."""
        token = _load(self)[0].id_to_token(number)
        special = token and re.fullmatch(r"<.+>|\[.+\]", token) and not re.search("mask|unk", token, re.I)
        return token is None or (bool(special) and number not in self.traits.added)

    def __call__(self, texts: Sequence[str], length: int, cuts: str | None = None) -> Tokens:
        """Of a text or a pair. What does not fit is cut from the longer; special tokens stay."""
        for text in texts:
            if len(text) > MAX_CHARACTERS:
                raise ValueError(f"the text is over the limit of {MAX_CHARACTERS:,} characters. Split it")
        library = _load(self)[0]
        try:
            "".join(texts).encode()  # refuses half a surrogate pair, which older versions let through
            found = library.encode(*texts)
        except Exception as error:  # it raises no class of its own
            raise ValueError(f"the tokenizer cannot read the text ({error}). Check its characters") from error
        ids, types = found.ids, found.type_ids
        if len(ids) <= length:
            return Tokens(ids, types, len(ids))
        owners = found.sequence_ids
        sides = [[at for at, owner in enumerate(owners) if owner == side] for side in (0, 1)]
        step = -1 if (cuts or self.traits.cuts) == "left" else 1
        shorter, longer = (side[::step] for side in sorted(sides, key=len))
        room = length - owners.count(None)
        if room < len(texts):
            raise BittrueError(
                f"the model takes {length} tokens, and the tokenizer adds {length - room} of its own to a "
                "text. Compile it for more."
            )
        kept = min(len(shorter), room // 2)
        cut = {*shorter[kept:], *longer[room - kept :]}
        places = [at for at in range(len(ids)) if at not in cut]
        return Tokens([ids[at] for at in places], [types[at] for at in places], len(ids))


def abridged(recipe: str) -> str:
    """A recipe's TOML for people to read, with a digest in place of the tokenizer."""
    return re.sub(f"{PACKED}[A-Za-z0-9+/=]+", lambda match: repr(Tokenizer(match[0])), recipe)


@functools.lru_cache(maxsize=4)
def _load(tokenizer: Tokenizer) -> tuple[Any, Traits]:
    """The library's tokenizer, and what was taken out of it."""
    try:
        import tokenizers
    except ImportError as error:
        raise BittrueError("texts need the tokenizers library. Install bittrue's `text` extra.") from error
    text = tokenizer.text
    try:
        library = tokenizers.Tokenizer.from_str(text)
    except Exception as error:  # it raises no class of its own
        raise BittrueError(
            f"{tokenizer.origin}: not a tokenizer.json ({error}). Name the file of that name which came with "
            "the model; vocab.txt and tokenizer_config.json will not do."
        ) from error
    padding, truncation = library.padding or {}, library.truncation or {}
    library.no_padding()
    library.no_truncation()
    if getattr(library.model, "dropout", None):
        library.model.dropout = None
    usual = tuple(pad for pad in map(library.token_to_id, _PADS) if pad is not None)
    pad = padding.get("pad_id")
    if pad == 0 and library.id_to_token(0) != padding["pad_token"]:  # the library's default, and no choice
        pad = library.token_to_id(padding["pad_token"])
    added = tuple(library.encode("").ids)
    return library, Traits(pad, padding.get("direction"), truncation.get("direction"), usual, added)
