import runpy
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def recipes():
    """The names in runtime/tests/artifacts.py."""
    return runpy.run_path(str(ROOT / "runtime" / "tests" / "artifacts.py"))


@pytest.fixture(scope="session")
def artifacts(recipes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("artifacts")
    recipes["write"](folder)
    return folder


@pytest.fixture
def tool(build, tmp_path):
    """Runs bittrue-run in the test's folder, and checks its exit status."""

    def run(*arguments, status=0):
        command = [build / "bittrue-run", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return run
