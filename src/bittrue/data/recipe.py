"""Preprocessing recipes: how an image, a text or a recording becomes a model's input."""

import difflib
import functools
import json
import math
import re
import sys
import tomllib
import types
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from bittrue.core.errors import BittrueError
from bittrue.core.files import SCRIPT, StrPath
from bittrue.data.audio.keys import AUDIO_KEYS, check_audio_keys, checked_audio_key
from bittrue.data.tables import read_text
from bittrue.data.task_keys import TaskKeys
from bittrue.data.text.tokenizer import PACKED, Tokenizer

Size = int | tuple[int, int]

MAX_SIDE = 16384
ROLES = ("ids", "mask", "types", "positions")  # of a text model's inputs
_TEXT_KEYS = (
    *("tokenizer", "inputs", "truncate", "prefix", "pad_token", "padding_side", "first_position"),
    *("vocab_size", "text_columns", "label_column"),
)
_CHOICES = {
    "interpolation": ("nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"),
    "color": ("rgb", "bgr", "gray"),
    "layout": ("nchw", "nhwc"),
    "padding_side": ("left", "right"),
}


@dataclass(frozen=True)
class Recipe:
    """The keys of a recipe file; docs/data.md describes them."""

    resize: Size | None = None
    crop: Size | None = None
    crop_fraction: float | None = None
    letterbox: bool | Literal["top-left"] | Size = False
    fill: int = 114
    interpolation: str = "bilinear"
    color: str | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    layout: str | None = None
    function: str | None = None
    # Never read from TOML, so that opening someone's model cannot run their code.
    call: Callable[[Any], Any] | None = field(default=None, compare=False, repr=False)
    exif: bool | None = None
    antialias: bool = True
    task: TaskKeys | None = None
    tokenizer: Tokenizer | None = None
    truncate: bool | None = None  # None: only texts to calibrate on are cut
    prefix: str | None = None
    inputs: tuple[str, ...] = ()
    rate: int | None = None
    window: int | None = None
    hop: int | None = None
    channels: int = 1
    taper: str | None = None
    spectrum: bool = False
    pad_token: str | int | None = None
    padding_side: str | None = None
    first_position: int | None = None
    vocab_size: int | None = None
    windows: int | None = None
    text_columns: tuple[str, ...] = ()
    label_column: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.tokenizer, Tokenizer | None):  # its path
            object.__setattr__(self, "tokenizer", Tokenizer.read(self.tokenizer))

    @staticmethod
    def load(source: "RecipeLike") -> "Recipe":
        """From a preset's name, a TOML file, a tokenizer.json, `file.py:function`, or a function."""
        if isinstance(source, Recipe):
            return source
        if callable(source):
            return Recipe(function=getattr(source, "__name__", "function"), call=source)
        if str(source).lower() in PRESETS:
            return PRESETS[str(source).lower()]
        if match := SCRIPT.fullmatch(str(source)):
            script = _Script(match[1], read_text(match[1]), match[2] or "")
            script.load()
            return Recipe(function=f"{Path(script.path).name}:{script.name}", call=script)
        if not Path(source).exists():
            raise BittrueError(
                f"{source}: no such recipe. Give a .toml file, a tokenizer.json, file.py:function, "
                f"or a preset: {', '.join(PRESETS)}."
            )
        if Path(source).suffix.lower() == ".json":
            return Recipe(tokenizer=Tokenizer.read(source))
        text = read_text(source)
        recipe = Recipe.from_toml(text, str(source), Path(source).parent)
        if not tomllib.loads(text):
            raise BittrueError(f"{source}: the recipe has no keys. For plain pixels use the preset 'pixels'.")
        return recipe

    @staticmethod
    def from_toml(text: str, where: str = "the model's recipe", folder: Path | None = None) -> "Recipe":
        """Paths start from `folder`. Without one, no file is read, so that a model cannot name any."""
        try:
            table = tomllib.loads(text)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise BittrueError(f"{where}: not valid TOML: {error}. Write `key = value` lines.") from error
        try:
            own, task = _sections(table)
            values = {key: _checked(key, value) for key, value in own.items()}
            if (name := values.get("tokenizer")) is not None:
                if not (folder or name.startswith(PACKED)):
                    raise ValueError(
                        "it names a tokenizer, and should hold it. Load the recipe from its file"
                    )
                values["tokenizer"] = Tokenizer(name) if name.startswith(PACKED) else Path(folder or "", name)
            recipe = Recipe(**values, task=None if task is None else TaskKeys.read(task, where))
            recipe._check()
        except ValueError as error:
            raise BittrueError(f"{where}: {error}.") from error
        return recipe

    def over(self, carried: str | None) -> "Recipe":
        """This recipe, for a model that may carry one. Keys for texts need not name its tokenizer again."""
        given = _changed(self)
        if self.tokenizer or not given or not {*given} <= {*_TEXT_KEYS, "task"}:
            return self
        if carried and (own := Recipe.from_toml(carried)).tokenizer:
            return replace(own, **{key: getattr(self, key) for key in given})
        if strays := [key for key in given if key not in ("inputs", "task")]:
            raise BittrueError(f'the recipe\'s {strays[0]} is for texts. Add tokenizer = "tokenizer.json".')
        return self

    def to_toml(self) -> str:
        own = _lines(replace(self, task=None)) or "std = [1.0]\n"
        return f"{own}\n[task]\n{_lines(self.task)}" if self.task else own

    def _check(self) -> None:
        given = [key for key in _changed(self) if key != "task"]
        check_audio_keys({key: getattr(self, key) for key in given})
        textual = any(key in _TEXT_KEYS and key != "inputs" for key in given)
        if textual and (strays := [key for key in given if key not in _TEXT_KEYS]):
            raise ValueError(f"{strays[0]} is not for texts, which a tokenizer reads. Remove one of the two")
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


