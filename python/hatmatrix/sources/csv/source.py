"""Text files as a source: blocks are converted on several threads, and used in order."""

import unicodedata
from collections.abc import Collection, Generator, Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

from hatmatrix.errors import DataError, listing, warn
from hatmatrix.sources import arrow_notes, paths, streams
from hatmatrix.sources.columns import from_arrow
from hatmatrix.sources.csv import kinds
from hatmatrix.sources.csv.kinds import Codes, Kind, Levels, NotPlainError, Numbers
from hatmatrix.sources.csv.options import CsvFile, option
from hatmatrix.sources.csv.records import Cells
from hatmatrix.sources.csv.table import TextTable
from hatmatrix.sources.csv.totals import Sums
from hatmatrix.sources.files import BatchesWithKept, FileSource
from hatmatrix.sources.partitions import partition_keys
from hatmatrix.sources.protocol import Batch, Merge, Summarise
from hatmatrix.threads import map_in_threads

T = TypeVar("T")

SAMPLE_ROWS = 2000
MOST_THREADS = 8  # each holds a few blocks in memory
MOST_LEVELS_COMPARED = 10_000


class DelimitedSource(FileSource):
    """Each file has its own layout, but a column is of one kind in all."""

    def __init__(self, file: CsvFile, mentioned: Sequence[str], threads: int) -> None:
        self._file, self._files, self._threads = file, file.paths, min(threads, MOST_THREADS)
        self._tables = [TextTable(path, file, [*mentioned, *file.factors]) for path in file.paths]
        stored = [name for name in dict.fromkeys(self._tables[0].header.names) if name]
        self._keys = {
            path: {name: value for name, value in keys.items() if name not in stored}
            for path, keys in partition_keys(file.paths, mentioned).items()
        }
        self.names = arrow_notes.data_names([*stored, *self._keys[file.paths[0]]], mentioned)
        self._kinds: dict[str, Kind] = {}
        self._reviewed: set[str] = set()
        for name in file.factors:
            if name not in self.names:
                raise DataError(
                    f"factors names {name!r}, which is not a column of "
                    f"{paths.shown(file.paths[0])}; it has {listing(self.names)}"
                )

    def head(self, names: Sequence[str]) -> Batch:
        nothing, style = pa.array([], pa.string()), self._tables[0].style
        found = self._classify(names)
        empty = Batch({n: kind.convert(n, nothing, style) for n, kind in found.items()}, 0)
        return self._with_keys(self._tables[0], empty, names)

    def expect_labels(self, names: Collection[str], *, text: bool = False) -> None:
        present = [name for name in names if name in self.names]
        if text:
            self._file = replace(self._file, factors=(*self._file.factors, *present))
            self._kinds = {n: kind for n, kind in self._kinds.items() if n not in present}
        for name, kind in self._classify(present).items():
            if isinstance(kind, Numbers):
                self._kinds[name] = Codes(kind)

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        while True:
            try:
                return super().reduce(names, summarise, merge, progress)
            except NotPlainError as error:
                self._kinds[error.name] = self._codes_as_text(error.name)

    def batches_with(self, names: Sequence[str], kept: Sequence[str]) -> BatchesWithKept:
        self._check_columns([name for name in kept if name not in self._keys[self._files[0]]])
        done = 0
        while True:
            try:
                for table, cells, batch in islice(self._converted(names, kept), done, None):
                    done += 1
                    if batch.rows:
                        yield batch, {name: self._written(table, cells, name) for name in kept}
                return
            except NotPlainError as error:
                self._kinds[error.name] = self._codes_as_text(error.name)

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        with closing(self._converted(names)) as converted:
            yield from (batch for _, _, batch in converted)

    def _blocks(
        self, wanted: Mapping[str, Kind | None], threads: int = 1
    ) -> Generator[tuple[TextTable, Cells], None, None]:
        """Columns whose kind is given as None come as text."""
        for table in self._tables:
            stored = {n: kind for n, kind in wanted.items() if n not in self._keys[table.path]}
            with closing(table.blocks(stored, threads)) as blocks:
                yield from ((table, cells) for cells in blocks)

    def _written(self, table: TextTable, cells: Cells, name: str) -> pa.Array:
        if name in self._keys[table.path]:
            return pa.repeat(self._keys[table.path][name], len(cells.lines))
        with table.checking_encoding():
            return kinds.as_written(table.column(cells, name))

    def _with_keys(self, table: TextTable, batch: Batch, names: Sequence[str]) -> Batch:
        keys = {
            name: from_arrow(name, pa.repeat(value, batch.rows))
            for name, value in self._keys[table.path].items()
            if name in names
        }
        return replace(batch, columns={**batch.columns, **keys})

    def _check_columns(self, names: Sequence[str]) -> None:
        for table in self._tables:
            streams.check_columns(paths.shown(table.path), table.header.names, names)

    def _classify(self, names: Sequence[str]) -> dict[str, Kind]:
        """The kind of each column, from the first rows in which it has values."""
        names = [name for name in names if name not in self._keys[self._files[0]]]
        waiting = [name for name in names if name not in self._kinds]
        self._check_columns(waiting)
        for table, cells in self._blocks(dict.fromkeys(waiting)) if waiting else ():
            for name in waiting:
                column = table.column(cells, name)
                with table.naming_place(cells, name):
                    kind = kinds.classify(name, column[:SAMPLE_ROWS], table.style, self._file)
                    kind = kind or kinds.classify(name, column, table.style, self._file)
                if kind is not None:
                    self._kinds[name] = kind
            if not (waiting := [name for name in waiting if name not in self._kinds]):
                break
        for name in waiting:  # wholly missing
            self._kinds[name] = Numbers(kinds.MISSING_NUMBER + self._file.missing_values)
        return {name: self._kinds[name] for name in names}

    def _codes_as_text(self, name: str) -> Levels:
        """The kind for codes such as 1.10 or 007, which keep the order of their numbers."""
        distinct = pa.array([], pa.string())
        for table, cells in self._blocks({name: None}):
            written = self._written(table, cells, name).unique()
            distinct = pa.concat_arrays([distinct, written]).unique()
            if len(distinct) > MOST_LEVELS_COMPARED:
                break
        kind = kinds.as_labels(distinct, self._file)
        assert kind is not None
        labels = kinds.present(distinct, kind.missing).drop_null()
        values = self._tables[0].style.parse(labels)
        if values.null_count or len(distinct) > MOST_LEVELS_COMPARED:
            return kind
        written = labels.to_pylist()
        in_order = [label for _, label in sorted(zip(values.to_pylist(), written, strict=True))]
        twins = {f"{label}.0" for label in written if label.isdecimal()}
        return replace(kind, order=tuple(label for label in in_order if label not in twins))

    def _converted(
        self, names: Sequence[str], kept: Sequence[str] = ()
    ) -> Generator[tuple[TextTable, Cells, Batch], None, None]:
        """One pass over the files, with the checks that need all their rows."""
        found = self._classify(names)

        def convert(block: tuple[TextTable, Cells]) -> tuple[TextTable, Cells, Batch]:
            table, cells = block
            return table, cells, table.convert(cells, found)

        blocks = self._blocks({**found, **dict.fromkeys(kept)}, self._threads)
        first = list(islice(blocks, 2))
        threads = self._threads if len(first) > 1 else 1
        sums = Sums()
        seen: dict[str, dict[Hashable, None]] = {
            name: {}
            for name, kind in found.items()
            if isinstance(kind, Levels) and name not in self._reviewed
        }
        converted = map_in_threads(convert, chain(first, blocks), threads)
        with closing(blocks), closing(converted):
            for table, cells, batch in converted:
                if self._file.skip_footer is None and cells.last:
                    table.check_totals(cells, batch, sums)
                    sums = Sums()
                elif self._file.skip_footer is None:
                    sums.add(batch)
                for name, labels in seen.items():
                    if len(labels) < MOST_LEVELS_COMPARED:
                        labels.update(dict.fromkeys(batch.columns[name].labels or ()))
                yield table, cells, self._with_keys(table, batch, names)
        self._reviewed.update(seen)
        for name, labels in seen.items():
            self._review_levels(name, [str(label) for label in labels])

    def _review_levels(self, name: str, labels: Sequence[str]) -> None:
        kind = self._kinds[name]
        assert isinstance(kind, Levels)
        if kind.sampled is not None:
            self._warn_of_twins(name, labels)
        if "NA" in labels and set(labels).isdisjoint(kinds.REGIONS):
            warn(
                f"column {name}: among codes in capitals, 'NA' is taken as a level; if it "
                f"stands for a missing value, use {option('missing_values', 'NA')}"
            )
        # The sample has done its work, and a pickle should not carry it.
        self._kinds[name] = replace(kind, sampled=None)

    def _warn_of_twins(self, name: str, labels: Sequence[str]) -> None:
        """Levels that differ only as slips of the hand do are kept apart, but not in silence."""
        spellings: dict[str, str] = {}
        for label in labels:
            plain = " ".join(unicodedata.normalize("NFKC", label).casefold().rstrip(".").split())
            if (twin := spellings.setdefault(plain, label)) != label:
                warn(
                    f"{listing(map(paths.shown, self._file.paths), 1)}, column {name}: {twin!r} "
                    f"and {label!r} are taken as different levels; correct the spelling, or "
                    f"confirm it with {option('factors', name)}"
                )
                return
