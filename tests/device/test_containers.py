"""Default thread counts and the host's memory follow a container's limits."""

import os
import sys

import pytest

from bittrue.core import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups are Linux's")

V1 = (
    "5:cpuset:/other\n4:memory:/docker/c1\n3:cpu,cpuacct:/docker/c1\n0::/\n",
    "1 0 0:1 /docker/c1 {0}/cpu ro master:1 - cgroup cgroup rw,cpu,cpuacct\n"
    "2 0 0:2 /docker/c1 {0}/memory ro - cgroup cgroup rw,memory\n"
    "3 0 0:3 / {0}/cpuset ro - cgroup cgroup rw,cpuset\n",
)
V2 = ("0::/pod/app\n", "1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 / {0} rw shared:9 - cgroup2 cgroup2 rw\n")
PERIOD = {"cpu/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("version", "files", "cores", "memory"),
    [
        (V1, PERIOD | {"cpu/cpu.cfs_quota_us": 250000, "memory/memory.limit_in_bytes": 4096}, 3, 4096),
        (V1, PERIOD | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096}, 64, None),
        (V2, {"pod/app/cpu.max": "50000 100000", "pod/app/memory.max": 8192}, 1, 8192),
        (V2, {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "4000 1000", "pod/memory.max": 512}, 4, 512),
        (V2, {"pod/app/cpu.max": "9000 100", "pod/app/memory.max": "max", "next/memory.max": 1}, 64, None),
        (("", ""), {}, 64, None),
    ],
)
def test_cgroup_limits(version, files, cores, memory, tmp_path, monkeypatch):
    for name, content in (files | {"cgroup": version[0], "mountinfo": version[1].format(tmp_path)}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "PROC", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    assert machine.cores() == cores
    assert machine.memory_bytes() == (memory or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
