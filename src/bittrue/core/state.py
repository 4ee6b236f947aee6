"""State: outputs that become inputs of the next run. A pair is written OUTPUT=INPUT."""

import difflib
import itertools
import json
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from bittrue.core.errors import BittrueError

STATE_KEY = "bittrue.state"  # in an ONNX model's metadata: its pairs, as JSON
# What exporters add to a name to tell a state's two ends apart.
_AFFIXES = re.compile(r"input|output|initial|final|present|past(_key_values)?|prev|next|new|out|in|[\W_]")

Pairs = Mapping[str, str]


class Form(NamedTuple):
    """A port's type and shape. None is a size that is open."""

    dtype: str
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"

    def fits(self, other: "Form") -> bool:
        alike = (self.dtype, len(self.shape)) == (other.dtype, len(other.shape))
        return alike and all(a == b or None in (a, b) for a, b in zip(self.shape, other.shape, strict=True))


def stored_pairs(metadata: Mapping[str, str]) -> dict[str, str]:
    try:
        return {
            str(output): str(input) for output, input in json.loads(metadata.get(STATE_KEY, "{}")).items()
        }
    except (ValueError, AttributeError, RecursionError) as error:
        raise BittrueError(f"the model's {STATE_KEY} is damaged. Give its pairs with --state.") from error


def check_names(pairs: Pairs, inputs: list[str], outputs: list[str]) -> None:
    if not isinstance(pairs, Mapping):
        raise BittrueError(f"state is {pairs!r}. Give a dict from each output to the input that it feeds.")
    for output, input in pairs.items():
        option = f"--state {output}={input}"
        if output in inputs and input in outputs and output not in outputs:
            raise BittrueError(f"{option}: the output comes first. Write --state {input}={output}.")
        for side, name, known in (("output", output, outputs), ("input", input, inputs)):
            if name not in known:
                raise BittrueError(f"{option}: the model has no {side} {name!r}. Use one of {known}.")
        if list(pairs.values()).count(input) > 1:
            raise BittrueError(f"{option}: another output feeds {input!r} too. Keep one.")


def check_pairs(pairs: Pairs, inputs: Mapping[str, Form], outputs: Mapping[str, Form]) -> None:
    check_names(pairs, list(inputs), list(outputs))
    if pairs and not outputs.keys() - pairs.keys():
        raise BittrueError("--state leaves the model with no output. Name another tensor with --outputs.")
    for output, input in pairs.items():
        if outputs[output] != inputs[input]:
            raise BittrueError(
                f"--state {output}={input}: {output!r} is {outputs[output]}, but {input!r} is "
                f"{inputs[input]}. Pair an output with an input of its own type and shape."
            )


def likely_pairs(inputs: Mapping[str, Form], outputs: Mapping[str, Form]) -> dict[str, str]:
    """Ports of one form that have one stem, or else that follow the frame and its result."""

    def likeness(pair: tuple[str, str]) -> float:
        return difflib.SequenceMatcher(None, _stem(pair[0]), _stem(pair[1])).ratio()

    firsts = {*list(inputs)[:1], *list(outputs)[:1]}
    found: dict[str, str] = {}
    fitting = [(o, i) for o, i in itertools.product(outputs, inputs) if outputs[o].fits(inputs[i])]
    for output, input in sorted(fitting, key=likeness, reverse=True):
        related = firsts.isdisjoint((output, input)) or _stem(output) == _stem(input) != ""
        spare = len(found) + 1 < min(len(inputs), len(outputs))
        if related and spare and output not in found and input not in found.values():
            found[output] = input
    return {output: found[output] for output in outputs if output in found}


def _stem(name: str) -> str:
    return re.sub(r"(?<=\D)[n0]$", "", _AFFIXES.sub("", name.lower()))


def suggestion(pairs: Pairs) -> list[str]:
    options = " ".join(f"--state {shlex.quote(f'{output}={input}')}" for output, input in pairs.items())
    return [f"this model seems to carry state. To have the runner keep it, pass {options}."] if pairs else []
