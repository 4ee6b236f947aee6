"""Preprocessing recipes: how an image, a text or a recording becomes a model's input."""

import json
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from bittrue.core import schema, stated
from bittrue.core.errors import BittrueError
from bittrue.core.facts import Facts
from bittrue.core.files import SCRIPT, StrPath
from bittrue.core.hub import PACKED
from bittrue.core.schema import Between, OneOf, TomlTable
from bittrue.data.script import Script
from bittrue.data.tables import read_text
from bittrue.data.task_keys import TaskKeys
from bittrue.data.text.tokenizer import Tokenizer

MAX_SIDE = 16384
ROLES = ("ids", "mask", "types", "positions")  # of a text model's inputs
_SIZE = f"a whole number from 1 to {MAX_SIDE}, or [height, width]"

_Side = Annotated[int, Between(1, MAX_SIDE)]
Size = Annotated[_Side | tuple[_Side, _Side], _SIZE]
_Corner = Annotated[str, OneOf("top-left", topleft="top-left")]
_Mean = Annotated[float, Field(gt=-1e30, lt=1e30)]
_Std = Annotated[float, Field(gt=1e-30, lt=1e30)]
_Count = Annotated[int, Between(1, 1 << 24)]
_Samples = Annotated[_Count, f"a whole number of samples, from 1 to {1 << 24}"]
_Id = Annotated[int, Between(0, (1 << 31) - 1)]
_Title = Annotated[str, Field(pattern=r"\S")]
_ROLES = f"what each input takes, in the model's order: one each of {', '.join(ROLES)}"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How samples become a model's input. docs/reference/recipes.md describes the keys.

    `Recipe(**keys)` gives the subclass that has those keys.
    """

    task: TaskKeys | None = None
    origin: str = field(default="the recipe", compare=False, repr=False)  # where its steps come from
    fault: str = field(default="", compare=False, repr=False)  # why the model's stated steps cannot serve
    spelled: bool = field(default=False, compare=False, repr=False)  # it has steps, if only the defaults

    def __new__(cls, **keys: Any) -> Any:
        return super().__new__(_kind_for(keys) if cls is Recipe else cls)

    @classmethod
    def of(cls, recipe: "Recipe | None") -> Self:
        """`recipe` if it is of this kind, and otherwise this kind's defaults."""
        if isinstance(recipe, cls):
            return recipe
        return cls(task=recipe.task, fault=recipe.fault) if recipe else cls()

    @staticmethod
    def load(source: "RecipeLike") -> "Recipe":
        """From a preset's name, a TOML file, a tokenizer.json, `file.py:function`, or a function."""
        if isinstance(source, Recipe):
            return source
        if callable(source):
            name = getattr(source, "__name__", "function")
            return ImageRecipe(function=name, call=source, origin=f"the function {name}")
        if str(source).lower() in PRESETS:
            return replace(PRESETS[name := str(source).lower()], origin=f"the preset {name!r}", spelled=True)
        if match := SCRIPT.fullmatch(str(source)):
            script = Script.read(match[1], match[2] or "")
            script.load()
            return ImageRecipe(function=str(script), call=script, origin=str(source))
        if not Path(source).exists():
            raise BittrueError(
                f"{source}: no such recipe. Give a .toml file, a tokenizer.json, file.py:function, "
                f"or a preset: {', '.join(PRESETS)}."
            )
        if Path(source).suffix.lower() == ".json":
            return TextRecipe(tokenizer=Tokenizer.read(source), origin=str(source))
        text = read_text(source)
        recipe = Recipe.from_toml(text, str(source), Path(source).parent)
        if not schema.parse(text):
            raise BittrueError(f"{source}: the recipe has no keys. For plain pixels use the preset 'pixels'.")
        return recipe

    @staticmethod
    def from_toml(text: str, where: str = "the model's recipe", folder: Path | None = None) -> "Recipe":
        """Paths start from `folder`. Without one, no file is read, so that a model cannot name any."""
        with schema.naming(where):
            own, task = _sections(schema.parse(text))
            values = schema.validated(own, _KEYS | {"tokenizer": str})
            if (name := values.get("tokenizer")) is not None:
                values["tokenizer"] = _tokenizer(name.strip().replace("\\", "/"), folder, where)
            values = {key: value for key, value in values.items() if value != _DEFAULTS[key]}
            keys = None if task is None else TaskKeys.read(task, where, folder)
            recipe = Recipe(**values, task=keys, origin=where, spelled=bool(own))
            recipe._check()
        return recipe

    @property
    def is_only_task(self) -> bool:
        return _changed(self) == ["task"] and not self.spelled

    def check_steps(self) -> None:
        if self.fault:
            raise BittrueError(self.fault)

    def to_toml(self) -> str:
        own = "" if self.fault else _lines(replace(self, task=None)) or "std = [1.0]\n"
        return f"{own}\n[task]\n{_lines(self.task)}".lstrip() if self.task else own

    def _check(self) -> None:
        """Raises ValueError for keys that do not fit together."""


