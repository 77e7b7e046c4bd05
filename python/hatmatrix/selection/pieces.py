"""One search shared among the workers of a Dask cluster.

A task works on some branches of the tree for a slice of time, and hands back what is left of them
with the best models that it knows. Tasks keep no state, so Dask can repeat one whose worker is
lost. Ties are decided by the board as it was sealed here, so the answer is that of one thread.
"""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, TypeAlias

from hatmatrix._native import subsets as native

# What the native search calls a piece: the sealed models, the best since, and the branches left.
Piece: TypeAlias = tuple[list[Any], list[Any], list[Any]]
# From seconds, threads, a progress report, a piece and a slice: models, complete, and the rest.
NativeSearch: TypeAlias = Callable[..., tuple[list[Any], bool, Piece]]
Report: TypeAlias = Callable[[float, int, int], object]

# Slices grow with the search, since each costs a round trip, but the best models must circulate.
SHORTEST_SLICE = 0.2
LONGEST_SLICE = 2.0


def search_on_cluster(
    search: NativeSearch, client: Any, limit: float, threads: int, report: Report | None
) -> tuple[list[Any], bool]:
    """The models, and whether time sufficed. A search that ends within one slice stays here."""
    # The rest of a time limit goes on bounds, which are found here.
    start, deadline = time.monotonic(), native.SHARE_FOR_PROOF * limit
    models, complete, (sealed, found, waiting) = search(
        deadline, threads, report, None, SHORTEST_SLICE
    )
    if complete or not waiting:
        return models, complete

    # Unlike scattered data, the result of a task can be made again if its worker is lost.
    on_cluster = client.submit(_itself, search, pure=False)
    executor = client.get_executor(pure=False)
    best = {tuple(model[0]): model for model in found}
    running: dict[Future[Piece], list[Any]] = {}
    try:
        while (waiting or running) and (used := time.monotonic() - start) < deadline:
            idle = max(sum(client.nthreads().values()), 1) - len(running) if waiting else 0
            seconds = min(max(used / 10, SHORTEST_SLICE), LONGEST_SLICE)
            for branches in _dealt(waiting, idle):
                piece = (sealed, list(best.values()), branches)
                running[executor.submit(_work, on_cluster, piece, deadline - used, seconds)] = (
                    branches
                )
            if idle > 0:
                waiting = []
            for task in wait(running, SHORTEST_SLICE, FIRST_COMPLETED).done:
                _, found, left = task.result()
                del running[task]
                best |= {tuple(model[0]): model for model in found}
                waiting += left
            if report is not None:
                report(used, 0, 0)
    finally:
        for task, branches in running.items():
            task.cancel()
            waiting += branches

    seconds = max(limit - (time.monotonic() - start), 0)
    piece = (sealed, list(best.values()), waiting)
    return search(seconds, threads, None, piece, float("inf"))[:2]


def _dealt(branches: list[Any], hands: int) -> list[list[Any]]:
    """Dealt in turn, since they come from the largest to the smallest."""
    return [branches[first::hands] for first in range(min(hands, len(branches)))]


def _itself(search: NativeSearch) -> NativeSearch:
    return search


def _work(search: NativeSearch, piece: Piece, limit: float, seconds: float) -> Piece:
    return search(limit, 1, None, piece, seconds)[2]
