from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import GRAPH, LABELS, QUANTIZE, QUANTIZER, Onnx, Output, option
from bittrue.cli.reports import command_line

if TYPE_CHECKING:
    from bittrue.flow.deployment import Deployment

OWN = {"evaluation": option(str, "--eval", "DATA", "Samples to measure accuracy on."), **QUANTIZER}
SHARED = ("preprocess", "limit", "channels_last", "isa", "threads", "workers", "via")


@framed(*QUANTIZE, *LABELS, *GRAPH, *SHARED, **OWN)
def command(source: Onnx, output: Output, **options: Any) -> Outcome:
    """Quantize, compile, verify, evaluate and report."""
    from bittrue.flow.deploy import deploy

    result = deploy(source, options.pop("calibration", None), output, command=command_line(), **options)
    return Outcome(result.summary(), _view(result), result.ok)


def _view(result: "Deployment") -> Iterator[Any]:
    from bittrue.report import terminal, views

    yield terminal.table(
        (result.name, f">bittrue ({result.speed.isa})", ">Float (onnxruntime)"), result.figures()
    )
    yield ""
    if result.evaluation:
        yield from views.against_baseline(result.evaluation)
    yield from views.warnings(result.warnings)
    yield result.verdict
    yield f"Wrote {', '.join(map(str, result.files.values()))}"
