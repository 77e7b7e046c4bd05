"""How many threads a call may use."""

import os

from hatmatrix.errors import check_count


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the CPUs open to this process, capped by OMP_NUM_THREADS."""
    if threads is not None:
        return check_count("threads", threads)
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(cap)) if cap.isdecimal() and int(cap) > 0 else cpus