RecipeLike = Recipe | StrPath | Callable[[Any], Any]


def recipe_of(given: RecipeLike | None, carried: str | None) -> Recipe | None:
    """From --preprocess, and the text that the model carries."""
    if given is not None:
        return Recipe.load(given).over(carried)
    return Recipe.from_toml(carried) if carried else None


def files_of(source: RecipeLike | None) -> list[str]:
    """The file that a recipe is read from, if there is one."""
    if isinstance(source, Recipe):
        return [source.call.path] if isinstance(source.call, _Script) else []
    if source is None or callable(source) or str(source).lower() in PRESETS:
        return []
    return [match[1] if (match := SCRIPT.fullmatch(str(source))) else str(source)]


def _changed(keys: Recipe | TaskKeys) -> list[str]:
    return [f.name for f in fields(keys) if f.compare and getattr(keys, f.name) != f.default]


def _lines(keys: Recipe | TaskKeys) -> str:
    return "".join(f"{key} = {_written(getattr(keys, key))}\n" for key in _changed(keys))


def _written(value: Any) -> str:
    # tomllib reads a string in single quotes a hundred times as fast.
    return f"'{value.packed}'" if isinstance(value, Tokenizer) else json.dumps(value, ensure_ascii=False)


def _sections(table: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The recipe's own keys, and those of its [task]."""
    own = _lowered(table.items())
    task = own.pop("task", None)
    if len(own) == 1 and isinstance(inner := next(iter(own.values())), dict):
        own = _lowered(inner.items())  # everything under one [heading]
        task = own.pop("task", task)
    if task is None:
        return own, None
    if not isinstance(task, dict):
        raise ValueError("task is a table. Write the line [task], and its kind below that")
    task = _lowered(task.items())
    # A line that is added at the file's end lands in [task].
    late = [(f.name, task.pop(f.name)) for f in fields(Recipe) if f.name in task]
    return _lowered([*own.items(), *late]), task


def _lowered(pairs: Collection[tuple[str, Any]]) -> dict[str, Any]:
    table = {key.lower(): value for key, value in pairs}
    if len(table) < len(pairs):
        raise ValueError("a key is given twice. Keep one")
    return table


def _checked(key: str, value: Any) -> Any:
    """One key's value in the form that `Recipe` holds."""
    items = value if isinstance(value, list) else [value]
    numbers = all(type(item) in (int, float) and abs(item) < 1e30 and math.isfinite(item) for item in items)
    if key in _CHOICES:
        word = str(value).strip().lower().replace("grey", "gray")
        if word in _CHOICES[key]:
            return word
        wanted = "one of " + ", ".join(_CHOICES[key])
    elif key in ("resize", "crop", "letterbox"):
        if key == "letterbox" and isinstance(value, bool):
            return value
        if key == "letterbox" and re.fullmatch(r"top[ _-]?left", str(value).strip(), re.I):
            return "top-left"
        if numbers and len(items) in (1, 2) and all(n == int(n) and 0 < n <= MAX_SIDE for n in items):
            return int(items[0]) if len(items) == 1 else (int(items[0]), int(items[1]))
        wanted = f"a whole number from 1 to {MAX_SIDE}, or [height, width]"
        wanted = f'true, "top-left", {wanted}' if key == "letterbox" else wanted
    elif key in ("mean", "std"):
        if numbers and len(items) in (1, 3) and (key == "mean" or min(items) > 1e-30):
            return tuple(float(item) for item in items)
        wanted = "one number or three" + (", above 0" if key == "std" else "")
    elif key == "crop_fraction":
        if type(value) in (int, float) and 0.1 <= value <= 1:
            return float(value)
        wanted = "a number from 0.1 to 1"
    elif key == "fill":
        if type(value) is int and 0 <= value <= 255:
            return value
        wanted = "a whole number from 0 to 255"
    elif key in ("exif", "antialias", "truncate"):
        if isinstance(value, bool):
            return value
        wanted = "true or false"
    elif key in ("pad_token", "first_position", "vocab_size"):
        if (type(value) is int and 0 <= value < 1 << 31) or (key == "pad_token" and isinstance(value, str)):
            return value
        wanted = "a token in quotes, or its id" if key == "pad_token" else "a whole number from 0"
    elif key == "text_columns":
        if len(items) in (1, 2) and all(isinstance(item, str) and item.strip() for item in items):
            return tuple(items)
        wanted = 'the title of a column, or of two, as in ["question", "passage"]'
    elif key in ("tokenizer", "prefix", "label_column"):
        if isinstance(value, str):
            return value.strip().replace("\\", "/") if key == "tokenizer" else value
        wanted = "text in quotes"
    elif key == "inputs":
        roles = tuple(str(item).strip().lower() for item in items)
        if "ids" in roles and len({*roles} & {*ROLES}) == len(roles):
            return roles
        wanted = f"what each input takes, in the model's order: one each of {', '.join(ROLES)}"
    elif key in {f.name for f in fields(TaskKeys) if f.compare}:
        raise ValueError(f"unknown key {key!r}. Put it below the line [task]")
    elif key in AUDIO_KEYS:
        return checked_audio_key(key, value)
    elif key == "function":
        return str(value)
    else:
        keys = [f.name for f in fields(Recipe) if f.compare]
        close = difflib.get_close_matches(key, keys, 1) or [known for known in keys if known in key]
        raise ValueError(f"unknown key {key!r}. Use {close[0] if close else 'one of ' + ', '.join(keys)}")
    raise ValueError(f"{key} = {value!r} is not valid. Give {wanted}")


@dataclass(frozen=True)
class _Script:
    """A function in the user's file. It carries the source, so that it can travel to a cluster."""

    path: str
    source: str
    name: str

    @functools.cache  # noqa: B019 - a process sees a script or two, and each must run once
    def load(self) -> Callable[[Any], Any]:
        module = types.ModuleType(f"bittrue_recipe_{Path(self.path).stem}")
        module.__file__ = self.path
        sys.modules[module.__name__] = module
        try:
            exec(compile(self.source, self.path, "exec"), vars(module))
        except Exception as error:
            raise BittrueError(f"{self.path} failed to load: {error!r}. Fix the script.") from error
        function: Callable[[Any], Any] | None = getattr(module, self.name, None)
        if not callable(function):
            raise BittrueError(f"{self.path} has no function {self.name!r}. Write {self.path}:FUNCTION.")
        return function

    def __call__(self, image: Any) -> Any:
        return self.load()(image)


_TORCHVISION = Recipe(crop_fraction=0.875, mean=(123.675, 116.28, 103.53), std=(58.395, 57.12, 57.375))


def _detector(preset: str, head: str, iou: float | None, **keys: Any) -> Recipe:
    task = TaskKeys("detect", head, iou, origin=f"the preset {preset!r}")
    return Recipe(antialias=False, task=task, **keys)


PRESETS = {
    "imagenet": _TORCHVISION,
    "torchvision": _TORCHVISION,
    "caffe": Recipe(crop_fraction=0.875, color="bgr", mean=(103.939, 116.779, 123.68)),
    "tensorflow": Recipe(crop_fraction=0.875, mean=(127.5,), std=(127.5,)),
    "unit": Recipe(std=(255.0,)),
    "pixels": Recipe(),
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
}
