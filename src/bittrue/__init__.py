"""Take an ONNX model to a small, fast, verified artifact for edge CPUs.

Names load on first use, so that running an artifact needs NumPy and the runtime and nothing else.
"""

import importlib
from typing import TYPE_CHECKING

from bittrue import installed

if TYPE_CHECKING:
    from bittrue.data import Recipe as Recipe
    from bittrue.data.applying import preprocess as preprocess
    from bittrue.engines import Runner as Runner
    from bittrue.engines import TensorInfo as TensorInfo
    from bittrue.errors import BittrueError as BittrueError
    from bittrue.errors import NotFiniteError as NotFiniteError
    from bittrue.errors import RunTimeoutError as RunTimeoutError
    from bittrue.flow.compile import compile as compile
    from bittrue.flow.deploy import deploy as deploy
    from bittrue.flow.embed import embed as embed
    from bittrue.flow.estimate import estimate as estimate
    from bittrue.flow.inspect import inspect as inspect
    from bittrue.flow.quantize import quantize as quantize
    from bittrue.program import Artifact as Artifact
    from bittrue.report.html import write_report as write_report
    from bittrue.report.junit import write_junit as write_junit
    from bittrue.validate.comparing.compare import compare as compare
    from bittrue.validate.comparing.metrics import Tolerance as Tolerance
    from bittrue.validate.comparing.verify import verify as verify
    from bittrue.validate.predict import predict as predict
    from bittrue.validate.running.bench import bench as bench
    from bittrue.validate.running.export import export as export
    from bittrue.validate.running.run import run as run
    from bittrue.validate.scoring.evaluate import evaluate as evaluate
    from bittrue.validate.texts import embed_texts as embed_texts
    from bittrue.validate.texts import tokenize as tokenize

_HOMES = {
    "Artifact": "program",
    "BittrueError": "errors",
    "NotFiniteError": "errors",
    "Recipe": "data",
    "RunTimeoutError": "errors",
    "Runner": "engines",
    "TensorInfo": "engines",
    "Tolerance": "validate.comparing.metrics",
    "bench": "validate.running.bench",
    "compare": "validate.comparing.compare",
    "compile": "flow.compile",
    "deploy": "flow.deploy",
    "embed_texts": "validate.texts",
    "embed": "flow.embed",
    "estimate": "flow.estimate",
    "evaluate": "validate.scoring.evaluate",
    "export": "validate.running.export",
    "inspect": "flow.inspect",
    "predict": "validate.predict",
    "preprocess": "data.applying",
    "quantize": "flow.quantize",
    "run": "validate.running.run",
    "tokenize": "validate.texts",
    "verify": "validate.comparing.verify",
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
