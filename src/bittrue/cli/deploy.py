from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bittrue.api.requests import DeployRequest
from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import Onnx, Output, declared
from bittrue.cli.reports import command_line

if TYPE_CHECKING:
    from bittrue.api.deployment import Deployment


@framed("isa", "threads", "workers", "via", **declared(DeployRequest))
def command(source: Onnx, output: Output, **options: Any) -> Outcome:
    """Quantize, compile, verify, evaluate and report."""
    from bittrue.api.deploy import deploy

    result = deploy(source, options.pop("calibration", None), output, command=command_line(), **options)
    return Outcome(result.summary(), _view(result), result.ok)


def _view(result: "Deployment") -> Iterator[Any]:
    from bittrue.report import quantization, terminal, views

    yield from quantization.sensitivity(result.quantized)
    yield terminal.table(
        (result.name, f">bittrue ({result.speed.isa})", ">Float (onnxruntime)"), result.figures()
    )
    yield ""
    yield from result.findings()
    if result.evaluation:
        yield from views.against_baseline(result.evaluation)
    yield from views.warnings(result.warnings)
    yield result.verdict
    yield f"Wrote {', '.join(map(str, result.files.values()))}"
