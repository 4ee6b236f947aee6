from dataclasses import replace
from typing import Any

from bittrue.api.requests import QuantizeRequest
from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import Onnx, Output, declared
from bittrue.core.files import refuse_overwrite, suffix_of


@framed(**declared(QuantizeRequest))
def command(source: Onnx, output: Output, **options: Any) -> Outcome:
    """Quantize a float model, and save it as standard QDQ ONNX, or as a .tflite file."""
    from bittrue.api.quantize import quantize
    from bittrue.backends.formats import written_to
    from bittrue.core.errors import BittrueError
    from bittrue.report.quantization import view
    from bittrue.targets.profile import Profile
    from bittrue.verdict.stored import destination

    refuse_overwrite(output, source, *options.values())
    if not options.keys() & {"calibration", "precision", "layer_precision"}:
        raise BittrueError("int8 needs sample inputs. Give some with --calib, or choose --precision bf16.")
    default = "tflite" if suffix_of(output) == ".tflite" else "host"
    written_to(output, Profile.load(options.setdefault("target", default)))
    result = quantize(source, **options)
    result.save(output := str(destination(output, ok=result.ok)))
    if result.family and not result.family.is_single:
        only = f"{output} has only the greatest sizes. For a plan of each, give these options to `compile`."
        result = replace(result, warnings=[*result.warnings, only])
    return Outcome(result.summary() | {"output": output}, view(result, output), result.ok)
