import contextlib
import fcntl
import gc
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of some hundred commands compiles bittrue again
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, on the other workers' cores


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module and every test again


@contextlib.contextmanager
def alone_in(folder):
    """pytest-xdist's workers share what they build."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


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
        with alone_in(built):
            if not (built / f"{name}.onnx").exists():
                subprocess.run([sys.executable, shared / "tools" / "build_models.py", built], check=True)
        return built / f"{name}.onnx"

    return find


@pytest.fixture(scope="session")
def recipes():
    """The names in runtime/tests/artifacts.py."""
    return runpy.run_path(str(ROOT / "runtime" / "tests" / "artifacts.py"))


@pytest.fixture(scope="session")
def artifacts(recipes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("artifacts")
    recipes["write"](folder)
    return folder


@pytest.fixture(scope="session")
def build():
    """The runtime's programs, in a quick build. The package and .ci/device have optimized ones."""
    folder, quick = ROOT / "build" / "host", "-DCMAKE_C_FLAGS_RELEASE=-Og -DBT_UNSPECIALIZED"
    with alone_in(folder):
        subprocess.run(["cmake", "-S", ROOT / "runtime", "-B", folder, quick], check=True)
        subprocess.run(["cmake", "--build", folder, "--parallel", "2"], check=True)
    return folder


@pytest.fixture(scope="session")
def shell_environment(build):
    """With this Python's programs and the runtime's on the PATH."""
    return os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), str(build), os.environ["PATH"]])
    }


@pytest.fixture(scope="session", autouse=True)
def _cache_folder():
    """Keeps timings that were taken beside other tests out of the user's cache."""
    os.environ["XDG_CACHE_HOME"] = str(ROOT / "build" / "cache")
