"""Vendors' runtimes whose packages need a Python of their own. Each runs in a worker, `serve.py`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from bittrue.core.state import stored_pairs
from bittrue.engines import vendor
from bittrue.engines.base import EngineOptions
from bittrue.engines.remote import RemoteEngine


class WorkerEngine(RemoteEngine):
    runtime: ClassVar[str]  # a key of `serve.RUNTIMES`

    def _command(self, options: EngineOptions) -> Sequence[str]:
        vendor.refuse_options(self.runtime, options, "isa", "model", "outputs", "batch")
        return [options.python or sys.executable, str(Path(__file__).with_name("serve.py")), self.runtime]


class PaddleLiteEngine(WorkerEngine):
    runtime = "paddlelite"


class MindSporeEngine(WorkerEngine):
    runtime = "mindspore"


class NpuEngine(WorkerEngine):
    """The worker compiles an ONNX model with static shapes. Its recipe and state stay on this side."""

    def _load(self, model: bytes, options: EngineOptions) -> None:
        # Imported here, since the other workers serve an install without ONNX.
        from bittrue.engines.onnxruntime import as_written, settled_recipe
        from bittrue.graph.edit import serialized

        path = Path(self._source)
        written = as_written(path, options)
        super()._load(serialized(written), replace(options, shapes=None))
        self.recipe, self.pairs = settled_recipe(written, path), stored_pairs(written.metadata_props)


class QnnEngine(NpuEngine):
    runtime = "qnn"


class RknnEngine(NpuEngine):
    runtime = "rknn"
