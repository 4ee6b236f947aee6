"""Target profiles: a chip's quantization rules and cost figures, read from TOML."""

import difflib
import math
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath, read_bytes

Precision = Literal["int8", "int16", "bf16", "fp32"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)  # from the coarsest to the finest
SHIPPED = Path(__file__).parent / "profiles"
MAX_PROFILE_BYTES = 1 << 20
# The sizes of each Ethos-U, in multiply-adds a cycle. `ethos-u55-64` is the profile `ethos-u55` at that size.
ETHOS_SIZES = {
    "ethos-u55": (32, 64, 128, 256),
    "ethos-u65": (256, 512),
    "ethos-u85": (128, 256, 512, 1024, 2048),
}


@dataclass(frozen=True)
class Rules:
    """The `[quantization]` table."""

    symmetric: bool = False
    per_channel: bool = True
    power_of_two: bool = False
    round_everything: bool = False
    weight_bounds: bool = False
    precisions: tuple[Precision, ...] = PRECISIONS
    fused_activations: bool = False
    row_scales: bool = False
    gated_activations: bool = True


@dataclass(frozen=True)
class Accelerator:
    """The `[accelerator]` table. None is unknown, or for `operators`, all of them."""

    operators: tuple[str, ...] | None = None
    macs_per_cycle: float | None = None
    clock_mhz: float | None = None
    bandwidth_gb_per_s: float | None = None
    memory_mb: float | None = None


@dataclass(frozen=True)
class Backend:
    """The `[backend]` table. With no format, the result is an artifact for bittrue's own runtime."""

    format: str | None = None  # a key of `backends.formats.FORMATS`
    engine: str | None = None  # what judges the file, if not the format's own
    vela: str | None = None  # Vela's --accelerator-config
    vela_options: tuple[str, ...] = ()  # its other arguments, such as --memory-mode


class Basis(NamedTuple):
    """Where a figure comes from."""

    kind: str  # one of BASES
    note: str


BASES = ("source", "fitted", "assumed")
TABLES = {"quantization": Rules, "accelerator": Accelerator, "backend": Backend}


@dataclass(frozen=True)
class Profile:
    name: str
    description: str = ""
    rules: Rules = Rules()
    accelerator: Accelerator = Accelerator()
    basis: Mapping[str, Basis] = field(default_factory=dict)  # by key, for each figure that is given
    is_host: bool = False
    backend: Backend = Backend()

    @property
    def caveat(self) -> str | None:
        """What every result for this target must say."""
        if self.is_host:
            return None
        return f"This is a preview under the profile {self.name!r}, not a result from that vendor's silicon."

    @staticmethod
    def load(source: "StrPath | Profile") -> "Profile":
        """From the name of a shipped profile, or a TOML file."""
        if isinstance(source, Profile):
            return source
        family, _, size = (name := str(source).lower()).rpartition("-")
        if family in ETHOS_SIZES and size.isdecimal():
            if size not in (sizes := [*map(str, ETHOS_SIZES[family])]):
                raise BittrueError(f"{source}: no such target. The sizes of {family} are {', '.join(sizes)}.")
            profile = Profile.load(family)
            return replace(profile, name=name, backend=replace(profile.backend, vela=name))
        shipped = {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}
        path = shipped.get(name, Path(source))
        if not path.is_file():
            raise BittrueError(
                f"{source}: no such target. Give a .toml file, or one of {', '.join(shipped)}."
            )
        if path.stat().st_size > MAX_PROFILE_BYTES:
            raise BittrueError(
                f"{source}: a profile holds {MAX_PROFILE_BYTES:,} bytes at most. Check the path."
            )
        try:
            return _profile(tomllib.loads(read_bytes(path).decode("utf-8-sig")), path)
        except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BittrueError(f"{source}: not valid TOML in UTF-8: {error}. See docs/targets.md.") from error
        except ValueError as error:
            raise BittrueError(f"{source}: {error}.") from error


def _profile(document: dict[str, Any], path: Path) -> Profile:
    document = _known(document, ["name", "description", *TABLES], "the profile")
    if not document.keys() & TABLES:
        raise ValueError("the profile has no figures. Add a [quantization] or [accelerator] table")
    tables: dict[str, dict[str, Any]] = {title: {} for title in TABLES}
    basis = {}
    for title, kind in TABLES.items():
        for key, entry in _known(
            document.get(title, {}), [f.name for f in fields(kind)], f"[{title}]"
        ).items():
            entry = _known(entry, ["value", *BASES], key) if isinstance(entry, dict) else {"value": entry}
            stated = [Basis(word, str(entry[word])) for word in BASES if word in entry]
            if "value" not in entry or len(stated) > 1:
                raise ValueError(f"{key} needs a value, and at most one of {', '.join(BASES)}")
            tables[title][key] = _checked(key, entry["value"], flag=title == "quantization")
            if title != "backend":
                basis[key] = stated[0] if stated else Basis("assumed", "no source is given")
    return Profile(
        str(document.get("name", path.stem)),
        str(document.get("description", "")),
        Rules(**tables["quantization"]),
        Accelerator(**tables["accelerator"]),
        basis,
        is_host=path == SHIPPED / "host.toml",
        backend=Backend(**tables["backend"]),
    )


def _known(table: Any, keys: list[str], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"{where} must be a table. Write it as a heading, with `key = value` lines below")
    lowered = {key.lower(): value for key, value in table.items()}
    if len(lowered) < len(table):
        raise ValueError(f"{where} has a key twice. Keep one")
    for key in lowered.keys() - keys:
        close = difflib.get_close_matches(key, keys, 1)
        raise ValueError(f"{where} has the unknown key {key!r}. Use {close[0] if close else ', '.join(keys)}")
    return lowered


def _checked(key: str, value: Any, *, flag: bool) -> Any:
    if key in ("operators", "precisions", "vela_options"):
        if not isinstance(value, list) or not value or not all(isinstance(item, str) for item in value):
            raise ValueError(f"{key} is {value!r}. Give a list of names in quotes")
        if key != "precisions":
            return tuple(value)
        return tuple(sorted({precision_named(item) for item in value}, key=PRECISIONS.index))
    if key in ("format", "engine", "vela"):
        if not isinstance(value, str):
            raise ValueError(f"{key} is {value!r}. Give a name in quotes")
        return value
    if flag:
        if not isinstance(value, bool):
            raise ValueError(f"{key} is {value!r}. Write true or false, without quotes")
        return value
    if type(value) not in (int, float) or not 0 < value < math.inf:
        raise ValueError(f"{key} is {value!r}. Give a positive number, without quotes or a unit")
    return value


def precision_named(text: str) -> Precision:
    for precision in PRECISIONS:
        if text.strip().lower() == precision:
            return precision
    raise ValueError(f"{text!r} is not a precision. Choose from {', '.join(PRECISIONS)}")
