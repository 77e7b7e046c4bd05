"""Passes over the usable rows of a source, in portions of bounded size.

A model may read its rows many times, and long after it was fitted. Every pass must find the rows
that the first did, so each is compared with it by a hash, and refused if they differ.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from hatmatrix.arrays import Booleans, Integers
from hatmatrix.design.digests import RowDigest, array_digest
from hatmatrix.errors import DataError
from hatmatrix.lazy import pd
from hatmatrix.sources.dask_pairing import RUN_ONCE, unpaired
from hatmatrix.sources.portions import joined, only_used, take
from hatmatrix.sources.protocol import Batch, Column, Source, fold, key_name
from hatmatrix.sources.screening import Census, Screen
from hatmatrix.sources.tables import SMALL, Table
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

# Files whose columns take no more than this are read once for all the passes of a call.
MOST_BYTES_KEPT = 256 << 20

_CHANGED = "the data have changed since the model was fitted; fit it again, or fit it to a copy"
_UNSTEADY = (
    "the data have changed from one pass over them to the next. If they were edited, fit the "
    f"model again; if a query gives other rows each time, {RUN_ONCE}"
)
_REORDERED = (
    "this needs the rows in a fixed order, but they come in another each time, as after a join; "
    + RUN_ONCE
)


@dataclass(slots=True)
class Pass(Generic[T]):
    """What to do with the used rows. Each batch given to `summarise` has at least one."""

    names: Sequence[str]  # the columns to read
    summarise: Callable[[Batch], T]
    merge: Callable[[T, T], T]
    step: int | None  # the most rows in a batch, or None for no limit
    step_copied: int | None  # the same, where rows must be copied to leave some out
    located: bool = False  # whether each batch's `start` must count the used rows before it
    side_by_side: bool = False  # whether a table's batches may be summarised on several threads
    any_order: bool = False  # whether the order of rows is no matter; `side_by_side` implies it

    def portions(self, batch: Batch, keep: Booleans | None, start: int | None) -> Iterator[Batch]:
        """The rows of a batch that `keep` marks, cut to size."""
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
    # Whether `verify` notices a change without a pass, so that a few rows may be kept.
    verifiable = True
    # How many `with` blocks are open, and whether data in memory are known to be as they were.
    _open_blocks, _checked = 0, False

    def __init__(self, source: Source, screen: Screen, settings: Settings) -> None:
        self.source, self.screen, self.settings = source, screen, settings

    @property
    def threads(self) -> int:
        return self.settings.threads

    @property
    def batch_threads(self) -> int:
        """The threads for the work on one batch."""
        return 1 if self.source.concurrent else self.settings.threads

    @abstractmethod
    def run(self, work: Pass[T]) -> T:
        """The merged summaries of one pass."""

    @abstractmethod
    def head(self) -> Batch:
        """A cheap batch that shows the kind of each column."""

    @abstractmethod
    def verify(self) -> None:
        """Refuse data that have changed, so far as that shows without a pass over a stream."""

    def open(self) -> None:
        """From now until the matching `close`, one check of data in memory serves every pass."""
        self._open_blocks += 1

    def close(self) -> None:
        self._open_blocks -= 1
        if not self._open_blocks:
            self._checked = False

    @contextmanager
    def trusted(self) -> Iterator[None]:
        """For passes that prepare a design: the check that was made still holds after them."""
        self._open_blocks += 1
        try:
            yield
        finally:
            self._open_blocks -= 1

    def _run_in_memory(self, work: Pass[T], portions: Iterator[Batch]) -> T:
        assert self.census is not None
        threads = self.threads if work.side_by_side else 1
        summaries = map_in_threads(lambda b: (b.rows, work.summarise(b)), portions, threads)
        with closing(summaries):
            return fold(summaries, work.merge, self.census.used, self.settings.progress)

    def _state_in_memory(
        self, held: Mapping[str, Column], index: "pd.Index[Any] | None"
    ) -> dict[str, object]:
        """The state of `HeldRows` for a pickle, with no value that the model did not use."""
        assert self.census is not None
        keep = self.census.keep()
        columns = {name: only_used(column, keep) for name, column in held.items()}
        for trim in ("remove_unused_levels", "remove_unused_categories"):
            if hasattr(index, trim):
                index = getattr(index, trim)()
        return {
            "source": Table.of(columns, self.census.rows, index),
            "screen": self.screen,
            "settings": self.settings,
            "census": self.census,
            "_keep": keep,
            "_digest": None,
            "_other_digests": {},
        }


class HeldRows(Rows):
    """Rows in memory, screened once. Small inputs are copied; large ones are hashed."""

    source: Table
    census: Census

    def __init__(
        self, source: Table, screen: Screen, arguments: Mapping[str, Column], settings: Settings
    ) -> None:
        super().__init__(source, screen, settings)
        _check_lengths(arguments, source.rows)
        source.columns.update(arguments)
        batch = source.read(screen.names)
        small = sum([column.values.size for column in batch.columns.values()]) <= SMALL
        if small:
            copies = {name: c.with_values(c.values.copy("K")) for name, c in batch.columns.items()}
            source.columns.update(copies)
            batch = Batch(copies, batch.rows, 0)
        digest, finite = screen.digest(batch, settings.threads)
        self._digest = None if small else digest
        # Other columns may be read later, as groups or for a plot, and must be as they are now.
        self._other_digests: dict[str, int] = {}
        for name in source.shared.keys() - screen.names if source.shared else ():
            self._other_digests[name] = array_digest(source.shared[name], self.threads)
        # The pass that comes straight after this needs no check.
        self._checked = True
        self.census = screen.census(batch, finite)
        self.census.announce(settings.missing)
        self._keep = self.census.keep()

    def __getstate__(self) -> dict[str, object]:
        self.verify()
        return self._state_in_memory(self.head().columns, self.source.index)

    def verify(self) -> None:
        if self._digest is None:
            return
        if not self._checked and self.screen.digest(self.head(), self.threads)[0] != self._digest:
            raise DataError(_CHANGED)
        self._checked = self._open_blocks > 0

    def _verify_others(self, names: Sequence[str]) -> None:
        """Check the columns that are not in the model."""
        for name in set(names).difference(self.screen.names):
            values = self.source.shared.get(name)
            values = self.source.read([name]).columns[name].values if values is None else values
            digest = array_digest(values, self.threads)
            if self._other_digests.setdefault(name, digest) != digest:
                raise DataError(_CHANGED)

    def head(self) -> Batch:
        return self.source.read(self.screen.names)

    def run(self, work: Pass[T]) -> T:
        self.verify()
        self._verify_others(work.names)
        batch = self.source.read(work.names)
        if self._keep is None and batch.rows <= (work.step or batch.rows):
            return work.summarise(batch)
        return self._run_in_memory(work, work.portions(batch, self._keep, 0))


@dataclass(frozen=True, slots=True)
class _Found(Generic[T]):
    """What a pass found in some batches of a stream."""

    censuses: tuple[Census, ...]  # one for each batch
    digest: RowDigest  # of the model's columns
    other_digest: RowDigest  # of those that are read beside them
    summary: tuple[T, ...]  # one for all the batches, or none if no row was used
    size: int  # of the batches, in bytes
    batches: tuple[Batch, ...]  # if they are to be kept, and there is room for all


class StreamedRows(Rows):
    """Rows that are read again for each pass, and screened as they go by.

    Within a `with` block, files of modest size are read only once. Their batches are let go at its
    end, so that a fit holds no more for being fitted to a file.
    """

    def __init__(
        self, source: Source, screen: Screen, arguments: Mapping[str, Column], settings: Settings
    ) -> None:
        super().__init__(source, screen, settings)
        self._arguments = {k: c.with_values(c.values.copy()) for k, c in arguments.items()}
        self._stamp = source.stamp()
        self._fixed_order = source.fixed_order
        self.verifiable = self._stamp is not None and self._fixed_order
        if arguments and not self._fixed_order:
            raise unpaired(next(iter(arguments)))
        # What the first pass found, by the columns that it read beside the model's.
        self._digests: dict[tuple[str, ...], RowDigest] = {}
        self._order_matters = False
        self._kept: list[tuple[Batch, Census]] = []
        self._room = MOST_BYTES_KEPT if self.verifiable else 0
        if 8 * (source.rows or 0) * len(screen.names) > self._room:
            self._room = 0

    def close(self) -> None:
        super().close()
        if not self._open_blocks:
            self._kept = []

    def __reduce__(self) -> tuple[Any, ...]:
        if source := self.source.without_values(self.screen.names):
            state = {**vars(self), "source": source, "_kept": [], "_open_blocks": 0}
            return object.__new__, (StreamedRows,), state
        names, any_order = self.screen.names, not self._order_matters
        used = self.run(Pass(names, lambda b: [b], operator.add, None, None, any_order=any_order))
        assert self.census is not None
        keep = self.census.keep()
        columns = {name: _spread(joined([b.columns[name] for b in used]), keep) for name in names}
        return object.__new__, (HeldRows,), self._state_in_memory(columns, None)

    def head(self) -> Batch:
        names = [name for name in self.screen.names if name not in self._arguments]
        return Batch({**self.source.head(names).columns, **self._arguments}, 0)

    def run(self, work: Pass[T]) -> T:
        self.verify()
        others = tuple(name for name in work.names if name not in self.screen.names)
        if work.located and self.census is None:
            self._screen_only()
        kept = self._kept  # once, since another thread may end its call and let them go
        if kept and not others:
            return self._run_in_memory(work, _kept_portions(work, kept))
        return self._read(work, others)

    def _read(self, work: Pass[T], others: tuple[str, ...]) -> T:
        """A pass over the source, which reads the columns `others` beside the model's."""
        names = [
            n for n in dict.fromkeys([*self.screen.names, *others]) if n not in self._arguments
        ]
        # The first pass may come before the block that the design is prepared for.
        within_call = self._open_blocks or self.census is None
        room = self._room if within_call and not others else 0
        unused = self.census.unused() if work.located and self.census else None
        source = self.source.located() if work.located or self._arguments else self.source
        reader = _BatchReader(
            work, self.screen, self._arguments, unused, self.batch_threads, self._fixed_order, room
        )
        found = source.reduce(names, reader.summarise, reader.merge, self.settings.progress)
        self.verify()
        self._record(Census.joined(found.censuses))
        any_order = (work.any_order or work.side_by_side) and not work.located
        if others:
            self._compare(others, found.other_digest, any_order)
        if not others or not self._fixed_order:
            self._compare((), found.digest, any_order)
        elif self._stamp is None:
            # With other columns the batches may be cut elsewhere, and so have other hashes.
            self._screen_only()
        self._order_matters |= not any_order
        if found.batches:
            self._kept = list(zip(found.batches, found.censuses, strict=True))
        elif room:
            self._room = 0
        return found.summary[0]

    def _screen_only(self) -> None:
        self.run(Pass((), lambda batch: None, lambda a, b: None, None, None, any_order=True))

    def verify(self) -> None:
        if self._stamp is not None and self.source.stamp() != self._stamp:
            raise DataError(_CHANGED)

    def _record(self, census: Census) -> None:
        if self.census is None:
            _check_lengths(self._arguments, census.rows)
            census.announce(self.settings.missing)
            self.census = census
        if (census.rows, census.used) != (self.census.rows, self.census.used):
            raise self._changed()

    def _compare(self, others: tuple[str, ...], digest: RowDigest, any_order: bool) -> None:
        """Refuse other rows than the first pass found, or another order where that matters."""
        first = self._digests.setdefault(others, digest)
        if digest == first:
            return
        if self._fixed_order or digest.content != first.content:
            raise self._changed()
        if not any_order:
            raise DataError(_REORDERED)

    def _changed(self) -> DataError:
        return DataError(_CHANGED if self.verifiable else _UNSTEADY)


