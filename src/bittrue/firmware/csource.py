"""Cuts one of the runtime's C files into its top-level pieces, each with the names that it defines and uses.

It is no C parser. It relies on clang-format, and on no macro defining a name at the top level.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

Kind = Literal["if", "else", "endif", "include", "system", "directive", "macro", "undef", "type", "code"]

_DIRECTIVES: dict[str, Kind] = {
    **dict.fromkeys(("if", "ifdef", "ifndef"), "if"),
    **dict.fromkeys(("elif", "else"), "else"),
    "endif": "endif",
    "define": "macro",
    "undef": "undef",
}
_PROSE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.DOTALL)
_NAME = re.compile(r"(?<![\w.])(?<!->)[A-Za-z_]\w*")  # but for members
_ATTRIBUTE = re.compile(r"(__attribute__|_Alignas)\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_GUARD = re.compile(r"(?s)(\A(?:/\*.*?\*/\s*)?)#ifndef (\w+_H)\n#define \2\n(.*)#endif\s*\Z")
_FOR_CPP = re.compile(r"(?s)#ifdef __cplusplus\n.*?#endif\n")


@dataclass(eq=False)
class Piece:
    file: str
    kind: Kind
    text: str  # with the comment before it
    names: tuple[str, ...] = ()  # for an include, its path
    public: bool = False  # whether the linker would see it

    @cached_property
    def code(self) -> str:
        return blanked(self.text)

    def mentions(self) -> Iterator[re.Match[str]]:
        is_struct = self.kind != "macro" and re.match(r"\s*(typedef |static )?(struct|union)\b", self.code)
        members_end = self.code.rfind("}") if is_struct else 0
        for match in _NAME.finditer(self.code):
            if not (match.end() < members_end and self.code[match.end()] in ";,["):
                yield match

    @cached_property
    def uses(self) -> set[str]:
        return {match[0] for match in self.mentions()}

    def renamed(self, names: Mapping[str, str]) -> str:
        text = self.text
        for match in reversed([match for match in self.mentions() if match[0] in names]):
            text = text[: match.start()] + names[match[0]] + text[match.end() :]
        return text


def blanked(text: str) -> str:
    """With spaces for comments and literals, so that positions stay."""
    return _PROSE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)


def pieces_of(file: str, text: str) -> list[Piece]:
    text = _FOR_CPP.sub("", _GUARD.sub(r"\1\3", text))
    pieces, start, end, depth = [], 0, 0, 0
    code = blanked(text)
    for line in re.findall(r"(?:[^\n]*\\\n)*[^\n]*\n", code):
        first, end = end, end + len(line)
        if line.startswith("#"):
            if depth:
                continue
            if code[start:first].strip():  # an attribute under an #if, which the firmware can do without
                start = first
            pieces.append(_directive(file, text[start:end], text[first:end]))
        else:
            depth += sum(map(line.count, "({")) - sum(map(line.count, ")}"))
            if depth or not re.search(r"[;}]\s*$|^[A-Z_]+\(\w*\)\s*$", line):
                continue
            pieces.append(_declaration(file, text[start:end], code[start:end].strip()))
        start = end
    return pieces


def _directive(file: str, text: str, line: str) -> Piece:
    word, name = re.findall(r"#\s*(\w+)\s*[<\"]?([\w./]*)", line)[0]
    if word == "include":
        return Piece(file, "system" if "<" in line else "include", text, (name,))
    kind = _DIRECTIVES.get(word, "directive")
    return Piece(file, kind, text, (name,) if kind in ("macro", "undef") else ())


def _declaration(file: str, text: str, code: str) -> Piece:
    code = _ATTRIBUTE.sub("", code)
    outside = re.sub(r"(?s)\{.*\}", "{}", code)
    if match := re.match(r"struct (\w+) \{", code):
        return Piece(file, "type", text, (match[1],))
    if code.startswith(("typedef", "enum")):
        names = re.findall(r"^[^(]*?(?:\(\*)?(\w+)[;()\[]", outside)[:1] if code[0] == "t" else []
        if re.match(r"(typedef )?enum", code):
            names += re.findall(r"[{,]\s*(\w+)\s*(?=[=,}])", re.sub(r"\([^()]*\)", "()", code))
        return Piece(file, "type", text, tuple(names))
    if code.startswith("extern") or code.endswith(")"):  # an object is defined before its first use
        return Piece(file, "code", text)
    names = re.findall(r"(\w+)\s*[(\[=;]", outside)[:1]
    return Piece(file, "code", text, tuple(names), not code.startswith(("static", "BT_INLINE", "BT_APART")))
