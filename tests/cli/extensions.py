"""A whole command and a whole engine, as CONTRIBUTING.md describes them."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

import bittrue
from bittrue.core.options import Argument, Flag, Importing, keywords, takes
from bittrue.core.results import Result
from bittrue.engines.base import Engine, TensorInfo


@dataclass(frozen=True)
class CountRequest(Importing):
    """Count a model's multiply-adds."""

    source: Annotated[str, Argument("MODEL", "An .onnx file.")]
    most: Annotated[int, Flag("integer", "--most", "N", "Fail above this many.")] = 10**9


@dataclass(frozen=True)
class Count(Result):
    macs: int
    ok: bool


@takes(CountRequest)
def count(request: CountRequest) -> Count:
    """Count a model's multiply-adds."""
    macs = bittrue.inspect(request.source, **keywords(Importing, request)).models[0].macs
    return Count(macs, macs <= request.most)


def view(result):
    yield f"{result.macs} multiply-adds"


class MatrixEngine(Engine):
    """Its model is a matrix in NumPy's format, by which it multiplies a flattened image."""

    def __init__(self, source, options):
        self._weights = np.load(source)
        self.inputs = [TensorInfo("x", (1, 3, 8, 8), np.dtype(np.float32))]
        self.outputs = [TensorInfo("scores", (1, self._weights.shape[1]), np.dtype(np.float32))]

    def run(self, feeds, out, *, raw, timeout):
        return {"scores": feeds["x"].reshape(1, -1) @ self._weights}
