"""A container's limits, read from folders laid out as Linux lays them out."""

import os

import pytest

from hatmatrix import machine
from hatmatrix.threads import thread_count

V2 = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
    "31 25 0:27 {top} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 25 0:28 {top} /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
    "33 25 0:29 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
)
IN_V1 = "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a\n3:cpuset:/\n0::/\n"
PHYSICAL = 4096 * 2**22


def version_1(folder, quota, memory):
    return {
        f"cpu,cpuacct/{folder}cpu.cfs_quota_us": quota,
        f"cpu,cpuacct/{folder}cpu.cfs_period_us": 100000,
        f"memory/{folder}memory.limit_in_bytes": memory,
    }


NESTED = {
    "pod/cpu.max": "300000 100000",
    "pod/memory.max": 9000,
    "pod/job/cpu.max": "max 100000",
    "pod/job/memory.max": 7000,
    "other/memory.max": 1,
}


@pytest.mark.parametrize(
    ("mounts", "groups", "files", "cpus", "memory"),
    [
        ("", "", {}, 16, PHYSICAL),
        (V2, "0::/", {"cpu.max": "150000 100000", "memory.max": 5000}, 2, 5000),
        (V2, "0::/", {"cpu.max": "1000 100000", "memory.max": "max"}, 1, PHYSICAL),
        (V2, "0::/", {"cpu.max": "6400000 100000", "memory.max": ""}, 16, PHYSICAL),
        (V2, "0::/pod/job", NESTED, 3, 7000),
        (V1.format(top="/docker/a"), IN_V1, version_1("", 400000, 6000), 4, 6000),
        (V1.format(top="/"), IN_V1, version_1("docker/", 400000, 6000), 4, 6000),
        (V1.format(top="/"), IN_V1, version_1("docker/a/", -1, 2**63 - 4096), 16, PHYSICAL),
    ],
)
def test_limits(tmp_path, monkeypatch, mounts, groups, files, cpus, memory):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/mountinfo": mounts, "proc/self/cgroup": groups, **texts}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n", encoding="utf-8")
    sizes = {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 2**22}
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    monkeypatch.setattr(os, "sysconf", sizes.get, raising=False)
    assert (machine.cpu_limit(), machine.memory_limit()) == (cpus, memory)
    assert thread_count(None) <= cpus


def test_this_system_reports_its_limits():
    assert 2**28 < machine.memory_limit() < 2**50
    assert 1 <= machine.cpu_limit() <= os.cpu_count()
