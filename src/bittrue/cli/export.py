from typing import Any

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import DATA, Input, Model, Output, option

OWN = {
    "rounding": option(
        str, "--rounding", "RULE", "half-even (default), half-away, half-up, floor, truncate."
    ),
    "layout": option(str, "--layout", "nchw|nhwc", "The order to write. Default: the model's."),
}


@framed(
    "dtype",
    "scale",
    "zero_point",
    *DATA,
    "labels",
    "classes",
    "shapes",
    "dims",
    "constants",
    "state",
    "model",
    "python",
    **OWN,
)
def command(source: Model, data: Input, output: Output, **options: Any) -> Outcome:
    """Write preprocessed inputs as raw files, for any chip."""
    from bittrue.api.export import export
    from bittrue.report import views

    result = export(source, data, output, **options)
    return Outcome(result.summary(), views.export(result))
