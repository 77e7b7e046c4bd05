"""CSV files and their kin as a source: blocks are parsed on several threads, and used in order."""

import unicodedata
from collections import Counter
from collections.abc import Collection, Generator, Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice
from typing import TypeVar

import pyarrow as pa

from hatmatrix.errors import DataError, listing, warn
from hatmatrix.sources import paths, saved, streams
from hatmatrix.sources.columns import from_arrow
from hatmatrix.sources.csv import kinds, totals
from hatmatrix.sources.csv.codes import Codes, Spellings
from hatmatrix.sources.csv.kinds import CellError, Kind, Levels, Numbers
from hatmatrix.sources.csv.options import CsvFile, option
from hatmatrix.sources.csv.table import Block, TextTable
from hatmatrix.sources.partitions import partition_keys
from hatmatrix.sources.pipeline import map_ahead
from hatmatrix.sources.protocol import Batch, Merge, Summarise

T = TypeVar("T")

SAMPLE_ROWS = 2000
MOST_THREADS = 12  # each holds a block and its columns, and the one reader cannot feed more
MOST_LEVELS_COMPARED = 10_000


class _NotNumbersError(Exception):
    """A column of codes has turned out to be text, so the pass must begin again."""


class DelimitedSource(streams.StreamedSource):
    """Files one after another. Each has its own layout, but a column is of one kind in all."""

    def __init__(self, file: CsvFile, mentioned: Sequence[str], threads: int) -> None:
        self._file, self._threads = file, min(threads, MOST_THREADS)
        self._tables = [TextTable(path, file, [*mentioned, *file.factors]) for path in file.paths]
        stored = [name for name in dict.fromkeys(self._tables[0].header.names) if name]
        self._keys = {
            path: {name: value for name, value in keys.items() if name not in stored}
            for path, keys in partition_keys(file.paths, mentioned).items()
        }
        self.names = saved.data_names([*stored, *self._keys[file.paths[0]]], mentioned)
        self._kinds: dict[str, Kind] = {}
        self._compared: set[str] = set()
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

    def _with_keys(self, table: TextTable, batch: Batch, names: Sequence[str]) -> Batch:
        keys = {
            name: from_arrow(name, pa.repeat(value, batch.rows))
            for name, value in self._keys[table.path].items()
            if name in names
        }
        return replace(batch, columns={**batch.columns, **keys})

    def expect_labels(self, names: Collection[str], *, text: bool = False) -> None:
        present = [name for name in names if name in self.names]
        if text:
            self._file = replace(self._file, factors=(*self._file.factors, *present))
        for name, kind in self._classify(present).items():
            if isinstance(kind, Numbers) and name not in self._compared:
                self._kinds[name] = Codes(kind)

    def reduce(
        self, names: Sequence[str], summarise: Summarise[T], merge: Merge[T], progress: bool | None
    ) -> T:
        while True:
            try:
                return super().reduce(names, summarise, merge, progress)
            except _NotNumbersError:
                continue

    def _classify(self, names: Sequence[str]) -> dict[str, Kind]:
        """The kind of each column, from the first rows in which it has values."""
        names = [name for name in names if name not in self._keys[self._file.paths[0]]]
        waiting = [name for name in names if name not in self._kinds]
        for table in self._tables if waiting else ():
            streams.check_columns(paths.shown(table.path), table.header.names, waiting)
        blocks = ((table, block) for table in self._tables for block in table.blocks())
        for table, block in blocks if waiting else ():
            self._check_labels(table, block)
            for name, column in table.cells(block, waiting).items():
                try:
                    kind = kinds.classify(name, column[:SAMPLE_ROWS], table.style, self._file)
                    kind = kind or kinds.classify(name, column, table.style, self._file)
                except CellError as error:
                    raise table.cell_error(block, name, error) from None
                if kind is not None:
                    self._kinds[name] = kind
            if not (waiting := [name for name in waiting if name not in self._kinds]):
                break
        for name in waiting:  # wholly missing
            self._kinds[name] = Numbers(kinds.MISSING_NUMBER + self._file.missing_values)
        return {name: self._kinds[name] for name in names}

    def _read(self, names: Sequence[str]) -> Generator[Batch, None, None]:
        # Rows are counted by reading some column, and any can be read as labels.
        found = self._classify(names) or {self.names[0]: Levels((), None)}

        def convert(item: tuple[TextTable, Block]) -> tuple[TextTable, Block, Batch]:
            table, block = item
            self._check_labels(table, block)
            return table, block, table.convert(block, found)

        blocks = ((table, block) for table in self._tables for block in table.blocks())
        first = list(islice(blocks, 2))
        threads = self._threads if len(first) > 1 else 1
        sums: Counter[str] = Counter()
        seen: dict[str, dict[Hashable, None]] = {
            name: {}
            for name, kind in found.items()
            if isinstance(kind, Levels) and name in names and name not in self._compared
        }
        spellings = {
            name: Spellings(kind)
            for name, kind in found.items()
            if isinstance(kind, Codes) and name not in self._compared
        }
        with closing(map_ahead(convert, chain(first, blocks), threads)) as converted:
            for table, block, batch in converted:
                if self._file.skip_footer is None:
                    sums.update(totals.column_sums(batch))
                    if block.last:
                        totals.check_sums(table, block, batch, sums)
                        sums.clear()
                for name, labels in seen.items():
                    if len(labels) < MOST_LEVELS_COMPARED:
                        labels.update(dict.fromkeys(batch.columns[name].labels or ()))
                for name, written in spellings.items():
                    written.add(batch.columns[name])
                    if block.last and written.end_file():
                        self._kinds[name] = written.as_text()
                        raise _NotNumbersError
                yield self._with_keys(table, batch, names)
        self._compared.update(seen, spellings)
        self._kinds |= {name: written.as_numbers() for name, written in spellings.items()}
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

    def _check_labels(self, table: TextTable, block: Block) -> None:
        if block.last and self._file.skip_footer is None:
            totals.check_labels(table, block)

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

    def stamp(self) -> object:
        return paths.stamp(self._file.paths)
