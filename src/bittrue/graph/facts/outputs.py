"""What a model states, and what its graph proves, about its outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir


def settle(model: ir.Model, folder: Path | None, stored: Mapping[str, Any]) -> Mapping[str, Any]:
    return stored
