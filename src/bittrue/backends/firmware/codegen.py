"""Generates a Program's C files from the templates."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jinja2
import numpy as np
from numpy.typing import NDArray

from bittrue.backends.firmware.amalgamation import amalgamate, configure
from bittrue.backends.firmware.layout import Layout, lay_out
from bittrue.backends.firmware.self_test import sample_of
from bittrue.backends.firmware.steps import ALIGNMENT, aligned
from bittrue.core.errors import BittrueError
from bittrue.program import Port, Program

# NAME.h would hide these, once its folder is on the include path: C's own, and what its libraries include.
_HEADERS = re.compile(
    r"assert|complex|ctype|errno|fenv|float|inttypes|limits|locale|math|setjmp|signal|strings?|tgmath|threads"
    r"|time|uchar|wchar|wctype|std(align|arg|atomic|bool|def|int|io|lib|noreturn)"
    r"|alloca|arm_mve|endian|features|newlib|reent|unistd"
)


@dataclass(frozen=True)
class Firmware:
    name: str
    files: dict[str, str]  # the header, the model, and its self-test
    exported: list[str]  # the model's functions
    layout: Layout
    state_bytes: int  # of both copies
    arguments: int  # of a run


class _Port(NamedTuple):
    """An input or output, for the templates."""

    name: str  # in C
    port: Port
    is_input: bool

    def dtype(self, quantized: bool) -> np.dtype[Any]:
        return self.port.stored.dtype if quantized and self.port.stored else self.port.tensor.dtype

    def type(self, quantized: bool) -> str:
        name = self.dtype(quantized).name
        return "float" if name == "float32" else "uint16_t" if "float" in name else f"{name}_t"

    def parameter(self, quantized: bool) -> str:
        return f"{'const ' * self.is_input}{self.type(quantized)} *{self.name}"


def build(program: Program, name: str, feeds: Mapping[str, NDArray[Any]] | None = None) -> Firmware:
    """`feeds` are the self-test's sample. This changes the Program, so pass a copy."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,40}", name):
        raise BittrueError(
            f"{name!r} cannot start a name in C. Give --name a letter, and up to 40 letters, digits or _."
        )
    if _HEADERS.fullmatch(name.lower()) or re.match(r"(?i)bt(_|$)", name):
        raise BittrueError(f"C or the runtime already uses the name {name!r}. Choose another with --name.")
    sample = sample_of(program, feeds)
    layout = lay_out(program)
    inputs, outputs = _ports(program.inputs, "input"), _ports(program.outputs, "output")
    states = [port.tensor for port in program.inputs if port.state]
    offsets = np.cumsum([0, *(aligned(tensor.nbytes) for tensor in states)]).tolist()
    exported = [f"{name}_run", f"{name}_run_quantized"]
    if states:
        exported.append(f"{name}_reset")
    context = {
        "name": name,
        "NAME": name.upper(),
        "program": program,
        "layout": layout,
        "runtime": amalgamate(),
        "config": configure(layout),
        "sample": sample,
        "inputs": inputs,
        "outputs": outputs,
        "states": list(zip(states, offsets, strict=False)),
        "state_bytes": offsets[-1],
        "parameters": lambda quantized: ", ".join(port.parameter(quantized) for port in inputs + outputs),
        "alignment": ALIGNMENT,
    }
    files = {
        f"{name}.h": _render("header.h", context),
        f"{name}.c": _render("source.c", context),
        f"{name}_self_test.c": _render("self_test.c", context),
    }
    return Firmware(name, files, exported, layout, 2 * offsets[-1], len(inputs + outputs))


def _ports(side: Sequence[Port], word: str) -> list[_Port]:
    ports = [port for port in side if not port.state]
    return [_Port(f"{word}{i if len(ports) > 1 else ''}", p, word == "input") for i, p in enumerate(ports)]


def _numbers(values: Iterable[int], form: str = "0x%X", across: int = 9) -> str:
    texts = [form % value if value > 9 else str(value) for value in values] or ["0"]
    return "\n".join(f"    {', '.join(texts[at : at + across])}," for at in range(0, len(texts), across))


def _elements(values: NDArray[Any]) -> str:
    if values.dtype == np.float32:
        return "\n".join(f"    {_float(value)}," for value in values.ravel().tolist())
    whole = values if values.dtype.kind in "iu" else values.view(np.uint16)
    text = _numbers(whole.ravel().tolist(), "%d", 16)
    return text.replace(str(-(2**63)), "INT64_MIN")  # C reads a minus, and then a number that is too large


def _float(value: float) -> str:
    """Nine digits name a float32 exactly, and unlike hexadecimal they suit any C++."""
    return f"{value:.8e}f"


def _comment(text: object) -> str:
    """Text from a model's file, without the characters that could end or continue a C comment."""
    return re.sub(r"[^A-Za-z0-9 _.,:;()\[\]+=-]", "_", str(text))[:70]


def _render(template: str, context: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bittrue.backends.firmware"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "numbers": _numbers,
        "elements": _elements,
        "comment": _comment,
        "c_float": _float,
    }
    environment.filters["words"] = lambda content: np.frombuffer(content, "<u4").tolist()
    return environment.get_template(f"{template}.jinja").render(context)
