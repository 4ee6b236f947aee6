"""What this process may use of its machine, and how each system tells."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

PROC = Path("/proc/self")


def cores() -> int:
    """Those in its affinity mask, where the system has one, and within its cgroups' CPU quotas."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each cgroup that sets the limit. "max" and -1 mean none."""
    for group in _cgroups(controller):
        with contextlib.suppress(OSError, ValueError):
            numbers = [int(word) for file in files for word in (group / file).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups, v1 and v2, and of their ancestors, whose limits hold too."""
    try:
        groups, mounts = (os.fsdecode((PROC / name).read_bytes()) for name in ("cgroup", "mountinfo"))
    except OSError:  # not Linux
        return
    for names, path in re.findall(r"(?m)^\d+:([^:]*):(.+)$", groups):
        if names and controller not in names.split(","):
            continue
        kind = rf"cgroup \S+ \S*\b{controller}\b" if names else "cgroup2 "
        for root, folder in re.findall(rf"(?m)^\S+ \S+ \S+ (\S+) (\S+) .* - {kind}", mounts):
            # A container may see only its own part of the hierarchy.
            below = Path(path).relative_to(root) if Path(path).is_relative_to(root) else Path()
            yield from (Path(folder, part) for part in (below, *below.parents))


def library_path(package: str, name: str) -> Path:
    """Of a C library that was built into the package."""
    file = f"lib{name}{'.dll' if sys.platform == 'win32' else '.so'}"
    return Path(str(resources.files(package) / file))  # in an editable install, a package is two folders


if sys.platform == "win32":

    def memory_bytes() -> int:
        import psutil

        return int(psutil.virtual_memory().total)

    def peak_bytes() -> int:
        import psutil

        return int(psutil.Process().memory_info().peak_wset)

else:
    import resource

    def memory_bytes() -> int:
        """All that the machine has, or less by its cgroups' limits."""
        limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
        return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *(size for (size,) in limits)])

    def peak_bytes() -> int:
        """The most that this process has had in memory."""
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