@dataclass(frozen=True, kw_only=True)
class ImageRecipe(Recipe):
    resize: Size | None = None
    crop: Size | None = None
    crop_fraction: Annotated[float, Field(ge=0.1, le=1), "a number from 0.1 to 1"] | None = None
    letterbox: Annotated[bool | _Corner | Size, f'true, "top-left", {_SIZE}'] = False
    fill: Annotated[int, Between(0, 255)] = 114
    interpolation: Annotated[str, OneOf("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming")] = (
        "bilinear"
    )
    color: Annotated[str, OneOf("rgb", "bgr", "gray", grey="gray")] | None = None
    mean: Annotated[tuple[_Mean] | tuple[_Mean, _Mean, _Mean], "one number or three"] = (0.0,)
    std: Annotated[tuple[_Std] | tuple[_Std, _Std, _Std], "one number or three, above 0"] = (1.0,)
    layout: Annotated[str, OneOf("nchw", "nhwc")] | None = None
    function: str | None = None
    # Never read from TOML, so that opening someone's model cannot run their code.
    call: Callable[[Any], Any] | None = field(default=None, compare=False, repr=False)
    exif: bool | None = None
    antialias: bool = True
    crop_rounding: Annotated[str, OneOf("even", "down")] = "even"

    def _check(self) -> None:
        if self.crop_fraction and (self.resize or self.crop or self.letterbox):
            raise ValueError("crop_fraction replaces resize, crop and letterbox. Keep one or the other")
        if not isinstance(self.letterbox, bool | str) and self.resize:
            raise ValueError(
                "letterbox and resize both give a size. Write `letterbox = true`; `fill` is the border's grey"
            )
        if not self.antialias and self.interpolation != "bilinear":
            raise ValueError("antialias = false is OpenCV's bilinear resizing. Remove it, or interpolation")
        if self.color == "gray" and max(len(self.mean), len(self.std)) > 1:
            raise ValueError("gray has one channel. Give one number for mean and one for std")
        if len(self.std) == 3 and max(self.std) < 1 and 0 < max(self.mean) < 1:
            mean, std = ([round(255 * v, 3) for v in values] for values in (self.mean, self.std))
            raise ValueError(f"mean and std are on the 0..255 scale. Write mean = {mean} and std = {std}")


@dataclass(frozen=True, kw_only=True)
class TextRecipe(Recipe):
    tokenizer: Tokenizer | None = None
    truncate: bool | None = None  # None: only texts to calibrate on are cut
    prefix: str | None = None
    inputs: Annotated[tuple[Annotated[str, OneOf(*ROLES)], ...], Field(min_length=1), _ROLES] = ()
    pad_token: Annotated[str | _Id, "a token in quotes, or its id"] | None = None
    padding_side: Annotated[str, OneOf("left", "right")] | None = None
    first_position: _Id | None = None
    vocab_size: _Id | None = None
    text_columns: Annotated[
        tuple[_Title, ...],
        Field(min_length=1, max_length=2),
        'the title of a column, or of two, as in ["question", "passage"]',
    ] = ()
    label_column: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tokenizer, Tokenizer | None):  # its path
            object.__setattr__(self, "tokenizer", Tokenizer.read(self.tokenizer))

    def _check(self) -> None:
        if self.inputs and ("ids" not in self.inputs or len({*self.inputs}) < len(self.inputs)):
            raise ValueError(f"inputs = {list(self.inputs)} is not valid. Give {_ROLES}")


