"""Take an ONNX model to a small, fast, verified artifact for edge CPUs.

Each command is a function here, such as `deploy`, `compile` or `compare` with its `Tolerance`. A `Recipe`
says how samples are preprocessed. A `Runner` runs an `Artifact` or any other model, and describes each input
and output with a `TensorInfo`. Bad input raises `BittrueError`, of which `RunTimeoutError` and
`NotFiniteError` are two kinds.

`Data` is a path to samples, an array, a dict of arrays by input name, or an iterable of samples. `RecipeLike`
is a `Recipe` or what `Recipe.load` takes. `Source` is an ONNX file or a model in memory. `DumpSource` is a
path, an array or a dict of arrays.
"""

import importlib
import re
from pathlib import Path

from bittrue.core import installed

# The stub lists the public names, for type checkers and for us. They load on first use, so that running an
# artifact needs only NumPy.
_STUB = Path(__file__).with_name("__init__.pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"from (\S+) import (\w+)", _STUB)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(installed.distribution())
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with installed.needing_all(f"bittrue.{name}"):
        return getattr(importlib.import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
