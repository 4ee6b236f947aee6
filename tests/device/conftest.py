import subprocess

import pytest


@pytest.fixture
def tool(build, tmp_path):
    """Runs bittrue-run in the test's folder, and checks its exit status."""

    def run(*arguments, status=0):
        command = [build / "bittrue-run", *map(str, arguments)]
        result = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return run
