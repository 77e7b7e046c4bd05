"""Models given as X and y, where each column of X is a term."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.nodes import Call, Columns, Name, numbers
from hatmatrix.formulas.schema import Schema, Variable, distinct_names, read_by_name
from hatmatrix.formulas.terms import Part, Term
from hatmatrix.labels import as_given, name_for, names_among
from hatmatrix.sources.columns import instance_of, is_logical, to_array, to_column
from hatmatrix.sources.dask_pairing import is_dask_frame
from hatmatrix.sources.protocol import Batch, Column, argument_key
from hatmatrix.sources.saved import restored
from hatmatrix.sources.tables import as_table, pandas_matrix

X = argument_key("x")


@lru_cache(maxsize=4)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple([f"x{position}" for position in range(count)])


class MatrixSchema(Schema):
    """The source holds the one matrix X, or, if `separate`, a column for each of `given` names.

    Names and terms are made only when asked for, since there may be very many.
    """

    def __init__(
        self, intercept: bool, width: int, given: Sequence[str] | None, *, separate: bool
    ) -> None:
        self.intercept, self.width, self._given, self._separate = intercept, width, given, separate
        self._full_width = width
        self._chosen: list[int] | None = None
        # What stands in the place of some columns, by their names.
        self._transformed: dict[str, Part] = {}

    @property
    def formula(self) -> None:
        return None

    @cached_property
    def _all_names(self) -> Sequence[str]:
        return self._given or _default_names(self._full_width)

    @cached_property
    def _names(self) -> Sequence[str]:
        if self._chosen is None:
            return self._all_names
        return [self._all_names[position] for position in self._chosen]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        if not self._given and not self._transformed:
            return tuple(self._names)
        names = [term.name for term in self.terms] if self._transformed else self._names
        return distinct_names(names, self.intercept)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        parts = (self._transformed.get(name) or Part(name, Name(name)) for name in self._names)
        return tuple(
            Term(part.name, range(at, at + 1), (part,), (((part, False),),))
            for at, part in enumerate(parts)
        )

    @cached_property
    def variables(self) -> dict[str, Variable]:
        offsets = (part.name for part in self.offsets if part.variables == (part.name,))
        return dict.fromkeys([*self._names, *offsets], Variable())

    @property
    def x_keys(self) -> Sequence[str]:
        return self._names if self._separate else (X,)

    @property
    def passes_through(self) -> bool:
        return (self._separate or self._chosen is None) and not self._transformed

    def x(self, columns: Columns) -> Pieces:
        pieces = self._plain(columns)
        if not self._transformed:
            return pieces
        values = pieces[0].T if X in columns else pieces
        named = {name: Column(column) for name, column in zip(self._names, values, strict=True)}
        return tuple([term.factors[0].evaluate(named) for term in self.terms])

    def _plain(self, columns: Columns) -> Pieces:
        if X not in columns:
            return tuple([regressor(name, columns[name]) for name in self._names])
        matrix = columns[X].values
        if self._chosen is None or matrix.shape[1] != self._full_width:
            return (matrix,)
        return (matrix[:, self._chosen],)

    def columns_of(self, term_positions: Iterable[int]) -> list[int]:
        return list(term_positions)

    def select(self, term_positions: Iterable[int]) -> "MatrixSchema":
        chosen = copy.copy(self)
        for cached in ("_names", "columns", "terms", "variables", "margins"):
            vars(chosen).pop(cached, None)
        current = range(self._full_width) if self._chosen is None else self._chosen
        chosen._chosen = [current[position] for position in term_positions]
        chosen.width = len(chosen._chosen)
        return chosen

    def transformed(self, position: int, name: str, function: Callable[[Floats], Floats]) -> Schema:
        changed, old = self.select(range(self.width)), self._names[position]
        part = Part(name, Call(name, function, (Name(old),), {}))
        changed._transformed = {**self._transformed, old: part}
        return changed

    def locate(self, name: str) -> tuple[str, int | None]:
        if not self._separate and name in self._all_names:
            return X, self._all_names.index(name)
        responses = {part.name: part.variables[0] for part in self.response_parts}
        return (name if name in self._all_names else responses.get(name, name)), None

    def _read(self, new: Any) -> Batch:
        names = list(self.variables) if self._given or self.offsets else None
        if is_dask_frame(new):
            new = new.compute()
        if instance_of(new, "pandas", "Series"):
            if self._is_one_row(new):
                new = new.to_dict()
            elif self._given and self._full_width == 1 and new.name is not None:
                new = new.to_frame()
        table = as_table(restored(new, self._names))
        if table is not None and self._given:
            table.names = names_among(as_given(table.names), self._all_names)
        if table is None and self._given and not _is_array(new):
            return super()._read(new)
        if table is None:
            if names is not None and len(names) > self.width:
                raise DataError(
                    f"the new rows need the offset {names[-1]}, so pass them as a table"
                )
            return self._by_position(as_matrix("the new X", new))
        names = names or list(self.variables)
        if set(names) <= set(table.names) or not self._is_positional(table.names):
            if (
                table.names == names
                and not self.offsets
                and instance_of(new, "pandas", "DataFrame")
            ):
                matrix = pandas_matrix(new) if self._chosen is None else None
                if matrix is not None:
                    return self._by_position(as_matrix("the new X", matrix))
            return read_by_name(table, names)
        columns = table.read(table.names).columns
        if any(column.labels and not is_logical(column.labels) for column in columns.values()):
            return read_by_name(table, names)
        values = [_with_gaps(column) for column in columns.values()]
        return self._by_position(np.array(values, dtype=float).T.reshape(table.rows, -1))

    def _is_one_row(self, series: Any) -> bool:
        """Whether a Series is a row whose index names the columns, rather than bare values."""
        if self._full_width == 1:
            return len(series) == 1 and names_among(series.index, self._names) == list(self._names)
        names = [*map(name_for, series.index)]
        if set(self._names) <= set(names_among(series.index, self._all_names)):
            return self.width > 1 or len(series) <= self._full_width
        return self.width > 1 and not self._is_positional(names)

    def _is_positional(self, names: Sequence[str]) -> bool:
        """Whether columns that lack some of the model's names may be taken in their order."""
        labels = list(as_given(names))
        if not self._given:
            # Without names to match, only numbers out of their order show that something is amiss.
            counted = list(range(len(labels)))
            return labels == counted or set(labels) != set(counted)
        numbered = [*map(str, labels)] == [str(position) for position in range(len(labels))]
        return numbered and not set(labels) & set(as_given(self._all_names))

    def _by_position(self, matrix: NDArray[Any]) -> Batch:
        if matrix.ndim == 1:
            column = self._full_width == 1 or (self.width == 1 and len(matrix) != self._full_width)
            matrix = matrix[:, np.newaxis] if column else matrix[np.newaxis]
        if matrix.shape[1] == self._full_width and self._chosen is not None:
            columns = zip(self._names, self._chosen, strict=True)
            return Batch({name: Column(matrix[:, at]) for name, at in columns}, len(matrix), 0)
        if matrix.shape[1] != self.width:
            raise DataError(
                f"the new X has {matrix.shape[1]} columns, but the model has {self.width} "
                f"({listing(self._names)})"
            )
        return Batch({X: Column(matrix)}, len(matrix), 0)

    def _titles(self) -> dict[str, Sequence[str]] | None:
        return {X: self._names} if self._given or self._chosen else None


