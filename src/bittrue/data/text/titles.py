"""What people call the columns of a table of texts."""

import re
from collections.abc import Iterable

_TEXT = re.compile(
    r"(input|review|comment|tweet|full)?(text|sent(ence)?|s|question|seq(uence)?)([12ab]|pair|left|right)?|"
    r"texts|sentences|input|review|comment|tweet|message|utterance|phrase|content|body|"
    r"query|premise|anchor|passage|doc(ument)?|hypothesis|answer|context|paragraph"
)
_FIRST = re.compile(r"query|question|premise|anchor|.*(1|a|left)")
_SECOND = re.compile(r"passage|doc(ument)?|hypothesis|answer|context|paragraph|.*(2|b|right|pair)")
_NOTE = re.compile(r"(comment|note|remark|explanation|annotation|source|author|url|date|time(stamp)?)s?")
_LABELS = [
    re.compile(pattern)
    for pattern in (
        r"(true|gold)?labels?(id|index)?",
        r"(true|gold)?(class|target)(e?s)?(id|index)?",
        r"(gold|similarity|relatedness|relevance)?score|similarity|relevance|isduplicate",
        r"(label|class)(name|text)|sentiment|category|intent|topic|emotion|polarity|rating|stars|y",
    )
]
_ID = re.compile(r"|unnamed0|no|nr|row|index|idx|.*id[12]?")


def _key(title: str) -> str:
    return re.sub(r"[\W_]+", "", title.casefold())


def is_text_title(title: str) -> bool:
    return _key(title) != "s" and bool(_TEXT.fullmatch(_key(title)))


def count_known(titles: Iterable[str]) -> int:
    return sum(is_text_title(title) or label_rank(title) is not None for title in titles)


def is_id_title(title: str) -> bool:
    return bool(_ID.fullmatch(_key(title)))


def comes_first(title: str) -> bool:
    """Of the two texts of a pair."""
    return bool(_FIRST.fullmatch(_key(title)))


def is_note_title(title: str) -> bool:
    """Of what people write about a sample."""
    return bool(_NOTE.fullmatch(_key(title)))


def comes_second(title: str) -> bool:
    return bool(_SECOND.fullmatch(_key(title)))


def label_rank(title: str) -> int | None:
    """Of several columns that may hold the label, that of the lowest rank does."""
    return next((rank for rank, pattern in enumerate(_LABELS) if pattern.fullmatch(_key(title))), None)
