"""Passes over the usable rows of a source, in portions of bounded size."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from hatmatrix.arrays import Booleans, Integers
from hatmatrix.data.rows.screening import Census, Screen, take
from hatmatrix.data.sources.pipeline import map_ahead
from hatmatrix.data.sources.protocol import Batch, Column, Source, fold, shown
from hatmatrix.data.sources.tables import SMALL, Table
from hatmatrix.errors import DataError

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_CHANGED = "the data have changed since the model was fitted; fit it again, or fit it to a copy"


@dataclass(frozen=True, slots=True)
class Pass(Generic[T]):
    """What to do with the used rows. Each batch given to `summarise` has at least one.

    A batch has the columns `names` and at most `step` rows (None for no limit); `step_copied` is
    the limit where rows must be copied to leave some out. With `located`, its `start` counts the
    used rows before it. `side_by_side` lets a table's batches be summarised on several threads.
    """

    names: Sequence[str]
    summarise: Callable[[Batch], T]
    merge: Callable[[T, T], T]
    step: int | None
    step_copied: int | None
    located: bool = False
    side_by_side: bool = False

    def portions(self, batch: Batch, keep: Booleans | None, start: int | None) -> Iterator[Batch]:
        step = (self.step if keep is None else self.step_copied) or batch.rows
        if keep is None and 0 < batch.rows <= step:
            yield Batch(batch.columns, batch.rows, start)
            return
        for first in range(0, batch.rows, max(step, 1)):
            rows = slice(first, first + step)
            size = min(step, batch.rows - first)
            count = size if keep is None else int(np.count_nonzero(keep[rows]))
            if count:
                kept = None if keep is None or count == size else keep[rows]
                columns = {name: take(batch.columns[name], rows, kept) for name in self.names}
                yield Batch(columns, count, start)
                start = None if start is None else start + count


class Settings(NamedTuple):
    """The user's options of these names."""

    missing: str
    threads: int
    progress: bool | None


class Rows(ABC):
    """The rows that a model uses. They are the same in every pass, or the pass is refused."""

    census: Census | None = None
    in_memory = False

    def __init__(self, source: Source, screen: Screen, settings: Settings) -> None:
        self.source, self.screen, self.settings = source, screen, settings
        self.threads = settings.threads
        self.batch_threads = 1 if source.concurrent else settings.threads
        self._trusting = 0

    @abstractmethod
    def run(self, work: Pass[T]) -> T: ...

    @abstractmethod
    def head(self) -> Batch:
        """A cheap batch that shows the kind of each column."""

    def is_matrix(self, names: Sequence[str]) -> bool:
        """Whether these columns are one float64 array in memory."""
        if not self.in_memory or len(names) != 1:
            return False
        return self.head().columns[names[0]].values.dtype == np.float64

    @abstractmethod
    def verify(self) -> None:
        """Refuse data that have changed, so far as that shows without a pass over a stream."""

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """Leave out the checks of data in memory, while nobody can change them."""
        self._trusting += 1
        try:
            yield
        finally:
            self._trusting -= 1

    def labels(self, positions: Integers | None) -> "pd.Index[Any]":
        """The labels of the source's rows at these positions, or of all of them."""
        import pandas as pd

        assert self.census is not None
        labels = self.source.row_labels()
        labels = pd.RangeIndex(self.census.rows) if labels is None else labels
        return labels.copy() if positions is None else labels[positions]


class HeldRows(Rows):
    """Rows in memory, screened once. Small inputs are copied; large ones are hashed."""

    source: Table
    in_memory = True

    def __init__(
        self, source: Table, screen: Screen, arguments: Mapping[str, Column], settings: Settings
    ) -> None:
        super().__init__(source, screen, settings)
        held = source.columns
        for name, column in arguments.items():
            check_length(name, len(column.values), source.rows)
            held[name] = column
        batch = source.read(screen.names)
        small = sum([column.values.size for column in batch.columns.values()]) <= SMALL
        if small:
            for name, c in batch.columns.items():
                held[name] = Column(c.values.copy("K"), c.labels, c.declared, c.unit)
            batch = source.read(screen.names)
        digest, finite = screen.digest(batch, self.threads)
        self._digest = None if small else digest
        # The pass that comes straight after this needs no check.
        self._fresh = True
        self.census = screen.census(batch, finite)
        self.census.announce(settings.missing)
        self._keep = self.census.keep()

    def __getstate__(self) -> dict[str, object]:
        self.verify()
        return vars(self) | {"_digest": None, "_trusting": 0}

    def verify(self) -> None:
        if self._digest is None or self._trusting:
            return
        fresh, self._fresh = self._fresh, False
        batch = self.source.read(self.screen.names)
        if not fresh and self.screen.digest(batch, self.threads)[0] != self._digest:
            raise DataError(_CHANGED)

    def head(self) -> Batch:
        return self.source.read(self.screen.names)

    def run(self, work: Pass[T]) -> T:
        self.verify()
        assert self.census is not None
        batch = self.source.read(work.names)
        if self._keep is None and batch.rows <= (work.step or batch.rows):
            return work.summarise(batch)
        portions = work.portions(batch, self._keep, 0)
        threads = self.threads if work.side_by_side else 1
        summaries = map_ahead(lambda some: (some.rows, work.summarise(some)), portions, threads)
        with closing(summaries):
            return fold(summaries, work.merge, self.census.used, self.settings.progress)


