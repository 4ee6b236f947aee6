"""What `deploy` returns and writes."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

from bittrue.api.compile import Compilation
from bittrue.api.requests import DeployRequest
from bittrue.backends import formats
from bittrue.backends.formats import TargetFile
from bittrue.backends.tflite.vela import VelaReport
from bittrue.core.dims import Dim
from bittrue.core.errors import BittrueError
from bittrue.core.files import refuse_foreign, refuse_overwrite, replacing_in
from bittrue.core.results import Result
from bittrue.core.text import to_json
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.results import Benchmark, Verification
from bittrue.evaluation.tolerance import TensorCheck
from bittrue.graph.edit import serialized
from bittrue.quantizer import Quantized
from bittrue.report.deployment import page
from bittrue.report.html import samples_path
from bittrue.targets.profile import Profile
from bittrue.verdict import Check, Verdict
from bittrue.verdict.stored import holds_good_build

_SIGNATURES = {
    ".btm": rb"\A\x89BTM",
    ".html": "· bittrue</title>".encode(),
    ".onnx": rb"bittrue\.(facts|recipe|state)",  # its metadata's keys
    ".tflite": rb"bittrue",  # its description
}


@dataclass(frozen=True)
class Deployment(Result):
    """A build, with its checks and its figures beside the float model's.

    For a target with a format of its own, the build is `exported`, and there is no artifact or verification.
    """

    extra_keys = (
        *("ok", "verdict", "verified", "dims", "checked_in=speed.engine", "isa=speed.isa"),
        *("median_ms=speed.median_ms", "float_median_ms=float_speed.median_ms", "errors=_error_figures"),
        *("eval=evaluation", "bench=speed", "verify=verification", "quantize=quantized"),
    )

    name: str
    quantized: Quantized
    artifact: Compilation | None = field(repr=False)  # what was saved as NAME.btm
    verification: Verification | None
    evaluation: Evaluation | None
    errors: list[TensorCheck]  # each tensor of the build beside the float model's
    outputs: list[str] = field(repr=False)
    speed: Benchmark
    float_speed: Benchmark = field(repr=False)  # in ONNX Runtime, or for a .tflite file in LiteRT
    size_bytes: int
    float_bytes: int
    warnings: list[str]
    files: dict[str, Path]
    differences: Sequence[str] = ()  # where the results differ from ONNX Runtime's
    checks: Sequence[Check] = field(default=(), repr=False)  # accuracy first
    exported: TargetFile | None = field(default=None, repr=False)  # such as a .tflite file
    vela: VelaReport | None = None

    @property
    def failures(self) -> list[str]:
        return Verdict(self.checks).failures

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def verdict(self) -> str:
        return str(Verdict(self.checks))

    @property
    def verified(self) -> bool | None:
        """Whether the runtime gave the simulator's bytes."""
        return None if self.verification is None else all(each.ok for each in self.verification.comparisons)

    @property
    def dims(self) -> Sequence[Dim]:
        return self.artifact.select().dims if self.artifact else ()

    @property
    def _error_figures(self) -> list[dict[str, Any]]:
        keys = ("name", "cosine", "sqnr_db", "max_error")
        return [{key: getattr(check, key) for key in keys} for check in self.errors]

    def save(self, command: str) -> None:
        """Write all of `files`, or none."""
        pages = page(self, command).files(report := self.files["report"])
        with replacing_in(report.parent) as staged:
            if self.artifact:
                (staged / self.files["qdq"].name).write_bytes(serialized(self.quantized.model))
                (staged / self.files["artifact"].name).write_bytes(self.artifact.to_bytes())
            for key, file in (("exported", self.exported), ("vela", self.vela)):
                if file:
                    (staged / self.files[key].name).write_bytes(file.content)
            (staged / self.files["summary"].name).write_text(to_json(self.summary()), "utf-8")
            for path, text in pages.items():
                (staged / path.name).write_text(text, "utf-8")
        if len(pages) == 1:  # it would be an earlier build's
            samples_path(report).unlink(missing_ok=True)


def holds_a_pass(paths: dict[str, Path]) -> bool:
    """Whether the folder has a good build: of this model, or of another whose report would be lost."""
    builds = [paths[key] for key in ("qdq", "artifact", "exported") if key in paths]
    if paths["summary"].exists():
        builds += [path for pattern in ("*.btm", "*.tflite") for path in paths["report"].parent.glob(pattern)]
    return any(path.is_file() and holds_good_build(path) for path in builds)


def output_paths(request: DeployRequest, folder: Path) -> dict[str, Path]:
    """The files to write, once it is clear that they can be written."""
    name = Path(request.model).stem
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise BittrueError(f"cannot write to {folder}: {existing} is not a writable folder. Choose another.")
    target = Profile.load(request.target)
    if own := formats.format_of(target):
        paths = {"exported": folder / f"{name}{'.qdq.onnx' if own.suffix == '.onnx' else own.suffix}"}
    else:
        paths = {"qdq": folder / f"{name}.qdq.onnx", "artifact": folder / f"{name}.btm"}
    if own and target.backend.vela:
        paths["vela"] = folder / f"{name}_vela.tflite"
    paths |= {"summary": folder / "summary.json", "report": folder / "report.html"}
    for path in (*paths.values(), samples_path(paths["report"])):
        refuse_overwrite(path, *vars(request).values())
        refuse_foreign(path, _is_own, "bittrue")
    return paths


def _is_own(path: Path) -> bool:
    """Whether bittrue wrote it: the file says so, or the summary.json beside it lists it."""
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        summary = json.loads(path.with_name("summary.json").read_bytes())
        listed = [PureWindowsPath(file).name for file in summary["files"].values()]  # with either separator
        if {"verdict", "float_bytes"} <= summary.keys() and path.name in listed and path.suffix != ".html":
            return True
    return path.suffix in _SIGNATURES and re.search(_SIGNATURES[path.suffix], path.read_bytes()) is not None
