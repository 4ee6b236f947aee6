"""Gathers what some code needs of the runtime's sources into one C file, as a linker would with objects."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from bittrue.firmware.csource import Piece, pieces_of

_INCLUDE_PATH = ("include", "src", "kernels", "firmware")
_DEFINITIONS = ("macro", "type", "code")


class Gathering:
    """`units` are paths under `root`, in the order of the result. `instead` replaces names of headers."""

    def __init__(self, root: Path, units: Sequence[str], instead: str) -> None:
        self._root = root
        self._files: dict[str, list[Piece]] = {}
        self._units: list[str] = []
        self._replacing = {name: p for p in pieces_of("", instead) for name in p.names}
        self._replaced: set[str] = set()
        self._scopes: dict[str, dict[str, list[Piece]]] = {}
        self._public: dict[str, list[Piece]] = defaultdict(list)
        self.kept: set[Piece] = set()
        for unit in units:
            self.add(unit, (root / unit).read_text("utf-8"))

    def add(self, unit: str, text: str) -> list[Piece]:
        self._units.append(unit)
        self._read(unit, text)
        return self._files[unit]

    def alias(self, name: str, unit: str, expression: str) -> None:
        """Give other files a name for an expression that only makes sense in `unit`."""
        piece = Piece(unit, "macro", f"#define {name} {' '.join(expression.split())}\n", (name,))
        self._files[unit].append(piece)
        self._public[name].append(piece)

    def text_of(self, file: str, name: str) -> str:
        return "".join(piece.text for piece in self._scope(file)[name])

    def home_of(self, name: str) -> str:
        return self._public[name][0].file

    def keep(self, names: Iterable[str], unit: str | None = None) -> None:
        """Keep what these names mean in `unit`, or to the linker, and all that it uses in turn."""
        waiting = [piece for name in names for piece in self._meanings(name, unit)]
        while waiting:
            if (piece := waiting.pop()) not in self.kept:
                self.kept.add(piece)
                waiting += [found for name in piece.uses for found in self._meanings(name, piece.file)]

    def renames(self) -> dict[str, dict[str, str]]:
        """For each unit, new names for its private ones that another file also defines."""
        homes: dict[str, set[str]] = defaultdict(set)
        for piece in self.kept:
            for name in piece.names:
                homes[name].add(piece.file)
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for piece in self.kept:
            for name in piece.names:
                if piece.file in self._units and name not in self._public and len(homes[name]) > 1:
                    found[piece.file][name] = f"{name}_in_{Path(piece.file).stem}"
        return found

    def text(self, exported: Collection[str]) -> str:
        """Everything is static but for `exported`, so that two such files link into one program."""
        seen: set[str] = set()
        pieces = [piece for unit in self._units for piece in self._expanded(unit, seen)]
        for piece in pieces:
            if piece.kind in ("if", "else"):  # it may ask for a macro that nothing else uses
                self.keep(piece.uses, piece.file)
        renames = self.renames()
        parts, file = [], ""
        for piece in self._wanted(iter(pieces)):
            text = piece.renamed(renames[piece.file])
            if piece.public and piece.names[0] not in exported:
                at = len(piece.code) - len(piece.code.lstrip())
                text = f"{text[:at]}static {text[at:]}"
            if piece.file != file and piece.kind in _DEFINITIONS:
                file = piece.file
                parts.append(f"\n/* ==== {file} ==== */\n")
            parts.append(text)
        return re.sub(r"\n{3,}", "\n\n", "".join(parts))

    def _read(self, file: str, text: str) -> None:
        self._files[file] = pieces = []
        for piece in pieces_of(file, text):
            name = piece.names[0] if piece.names else ""
            if piece.kind == "include":
                folders = (posixpath.dirname(file), *_INCLUDE_PATH)
                paths = (posixpath.normpath(posixpath.join(folder, name)) for folder in folders)
                path = next(path for path in paths if (self._root / path).is_file())
                piece.names = (path,)
                if path not in self._files:
                    self._read(path, (self._root / path).read_text("utf-8"))
            elif self._is_replaced(piece, name):
                if name in self._replaced:
                    continue
                self._replaced.add(name)
                piece = self._replacing[name]
                piece.file = file
            elif piece.public and file in self._units:
                self._public[name].append(piece)
            pieces.append(piece)

    def _is_replaced(self, piece: Piece, name: str) -> bool:
        shared = piece.public or piece.file not in self._units
        only_declares = piece.kind == "type" and "{" not in piece.code
        return name in self._replacing and piece.kind in _DEFINITIONS and shared and not only_declares

    def _scope(self, file: str) -> dict[str, list[Piece]]:
        if file not in self._scopes:
            scope = self._scopes[file] = defaultdict(list)
            for piece in self._expanded(file, set()):
                for name in piece.names if piece.kind in _DEFINITIONS else ():
                    scope[name].append(piece)
        return self._scopes[file]

    def _meanings(self, name: str, file: str | None) -> list[Piece]:
        return [*(self._scope(file).get(name, []) if file else []), *self._public.get(name, [])]

    def _expanded(self, file: str, seen: set[str]) -> Iterator[Piece]:
        if file not in seen:
            seen.add(file)
            for piece in self._files[file]:
                yield from self._expanded(piece.names[0], seen) if piece.kind == "include" else [piece]

    def _wanted(self, pieces: Iterator[Piece]) -> list[Piece]:
        """Up to the end of the present #if, without those that have nothing left in them."""
        defined = {(piece.file, name) for piece in self.kept for name in piece.names}
        files = {piece.file for piece in self.kept}
        wanted: list[Piece] = []
        for piece in pieces:
            if piece.kind == "if":
                inner = self._wanted(pieces)
                if any(p.kind in ("directive", *_DEFINITIONS) for p in inner):
                    wanted += [piece, *inner]
            elif piece.kind == "system":
                if piece.names != ("stdio.h",) and (piece.file in files or piece.file not in self._units):
                    wanted.append(piece)
            elif piece.kind == "undef":
                if (piece.file, piece.names[0]) in defined:
                    wanted.append(piece)
            elif piece in self.kept or piece.kind not in _DEFINITIONS:
                wanted.append(piece)
            if piece.kind == "endif":
                break
        return wanted
