"""Target profiles: a chip's quantization rules and cost figures, read from TOML."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

from pydantic import AfterValidator, Field

from bittrue.core import schema
from bittrue.core.errors import BittrueError
from bittrue.core.files import StrPath
from bittrue.core.schema import Positive, TomlTable
from bittrue.data.tables import read_text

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

_Names = Annotated[tuple[str, ...], Field(min_length=1), "a list of names in quotes"]
_Cost = Annotated[int | float, Field(ge=0, le=1000), "a number from 0 to 1000, without quotes"]
_Precisions = Annotated[
    tuple[Precision, ...],
    Field(min_length=1),
    AfterValidator(lambda given: tuple(each for each in PRECISIONS if each in given)),
    f"a list of some of {', '.join(PRECISIONS)}",
]


@dataclass(frozen=True)
class Rules:
    """The `[quantization]` table."""

    symmetric: bool = False
    per_channel: bool = True
    power_of_two: bool = False
    round_everything: bool = False
    weight_bounds: bool = False
    pair_bound: bool = False
    precisions: _Precisions = PRECISIONS
    fused_activations: bool = False
    row_scales: bool = False
    gated_activations: bool = True
    silu_gate_cost: _Cost = 0.4
    hard_swish_gate_cost: _Cost = 0.8
    gate_cost_per_channel: _Cost = 0
    silu_gate_budget: Positive | None = None


@dataclass(frozen=True)
class Accelerator:
    """The `[accelerator]` table. None is unknown, or for `operators`, all of them."""

    operators: _Names | None = None
    macs_per_cycle: Positive | None = None
    clock_mhz: Positive | None = None
    bandwidth_gb_per_s: Positive | None = None
    memory_mb: Positive | None = None


@dataclass(frozen=True)
class Backend:
    """The `[backend]` table. With no format, the result is an artifact for bittrue's own runtime."""

    format: str | None = None  # a key of `backends.formats.FORMATS`
    engine: str | None = None  # what judges the file, if not the format's own
    opset: Annotated[int, Field(ge=13, le=21), "a whole number from 13 to 21"] = 21  # of a QDQ file
    dialect: Literal["onnxruntime", "qnn", "rknn"] | None = None  # the tool whose quirks that file allows for
    vela: str | None = None  # Vela's --accelerator-config
    vela_options: _Names = ()  # its other arguments, such as --memory-mode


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
        with schema.naming(source):
            return _profile(schema.parse(read_text(path)), path)


def _profile(document: TomlTable, path: Path) -> Profile:
    document = schema.known(document, ["name", "description", *TABLES])
    if not document.keys() & TABLES:
        raise ValueError("the profile has no figures. Add a [quantization] or [accelerator] table")
    tables, basis = {}, {}
    for title, kind in TABLES.items():
        entries = schema.lowered(document.get(title, {}), title)
        for key, entry in entries.items():
            entries[key], basis[key] = _figure(key, entry)
        tables[title] = schema.validated(entries, schema.keys_of(kind), f"[{title}]")
    return Profile(
        str(document.get("name", path.stem)),
        str(document.get("description", "")),
        Rules(**tables["quantization"]),
        Accelerator(**tables["accelerator"]),
        {key: each for key, each in basis.items() if key not in tables["backend"]},
        is_host=path == SHIPPED / "host.toml",
        backend=Backend(**tables["backend"]),
    )


def _figure(key: str, entry: Any) -> tuple[Any, Basis]:
    """From a bare value, or one that says where it comes from."""
    entry = schema.known(entry, ["value", *BASES], key) if isinstance(entry, dict) else {"value": entry}
    stated = [Basis(word, str(entry[word])) for word in BASES if word in entry]
    if "value" not in entry or len(stated) > 1:
        raise ValueError(f"{key} needs a value, and at most one of {', '.join(BASES)}")
    return entry["value"], stated[0] if stated else Basis("assumed", "no source is given")


def precision_named(text: str) -> Precision:
    for precision in PRECISIONS:
        if text.strip().lower() == precision:
            return precision
    raise ValueError(f"{text!r} is not a precision. Choose from {', '.join(PRECISIONS)}")
