from typing import Any

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import DATA, ENGINE, TOLERANCE, Input, Model, option
from bittrue.cli.reports import Reports, take_limits

OWN = {
    "reference": option(str, "--reference", "REF.npz", "Also compare with this dump."),
    "exact": option(bool, "--exact/--no-exact", None, "How to match the reference. Default: exactly."),
    "outputs_only": option(bool, "--outputs-only", None, "For an engine that shows no other tensors."),
}


@framed(*TOLERANCE, *DATA, *ENGINE, "junit", "report", **OWN)
def command(source: Model, data: Input, **options: Any) -> Outcome:
    """Check every tensor's bytes against the simulator."""
    from bittrue.api.verify import verify
    from bittrue.evaluation.tolerance import Tolerance
    from bittrue.report import views

    reports, exact = Reports(options, source, data), options.pop("exact", None)
    limits = take_limits(options, exact)
    result = verify(
        source, data, tolerance=Tolerance(**limits) if limits or exact is False else None, **options
    )
    reports.write(result)
    return Outcome(result.summary(), views.verification(result), result.ok)
