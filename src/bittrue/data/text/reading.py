"""A dataset of texts, from a file or from strings."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bittrue.core.errors import BittrueError
from bittrue.data import listing
from bittrue.data.dataset import ARRAY_SUFFIXES, Dataset, Entry
from bittrue.data.feeder import Feeder
from bittrue.data.text import inputs, records
from bittrue.data.text.columns import Line, read_columns
from bittrue.data.text.outputs import embedding_among
from bittrue.engines.base import TensorInfo


def open_texts(source: Any, feeder: Feeder, outputs: Sequence[TensorInfo]) -> Dataset | None:
    """None if the source holds no texts."""
    recipe, is_path = feeder.text_recipe, isinstance(source, str | os.PathLike)
    tokenized = bool(recipe.tokenizer)
    if is_path:
        roles = inputs.roles_of(feeder.inputs, recipe)
        textual = tokenized or (roles and ("mask" in roles or roles["ids"].name.endswith("ids")))
        if not textual or Path(source).suffix.lower() not in records.SUFFIXES:
            return None
        named = [*recipe.text_columns, *filter(None, [recipe.label_column])]
        found = records.read_records(path := Path(source), named)
        if _lists_files(found, path.parent, tokenized):
            return None
    elif not _are_strings(source):
        return None
    name = str(source) if is_path else "the texts"
    if not tokenized:
        recipe.check_steps()
        raise inputs.no_tokenizer(name)
    inputs.required_roles(feeder.inputs, recipe)
    unit = found.unit if is_path else "sample"
    if is_path:
        scored = any(math.prod(info.shape[1:]) == 1 for info in outputs)
        lines, warnings = read_columns(path, found, recipe, scored)
        warnings += _counted(found.empty, f"{name}: empty lines are no samples, and were passed over", "line")
    else:
        lines, warnings = [Line(row, _texts(item, row), None) for row, item in enumerate(source)], []
    blank = [line.number for line in lines if not all(map(str.strip, line.texts))]
    warnings += _counted(blank, f"{name}: empty texts were run as such", unit)
    apart = embedding_among(outputs, feeder.inputs, recipe, feeder.facts) is not None
    entries = [entry for line in lines for entry in _entries(line, name if is_path else None, unit, apart)]
    return Dataset(name, entries, feeder, sample_warnings=warnings)


def _entries(line: Line, file: str | None, unit: str, apart: bool) -> list[Entry]:
    name = f"{Path(file).name}:{line.number}" if file else f"texts[{line.number}]"
    place = f"{file} {unit} {line.number}" if file else name
    if not apart or len(line.texts) == 1:
        return [Entry(name, None, line.label, place, texts=line.texts)]
    return [
        Entry(name + "ab"[side], None, line.label, place, texts=(text,), side=side)
        for side, text in enumerate(line.texts)
    ]


def _counted(numbers: Sequence[int], what: str, unit: str) -> list[str]:
    return [f"{what} ({len(numbers)}, starting with {unit} {numbers[0]})."] if numbers else []


def _lists_files(found: records.Records, folder: Path, tokenized: bool) -> bool:
    """A text model may also be given a list of files that hold token ids."""
    names = [listing.split_line(cell)[0] for row in found.rows[-1:] for cell in row.cells if len(cell) < 256]
    suffixes, agree = (*ARRAY_SUFFIXES, *listing.RAW_SUFFIXES), all if tokenized else any
    return any(agree([name.lower().endswith(suffixes), os.path.isfile(folder / name)]) for name in names)  # noqa: PTH113


def _are_strings(source: Any) -> bool:
    if not isinstance(source, list | tuple | np.ndarray) or not np.iterable(source) or not len(source):
        return False
    first = source[0]
    return isinstance(first, str) or _are_strings(first)


def _texts(item: Any, row: int) -> tuple[str, ...]:
    texts = tuple(item) if isinstance(item, list | tuple | np.ndarray) else (item,)
    if len(texts) not in (1, 2) or not all(isinstance(text, str) for text in texts):
        raise BittrueError(
            f"the texts: sample {row} is neither a string nor a pair of them. Give one of those."
        )
    return tuple(map(str, texts))
