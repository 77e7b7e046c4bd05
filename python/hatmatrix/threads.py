"""How many threads a call may use, and work spread over them whose results come in order."""

import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

from hatmatrix.errors import DataError, check_count
from hatmatrix.machine import cpu_limit

T = TypeVar("T")
U = TypeVar("U")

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
    return min(filter(None, caps))


def map_in_threads(
    work: Callable[[T], U], items: Iterable[T], threads: int
) -> Generator[U, None, None]:
    """`work` of each item, in order. Unlike an executor's `map`, it holds only a few at a time."""
    if threads == 1:
        yield from map(work, items)
        return
    pending: deque[Future[U]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def read_ahead(items: Iterator[T]) -> Generator[T, None, None]:
    """The same items, each fetched by another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
