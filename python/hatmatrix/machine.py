"""The memory and the CPUs that this process may use, inside a container or out of one."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def memory_limit() -> float:
    """Bytes: the machine's memory or the container's limit, whichever is less."""
    if hasattr(os, "sysconf"):
        physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    else:
        import psutil  # a dependency on Windows alone

        physical = psutil.virtual_memory().total
    return min(physical, _memory_quota(_ROOT))


def cpu_limit() -> int:
    """The CPUs open to this process, within its container's quota, which is rounded up."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, _cpu_quota(_ROOT)))


# The quotas are read once, since a small fit takes less time than reading them does.
@cache
def _memory_quota(root: Path) -> float:
    files = ("memory.max", "memory.limit_in_bytes")
    limits = [_numbers(group / name) for group in _groups(root, "memory") for name in files]
    return min((limit[0] for limit in limits if limit), default=math.inf)


@cache
def _cpu_quota(root: Path) -> float:
    least = math.inf
    for group in _groups(root, "cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                least = min(least, quota / period)
    return least


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, whose limits all apply."""
    # The key is the controller under cgroup v1, and empty under v2.
    memberships = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        names, _, path = line.partition(":")[2].partition(":")
        memberships.update(dict.fromkeys(names.split(","), PurePosixPath(path)))
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, system = line.partition(" - ")
        match system.split():
            case ["cgroup2", *_]:
                group = memberships.get("")
            case ["cgroup", _, options] if controller in options.split(","):
                group = memberships.get(controller)
            case _:
                continue
        # A container's mount shows only the part of the tree from `top` down.
        top, folder = mount.split()[3:5]
        inner = group.relative_to(top) if group and group.is_relative_to(top) else PurePosixPath()
        for part in (inner, *inner.parents):
            yield root / folder.lstrip("/") / part


def _numbers(path: Path) -> list[int]:
    """The positive numbers in a file, which leaves out both ways to say no limit: max and -1."""
    return [int(word) for word in _text(path).split() if word.isdecimal() and int(word)]


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
