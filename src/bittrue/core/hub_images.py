"""The recipe that a model hub's preprocessor_config.json states, as transformers applies it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bittrue.core.errors import BittrueError
from bittrue.core.hub import fault_of, find, read_config
from bittrue.core.stated import Statement

FILE = "preprocessor_config.json"

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_CLIP = {"image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]}
_CROPPING = {"default_to_square": False, "do_center_crop": True}
_DETR = {**_IMAGENET, "default_to_square": False, "size": {"shortest_edge": 800, "longest_edge": 1333}}
_COMMON = {
    **{"do_resize": True, "size": 224, "default_to_square": True, "resample": 2},
    **{"do_center_crop": False, "crop_size": 224},
    **{
        "do_rescale": True,
        "rescale_factor": 1 / 255,
        "do_normalize": True,
        "image_mean": 0.5,
        "image_std": 0.5,
    },
}
# A file leaves out what its class has by default, so only these classes can be followed.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "ViT": {},
    "DeiT": {"resample": 3, "size": 256, "do_center_crop": True},
    "Beit": {"resample": 3},
    "Siglip": {"resample": 3, "default_to_square": False, "size": [224, 224]},
    "Segformer": {**_IMAGENET, "size": 512},
    "ConvNext": {"resample": 3, "default_to_square": False, "size": 384, "crop_pct": 0.875},
    "MobileViT": {
        **_CROPPING,
        "resample": 3,
        "crop_size": 256,
        "do_normalize": False,
        "do_flip_channel_order": True,
    },
    "RTDetr": {**_DETR, "size": [640, 640], "do_normalize": False},
    **{name: {**_CLIP, **_CROPPING, "resample": 3} for name in ("CLIP", "Bit")},
    **{name: {**_CROPPING, "size": 256} for name in ("MobileNetV1", "MobileNetV2")},
    **dict.fromkeys(("Detr", "ConditionalDetr", "DeformableDetr", "Yolos"), _DETR),
}
# For a file that names no class: by config.json's model_type, where that is not the class's own name.
_BY_MODEL = {
    **dict.fromkeys(("resnet", "regnet", "convnextv2", "cvt"), "ConvNext"),
    **dict.fromkeys(("swin", "swinv2", "vitmae", "vitmsn"), "ViT"),
    "dinov2": "Bit",
}
_HEADS = {
    **dict.fromkeys(("detr", "yolos", "tabletransformer"), "detr"),
    **dict.fromkeys(
        ("rtdetr", "rtdetrv2", "dfine", "conditionaldetr", "deformabledetr", "dabdetr"), "rtdetr"
    ),
}
# These change only labels, or nothing in one RGB image.
_HARMLESS = ("do_convert_rgb", "do_convert_annotations", "do_reduce_labels", "do_pad")


def stated_about_images(folder: Path) -> Statement | None:
    if not find(folder, FILE):
        return None
    model = read_config(folder, "config.json")
    family, classes = (
        re.sub("[_-]", "", str(model.get("model_type")).lower()),
        str(model.get("architectures")),
    )
    task: dict[str, Any] = {"kind": "segment"} if "ForSemanticSegmentation" in classes else {}
    task_fault = ""
    if "ForObjectDetection" in classes and family in _HEADS:
        task = {"kind": "detect", "head": _HEADS[family]}
    elif "ForObjectDetection" in classes:
        task_fault = f"config.json has model_type = {model.get('model_type')!r:.40}, whose head is not known"
    try:
        steps = _steps(_completed(read_config(folder, FILE), family))
    except (BittrueError, ValueError) as error:
        return Statement(FILE, {}, task, fault_of(error, FILE), task_fault)
    height, width = steps.get("crop") or steps["resize"]
    return Statement(FILE, steps, task, "", task_fault, (height, width))


def _completed(config: Mapping[str, Any], family: str) -> dict[str, Any]:
    """With the defaults of its class."""
    key = next((key for key in ("image_processor_type", "feature_extractor_type") if config.get(key)), None)
    name = re.sub("(ImageProcessor|FeatureExtractor)(Fast|Pil)?$", "", str(config[key])) if key else None
    name = name or _BY_MODEL.get(family) or next((each for each in _DEFAULTS if each.lower() == family), None)
    if name not in _DEFAULTS:
        raise ValueError(
            f"{key} = {config[key]!r:.60}, whose steps are not known"
            if key
            else "it has no image_processor_type, and no model_type in config.json tells it"
        )
    defaults = _COMMON | _DEFAULTS[name]
    given = {key: value for key, value in config.items() if value is not None}
    for key, value in given.items():
        unknown = key.startswith("do_") and key not in defaults and key not in _HARMLESS
        if value and (unknown or key == "pad_size"):
            raise ValueError(f"{key} = {value!r:.60}, which no recipe does")
    if "crop_pct" not in defaults:  # other classes ignore it
        given.pop("crop_pct", None)
    if name == "MobileViT":  # it never normalizes
        given.pop("do_normalize", None)
    return defaults | given


def _steps(config: Mapping[str, Any]) -> dict[str, Any]:
    steps: dict[str, Any] = {}
    if config["do_resize"]:
        steps["resize"] = size = _size(config, "size", square=config["default_to_square"])
        if "crop_pct" in config and isinstance(size, int):  # ConvNeXt's: large inputs are stretched
            cropped = {"resize": int(size / _numbers(config, "crop_pct")[0]), "crop": [size, size]}
            steps |= cropped if size < 384 else {"resize": [size, size]}
        if config["resample"] not in range(len(_FILTERS)):
            raise ValueError(f"resample = {config['resample']!r:.60}, which is none of Pillow's filters")
        steps["interpolation"] = _FILTERS[int(config["resample"])]
    if config["do_center_crop"]:
        steps["crop"] = _size(config, "crop_size", square=True)
    if "crop" in steps and isinstance(steps["crop"], list):
        steps["crop_rounding"] = "down"
    elif "crop" in steps or not isinstance(steps.get("resize"), list):
        raise _varying(config, "crop_size" if "crop" in steps else "size" if steps else "do_resize")
    # (x * factor - mean) / std, on a recipe's scale of 0..255
    factor = _numbers(config, "rescale_factor")[0] if config["do_rescale"] else 1
    mean, std = (
        (_numbers(config, key) for key in ("image_mean", "image_std"))
        if config["do_normalize"]
        else ([0], [1])
    )
    steps |= {
        key: [float(f"{x / factor:.9g}") for x in values] for key, values in (("mean", mean), ("std", std))
    }
    return steps | ({"color": "bgr"} if config.get("do_flip_channel_order") else {})


def _size(config: Mapping[str, Any], key: str, *, square: bool) -> int | list[int]:
    """The short side, or the height and width."""
    size = config[key]
    if isinstance(size, dict):
        size = {name: side for name, side in size.items() if side is not None}
        if size.keys() not in ({"height", "width"}, {"shortest_edge"}):
            raise _varying(config, key)
        size, square = size.get("shortest_edge") or [size.get("height"), size.get("width")], False
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(
        type(side) in (int, float) and side > 0 and side % 1 == 0 for side in sides
    ):
        raise ValueError(f"{key} = {config[key]!r:.60}, which is no size")
    return list(map(int, sides)) if square or isinstance(size, list) else int(sides[0])


def _varying(config: Mapping[str, Any], key: str) -> ValueError:
    return ValueError(
        f"{key} = {config[key]!r:.60} gives each image a size of its own, and the input has one"
    )


def _numbers(config: Mapping[str, Any], key: str) -> list[float]:
    values = config[key] if isinstance(config[key], list) else [config[key]]
    least = -1e9 if key == "image_mean" else 1e-9
    if len(values) not in (1, 3) or not all(type(x) in (int, float) and least < x < 1e9 for x in values):
        raise ValueError(f"{key} = {config[key]!r:.60}, which is not a usable number, or three")
    return values
