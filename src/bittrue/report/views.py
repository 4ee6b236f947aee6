"""Each result as lines and tables for the terminal."""

import math

from bittrue.evaluation.comparing import Comparison
from bittrue.evaluation.evaluation import Evaluation
from bittrue.evaluation.results import RESULTS, Benchmark, Export, Predictions, Run, Verification
from bittrue.evaluation.tolerance import TensorCheck
from bittrue.report.terminal import View, dims, size, table, warnings
from bittrue.tasks.drift import Drift
from bittrue.tasks.statistics import Estimate, heading
from bittrue.verdict import Verdict

TENSOR_HEADERS = ("", "Tensor", "Shape", ">Cosine", ">Euclidean", ">SQNR dB", ">Max error", "")
_ROWS, _CLASSES = 20, 10


def ms(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.{2 if value >= 1 else 3 if value >= 0.1 else 4}f} ms"


def preprocessing(origin: str | None) -> View:
    if origin:
        yield f"Preprocessing: {origin}"


def excerpt(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def accuracy(estimate: Estimate | None) -> str:
    if estimate is None or math.isnan(estimate.value):
        return "-"
    value, (low, high) = estimate
    return f"{value:.2%}" if math.isnan(low) else f"{value:.2%} ({100 * low:.1f} to {100 * high:.1f})"


def metrics(result: Evaluation) -> list[tuple[str, str, str]]:
    """(what, the model's, the baseline's) for each metric that has a value."""
    rows = []
    for key, name in result.task.metrics.items():
        if texts := [f"{e.value:.2%}" for score in result.scores if (e := score.metrics[key])]:
            rows.append((heading(name), texts[0], "".join(texts[1:])))
    if result.drifts and result.agreement is not None:
        rows.append(("Answers that change", f"{1 - result.agreement:.2%}", ""))
    worst = sorted(result.drifts, key=lambda drift: drift.sqnr_db)[:4]
    return rows + [(f"SQNR of {drift.name}, streamed", f"{drift.sqnr_db:.1f} dB", "") for drift in worst]


def run(result: Run) -> View:
    if result.top:
        rows = zip(result.names[:_ROWS], result.milliseconds, result.top, strict=False)
        cells = [(excerpt(name), ms(time), " ".join(map(str, top)) or "NaN") for name, time, top in rows]
        yield table(("Sample", ">Time", "Best classes"), cells)
        if len(result.names) > _ROWS:
            yield f"... and {len(result.names) - _ROWS} more"
        yield ""
    yield table(("Tensor", "Shape", "Type"), [(n, dims(x.shape), x.dtype) for n, x in result.tensors.items()])
    yield from warnings(result.warnings)
    yield f"Wrote {result.output}: {result.samples} samples, {ms(result.median_ms)} an inference."


def predictions(result: Predictions) -> View:
    yield table(
        ("Sample", "Answer"), [(excerpt(sample.name), sample.text) for sample in result.samples[:_ROWS]]
    )
    if len(result.samples) > _ROWS:
        yield f"... and {len(result.samples) - _ROWS} more"
    yield from preprocessing(result.recipe_origin)
    yield from warnings(result.warnings)
    drawn = sum(sample.image is not None for sample in result.samples)
    texts = any("text" in record for record in result.samples[0].records)
    images = "" if texts else f"{drawn} {'image' if drawn == 1 else 'images'} and "
    yield f"Wrote {images}{RESULTS} to {result.output}."


def tensor_cells(check: TensorCheck) -> tuple[str, ...]:
    figures = (
        (check.cosine, ".6f"),
        (check.euclidean, ".6f"),
        (check.sqnr_db, ".1f"),
        (check.max_error, ".3g"),
    )
    numbers = ("-" if math.isnan(value) else format(value, form) for value, form in figures)
    return (check.status, check.name, dims(check.shape), *numbers, check.note)


def rule(result: Comparison) -> str:
    if (limits := result.tolerance) is None:
        return "values must be identical"
    error = f", error <= {limits.max_error:g}" if math.isfinite(limits.max_error) else ""
    return (
        f"cosine >= {limits.min_cosine:g}, Euclidean >= {limits.min_euclidean:g}, "
        f"SQNR >= {limits.min_sqnr:g} dB{error}"
    )


def comparison(result: Comparison) -> View:
    yield f"{result.actual} against {result.expected}: {rule(result)}"
    yield table(TENSOR_HEADERS, map(tensor_cells, result.tensors))
    if extra := result.unchecked:
        more = f" and {len(extra) - 5} more" if len(extra) > 5 else ""
        yield f"Not checked, since {result.expected} lacks them: {', '.join(extra[:5])}{more}"
    yield result.verdict


def verification(result: Verification) -> View:
    for part in result.comparisons:
        yield from comparison(part)
        yield ""
    found = result.inherited or [f"{result.samples} samples, threads: {result.threads}."]
    yield f"{'PASS' if result.ok else 'FAIL'}: {' '.join(found)}"


def against_baseline(result: Evaluation) -> View:
    flips = f"{len(result.flips)} of {len(result.predictions)} answers differ from the baseline's"
    flips = result.likeness or flips
    if paired := result.paired:
        yield f"{flips}: {paired.changes}." if paired.changes else f"{flips}."
        yield paired.sentence
    else:
        yield f"{flips}." if result.labelled else f"{flips}. There are no labels."


def evaluation(result: Evaluation) -> View:
    names, interval = result.task.metrics, " (95% interval)" if result.has_intervals else ""
    yield table(
        ("Model", *(f"{heading(name)}{interval}" for name in names.values()), ">Median", ">p90"),
        [
            (s.model, *(accuracy(s.metrics[k]) for k in names), ms(s.median_ms), ms(s.p90_ms))
            for s in result.scores
        ],
    )
    resumed = f" ({result.resumed} resumed)" if result.resumed else ""
    decoding = (
        ""
        if math.isnan(result.decode_ms)
        else f" Times leave out decoding, which took {ms(result.decode_ms)} a sample."
    )
    yield f"{result.samples} samples{resumed} in {result.seconds:.1f} s.{decoding}"
    yield from preprocessing(result.dataset.recipe_origin)
    if result.agreement is not None:
        yield from against_baseline(result)
    if result.drifts:
        yield ""
        columns = ("Output", ">SQNR dB", ">Last quarter", ">Max error", ">Decisions changed")
        yield table(columns, map(_drift_cells, result.drifts))
    for title, headers, rows in result.tables:
        yield ""
        yield table((title, *headers[1:]), rows[:_CLASSES])
        if len(rows) > _CLASSES:
            yield f"... and {len(rows) - _CLASSES} more in --json and --report"
    yield from (f"unreadable: {prediction.error}" for prediction in result.unreadable)
    yield from warnings(result.warnings)
    if result.checks:
        yield str(Verdict(result.checks))


def _drift_cells(drift: Drift) -> tuple[str, ...]:
    changed = "-" if drift.changed is None else f"{drift.changed:.2%}"
    return drift.name, f"{drift.sqnr_db:.1f}", f"{drift.late_db:.1f}", f"{drift.max_error:.3g}", changed


def benchmark(result: Benchmark) -> View:
    if result.layers:
        yield table(
            ("Layer", "Kernel", ">ms", ">Time", ">GMAC/s", ">Of peak"),
            [
                (
                    x.name,
                    x.kernel,
                    f"{x.median_ms:.3f}",
                    f"{x.share_of_time:.1%}",
                    *([f"{x.gmacs:.1f}", f"{x.share_of_peak:.0%}"] if x.macs else []),
                )
                for x in result.layers
            ],
        )
        yield f"This CPU's measured peak is {result.peak_gmacs:.0f} GMAC/s a thread."
        yield ""
    yield from warnings(result.warnings)
    engine = f"{result.engine} ({result.isa})" if result.isa else result.engine
    yield f"{result.model} on {engine}; threads: {result.threads}, workers: {result.workers}"
    yield f"Latency     median {ms(result.median_ms)}, p90 {ms(result.p90_ms)}, p99 {ms(result.p99_ms)}"
    yield f"Throughput  {result.inferences_per_second:.1f} inferences a second"
    yield f"Load        {ms(result.load_ms)}"
    own = ""
    if result.arena_bytes is not None and result.weight_bytes is not None:
        own = f"weights {size(result.weight_bytes)}, arena {size(result.arena_bytes)} a worker, "
    yield f"Memory      {own}this whole process {size(result.process_peak_bytes)}"


def export(result: Export) -> View:
    yield from warnings(result.warnings)
    tensors = " and ".join(f"{name} {dims(shape)}" for name, shape in result.shapes.items())
    yield f"Wrote {result.samples} files to {result.folder}, each {tensors} as {result.dtype}."
    if result.scale is not None:
        yield (
            f"Scale {result.scale:g}, zero point {result.zero_point}, rounding {result.rounding}: "
            f"{result.clipped:.3%} of values were clipped."
        )