def _is_array(value: object) -> bool:
    if isinstance(value, list | tuple):
        return not any(isinstance(item, str) for item in value[:1])
    return isinstance(value, Real) or hasattr(value, "__array__")


def regressor(name: str, column: Column) -> NDArray[Any]:
    if column.labels is None or is_logical(column.labels):
        return numbers(name, column)
    raise DataError(
        f"X must hold numbers, but {name} is text or a factor "
        f"({listing(map(repr, column.labels), 3)}); use a formula, such as 'y ~ .', to code it"
    )


def as_matrix(name: str, values: object) -> NDArray[Any]:
    """An array of real numbers, of one or two dimensions; True is 1."""
    if type(values) is np.ndarray:
        column = to_column(name, values)
    else:
        one_column = len(getattr(values, "shape", ())) == 1 or hasattr(values, "null_count")
        column = to_column(name, values if one_column else to_array(name, values))
    if column.labels is not None and not is_logical(column.labels):
        regressor(name, column)
    matrix = _with_gaps(column)
    if matrix.ndim > 2:
        raise DataError(f"{name} must have one or two dimensions, not the shape {matrix.shape}")
    return matrix if matrix.ndim else matrix[np.newaxis]


def _with_gaps(column: Column) -> NDArray[Any]:
    """Numbers or logical values as numbers, with NaN for missing."""
    if column.labels is None:
        return column.values
    if column.labels == (False, True) and column.values.min(initial=0) == 0:
        return column.values
    return np.array([*column.labels, np.nan], dtype=float).take(column.values)
