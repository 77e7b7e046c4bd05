"""How many threads a call may use."""

import os
import sys
from functools import cache
from typing import Any

from hatmatrix.errors import DataError, check_count
from hatmatrix.machine import cpu_limit

# More than any machine has, and few enough that their work spaces fit in memory.
MOST_THREADS = 4096


@cache
def _blas_pools() -> list[Any]:
    controller = sys.modules["threadpoolctl"].ThreadpoolController()
    return list(controller.select(user_api="blas").lib_controllers)


def thread_count(threads: int | None) -> int:
    """The number asked for, or else the CPUs open to this process, within the usual caps."""
    if threads is not None:
        if check_count("threads", threads) > MOST_THREADS:
            raise DataError(f"threads={threads} is past the limit of {MOST_THREADS:,}")
        return int(threads)
    caps = [cpu_limit()]
    if (named := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        caps.append(int(named))
    # threadpoolctl can only limit libraries that are already loaded, and ours loads on first use.
    # So we follow the limit that it has put on NumPy's.
    if hasattr(sys.modules.get("threadpoolctl"), "ThreadpoolController"):
        caps += [pool.num_threads for pool in _blas_pools()]
    return min(cap for cap in caps if cap)
