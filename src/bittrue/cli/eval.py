from typing import Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import DATA, ENGINE, LABELS, Model, option
from bittrue.cli.reports import Reports

OWN = {
    "baseline": option(str, "--baseline", "MODEL", "Score this model too, and test the difference."),
    "min_sqnr": option(
        float, "--min-sqnr", "DB", "For streams: the least SQNR to the baseline. Default: 25."
    ),
    "baseline_preprocess": option(str, "--baseline-preprocess", "RECIPE", "If the baseline needs another."),
    "scores": option(str, "--scores", "NAME", "The output with the class scores, if there are several."),
    "predictions": option(str, "--predictions", "FILE.csv", "Write each sample's answers as they come."),
    "resume": option(bool, "--resume", None, "Keep the rows that the --predictions file has."),
    "skip_unreadable": option(bool, "--skip-unreadable", None, "List unreadable samples, and go on."),
    "diagnose": option(bool, "--diagnose/--no-diagnose", None, "Look for the cause of a low score."),
    "scheduler": option(str, "--scheduler", "ADDRESS", "Spread the work over this Dask cluster."),
    "results": option(str, "--results", "DATA", "Score these outputs of a chip instead of running MODEL."),
}


@framed(*LABELS, "max_drop", *DATA, *ENGINE, "workers", "dtype", "report", **OWN)
def command(
    source: Model,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Labelled samples.")],
    **options: Any,
) -> Outcome:
    """Measure a model's accuracy, alone or beside a baseline."""
    from bittrue.api.evaluate import evaluate
    from bittrue.evaluation.resume import UnreadableError
    from bittrue.evaluation.streams.evaluation import StreamEvaluation
    from bittrue.report import streams, views

    reports = Reports(options, source, data)
    if recipe := options.pop("baseline_preprocess", None):
        options["baseline_options"] = {"preprocess": recipe}
    try:
        result = evaluate(source, data, **options)
    except UnreadableError as error:  # `deploy` meets these too, and has no such option
        raise UnreadableError(f"{error} Or pass --skip-unreadable.") from error
    reports.write(result)
    view = streams.evaluation(result) if isinstance(result, StreamEvaluation) else views.evaluation(result)
    return Outcome(result.summary(), view, result.ok)
