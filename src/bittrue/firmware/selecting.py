"""The part of the runtime that one model needs: its operators, and the kernels that those call."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from bittrue.firmware.csource import blanked
from bittrue.firmware.gathering import Gathering
from bittrue.firmware.planning import Layout
from bittrue.firmware.records import sources
from bittrue.program.ops import OPS, Function, Map
from bittrue.program.tensors import FLOAT32

# The kernel set and its base, as (file, table).
_SETS = (("kernels/micro/micro.c", "bt_micro"), ("kernels/portable/portable.c", "bt_portable"))


class Pointed(NamedTuple):
    """A function that is called through a pointer."""

    name: str
    file: str
    parameters: str


class Runtime:
    def __init__(self, layout: Layout) -> None:
        root = sources()
        self._layout = layout
        rest = sorted(
            path for folder in ("src/ops", "kernels/portable") for path in (root / folder).glob("*.c")
        )
        units = ["kernels/exact_math.h", "src/view.c", "src/ops/ops.c", "src/state.c", "kernels/kernels.c"]
        units += [_SETS[0][0], *(path.relative_to(root).as_posix() for path in rest)]
        instead = (root / "firmware/instead.h").read_text("utf-8")
        if not layout.depthwises:
            instead += "#define bt_plan_depthwise(step, model, p) BT_ERROR_UNSUPPORTED\n"
        self._code = code = Gathering(root, list(dict.fromkeys(units)), instead)

        symbols = re.findall(r"X\((bt_\w+),", code.text_of("src/ops/ops.c", "OPERATORS"))
        self.operators = [symbols[OPS.index(kind)] for kind in layout.kinds]
        self.homes = [code.home_of(symbol) for symbol in self.operators]
        code.keep(self.operators)
        callers = self._callers()
        self.functions = self._functions(callers.get("apply", ()))
        self.gemms = self._listed("gemms", layout.gemms)
        self.depthwises = self._listed("depthwises", layout.depthwises)
        self.kernels = [slot for slot, files in callers.items() if self._is_called(slot, files)]
        code.alias("bt_used_speeds", _SETS[0][0], "&speeds")
        for slot in self.kernels:
            named = (
                (file, re.search(rf"\.{slot} = (\w+)", code.text_of(file, name))) for file, name in _SETS
            )
            file, function = next(((file, match[1]) for file, match in named if match), (_SETS[-1][0], slot))
            code.alias(f"bt_kernel_{slot}", file, function)

    def types(self, *, stored: bool) -> list[str]:
        """The C names of the types that the model loads, or stores."""
        views = [view for step in self._layout.steps for view in ([step.op.out] if stored else step.reads)]
        return sorted({f"BT_{dtype.name.upper()}" for dtype in (FLOAT32, *(view.dtype for view in views))})

    def text(self, model: str, exported: Collection[str]) -> str:
        """The runtime and then `model`, as one file."""
        self._code.add("the model", model)
        self._code.keep(exported)
        return self._code.text(exported)

    def pointed(self) -> list[Pointed]:
        kept, renames = self._code.kept, self._code.renames()
        taken = {m[0] for piece in kept for m in piece.mentions() if piece.code[m.end()] != "("}
        return [
            Pointed(renames[piece.file].get(name, name), piece.file, match[1])
            for piece in kept
            for name in taken.intersection(piece.names)
            if piece.kind == "code" and (match := re.search(rf"\b{name}\(([^)]*)\) \{{", piece.code))
        ]

    def _callers(self) -> dict[str, set[str]]:
        """For each kernel that the operators name, the files that do."""
        slots = re.findall(r"X\((\w+),", self._code.text_of("kernels/kernels.h", "BT_KERNELS"))
        calls = {slot: re.compile(rf"kernels(->|\.){slot}\b|->{slot}\(") for slot in slots}
        found = {
            slot: {p.file for p in self._code.kept if call.search(p.code)} for slot, call in calls.items()
        }
        return {slot: files for slot, files in found.items() if files}

    def _is_called(self, slot: str, files: Collection[str]) -> bool:
        """Conv names a kernel for each of its options. Whatever another operator names counts as called."""
        ops = [step.op for step in self._layout.steps]
        activated = any(getattr(op, "activation", None) for op in ops)
        needed = {
            "activate": activated,
            "requantize_activated": activated,
            "lookup": any(getattr(op, "table", None) for op in ops),
            "requantize": any(op.out.dtype.itemsize == 1 for op in ops),
        }
        return needed.get(slot, True) or not all(file.startswith("src/ops/conv") for file in files)

    def _functions(self, callers: Collection[str]) -> list[Function]:
        if set(callers) - {"src/ops/map.c"}:
            return list(Function)
        maps = [step.op for step in self._layout.steps if isinstance(step.op, Map)]
        return sorted({function for op in maps for function, _ in op.formula()})

    def _listed(self, field: str, places: Collection[int]) -> list[str]:
        """Names for the kernels at these places in the sets' lists."""
        entries = [(file, x) for file, name in _SETS for x in _entries(self._code.text_of(file, name), field)]
        for place in places:
            self._code.alias(f"bt_{field}_{place}", *entries[place])
        return [f"bt_{field}_{place}" for place in sorted(places)]


def _entries(table: str, field: str) -> Sequence[str]:
    """Of `.field = {...}` in an initializer."""
    entries, depth = [], 0
    start = at = table.index(f".{field} = {{") + len(field) + 5
    for character in blanked(table)[start:]:
        depth += (character in "({") - (character in ")}")
        if depth < 0 or (character == "," and not depth):
            entries.append(table[start:at].strip())
            start = at + 1
        if depth < 0:
            break
        at += 1
    return [entry for entry in entries if entry]
