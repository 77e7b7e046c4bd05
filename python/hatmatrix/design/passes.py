"""Passes over the usable rows of a source, in portions of bounded size."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from hatmatrix.arrays import Booleans, Integers
from hatmatrix.design.digests import RowDigest, array_digest, labels_digest
from hatmatrix.errors import DataError
from hatmatrix.sources.dask_pairing import RUN_ONCE, unpaired
from hatmatrix.sources.portions import joined, only_used, take
from hatmatrix.sources.protocol import Batch, Column, Source, fold, key_name
from hatmatrix.sources.screening import Census, Screen
from hatmatrix.sources.tables import SMALL, Table
from hatmatrix.threads import map_in_threads

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

_CHANGED = "the data have changed since the model was fitted; fit it again, or fit it to a copy"
_UNSTEADY = (
    "the data have changed from one pass over them to the next. If they were edited, fit the "
    f"model again; if a query gives other rows each time, {RUN_ONCE}"
)
_REORDERED = (
    "this needs the rows in a fixed order, but they come in another each time, as after a join; "
    + RUN_ONCE
)


@dataclass(frozen=True, slots=True)
class Pass(Generic[T]):
    """What to do with the used rows. Each batch given to `summarise` has at least one.

    A batch has the columns `names` and at most `step` rows (None for no limit); `step_copied` is
    the limit where rows must be copied to leave some out. With `located`, its `start` counts the
    used rows before it. `side_by_side` lets a table's batches be summarised on several threads.
    With `any_order`, the result is the same in whatever order the rows come.
    """

    names: Sequence[str]
    summarise: Callable[[Batch], T]
    merge: Callable[[T, T], T]
    step: int | None
    step_copied: int | None
    located: bool = False
    side_by_side: bool = False
    # Only sums are worth taking side by side, so `side_by_side` implies this.
    any_order: bool = False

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

    def __init__(self, source: Source, screen: Screen, settings: Settings) -> None:
        self.source, self.screen, self.settings = source, screen, settings
        self.threads = settings.threads
        self.batch_threads = 1 if source.concurrent else settings.threads
        self._trusting = 0
        # How many `with` blocks are open, and whether the data are known to be as they were.
        self._open_blocks, self._checked = 0, False

    def open(self) -> None:
        """From now until the matching `close`, one check of data in memory serves every pass."""
        self._open_blocks += 1

    def close(self) -> None:
        self._open_blocks -= 1
        if not self._open_blocks:
            self._checked = False

    @abstractmethod
    def run(self, work: Pass[T]) -> T: ...

    @abstractmethod
    def head(self) -> Batch:
        """A cheap batch that shows the kind of each column."""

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

    def _stored(
        self, held: Mapping[str, Column], index: "pd.Index[Any] | None"
    ) -> dict[str, object]:
        """The state of `HeldRows` for a pickle, with no value that the model did not use."""
        assert self.census is not None
        keep = self.census.keep()
        columns = {name: only_used(column, keep) for name, column in held.items()}
        for trim in ("remove_unused_levels", "remove_unused_categories"):
            index = getattr(index, trim)() if hasattr(index, trim) else index
        return {
            "source": Table.of(columns, self.census.rows, index),
            "screen": self.screen,
            "settings": self.settings,
            "census": self.census,
            "threads": self.threads,
            "batch_threads": self.threads,
            "_keep": keep,
            "_digest": None,
            "_seals": {},
            "_checked": False,
            "_open_blocks": 0,
            "_trusting": 0,
        }


class HeldRows(Rows):
    """Rows in memory, screened once. Small inputs are copied; large ones are hashed."""

    source: Table
    census: Census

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
                held[name] = replace(c, values=c.values.copy("K"))
            batch = source.read(screen.names)
        digest, finite = screen.digest(batch, self.threads)
        self._digest = None if small else digest
        # Other columns may be read later, as groups or for a plot, and must be as they are now.
        others = source.shared.keys() - set(screen.names)
        self._seals = {name: array_digest(source.shared[name], self.threads) for name in others}
        # The pass that comes straight after this needs no check.
        self._checked = True
        self.census = screen.census(batch, finite)
        self.census.announce(settings.missing)
        self._keep = self.census.keep()

    def __getstate__(self) -> dict[str, object]:
        self.verify()
        return self._stored(self.head().columns, self.source.index)

    def verify(self) -> None:
        if self._digest is None or self._trusting:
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
            if self._seals.setdefault(name, digest) != digest:
                raise DataError(_CHANGED)

    def head(self) -> Batch:
        return self.source.read(self.screen.names)

    def run(self, work: Pass[T]) -> T:
        self.verify()
        self._verify_others(work.names)
        assert self.census is not None
        batch = self.source.read(work.names)
        if self._keep is None and batch.rows <= (work.step or batch.rows):
            return work.summarise(batch)
        portions = work.portions(batch, self._keep, 0)
        threads = self.threads if work.side_by_side else 1
        summaries = map_in_threads(lambda b: (b.rows, work.summarise(b)), portions, threads)
        with closing(summaries):
            return fold(summaries, work.merge, self.census.used, self.settings.progress)


@dataclass(frozen=True, slots=True)
class _Partial(Generic[T]):
    censuses: tuple[Census, ...]
    # One for each batch: by row, if the source has no fixed order.
    digests: tuple[Any, ...]
    # The same of the columns that are read beside those of the model.
    further: tuple[Any, ...]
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
        self._fixed_order = source.fixed_order
        if arguments and not self._fixed_order:
            raise unpaired(next(iter(arguments)))
        # What the first pass found, by the further columns that it read.
        self._digests: dict[tuple[str, ...], tuple[Any, ...]] = {}
        self._order_matters = False

    def __reduce__(self) -> tuple[Any, ...]:
        if not self.source.holds_values():
            source = self.source.for_pickle(self.screen.names)
            return object.__new__, (StreamedRows,), {**vars(self), "source": source}
        names, any_order = self.screen.names, not self._order_matters
        used = self.run(Pass(names, lambda b: [b], operator.add, None, None, any_order=any_order))
        assert self.census is not None
        keep = self.census.keep()
        columns = {name: _spread(joined([b.columns[name] for b in used]), keep) for name in names}
        return object.__new__, (HeldRows,), self._stored(columns, None)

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
            _summarise,
            work,
            self.screen,
            self._arguments,
            unused,
            self.batch_threads,
            self._fixed_order,
        )
        merge = partial(_merge, work.merge)
        found: _Partial[T] = source.reduce(names, summarise, merge, self.settings.progress)
        self.verify()
        self._record(Census.joined(found.censuses))
        further = tuple(name for name in work.names if name not in self.screen.names)
        any_order = (work.any_order or work.side_by_side) and not work.located
        if further:
            self._compare(further, found.further, any_order)
        if not further or not self._fixed_order:
            self._compare((), found.digests, any_order)
        elif self._stamp is None:
            # Further columns may be read in other batches, with other hashes.
            self._screen_only()
        self._order_matters |= not any_order
        return found.summary[0]

    def _screen_only(self) -> None:
        self.run(Pass((), lambda batch: None, lambda a, b: None, None, None, any_order=True))

    def verify(self) -> None:
        if self._stamp is not None and self.source.stamp() != self._stamp:
            raise DataError(_CHANGED)

    def _record(self, census: Census) -> None:
        if self.census is None:
            for name, column in self._arguments.items():
                check_length(name, len(column.values), census.rows)
            census.announce(self.settings.missing)
            self.census = census
        if (census.rows, census.used) != (self.census.rows, self.census.used):
            raise self._changed()

    def _compare(self, further: tuple[str, ...], digests: tuple[Any, ...], any_order: bool) -> None:
        if not self._fixed_order:
            digests = reduce(RowDigest.then, digests)
        first = self._digests.setdefault(further, digests)
        if digests == first:
            return
        if self._fixed_order or RowDigest(*digests).content != RowDigest(*first).content:
            raise self._changed()
        if not any_order:
            raise DataError(_REORDERED)

    def _changed(self) -> DataError:
        return DataError(_CHANGED if self._stamp is not None and self._fixed_order else _UNSTEADY)


def _spread(used: Column, keep: Booleans | None) -> Column:
    """The used rows in their places among all, with a neighbour's value in each of the others."""
    if keep is None:
        return used
    places = np.maximum(np.cumsum(keep) - 1, 0)
    exact = None if used.exact is None else used.exact.take(places)
    return replace(used, values=used.values[places], exact=exact)


