"""How many threads a call may use."""

import os
import sys
from functools import cache
from typing import Any

from hatmatrix.errors import check_count
from hatmatrix.machine import cpu_limit


@cache
def _blas_pools() -> list[Any]:
    controller = sys.modules["threadpoolctl"].ThreadpoolController()
    return list(controller.select(user_api="blas").lib_controllers)


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the CPUs open to this process, within the usual caps."""
    if threads is not None:
        return check_count("threads", threads)
    caps = [cpu_limit()]
    if (named := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        caps.append(int(named))
    # threadpoolctl can only limit libraries that are already loaded, and ours loads on first use.
    # So we follow the limit that it has put on NumPy's.
    if hasattr(sys.modules.get("threadpoolctl"), "ThreadpoolController"):
        caps += [pool.num_threads for pool in _blas_pools()]
    return min(cap for cap in caps if cap)
