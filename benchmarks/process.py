"""The time and memory of a whole process. It imports little, since a child inherits its parent's peak."""

import os
import subprocess
import sys
import time


def measure(*arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of Python with these arguments."""
    start = time.perf_counter()
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, env=environment
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1e3
