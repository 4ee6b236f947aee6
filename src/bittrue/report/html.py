"""The report: one page with no script, which is safe to share. Samples go on a second."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import jinja2
import numpy as np

from bittrue.core.files import StrPath, refuse_overwrite, replacing
from bittrue.core.text import printable
from bittrue.evaluation.comparing import Comparison
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.results import Benchmark, Verification
from bittrue.evaluation.tolerance import TensorCheck
from bittrue.report import images, views
from bittrue.report.privacy import without_folders
from bittrue.tasks import ReportTable
from bittrue.tasks.drift import Drift
from bittrue.tasks.statistics import heading
from bittrue.verdict import Verdict

_TOP_DB = 80  # where the bar of an exact tensor ends


class Bar(NamedTuple):
    name: str
    value: float
    text: str
    marked: bool = False


class Chart(NamedTuple):
    name: str
    caption: str
    columns: list[Bar]


def drift_charts(drifts: Sequence[Drift], frame_seconds: float | None) -> list[Chart]:
    """The error against time, for the six worst outputs that have any."""
    found = []
    for drift in sorted((d for d in drifts if d.max_error), key=lambda drift: drift.late_db)[:6]:
        top = max(filter(math.isfinite, drift.errors), default=1) or 1
        times = (f"{n * frame_seconds:.1f} s" if frame_seconds else f"frame {n}" for n in drift.frames)
        errors = zip(times, drift.errors, strict=True)
        columns = [
            Bar(time, min(error, top), f"{error:.3g}", not math.isfinite(error)) for time, error in errors
        ]
        caption = f"{drift.sqnr_db:.1f} dB in all, {drift.late_db:.1f} dB in the last quarter"
        found.append(Chart(drift.name, caption, columns))
    return found


@dataclass
class Page:
    title: str
    verdict: str  # starts with PASS or FAIL if anything was checked
    warnings: Sequence[str] = ()
    figures: Sequence[tuple[str, str, str]] = ()  # what, its value, and the baseline's
    evaluation: Evaluation | None = None
    errors: Sequence[TensorCheck] = ()
    benchmark: Benchmark | None = None
    comparisons: Sequence[Comparison] = ()
    command: str | None = None
    baseline: str = "baseline"  # what to call it
    quantizing: Sequence[str] = ()  # what the quantizer found
    tables: Sequence[ReportTable] = ()  # besides the evaluation's
    drifts: Sequence[Chart] = ()

    def files(self, path: Path) -> dict[Path, str]:
        """The report, and the page of samples if there are any to show."""
        private, result = samples_path(path), self.evaluation
        if not (result and result.has_intervals and (result.flips or result.unreadable)):
            return {path: self._render("page.html", samples_link=None)}
        return {
            path: self._render("page.html", samples_link=quote(private.name)),
            private: self._render("samples.html", report_link=quote(path.name)),
        }

    def _render(self, template: str, **links: str | None) -> str:
        def shown(text: str) -> str:
            return printable(text if template == "samples.html" else without_folders(text))

        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("bittrue.report", "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: shown(value) if type(value) is str else value,
        )
        helpers = {"views": views, "ticks": _ticks, "images": images}
        bars = {"error_bars": self._error_bars(), "time_bars": self._time_bars()}
        return environment.get_template(template).render(
            **vars(self), **helpers, **bars, **links, version=metadata.version("bittrue")
        )

    def _error_bars(self) -> list[Bar]:
        checks = [check for check in self.errors if check.status != "ABSENT"]
        if all(check.sqnr_db == math.inf for check in checks):
            return []
        heights = np.nan_to_num([check.sqnr_db for check in checks]).clip(0, _TOP_DB).tolist()
        judged = any(self.errors is comparison.tensors for comparison in self.comparisons)
        return [
            Bar(
                c.name,
                height,
                f"{c.sqnr_db:.1f} dB",
                judged and c.status == "FAIL",
            )
            for c, height in zip(checks, heights, strict=True)
        ]

    def _time_bars(self) -> list[Bar]:
        bars = []
        for layer in self.benchmark.layers if self.benchmark else ():
            rate = f", {layer.gmacs:.0f} GMAC/s" if layer.macs else ""
            bars.append(Bar(layer.name, layer.median_ms, f"{views.ms(layer.median_ms)}{rate}"))
        return bars


def samples_path(report: Path) -> Path:
    return report.with_suffix(f".samples{report.suffix}")


def write_report(
    result: Evaluation | Comparison | Verification,
    path: StrPath,
    command: str | None = None,
) -> None:
    """Write the page for a result. `command` is shown as the way to reproduce it."""
    if isinstance(result, Evaluation):
        for each in (path, samples_path(Path(path))):
            refuse_overwrite(each, *result.models, *result.dataset.paths)
        page = _of_evaluation(result)
    else:
        parts = result.comparisons if isinstance(result, Verification) else [result]
        refuse_overwrite(path, *(name for part in parts for name in (part.actual, part.expected)))
        main = next((part for part in parts if not part.ok), parts[-1])
        counts = [
            (word, str(main.count(status)), "")
            for word, status in (("Passed", "PASS"), ("Failed", "FAIL"), ("Absent", "ABSENT"))
        ]
        earlier = result.inherited if isinstance(result, Verification) else ()
        page = Page(
            f"{main.actual} against {main.expected}",
            f"FAIL: {earlier[0]}" if earlier else main.verdict,
            figures=counts,
            errors=main.tensors,
            comparisons=parts,
            drifts=drift_charts(main.drifts, None),
        )
    page.command = command
    with ExitStack() as together:
        for each, text in page.files(Path(path)).items():
            together.enter_context(replacing(each)).write_text(text, "utf-8")


def _of_evaluation(result: Evaluation) -> Page:
    ours, theirs = result.scores[0], result.baseline
    figures = views.metrics(result)
    figures.append(("Latency", views.ms(ours.median_ms), views.ms(theirs.median_ms) if theirs else ""))
    figures.append(("Samples", f"{result.samples:,}", ""))
    if result.checks:
        verdict = str(Verdict(result.checks))
    elif not result.has_intervals:
        verdict = result.verdict
    elif theirs:
        verdict = list(views.against_baseline(result))[-1]
    else:
        value = views.accuracy(ours.metrics[result.task.metric])
        verdict = f"{heading(result.task.metric_name)} is {value} on {len(result.predictions):,} samples."
    charts = drift_charts(result.drifts, result.dataset.steps.frame_seconds)
    return Page(ours.model, verdict, result.warnings, figures, result, drifts=charts)


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that span the range in four to eight steps."""
    span = max(high - low, 1e-9)
    unit = 10 ** math.floor(math.log10(span / 4))
    step = next(unit * n for n in (1, 2, 5, 10) if span / (unit * n) <= 6)
    first = math.floor(low / step)
    return [round(n * step, 12) for n in range(first, max(math.ceil(high / step), first + 1) + 1)]
