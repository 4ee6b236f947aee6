from dataclasses import replace
from typing import Annotated, Any

import typer

from bittrue.api.requests import CompileRequest
from bittrue.cli import inspect as inspection
from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import Output, declared


@framed(**declared(CompileRequest))
def command(
    sources: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help=".onnx files, or a .toml manifest.")
    ],
    output: Output,
    **options: Any,
) -> Outcome:
    """Compile models into one artifact. With --calib, quantize them first."""
    from bittrue.api.compile import compile
    from bittrue.api.inspect import inspect
    from bittrue.core.files import refuse_overwrite
    from bittrue.report import quantization, views
    from bittrue.verdict.stored import destination

    refuse_overwrite(output, *sources)
    artifact = compile(sources, **options)
    artifact.save(output := str(destination(output, ok=artifact.ok)))
    view = list(inspection.view(replace(inspect(artifact), warnings=[]), output, layers=False))
    for name, result in artifact.quantized.items():
        view += ["", *[f"{name}:"] * (len(artifact.programs) > 1), *quantization.findings(result)]
    view += views.warnings(artifact.warnings)
    if not artifact.ok:
        view.append(f"FAIL: wrote {output}, but it is not fit for use as it stands.")
    return Outcome(artifact.summary() | {"output": output}, view, artifact.ok)
