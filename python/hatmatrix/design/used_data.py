"""The rows of a design as the user knows them: their labels, and their columns before coding."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.arrays import Booleans, Floats, Integers
from hatmatrix.design.arrays import column_values, per_row_column
from hatmatrix.design.blocks import BLOCK_VALUES
from hatmatrix.design.passes import Pass, Rows
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.formulas.terms import Part
from hatmatrix.labels import RowLabels, as_given, names_among, shared_index
from hatmatrix.lazy import pd
from hatmatrix.printing import inert
from hatmatrix.sources.dask_pairing import RUN_ONCE, in_memory, unpaired
from hatmatrix.sources.portions import joined
from hatmatrix.sources.protocol import Batch, Column, key_name
from hatmatrix.sources.screening import Census


@dataclass(frozen=True)
class UsedData:
    """What `Design.data` gives. Each answer has one entry for each row used, unless it says not."""

    _rows: Rows
    _schema: Schema
    _census: Census

    @property
    def index(self) -> "pd.Index[Any]":
        """The labels of the rows used."""
        labels, keep = self._all_labels(), self._census.keep()
        return inert(labels.copy() if keep is None else labels[np.flatnonzero(keep)])

    @property
    def dropped(self) -> "pd.Index[Any]":
        """The labels of the rows that were left out for being incomplete."""
        if len(self._census.incomplete) and not self._rows.source.fixed_order:
            raise DataError(f"rows that come in no fixed order have no labels; {RUN_ONCE}")
        return inert(self._all_labels()[self._census.incomplete])

    def _all_labels(self) -> "pd.Index[Any]":
        labels = self._rows.source.row_labels()
        return pd.RangeIndex(self._census.rows) if labels is None else labels

    def rows_labelled(self, labels: object) -> Booleans:
        """Which of the rows used have this label, or one of these."""
        index = self.index
        single = isinstance(labels, str) or (isinstance(labels, tuple) and index.nlevels > 1)
        wanted = list(labels) if isinstance(labels, Iterable) and not single else [labels]
        chosen = index.to_flat_index().isin(wanted)
        present = set(index[chosen])
        absent = [label for label in wanted if label not in present]
        if absent or not wanted:
            raise DataError(
                f"give labels of rows that the fit used, not {listing(absent) or 'none'}"
            )
        return chosen

    def for_all_rows(self, values: Floats) -> Floats:
        """Values for the rows used, in their places among all rows of the data; 0 elsewhere."""
        keep = self._census.keep()
        if keep is None:
            return values
        spread = np.zeros(len(keep))
        spread[keep] = values
        return spread

    def level_codes(self, parts: Sequence[Part]) -> Integers:
        """For each of these factors of the model, a row with each used row's level, from 0."""
        keys = list(dict.fromkeys(name for part in parts for name in part.variables))
        work = Pass(keys, partial(_level_codes, parts), operator.add, None, BLOCK_VALUES)
        return np.concatenate(self._rows.run(work), axis=1)

    def group_codes(self, option: str, labels: Any, *, sort: bool = False) -> Integers:
        """0, 1, ... for the labels in a named column, or given for each row.

        They are in the order in which the labels first occur, or with `sort` in their own.
        """
        if np.isscalar(labels):
            if str(labels) not in self._rows.screen.names:
                self._rows.source.expect_labels([str(labels)])
            values = self.variables([labels]).iloc[:, 0]
        else:
            values = self.on_rows_used(option, in_memory(f"{option}=", labels))
        codes: Integers = pd.factorize(np.asarray(values), sort=sort)[0]
        if codes.min() < 0:
            raise DataError(f"{option}= is missing in {np.count_nonzero(codes < 0):,} rows used")
        return codes

    def on_rows_used(self, option: str, given: Any) -> Any:
        """From a value for each row used, or for each row of the data."""
        values = column_values(per_row_column(option, given))
        census = self._census
        if len(values) not in (census.used, census.rows):
            raise DataError(f"{option}= must name a column, or have a value for each row")
        if not self._rows.source.fixed_order:
            raise unpaired(f"{option}=")
        every_row = len(values) == census.rows
        labels = self._all_labels() if every_row else self.index
        shared_index({"the data": RowLabels(labels), f"{option}=": given})
        keep = census.keep()
        return values[keep] if every_row and keep is not None else values

    def variables(self, names: Sequence[Any], *, any_order: bool = False) -> "pd.DataFrame":
        """Columns of the data on the rows used, whether or not they are in the model.

        Text comes as a Categorical, and a date as a number of days. `any_order` is for a caller
        that only sums over the rows, and so needs no fixed order.
        """
        among = [*self._rows.source.names, *self._schema.variables, *self._schema.responses]
        # A column labelled 0 may be asked for as 0, "0" or "x0".
        spelled = dict(zip(map(str, as_given(among)), among, strict=True))
        inner = [spelled.get(name, name) for name in names_among(names, among)]
        places = dict(zip(names, map(self._schema.locate, inner), strict=True))
        known = {*self._rows.source.names, *self._rows.screen.names}
        if absent := [name for name, (key, _) in places.items() if key not in known]:
            raise DataError(
                f"the data have no column {listing(map(repr, absent))}; they have "
                f"{listing(map(key_name, self._rows.source.names or self._schema.variables), 12)}"
            )
        index = self.index
        keys = list(dict.fromkeys(key for key, _ in places.values()))
        step = max(BLOCK_VALUES // (self._schema.width + 1), 1)
        work = Pass(keys, partial(_pick, places), operator.add, None, step, any_order=any_order)
        portions = self._rows.run(work)
        columns = {name: joined([portion[name] for portion in portions]) for name in places}
        return pd.DataFrame({name: column_values(c) for name, c in columns.items()}, index=index)


def _level_codes(parts: Sequence[Part], batch: Batch) -> list[Integers]:
    return [np.array([part.evaluate(batch.columns) for part in parts], np.intp)]


def _pick(places: Mapping[str, tuple[str, int | None]], batch: Batch) -> list[dict[str, Column]]:
    columns = batch.columns
    return [
        {
            name: columns[key] if at is None else Column(columns[key].values[:, at].copy())
            for name, (key, at) in places.items()
        }
    ]
