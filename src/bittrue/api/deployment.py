"""What `deploy` returns and writes."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bittrue.api.compile import Compilation
from bittrue.backends.formats import TargetFile
from bittrue.backends.tflite.vela import VelaReport
from bittrue.core.dims import Dim
from bittrue.core.files import replacing_in
from bittrue.core.text import to_json
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.results import Benchmark, Verification
from bittrue.evaluation.tolerance import TensorCheck
from bittrue.graph.edit import serialized
from bittrue.quantizer import Quantized
from bittrue.report import html, quantization, streams, views
from bittrue.report.terminal import size
from bittrue.verdict import Check, Verdict


@dataclass(frozen=True)
class Deployment:
    name: str
    quantized: Quantized
    artifact: Compilation | None  # None, like `verification`, where the target's own file is `exported`
    verification: Verification | None
    evaluation: Evaluation | None
    errors: list[TensorCheck]  # each tensor of the artifact beside the float model's
    outputs: list[str]
    speed: Benchmark
    float_speed: Benchmark
    size_bytes: int
    float_bytes: int
    warnings: list[str]
    files: dict[str, Path]
    differences: Sequence[str] = ()  # where the results leave ONNX Runtime's
    checks: Sequence[Check] = ()  # accuracy first
    exported: TargetFile | None = None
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
    def runs_on(self) -> str:
        return f"{self.exported.tool} on this CPU" if self.exported else f"bittrue ({self.speed.isa})"

    def figures(self) -> list[tuple[str, str, str]]:
        """(what, the artifact's, the float model's)."""
        threads = f"Latency, {self.speed.threads} thread{'s' * (self.speed.threads > 1)}"
        rows = [
            ("Size", size(self.size_bytes), size(self.float_bytes)),
            (threads, views.ms(self.speed.median_ms), views.ms(self.float_speed.median_ms)),
        ]
        if self.vela:
            rows.append((f"Vela's cycles, {self.vela.accelerator}", f"{self.vela.cycles:,}", ""))
            rows.append(("Vela's SRAM", size(self.vela.sram_bytes), ""))
        if self.evaluation and (self.evaluation.labelled or self.evaluation.drifts):
            return rows + views.metrics(self.evaluation)
        worst = sorted(
            (check for check in self.errors if check.name in self.outputs), key=lambda c: c.sqnr_db
        )
        return rows + [(f"SQNR of {check.name}", f"{check.sqnr_db:.1f} dB", "") for check in worst[:4]]

    def findings(self) -> list[str]:
        """What the quantizer's checks found, and the sizes that the artifact takes."""
        found = [*quantization.checks(self.quantized), *(f"Size {dim}" for dim in self._dims)]
        return [*found, quantization.placement(self.vela)] if self.vela else found

    @property
    def _dims(self) -> Sequence[Dim]:
        return self.artifact.select().dims if self.artifact else ()

    def summary(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "verdict": self.verdict,
            "verified": self.verification and all(each.ok for each in self.verification.comparisons),
            "checked_in": self.speed.engine,
            "differences": list(self.differences),
            "warnings": self.warnings,
            "files": self.files,
            "size_bytes": self.size_bytes,
            "float_bytes": self.float_bytes,
            "dims": [asdict(dim) for dim in self._dims],
            "isa": self.speed.isa,
            "median_ms": self.speed.median_ms,
            "float_median_ms": self.float_speed.median_ms,
            "eval": self.evaluation and self.evaluation.summary(),
            "bench": self.speed.summary(),
            "verify": self.verification and self.verification.summary(),
            "vela": self.vela and self.vela.summary(),
            "quantize": self.quantized.summary(),
            "errors": [
                {key: asdict(c)[key] for key in ("name", "cosine", "sqnr_db", "max_error")}
                for c in self.errors
            ],
        }

    def save(self, command: str) -> None:
        """Write all of `files`, or none."""
        page = html.Page(self.name, self.verdict, self.warnings, self.figures(), self.evaluation, self.errors)
        page.benchmark, page.command = self.speed, command
        page.comparisons = self.verification.comparisons if self.verification else ()
        page.baseline, page.quantizing = "float", self.findings()
        page.tables = list(quantization.promoted_layers(self.quantized))
        if self.evaluation:
            page.drifts = streams.charts(self.evaluation.drifts, self.evaluation.dataset.steps.frame_seconds)
        pages = page.files(report := self.files["report"])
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
            html.samples_path(report).unlink(missing_ok=True)
