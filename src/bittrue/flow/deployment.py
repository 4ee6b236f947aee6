"""What `deploy` returns and writes."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bittrue.files import replacing
from bittrue.flow.compile import Compilation
from bittrue.graph.edit import serialized
from bittrue.quantizer import FAR_POINTS, Quantized
from bittrue.report import html, quantization, streams, views
from bittrue.report.terminal import size
from bittrue.text import to_json
from bittrue.validate.comparing.metrics import TensorCheck
from bittrue.validate.comparing.verify import Verification
from bittrue.validate.running.bench import Benchmark
from bittrue.validate.scoring.evaluation import Evaluation
from bittrue.validate.streams.evaluation import StreamEvaluation


@dataclass(frozen=True)
class Deployment:
    name: str
    quantized: Quantized
    artifact: Compilation
    verification: Verification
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
    streams: StreamEvaluation | None = None  # in place of `evaluation`

    @property
    def failures(self) -> list[str]:
        found = [*self.differences, *(each.verdict for each in self.verification.comparisons if not each.ok)]
        if not self.quantized.ok:
            found.append("FAIL: the model is far from float, or missed its budget; see the warnings.")
        if self.streams and not self.streams.ok:
            found.append(self.streams.verdict)
        if self.evaluation and not self.evaluation.ok:
            found.append(views.budget(self.evaluation))
        elif (result := self.evaluation) and result.max_drop is None and _surely_far(result):
            found.append(
                f"FAIL: on the --eval samples, {result.task.metric_name} is {result.drop:.1f} points under "
                "float's. Calibrate on samples like them, or say with --max-drop what loss will do."
            )
        return found

    @property
    def ok(self) -> bool:
        return not self.failures

    @property
    def verdict(self) -> str:
        check = self.verification.comparisons[0]
        return " ".join(self.failures) or (
            f"PASS: {check.actual} and the simulator agree byte for byte on all {len(check.tensors)} "
            f"tensors of {self.verification.samples} samples."
        )

    def figures(self) -> list[tuple[str, str, str]]:
        """(what, the artifact's, the float model's)."""
        threads = f"Latency, {self.speed.threads} thread{'s' * (self.speed.threads > 1)}"
        rows = [
            ("Size", size(self.size_bytes), size(self.float_bytes)),
            (threads, views.ms(self.speed.median_ms), views.ms(self.float_speed.median_ms)),
        ]
        if self.streams:
            return rows + streams.figures(self.streams)
        if self.evaluation and self.evaluation.labelled:
            return rows + views.metrics(self.evaluation)
        worst = sorted(
            (check for check in self.errors if check.name in self.outputs), key=lambda c: c.sqnr_db
        )
        return rows + [(f"SQNR of {check.name}", f"{check.sqnr_db:.1f} dB", "") for check in worst[:4]]

    def findings(self) -> list[str]:
        """What the quantizer's checks found, and the sizes that the artifact takes."""
        return [*quantization.checks(self.quantized), *(f"Size {dim}" for dim in self.artifact.select().dims)]

    def summary(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "verdict": self.verdict,
            "verified": self.verification.ok,
            "differences": list(self.differences),
            "warnings": self.warnings,
            "files": self.files,
            "size_bytes": self.size_bytes,
            "float_bytes": self.float_bytes,
            "dims": [asdict(dim) for dim in self.artifact.select().dims],
            "isa": self.speed.isa,
            "median_ms": self.speed.median_ms,
            "float_median_ms": self.float_speed.median_ms,
            "eval": result.summary() if (result := self.evaluation or self.streams) else None,
            "bench": self.speed.summary(),
            "verify": self.verification.summary(),
            "quantize": self.quantized.summary(),
            "errors": [
                {key: asdict(c)[key] for key in ("name", "cosine", "sqnr_db", "max_error")}
                for c in self.errors
            ],
        }

    def save(self, command: str) -> None:
        """Write all of `files`, or none."""
        page = html.Page(self.name, self.verdict, self.warnings, self.figures(), self.evaluation, self.errors)
        page.benchmark, page.comparisons, page.command = self.speed, self.verification.comparisons, command
        page.baseline, page.quantizing = "float", self.findings()
        if self.streams:
            page.drifts = streams.charts(self.streams.drifts, self.streams.dataset.frame_seconds)
        contents = {
            "qdq": serialized(self.quantized.model),
            "artifact": self.artifact.to_bytes(),
            "summary": to_json(self.summary()).encode(),
            "report": page.render().encode(),
        }
        with ExitStack() as stack:
            for key, content in contents.items():
                stack.enter_context(replacing(self.files[key])).write_bytes(content)


def _surely_far(evaluation: Evaluation) -> bool:
    return evaluation.paired is not None and -100 * evaluation.paired.interval[1] > FAR_POINTS
