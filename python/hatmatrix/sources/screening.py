"""Which rows of a batch are used: those that are complete and have a weight."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.rows import fingerprint
from hatmatrix.arrays import Booleans, Integers
from hatmatrix.errors import DataError, listing, warn
from hatmatrix.sources.protocol import Batch, Column, key_name

_NO_ROWS: Integers = np.empty(0, np.intp)
_VALUES_AT_ONCE = 2**20


@dataclass(slots=True)
class Census:
    """What screening found. Positions count from the first of these rows."""

    rows: int
    incomplete: Integers
    weightless: Integers
    missing: Mapping[str, int]
    used: int = field(init=False)

    def __post_init__(self) -> None:
        self.used = self.rows - len(self.incomplete) - len(self.weightless)

    def unused(self) -> Integers:
        return np.sort(np.concatenate([self.incomplete, self.weightless]))

    def keep(self) -> Booleans | None:
        """Which rows are used; None if all are."""
        if self.used == self.rows:
            return None
        keep = np.ones(self.rows, dtype=bool)
        keep[self.incomplete] = keep[self.weightless] = False
        return keep

    @classmethod
    def joined(cls, batches: Sequence["Census"]) -> "Census":
        """The census of consecutive batches."""
        starts = np.cumsum([0, *(batch.rows for batch in batches)])
        placed = list(zip(starts, batches, strict=False))
        return cls(
            int(starts[-1]),
            np.concatenate([start + batch.incomplete for start, batch in placed]),
            np.concatenate([start + batch.weightless for start, batch in placed]),
            sum((Counter(batch.missing) for batch in batches), Counter[str]()),
        )

    def announce(self, missing: str) -> None:
        """Act on the user's `missing=`, and refuse data of which nothing is left."""
        if self.used == self.rows > 0:
            return
        if not self.rows:
            raise DataError("the data have no rows")
        by_count = sorted(self.missing.items(), key=lambda item: (-item[1], item[0]))
        counts = listing(f"{name}: {count:,}" for name, count in by_count)
        summary = f"{len(self.incomplete):,} of {self.rows:,} rows"
        if len(self.incomplete) and missing == "raise":
            raise DataError(
                f"{summary} have missing values or NaN ({counts}); fill them in, or pass "
                "missing='drop'"
            )
        if not self.used:
            cause = f"values are missing ({counts})" if counts else "every weight is zero"
            raise DataError(f"no row can be used: {cause}")
        if len(self.incomplete) and missing == "warn":
            warn(f"dropped {summary} for missing values ({counts}); missing='drop' silences this")


@dataclass(slots=True)
class Screen:
    """The columns that must be complete. `titles` names the columns within a matrix."""

    names: Sequence[str]
    weights: str | None = None
    titles: Mapping[str, Sequence[str]] | None = None
    left_out: str | None = None  # a column with 1 for each row to treat as if they had no weight

    def digest(self, batch: Batch, threads: int) -> tuple[int, bool]:
        """A hash of the values, and whether all are finite."""
        return fingerprint([batch.columns[name].values for name in self.names], threads=threads)

    def census(self, batch: Batch, finite: bool) -> Census:
        """The rows that cannot be used. `finite`, from `digest`, spares a search of numbers."""
        weightless = self._weightless(batch)
        if self.left_out is not None:
            weightless = np.union1d(weightless, np.flatnonzero(batch.columns[self.left_out].values))
        counts: dict[str, int] = {}
        gaps = []
        for name in self.names:
            column = batch.columns[name]
            if column.labels is None and (finite or column.values.dtype.kind != "f"):
                continue
            rows = self._gaps(name, column, batch.start)
            if len(rows) and len(weightless):
                rows = np.setdiff1d(rows, weightless, assume_unique=True)
            if len(rows):
                gaps.append(rows)
                counts |= self._count(name, column.values, rows)
        if not gaps:
            return Census(batch.rows, _NO_ROWS, weightless, counts)
        incomplete = np.zeros(batch.rows, dtype=bool)
        incomplete[np.concatenate(gaps)] = True
        return Census(batch.rows, np.flatnonzero(incomplete), weightless, counts)

    def _weightless(self, batch: Batch) -> Integers:
        if self.weights is None or not batch.rows:
            return _NO_ROWS
        column = batch.columns[self.weights]
        if column.labels is not None:
            absent = [code for code, label in enumerate(column.labels) if label is False]
            return np.flatnonzero(np.isin(column.values, absent))
        weights = column.values
        if weights.min() > 0:
            return _NO_ROWS
        if len(negative := np.flatnonzero(weights < 0)):
            raise DataError(
                f"weights cannot be negative, but {key_name(self.weights)} holds "
                f"{weights[negative[0]]:g}{_place(negative[0], batch.start)}"
            )
        return np.flatnonzero(weights == 0)

    def _gaps(self, name: str, column: Column, start: int | None) -> Integers:
        values = column.values
        if column.labels is not None:
            return np.flatnonzero(values < 0) if len(values) and values.min() < 0 else _NO_ROWS
        # A row's sum shows whether to look at it, without a mask the size of the matrix.
        with np.errstate(all="ignore"):
            sums = values if values.ndim == 1 else np.einsum("ij->i", values)
        gaps = [_NO_ROWS]
        for rows in _portions(np.flatnonzero(~np.isfinite(sums)), values):
            suspects = values[rows].reshape(len(rows), -1)
            if (infinite := np.isinf(suspects)).any():
                row, position = np.argwhere(infinite)[0]
                raise DataError(
                    f"{self._title(name, values, position)} holds {suspects[row, position]}"
                    f"{_place(rows[row], start)}; remove infinite values, or set them to NaN to "
                    "have their rows dropped"
                )
            gaps.append(rows[np.isnan(suspects).any(axis=1)])
        return np.concatenate(gaps)

    def _count(self, name: str, values: NDArray[Any], rows: Integers) -> dict[str, int]:
        if values.ndim == 1:
            return {key_name(name): len(rows)}
        counts = np.sum([np.isnan(values[some]).sum(axis=0) for some in _portions(rows, values)], 0)
        return {
            self._title(name, values, j): int(counts[j]) for j in np.flatnonzero(counts).tolist()
        }

    def _title(self, name: str, values: NDArray[Any], position: int) -> str:
        if self.titles and name in self.titles:
            return self.titles[name][position]
        return key_name(name) if values.ndim == 1 else f"{key_name(name)}{position}"


def _portions(rows: Integers, values: NDArray[Any]) -> list[Integers]:
    step = max(1, _VALUES_AT_ONCE // max(1, values[:1].size))
    return [rows[first : first + step] for first in range(0, len(rows), step)]


def _place(row: int, start: int | None) -> str:
    return "" if start is None else f" in row {start + row} (counting from 0)"
