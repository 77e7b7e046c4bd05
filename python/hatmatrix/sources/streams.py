"""What files and queries share: they are read from first row to last, in batches of one size."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

from hatmatrix.errors import DataError
from hatmatrix.sources.protocol import Batch, Merge, Source, Summarise, fold

T = TypeVar("T")

# About 50 MB of float64. A few batches are alive at once, which is what bounds memory.
CELLS_PER_BATCH = 100 << 16


def batch_rows(columns: int) -> int:
    return min(max(CELLS_PER_BATCH // max(columns, 1), 1 << 10), 1 << 19)


class StreamedSource(Source):
    """A source that one machine reads from its first row to its last."""

    def without_values(self, used: Collection[str]) -> Source | None:
        return None if self.stamp() is None else self

    @abstractmethod
    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]: ...

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        head = self.head(names)

        def placed(batches: Iterable[Batch]) -> Iterator[Batch]:
            start = 0
            for batch in batches:
                if batch.rows:
                    yield replace(batch, start=start)
                    start += batch.rows
            if not start:
                yield replace(head, start=0)

        # Closing stops the reading threads at once on an error or Ctrl-C.
        with closing(self._read(names)) as batches:
            summaries = ((batch.rows, summarise(batch)) for batch in placed(batches))
            return fold(summaries, merge, self.rows, progress)


def check_columns(place: str, present: Sequence[str], wanted: Iterable[str]) -> None:
    counts = Counter(present)
    for name in wanted:
        if counts[name] == 0:
            raise DataError(f"{place} has no column {name!r}; every file needs the columns used")
        if counts[name] > 1:
            raise DataError(f"{place} has {counts[name]} columns named {name!r}; rename them")
