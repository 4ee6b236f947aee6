from typing import Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import DATA, ENGINE, LABELS, Model, option

OWN = {
    "min_score": option(float, "--min-score", "X", "Leave out boxes under this score. Default: 0.25."),
    "scores": option(str, "--scores", "NAME", "The output with the class scores, if there are several."),
}


@framed(*LABELS, *DATA, *ENGINE, "workers", **OWN)
def command(
    source: Model,
    data: Annotated[str, typer.Argument(metavar="DATA", help="Images, a list of them, or texts.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")],
    **options: Any,
) -> Outcome:
    """Draw labels, boxes or masks on images, and write them, or the answers for texts, as JSON."""
    from bittrue.api.predict import predict
    from bittrue.report import views

    result = predict(source, data, output, **options)
    return Outcome(result.summary(), views.predictions(result))
