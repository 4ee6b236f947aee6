from typing import Annotated, Any

import typer

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import DATA, ENGINE, Input, Model, Output


@framed(*DATA, *ENGINE, "workers")
def command(
    source: Model,
    data: Input,
    output: Output,
    all_tensors: Annotated[bool, typer.Option("--all-tensors", help="Keep every tensor.")] = False,
    raw: Annotated[bool, typer.Option("--raw", help="Keep quantized values, with their scales.")] = False,
    **options: Any,
) -> Outcome:
    """Run a model on samples, and save the results as .npz."""
    from bittrue.api.run import run
    from bittrue.report import views

    result = run(source, data, output, all_tensors=all_tensors, raw=raw, **options)
    return Outcome(result.summary(), views.run(result))