@dataclass(frozen=True, kw_only=True)
class AudioRecipe(Recipe):
    rate: Annotated[int, Between(1, 1_000_000)] | None = None
    window: _Samples | None = None
    hop: _Samples | None = None
    channels: Annotated[int, Between(1, 64)] = 1
    taper: Annotated[str, OneOf("hann", "sqrt-hann", "hamming")] | None = None
    spectrum: bool = False
    windows: _Count | None = None

    def _check(self) -> None:
        if not (self.rate and self.window and self.hop):
            missing = " and ".join(key for key in ("rate", "window", "hop") if not getattr(self, key))
            raise ValueError(f"a recipe for recordings needs rate, window and hop. Add {missing}")
        if self.hop > self.window:
            raise ValueError("hop is longer than window, which would skip samples. Swap or correct them")


_KINDS = {AudioRecipe: "recordings", TextRecipe: "texts, which a tokenizer reads", ImageRecipe: "images"}
_KEYS = {
    key: hint for kind in reversed(_KINDS) for key, hint in schema.keys_of(kind).items() if key != "task"
}
_DEFAULTS = {each.name: each.default for kind in _KINDS for each in fields(kind)}


def _kind_for(keys: Collection[str]) -> type[Recipe]:
    given = [key for key in keys if key in _KEYS]
    kind = next((kind for kind in _KINDS if schema.keys_of(kind).keys() & given), ImageRecipe)
    if strays := [key for key in given if key not in schema.keys_of(kind)]:
        raise ValueError(f"{strays[0]} is not for {_KINDS[kind]}. Remove it, or the keys that are")
    return kind


RecipeLike = Recipe | StrPath | Callable[[Any], Any]


def recipe_of(given: RecipeLike | None, carried: str | None, facts: Facts) -> Recipe | None:
    """The steps and the task each come from --preprocess, or else from what the model carries or states."""
    recipe = None if given is None else Recipe.load(given)
    if recipe is None:
        recipe = _carried(carried, facts)
    elif recipe.is_only_task or (isinstance(recipe, TextRecipe) and not recipe.tokenizer):
        recipe = _over(recipe, _carried(carried, facts))
    section = facts.get(stated.SECTION, {})
    if recipe is None or "task" not in section or ImageRecipe.of(recipe).function:
        return recipe
    return replace(recipe, task=_with_stated(recipe.task, section["task"], str(section.get("origin"))))


def _carried(text: str | None, facts: Facts) -> Recipe | None:
    if (origin := stated.origin_of(facts)) is None:
        return Recipe.from_toml(text) if text else None
    head = facts[stated.SECTION].get("task", {}).get("head")
    way_out = (
        f"Pass --preprocess {head}, which stretches images, or"
        if head in ("detr", "rtdetr")
        else "Pass --preprocess"
    )
    way_out += " a recipe of your own."
    try:
        recipe = Recipe.from_toml(text or "", origin)
    except BittrueError as error:
        return ImageRecipe(origin=origin, fault=f"{error} {way_out}")
    fault = facts[stated.SECTION].get("fault")
    return replace(recipe, fault=f"{origin}: {fault}. {way_out}") if fault else recipe


def _over(given: Recipe, own: Recipe | None) -> Recipe:
    """A recipe that only adds to the model's own: a task, or keys for the texts of its tokenizer."""
    if own and (given.is_only_task or TextRecipe.of(own).tokenizer):
        return replace(own, **{key: getattr(given, key) for key in _changed(given)})
    if strays := [key for key in _changed(given) if key not in ("inputs", "task")]:
        raise BittrueError(f'the recipe\'s {strays[0]} is for texts. Add tokenizer = "tokenizer.json".')
    return given