@dataclass(frozen=True, slots=True)
class _Partial(Generic[T]):
    censuses: tuple[Census, ...]
    digests: tuple[int, ...]
    # Empty where no row was used.
    summary: tuple[T, ...]


class StreamedRows(Rows):
    """Rows that are read again for each pass, and screened as they go by."""

    def __init__(
        self, source: Source, screen: Screen, arguments: Mapping[str, Column], settings: Settings
    ) -> None:
        super().__init__(source, screen, settings)
        self._arguments = {k: replace(c, values=c.values.copy()) for k, c in arguments.items()}
        self._stamp = source.stamp()
        self._digests: tuple[int, ...] | None = None

    def head(self) -> Batch:
        names = [name for name in self.screen.names if name not in self._arguments]
        return Batch({**self.source.head(names).columns, **self._arguments}, 0)

    def run(self, work: Pass[T]) -> T:
        self.verify()
        names = [
            n for n in dict.fromkeys([*self.screen.names, *work.names]) if n not in self._arguments
        ]
        unused = None
        if work.located:
            if self.census is None:
                self._screen_only()
            assert self.census is not None
            unused = self.census.unused()
        source = self.source.located() if work.located or self._arguments else self.source
        summarise = partial(
            _summarise, work, self.screen, self._arguments, unused, self.batch_threads
        )
        merge = partial(_merge, work.merge)
        found: _Partial[T] = source.reduce(names, summarise, merge, self.settings.progress)
        self.verify()
        # Further columns may be read in other batches, with other hashes.
        same_batches = set(work.names) <= set(self.screen.names)
        self._record(Census.joined(found.censuses), found.digests if same_batches else None)
        if not same_batches and self._stamp is None:
            self._screen_only()
        return found.summary[0]

    def _screen_only(self) -> None:
        self.run(Pass((), lambda batch: None, lambda a, b: None, None, None))

    def verify(self) -> None:
        if self._stamp is not None and self.source.stamp() != self._stamp:
            raise DataError(_CHANGED)

    def _record(self, census: Census, digests: tuple[int, ...] | None) -> None:
        if self.census is None:
            for name, column in self._arguments.items():
                check_length(name, len(column.values), census.rows)
            census.announce(self.settings.missing)
            self.census = census
        self._digests = self._digests or digests
        same_rows = (census.rows, census.used) == (self.census.rows, self.census.used)
        if not same_rows or digests not in (None, self._digests):
            raise DataError(_CHANGED)


def check_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise DataError(f"{shown(name)} has {length:,} rows, but the data have {rows:,}")


def _summarise(
    work: Pass[T],
    screen: Screen,
    arguments: Mapping[str, Column],
    unused: Integers | None,
    threads: int,
    batch: Batch,
) -> _Partial[T]:
    if arguments:
        batch = _with_arguments(batch, arguments)
    digest, finite = screen.digest(batch, threads)
    for name in screen.names:
        if labels := batch.columns[name].labels:
            digest ^= zlib.crc32(repr((name, labels)).encode())
    census = screen.census(batch, finite)
    start = None
    if unused is not None and batch.start is not None:
        start = batch.start - int(np.searchsorted(unused, batch.start))
    summary: tuple[T, ...] = ()
    for portion in work.portions(batch, census.keep(), start):
        summary = _joined(work.merge, summary, (work.summarise(portion),))
    return _Partial((census,), (digest,), summary)


def _with_arguments(batch: Batch, arguments: Mapping[str, Column]) -> Batch:
    assert batch.start is not None
    rows = slice(batch.start, batch.start + batch.rows)
    for name, column in arguments.items():
        if len(column.values) < rows.stop:
            raise DataError(f"{shown(name)} has {len(column.values):,} rows; the data have more")
    attached = {name: take(column, rows, None) for name, column in arguments.items()}
    return Batch({**batch.columns, **attached}, batch.rows, batch.start)


def _joined(merge: Callable[[T, T], T], a: tuple[T, ...], b: tuple[T, ...]) -> tuple[T, ...]:
    return (merge(a[0], b[0]),) if a and b else a or b


def _merge(merge: Callable[[T, T], T], a: _Partial[T], b: _Partial[T]) -> _Partial[T]:
    summary = _joined(merge, a.summary, b.summary)
    return _Partial(a.censuses + b.censuses, a.digests + b.digests, summary)
