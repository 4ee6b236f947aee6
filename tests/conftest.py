import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of real models and images."""
    folder = Path(os.environ.get("BITTRUE_SHARED", ROOT.parent / "shared"))
    if not (folder / "models").is_dir():
        pytest.skip("needs the folder of real models and images: set BITTRUE_SHARED")
    return folder


@pytest.fixture(scope="session")
def real_model(shared):
    """A function from a model's name to its ONNX file. The large ones are built on first use."""

    def find(name):
        if (path := shared / "models" / f"{name}.onnx").exists():
            return path
        built = ROOT / "build" / "models"
        if not (built / f"{name}.onnx").exists():
            subprocess.run([sys.executable, shared / "tools" / "build_models.py", built], check=True)
        return built / f"{name}.onnx"

    return find