def _with_stated(given: TaskKeys | None, table: Mapping[str, Any], origin: str) -> TaskKeys:
    """A task of the stated kind and head gets the keys that it leaves out."""
    with schema.naming(origin):
        own = replace(TaskKeys.read(dict(table), origin), stated=True)
    if given is None or given == own:
        return own
    if given.head == own.head and given.origin.startswith("the preset"):  # it names a family, and no kind
        return replace(own, stated=False)
    if given.kind != own.kind or given.head != own.head:
        return given
    return replace(given, **{key: getattr(own, key) for key in _changed(own) if key not in _changed(given)})


def files_of(source: RecipeLike | None, recipe: Recipe | None) -> list[str]:
    """The files that `recipe` was read from."""
    scripts = (ImageRecipe.of(recipe).call, recipe.task and recipe.task.code) if recipe else ()
    files = [script.path for script in scripts if isinstance(script, Script)]
    if isinstance(source, str | os.PathLike) and str(source).lower() not in PRESETS:
        files.append(str(source))
    return files


def _changed(keys: Recipe | TaskKeys) -> list[str]:
    return [f.name for f in fields(keys) if f.compare and getattr(keys, f.name) != f.default]


def _lines(keys: Recipe | TaskKeys) -> str:
    return "".join(f"{key} = {_written(getattr(keys, key))}\n" for key in _changed(keys))


def _written(value: Any) -> str:
    # tomllib reads a string in single quotes a hundred times as fast.
    return f"'{value.packed}'" if isinstance(value, Tokenizer) else json.dumps(value, ensure_ascii=False)


def _sections(document: TomlTable) -> tuple[TomlTable, TomlTable | None]:
    """The recipe's own keys, and those of its [task]."""
    own = schema.lowered(document)
    task = own.pop("task", None)
    if len(own) == 1 and isinstance(inner := next(iter(own.values())), dict):
        own = schema.lowered(inner)  # everything under one [heading]
        task = own.pop("task", task)
    if strays := own.keys() & schema.keys_of(TaskKeys):
        raise ValueError(f"unknown key {min(strays)!r}. Put it below the line [task]")
    if task is None:
        return own, None
    task = schema.lowered(task, "task")
    # A line that is added at the file's end lands in [task].
    late = {key: task.pop(key) for key in _KEYS if key in task}
    if own.keys() & late:
        raise ValueError("a key is given twice. Keep one")
    return own | late, task


def _tokenizer(name: str, folder: Path | None, where: str) -> Tokenizer | Path:
    if name.startswith(PACKED):
        return Tokenizer(name, where) if where.endswith(".json") else Tokenizer(name)
    if folder is None:
        raise ValueError("it names a tokenizer, and should hold it. Load the recipe from its file")
    return folder / name


_TORCHVISION = ImageRecipe(crop_fraction=0.875, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


def _detector(preset: str, head: str, iou: float | None, **keys: Any) -> ImageRecipe:
    task = TaskKeys("detect", head, iou, origin=f"the preset {preset!r}")
    return replace(ImageRecipe(task=task, antialias=False), **keys)


PRESETS = {
    "imagenet": _TORCHVISION,
    "torchvision": _TORCHVISION,
    "caffe": ImageRecipe(crop_fraction=0.875, color="bgr", mean=(103.939, 116.779, 123.68)),
    "tensorflow": ImageRecipe(crop_fraction=0.875, mean=(127.5,), std=(127.5,)),
    "unit": ImageRecipe(std=(255.0,)),
    "pixels": ImageRecipe(),
    "yolox": _detector("yolox", "yolox", 0.65, letterbox="top-left", color="bgr"),
    **{
        name: _detector(name, head, iou, letterbox=True, std=(255.0,))
        for head, iou, names in [
            ("yolov5", 0.6, ("yolov5", "yolov7")),
            ("yolov8", 0.7, ("yolov8", "yolov9", "yolo11")),
            ("boxes", None, ("yolov10",)),
        ]
        for name in names
    },
    "picodet": _detector("picodet", "gfl", 0.6, mean=_TORCHVISION.mean, std=_TORCHVISION.std),
    "ssd": _detector("ssd", "boxes", None),
    "detr": _detector("detr", "detr", None, mean=_TORCHVISION.mean, std=_TORCHVISION.std, antialias=True),
    "rtdetr": _detector("rtdetr", "rtdetr", None, std=(255.0,)),
}
