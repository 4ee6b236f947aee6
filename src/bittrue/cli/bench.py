from typing import Any

from bittrue.cli.frame import Outcome, framed
from bittrue.cli.options import ENGINE, Model, option

OWN = {
    "warmup": option(int, "--warmup", "N", "Untimed runs first. Default: 5.", min=0),
    "repeat": option(int, "--repeat", "N", "Timed runs on each worker. Default: 100.", min=1, max=10**7),
    "profile": option(bool, "--profile", None, "Each layer's time, kernel and share of this CPU's peak."),
    "data": option(str, "--input", "DATA", "Time the first of these samples. Default: seeded noise."),
}


@framed(*ENGINE, "workers", "preprocess", "channels_last", "quantized", **OWN)
def command(source: Model, **options: Any) -> Outcome:
    """Measure latency, load time, memory and throughput."""
    from bittrue.api.bench import bench
    from bittrue.report import views

    result = bench(source, **options)
    return Outcome(result.summary(), views.benchmark(result))
