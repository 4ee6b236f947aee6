"""Text recognition with CTC decoding, as a task that `recipe.toml` names."""

from itertools import groupby
from pathlib import Path
from typing import ClassVar

import bittrue

# PaddleOCR's classes are the blank, its list of characters, and the space.
CHARACTERS = ["", *Path(__file__).with_name("characters.txt").read_text("utf-8").splitlines(), " "]


def edit_distance(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (x != y)))
    return row[-1]


class TextLines(bittrue.Task):
    metrics: ClassVar = {"characters": "character accuracy", "lines": "line accuracy"}

    def decode(self, inference):
        """The best class at each step, without repeats and blanks."""
        best = self.output(inference)[0].argmax(axis=1)
        return "".join(CHARACTERS[number] for number, _ in groupby(best)).strip()

    def score(self, answer, label):
        return 1 - edit_distance(answer, label) / max(len(answer), len(label), 1), answer == label
