"""The recipe that a model states: in its metadata, or else in the files beside it."""

import os
from pathlib import Path

import onnx_ir as ir

from bittrue.core.facts import RECIPE_KEY
from bittrue.core.hub import stated_tokenizer
from bittrue.core.hub_images import stated_about_images
from bittrue.core.options import Importing
from bittrue.core.stated import Statement, by_ultralytics


def folder_of(source: object) -> Path | None:
    return Path(source).absolute().parent if isinstance(source, str | os.PathLike) else None


def statement_of(model: ir.Model, folder: Path | None) -> Statement | None:
    """A file beside a model counts only if it is for the kind of input that the model has."""
    if RECIPE_KEY in model.metadata_props:
        return None
    inputs = [value for value in model.graph.inputs if not value.is_initializer()]
    if _image_input(model):
        return by_ultralytics(model.metadata_props) or (stated_about_images(folder) if folder else None)
    tokens = all(v.dtype and len(v.shape or ()) == 2 for v in inputs)
    if folder and tokens and any(v.dtype and v.dtype.is_integer() for v in inputs):
        return stated_tokenizer(folder)
    return None


def fix_stated_size(model: ir.Model, source: object, given: Importing) -> None:
    """Give an image input the size that the model states, where the file and the options leave it open."""
    image = _image_input(model)
    if image is None or image.shape is None or image.name in (given.shapes or {}):
        return
    sizes = {getattr(size, "value", None) for size in image.shape[1:] if not isinstance(size, int)}
    if not sizes or sizes & {*(given.dims or ())} or image.shape[3] in (1, 3):
        return
    if (found := statement_of(model, folder_of(source))) and found.size:
        stated = zip(image.shape[1:], (3, *found.size), strict=True)
        image.shape = ir.Shape([image.shape[0], *(own if isinstance(own, int) else n for own, n in stated)])


def _image_input(model: ir.Model) -> ir.Value | None:
    found = [v for v in model.graph.inputs if len(v.shape or ()) == 4 and not v.is_initializer()]
    return found[0] if len(found) == 1 else None