def _kept_portions(work: Pass[T], kept: Sequence[tuple[Batch, Census]]) -> Iterator[Batch]:
    start = 0
    for batch, census in kept:
        yield from work.portions(batch, census.keep(), start)
        start += census.used


def _spread(used: Column, keep: Booleans | None) -> Column:
    """The used rows in their places among all, with a neighbour's value in each of the others."""
    if keep is None:
        return used
    places = np.maximum(np.cumsum(keep) - 1, 0)
    exact = None if used.exact is None else used.exact.take(places)
    return replace(used, values=used.values[places], exact=exact)


def _check_lengths(arguments: Mapping[str, Column], rows: int) -> None:
    for name, column in arguments.items():
        if (length := len(column.values)) != rows:
            raise DataError(f"{key_name(name)} has {length:,} rows, but the data have {rows:,}")


@dataclass(frozen=True)
class _BatchReader(Generic[T]):
    """Screens, hashes and summarises the batches of a stream. It is sent to Dask's workers."""

    work: Pass[T]
    screen: Screen
    arguments: Mapping[str, Column]
    unused: Integers | None  # the positions of the rows left out, if the pass is `located`
    threads: int
    fixed_order: bool
    room: int  # the most bytes of batches to keep

    def summarise(self, batch: Batch) -> _Found[T]:
        work, screen = self.work, self.screen
        batch = self._with_arguments(batch)
        others = [name for name in work.names if name not in screen.names]
        values_hash, finite = screen.digest(batch, self.threads)
        if self.fixed_order:
            others_hash, _ = Screen(others).digest(batch, self.threads)
            digest = RowDigest.of_whole(batch, screen.names, values_hash)
            other_digest = RowDigest.of_whole(batch, others, others_hash)
        else:
            digest, other_digest = RowDigest.of(batch, screen.names), RowDigest.of(batch, others)
        census = screen.census(batch, finite)
        start = None
        if self.unused is not None and batch.start is not None:
            start = batch.start - int(np.searchsorted(self.unused, batch.start))
        summaries = map(work.summarise, work.portions(batch, census.keep(), start))
        summary = (reduce(work.merge, summaries),) if census.used else ()
        size = sum(column.size() for column in batch.columns.values())
        kept = (batch,) if size < self.room else ()
        return _Found((census,), digest, other_digest, summary, size, kept)

    def merge(self, a: _Found[T], b: _Found[T]) -> _Found[T]:
        both = a.summary + b.summary
        summary = (self.work.merge(*both),) if len(both) == 2 else both
        digest, other_digest = a.digest.then(b.digest), a.other_digest.then(b.other_digest)
        size = a.size + b.size
        kept = a.batches + b.batches if size < self.room else ()
        return _Found(a.censuses + b.censuses, digest, other_digest, summary, size, kept)

    def _with_arguments(self, batch: Batch) -> Batch:
        columns = dict(batch.columns)
        for name, column in self.arguments.items():
            assert batch.start is not None
            rows = slice(batch.start, batch.start + batch.rows)
            if (length := len(column.values)) < rows.stop:
                raise DataError(f"{key_name(name)} has {length:,} rows; the data have more")
            columns[name] = take(column, rows, None)
        return replace(batch, columns=columns)
