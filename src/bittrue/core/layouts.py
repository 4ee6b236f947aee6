"""Where a model's tensors have their samples and their tokens: the section `axes` of its facts.

A layout lists the factors of a tensor's size from the outermost, so it holds at any batch and length and
after any Reshape. "b 12 t t" is attention's scores, and "t b 384" is a sequence-first model's rows.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence

from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts

SECTION = "axes"
SAMPLES, TOKENS = "b", "t"

Layout = tuple[str | int, ...]
Layouts = Mapping[str, Layout]  # by tensor
Section = Mapping[str, Sequence[str]]  # the tensors that have each layout

_WRITTEN = re.compile(r"([bt]|[1-9][0-9]{0,11})( ([bt]|[1-9][0-9]{0,11})){0,15}")


def joined(factors: Iterable[str | int]) -> Layout:
    """With neighbouring numbers multiplied, and no 1."""
    layout: list[str | int] = []
    for factor in factors:
        if isinstance(factor, int) and layout and isinstance(layout[-1], int):
            layout[-1] *= factor
        elif factor != 1:
            layout.append(factor)
    return tuple(layout)


def to_section(layouts: Layouts) -> Section:
    section: dict[str, list[str]] = {}
    for name, layout in layouts.items():
        section.setdefault(" ".join(map(str, layout)), []).append(name)
    return section


def from_section(section: object) -> Layouts:
    if not isinstance(section, Mapping) or not all(
        _WRITTEN.fullmatch(key) and isinstance(names, list) for key, names in section.items()
    ):
        raise BittrueError("the stored axes of the model's tensors are damaged. Make the file again.")
    parsed = {key: tuple(int(x) if x.isdigit() else x for x in key.split()) for key in section}
    return {str(name): parsed[key] for key, names in section.items() for name in names}


def layouts_in(facts: Facts) -> Layouts:
    return from_section(facts.get(SECTION, {}))


def factors(layout: Layout, batch: int, length: int) -> list[int]:
    return [x if isinstance(x, int) else batch if x == SAMPLES else length for x in layout]


def axis_of(kind: str, layout: Layout, shape: Sequence[int], batch: int) -> int | None:
    """The first axis of `shape` that is the samples or the tokens, and nothing besides."""
    fixed, count = math.prod(factors(layout, batch, 1)), layout.count(TOKENS)
    sizes = factors(layout, batch, round((math.prod(shape) / fixed) ** (1 / count)) if count else 1)
    if kind not in layout or math.prod(sizes) != math.prod(shape):
        return None
    place = layout.index(kind)
    wanted = math.prod(sizes[:place]), sizes[place]
    return next((axis for axis, n in enumerate(shape) if (math.prod(shape[:axis]), n) == wanted), None)


def sample_axis(layout: Layout | None, shape: Sequence[int], batch: int) -> int | None:
    """The axis with an entry for each sample. Where no layout says otherwise, that can only be the first."""
    if layout and batch > 1:
        return axis_of(SAMPLES, layout, shape, batch)
    return 0 if tuple(shape[:1]) == (batch,) else None
