"""Recognizing other frameworks' models, to say how each gets to ONNX. None is imported or unpickled."""

import contextlib
import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bittrue.core.errors import BittrueError


class _Format(NamedTuple):
    name: str
    way_in: str
    start: bytes = b""  # a pattern for a file's first bytes
    files: str = ""  # a pattern for its name, or that of a file in the folder or the zip archive
    classes: str = ""  # a pattern for an object's class or one of its bases, as module.name


_TF2ONNX = "Convert it: python -m tf2onnx.convert --output model.onnx"
_TORCH = 'torch.onnx.export(model, (example,), "model.onnx")'
_SOURCE = "Export the model that it came from to ONNX."

# The first that matches wins.
_FORMATS = (
    _Format("a Git LFS pointer", "Fetch the file itself: git lfs pull", rb"version https://git-lfs"),
    _Format(
        "a torch.export program",
        "Convert it: python -c 'import torch; "
        """torch.onnx.export(torch.export.load("FILE"), f="model.onnx")'""",
        files=r".*\.pt2|archive_format|serialized_exported_program\.json",
    ),
    _Format(
        "a PyTorch model",
        "Compile it first: bittrue.compile(model, example_inputs=...)",
        classes=r"torch\..*\.(Module|ExportedProgram|ONNXProgram)",
    ),
    _Format(
        "a safetensors file, with weights but no graph",
        f"Export the model: {_TORCH}, or for Hugging Face's: optimum-cli export onnx --model FOLDER out",
        rb'....\0{4}\{\s*"',
        r".*\.safetensors",
    ),
    _Format(
        "a PyTorch checkpoint",
        f"Load it in PyTorch, and pass the module with example_inputs or call {_TORCH}. "
        "For Ultralytics': yolo export model=FILE format=onnx",
        files=r".*\.(pt|pth|torchscript)|data\.pkl|pytorch_model\.bin",
    ),
    _Format(
        "a Keras model",
        "Convert it: python -c 'import keras; "
        """keras.saving.load_model("FILE").export("model.onnx", format="onnx")'""",
        rb"\x89HDF",
        r".*\.(keras|h5)",
        r"(tf_)?keras\..*\.Model",
    ),
    _Format(
        "a TensorFlow model",
        f"{_TF2ONNX} --saved-model FOLDER, or with --graphdef FILE",
        files=r".*\.pb",
        classes=r"tensorflow\..*",
    ),
    _Format(
        "a PaddlePaddle model",
        "Convert it: paddle2onnx --model_dir FOLDER --model_filename FILE "
        "--params_filename WEIGHTS.pdiparams --save_file model.onnx",
        rb'\{"base_code"',
        r".*\.(pdmodel|pdiparams|pdparams)|__model__",
        r"paddle\..*",
    ),
    _Format("a Python pickle, which bittrue never loads", _SOURCE, rb"\x80[\x02-\x05]"),
    _Format("an OpenVINO model", _SOURCE, rb"<\?xml[^>]*>\s*<net\b"),
    _Format("in ONNX Runtime's own .ort format", _SOURCE, rb"....ORTM"),
    _Format("an ExecuTorch program", _SOURCE, rb"....ET\d\d"),
    _Format("a Core ML model", _SOURCE, files=r".*\.(mlmodel|mlpackage)"),
    _Format("a GGUF model", _SOURCE, rb"GGUF"),
)


@contextlib.contextmanager
def naming_foreign(source: object) -> Iterator[None]:
    """If the block fails to read this path or object, and its format is a known one, say that instead."""
    try:
        yield
    except Exception:
        _refuse_known(source)
        raise


def _refuse_known(source: object) -> None:
    start, files, classes, subject = b"", [], [], "this"
    if isinstance(source, str | os.PathLike):
        start, files, subject = *_look_at(Path(source)), f"{source}: this"
    elif isinstance(source, bytes):
        start = source[:64]
    else:
        classes = [f"{kind.__module__}.{kind.__name__}" for kind in type(source).__mro__]
    for known in _FORMATS:
        if (
            (known.start and re.match(known.start, start, re.S))
            or any(re.fullmatch(known.files, name, re.I) for name in files)
            or any(re.fullmatch(known.classes, name) for name in classes)
        ):
            raise BittrueError(f"{subject} is {known.name}, and not ONNX. {known.way_in}") from None


def _look_at(path: Path) -> tuple[bytes, list[str]]:
    """A file's first bytes, and the names of it and of what it holds."""
    start, names = b"", []
    with contextlib.suppress(OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        if path.is_dir():
            names = [path.name, *(each.name for each in path.iterdir())]
            return b"", [] if any(name.lower().endswith(".onnx") for name in names) else names
        if path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                start, names = file.read(64), [path.name]
                if start.startswith(b"PK"):
                    names += [Path(name).name for name in zipfile.ZipFile(file).namelist()]
    return start, [name for name in names if name]
