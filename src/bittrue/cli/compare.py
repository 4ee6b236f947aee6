from typing import Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import TOLERANCE, option
from bittrue.cli.reports import Reports, take_limits

OWN = {"scales": option(str, "--scales", "FILE", "Each tensor's scale, from an artifact or JSON.")}


@framed("dtype", "scale", "zero_point", *TOLERANCE, "model", "junit", "report", **OWN)
def command(
    actual: Annotated[
        str, typer.Argument(metavar="ACTUAL", help=".npz, .npy, a raw file or a folder of them.")
    ],
    expected: Annotated[str, typer.Argument(metavar="EXPECTED", help="The same kinds.")],
    exact: Annotated[bool, typer.Option("--exact", help="Values must be identical.")] = False,
    **options: Any,
) -> Outcome:
    """Compare two dumps, tensor by tensor."""
    from bittrue.api.compare import compare
    from bittrue.evaluation.tolerance import Tolerance
    from bittrue.report import views

    reports, tolerance = Reports(options, actual, expected), Tolerance(**take_limits(options, exact))
    result = compare(actual, expected, exact=exact, tolerance=tolerance, **options)
    reports.write(result)
    return Outcome(result.summary(), views.comparison(result), result.ok)
