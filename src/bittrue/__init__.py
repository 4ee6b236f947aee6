"""Take an ONNX model to a small, fast, verified artifact for edge CPUs.

Names load on first use, so that running an artifact needs NumPy and the runtime and nothing else.
"""

import importlib
from typing import TYPE_CHECKING

from bittrue.core import installed

if TYPE_CHECKING:
    from bittrue.api.bench import bench as bench
    from bittrue.api.compare import compare as compare
    from bittrue.api.compile import compile as compile
    from bittrue.api.deploy import deploy as deploy
    from bittrue.api.embed import embed as embed
    from bittrue.api.estimate import estimate as estimate
    from bittrue.api.evaluate import evaluate as evaluate
    from bittrue.api.export import export as export
    from bittrue.api.inspect import inspect as inspect
    from bittrue.api.predict import predict as predict
    from bittrue.api.preprocess import preprocess as preprocess
    from bittrue.api.quantize import quantize as quantize
    from bittrue.api.run import run as run
    from bittrue.api.texts import embed_texts as embed_texts
    from bittrue.api.texts import tokenize as tokenize
    from bittrue.api.verify import verify as verify
    from bittrue.core.errors import BittrueError as BittrueError
    from bittrue.core.errors import NotFiniteError as NotFiniteError
    from bittrue.core.errors import RunTimeoutError as RunTimeoutError
    from bittrue.data import Recipe as Recipe
    from bittrue.engines import Runner as Runner
    from bittrue.engines import TensorInfo as TensorInfo
    from bittrue.evaluation.tolerance import Tolerance as Tolerance
    from bittrue.program import Artifact as Artifact
    from bittrue.report.html import write_report as write_report
    from bittrue.report.junit import write_junit as write_junit

_HOMES = {
    "Artifact": "program",
    "BittrueError": "core.errors",
    "NotFiniteError": "core.errors",
    "Recipe": "data",
    "RunTimeoutError": "core.errors",
    "Runner": "engines",
    "TensorInfo": "engines",
    "Tolerance": "evaluation.tolerance",
    "bench": "api.bench",
    "compare": "api.compare",
    "compile": "api.compile",
    "deploy": "api.deploy",
    "embed_texts": "api.texts",
    "embed": "api.embed",
    "estimate": "api.estimate",
    "evaluate": "api.evaluate",
    "export": "api.export",
    "inspect": "api.inspect",
    "predict": "api.predict",
    "preprocess": "api.preprocess",
    "quantize": "api.quantize",
    "run": "api.run",
    "tokenize": "api.texts",
    "verify": "api.verify",
    "write_junit": "report.junit",
    "write_report": "report.html",
}

if not TYPE_CHECKING:  # hidden from type checkers, which would accept any misspelt name
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version(installed.distribution())
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        with installed.needing_all(f"bittrue.{name}"):
            return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
