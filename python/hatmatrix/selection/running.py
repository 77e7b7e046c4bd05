"""Running a search under all its options: once, or again and again, here or on a Dask cluster."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from hatmatrix.errors import DataError
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.search import AnyMeasures, Search, Subset
from hatmatrix.sources.columns import instance_of

Sample = TypeVar("Sample", bound=AnyMeasures)

# Enough to keep a cluster's threads busy while an earlier repeat is awaited.
_REPEATS_FOR_EACH_THREAD = 4


def check_client(client: object) -> None:
    if client is not None and not instance_of(client, "distributed", "Client"):
        raise DataError(f"client= takes a dask.distributed Client, not {type(client).__name__}")


def size_of(search: Search, subset: Subset) -> int:
    """In columns or in terms, as the search counts."""
    return len(subset.terms) if search.count == "terms" else subset.size


def run(
    search: Search, measures: AnyMeasures, progress: bool | None = False
) -> tuple[list[Subset], bool]:
    """As `Search.run`, under the ridge of the measures. A subset's `size` is always in columns."""
    if isinstance(measures, Measures) and measures.ridge:
        # An empty ridge is in the triangle already, and still lets sizes pass the rows.
        pending = np.zeros(0) if measures.pending is None else measures.pending
        search = replace(search, ridge=pending)
    plain = max(search.structure.widths, default=1) == 1 and not search.structure.include
    if plain or (search.criterion is not None and search.max_size is None):
        search = replace(search, count="columns")  # the same search, with every method open to it
    subsets, complete = search.run(measures, progress)
    if search.count == "terms" and search.criterion is None:
        subsets = [each._replace(size=measures.rank_of(each.terms)) for each in subsets]
    return subsets, complete


def run_each(
    search: Search, samples: Iterable[Sample]
) -> Iterator[tuple[Sample, list[Subset], bool]]:
    """Each sample with what `run` gives for it, in order. On a cluster, each is one task."""
    client = search.client
    if client is None:
        yield from ((measures, *run(search, measures)) for measures in samples)
        return
    alone = replace(search, client=None, threads=1)
    room = _REPEATS_FOR_EACH_THREAD * max(sum(client.nthreads().values()), 1)
    sent: deque[tuple[Sample, Any]] = deque()

    def oldest() -> tuple[Sample, list[Subset], bool]:
        subsets, complete = sent[0][1].result()
        return sent.popleft()[0], subsets, complete

    try:
        for measures in samples:
            # Sent within the task, since scattered data would be lost with their worker.
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                sent.append((measures, client.submit(run, alone, measures, pure=False)))
            if len(sent) == room:
                yield oldest()
        while sent:
            yield oldest()
    finally:
        client.cancel([future for _, future in sent])
