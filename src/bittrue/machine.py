"""What this process may use of its machine, and how each system tells."""

import os
import sys
from importlib import resources
from pathlib import Path


def cores() -> int:
    """Those in its affinity mask, where the system has one."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
        """All that the machine has."""
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")

    def peak_bytes() -> int:
        """The most that this process has had in memory."""
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
