"""The price of each kind of work on this CPU, fitted to timed synthetic layers and then kept."""

import contextlib
import hashlib
import json
import platform
import time
from importlib import resources
from pathlib import Path

import numpy as np
import platformdirs

from bittrue.core.errors import BittrueError
from bittrue.core.files import replacing
from bittrue.engines import Runner
from bittrue.engines.base import EngineOptions
from bittrue.engines.native import Kernel, LoadedModel, isas
from bittrue.native.capi import library_file
from bittrue.program import Artifact, Program
from bittrue.targets import probes, work

Prices = dict[str, float]  # seconds for one unit of each kind

FIT_SECONDS = 2.5


class Probes:
    """The synthetic layers, loaded, with the times of each pass over them."""

    def __init__(self, isa: str | None = None) -> None:
        self._program = probes.program()
        self._runner = Runner(Artifact([self._program]), isa=isa)
        self._feeds = {info.name: np.ones(info.shape, info.dtype) for info in self._runner.inputs}
        layers = zip(self._program.ops, kernels(self._program, isa)[0], strict=True)
        self.work = [work.count(op, kernel) for op, kernel in layers]

    def time(self) -> list[float]:
        return [layer.seconds for layer in self._runner.profile(self._feeds)]

    def fit(self, passes: list[list[float]]) -> Prices:
        """The prices, none negative, with the least relative error in the layers' median times."""
        from scipy.optimize import nnls  # slow to import, and needed once

        kinds = sorted({kind for layer in self.work for kind in layer})
        seconds = np.maximum(np.median(passes, axis=0), 1e-7)
        counts = np.array([[layer.get(kind, 0) for kind in kinds] for layer in self.work]) / seconds[:, None]
        units = counts.max(axis=0)
        solution, _ = nnls(counts / units, np.ones(len(counts)), maxiter=100 * len(kinds))
        return dict(zip(kinds, (solution / units).tolist(), strict=True))


def prices(isa: str | None = None, *, refit: bool = False) -> tuple[Prices, list[str]]:
    """This CPU's prices, and a warning if they could not be kept."""
    path = platformdirs.user_cache_path("bittrue") / f"host-{_identity(isa)}.json"
    if not refit:
        with contextlib.suppress(OSError, ValueError):  # a missing or damaged file is made again
            return json.loads(path.read_bytes()), []
    timed = Probes(isa)
    passes, end = [timed.time()], time.monotonic() + FIT_SECONDS
    while time.monotonic() < end:
        passes.append(timed.time())
    fitted = timed.fit(passes)
    try:
        with replacing(path) as scratch:
            scratch.write_text(json.dumps(fitted, indent=1))
    except BittrueError:
        return fitted, [f"cannot write {path}, so each estimate times this CPU again. Set XDG_CACHE_HOME."]
    return fitted, []


def kernels(program: Program, isa: str | None) -> tuple[list[Kernel], int]:
    """The kernel that the runtime picks for each layer, and the bytes of the model and a runner."""
    model = LoadedModel(Artifact([program]).to_bytes(), program.name, EngineOptions(isa=isa))
    return model.layers(), model.info.weight_bytes + model.info.arena_bytes


def _identity(isa: str | None) -> str:
    """Differs for another CPU, kernel set, build of the runtime, or way of counting."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else [platform.node()]
    cpu = sorted({line for line in lines if not line.lower().startswith(("cpu mhz", "bogomips"))})
    digest = hashlib.sha256(repr((cpu, platform.machine(), isa or isas()[0])).encode())
    here = resources.files("bittrue.targets")
    for file in (library_file(), here / "work.py", here / "probes.py"):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:16]
