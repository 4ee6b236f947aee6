"""The table of commands. A command's options and help come from its request."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from bittrue.api import requests
from bittrue.core.options import Flag, Tolerance


@dataclass(frozen=True)
class HtmlReport:
    """Reports"""

    report: Annotated[str | None, Flag("path", "--report", "FILE.html", "Write a report as one page.")] = None


@dataclass(frozen=True)
class Reports(HtmlReport):
    """Reports"""

    junit: Annotated[
        str | None, Flag("path", "--junit", "FILE.xml", "Write JUnit XML, with a test for each tensor.")
    ] = None


class Command(NamedTuple):
    """`function` and `view` are "module:name", and are imported only when the command runs."""

    request: type
    function: str
    view: str  # turns the function's result into lines and tables
    common: str  # the keywords that --help shows first, after the required ones
    groups: tuple[type, ...] = ()  # options that the command has, and its function has not
    without: str = ""  # keywords that are of no use to it


COMMANDS = {
    "deploy": Command(
        requests.DeployRequest,
        "bittrue:deploy",
        "bittrue.report.deployment:view",
        "calibration evaluation preprocess max_drop target",
    ),
    "inspect": Command(
        requests.InspectRequest, "bittrue:inspect", "bittrue.report.builds:inspection", "model shapes dims"
    ),
    "estimate": Command(
        requests.EstimateRequest, "bittrue:estimate", "bittrue.report.builds:estimate", "target precision"
    ),
    "quantize": Command(
        requests.QuantizeRequest,
        "bittrue:quantize",
        "bittrue.report.quantization:view",
        "calibration preprocess precision max_drop target",
    ),
    "compile": Command(
        requests.CompileRequest,
        "bittrue:compile",
        "bittrue.report.builds:compilation",
        "calibration preprocess precision shapes dims",
    ),
    "run": Command(
        requests.RunRequest, "bittrue:run", "bittrue.report.views:run", "preprocess all_tensors raw"
    ),
    "predict": Command(
        requests.PredictRequest,
        "bittrue:predict",
        "bittrue.report.views:predictions",
        "preprocess classes min_score",
    ),
    "compare": Command(
        requests.CompareRequest,
        "bittrue:compare",
        "bittrue.report.views:comparison",
        "exact allow_absent",
        groups=(Tolerance, Reports),
    ),
    "verify": Command(
        requests.VerifyRequest,
        "bittrue:verify",
        "bittrue.report.views:verification",
        "reference limit via",
        groups=(Tolerance, Reports),
    ),
    "eval": Command(
        requests.EvaluateRequest,
        "bittrue:evaluate",
        "bittrue.report.views:evaluation",
        "preprocess labels baseline max_drop limit report",
        groups=(HtmlReport,),
    ),
    "bench": Command(
        requests.BenchRequest, "bittrue:bench", "bittrue.report.views:benchmark", "threads repeat profile via"
    ),
    "export": Command(
        requests.ExportRequest,
        "bittrue:export",
        "bittrue.report.views:export",
        "preprocess dtype scale layout",
        without="isa threads via timeout",
    ),
    "embed": Command(
        requests.EmbedRequest, "bittrue:embed", "bittrue.report.builds:embedded", "name target sample"
    ),
}
