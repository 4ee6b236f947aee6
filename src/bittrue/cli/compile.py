from itertools import chain
from typing import Annotated, Any

import typer

from bittrue.cli import inspect as inspection
from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import GRAPH, LABELS, QUANTIZE, QUANTIZER, QUANTIZER_THREADS, Output, option

OWN = {
    **QUANTIZER,
    "threads": QUANTIZER_THREADS,
    "camera": option(str, "--camera", "rgb|bgr|gray", "Take uint8 pixels in this order, channels last."),
    "name": option(str, "--name", "NAME", "The model's name in the artifact. Default: the file's."),
    "id": option(int, "--id", "N", "A number for the model in the artifact."),
    "version": option(str, "--model-version", "TEXT", "A version for the model in the artifact."),
}


@framed(*QUANTIZE, "preprocess", "limit", "channels_last", *LABELS, *GRAPH, **OWN)
def command(
    sources: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help=".onnx files, or a .toml manifest.")
    ],
    output: Output,
    **options: Any,
) -> Outcome:
    """Compile models into one artifact. With --calib, quantize them first."""
    from bittrue.files import refuse_overwrite
    from bittrue.flow.compile import compile
    from bittrue.flow.inspect import inspect
    from bittrue.report import views

    refuse_overwrite(output, *sources)
    artifact = compile(sources, **options)
    artifact.save(output)
    view = chain(inspection.view(inspect(artifact), output, layers=False), views.warnings(artifact.warnings))
    return Outcome(artifact.summary() | {"output": output}, view, artifact.ok)
