from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import BUDGET, Output, option

if TYPE_CHECKING:
    from bittrue.api.embed import Embedded

OWN = {
    "name": option(str, "--name", "NAME", "Of the files and functions. Default: the model's."),
    "target": option(str, "--target", "CPU", "Measure sizes for cortex-m4 (default), cortex-m55... or host."),
    "sample": option(str, "--input", "DATA", "The self-test runs the first sample. Default: noise."),
}


@framed(*BUDGET, "model", "preprocess", **OWN)
def command(
    source: Annotated[str, typer.Argument(metavar="MODEL", help="An artifact.")],
    output: Output,
    **options: Any,
) -> Outcome:
    """Write a model as plain C, for a microcontroller."""
    from bittrue.api.embed import embed

    result = embed(source, output, **options)
    return Outcome(result.summary(), _view(result))


def _view(result: "Embedded") -> Iterator[Any]:
    from bittrue.report import views

    yield from (f"Wrote {', '.join(result.files)}", "")
    yield from views.footprint(result, result.target)
    yield from views.warnings(result.warnings)