def check_length(name: str, length: int, rows: int) -> None:
    if length != rows:
        raise DataError(f"{key_name(name)} has {length:,} rows, but the data have {rows:,}")


def _summarise(
    work: Pass[T],
    screen: Screen,
    arguments: Mapping[str, Column],
    unused: Integers | None,
    threads: int,
    fixed_order: bool,
    batch: Batch,
) -> _Partial[T]:
    if arguments:
        batch = _with_arguments(batch, arguments)
    digest, finite = screen.digest(batch, threads)
    further = [name for name in work.names if name not in screen.names]
    digests: tuple[object, object]
    if fixed_order:
        values = Screen(further).digest(batch, threads)[0] if further else 0
        digests = (
            digest ^ labels_digest(batch, screen.names),
            values ^ labels_digest(batch, further),
        )
    else:
        digests = RowDigest.of(batch, screen.names), RowDigest.of(batch, further)
    census = screen.census(batch, finite)
    start = None
    if unused is not None and batch.start is not None:
        start = batch.start - int(np.searchsorted(unused, batch.start))
    summary: tuple[T, ...] = ()
    for portion in work.portions(batch, census.keep(), start):
        summary = _joined(work.merge, summary, (work.summarise(portion),))
    return _Partial((census,), digests[:1], digests[1:], summary)


def _with_arguments(batch: Batch, arguments: Mapping[str, Column]) -> Batch:
    assert batch.start is not None
    rows = slice(batch.start, batch.start + batch.rows)
    for name, column in arguments.items():
        if len(column.values) < rows.stop:
            raise DataError(f"{key_name(name)} has {len(column.values):,} rows; the data have more")
    attached = {name: take(column, rows, None) for name, column in arguments.items()}
    return Batch({**batch.columns, **attached}, batch.rows, batch.start)


def _joined(merge: Callable[[T, T], T], a: tuple[T, ...], b: tuple[T, ...]) -> tuple[T, ...]:
    return (merge(a[0], b[0]),) if a and b else a or b


def _merge(merge: Callable[[T, T], T], a: _Partial[T], b: _Partial[T]) -> _Partial[T]:
    summary = _joined(merge, a.summary, b.summary)
    return _Partial(a.censuses + b.censuses, a.digests + b.digests, a.further + b.further, summary)
