"""Models given as X and y, where each column of X is a term."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.algebra.block import Pieces
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.nodes import Columns, Name, numbers
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.schema import Schema, Variable, distinct_names
from hatmatrix.formulas.terms import Part, Term
from hatmatrix.sources.columns import is_logical, to_array, to_column
from hatmatrix.sources.protocol import Column, argument_key

X = argument_key("x")


@lru_cache(maxsize=4)
def _default_names(count: int) -> tuple[str, ...]:
    return tuple([f"x{position}" for position in range(count)])


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixSchema(Schema):
    """The source holds the one matrix X, or, if `separate`, a column for each of `given` names.

    Names and terms are made only when asked for, since there may be very many.
    """

    full_width: int
    given: Sequence[str] | None
    separate: bool
    # The positions in X of the model's columns; None for all of them.
    chosen: tuple[int, ...] | None = None
    # What stands in the place of some columns, by their names.
    powers: Mapping[str, Part] = field(default_factory=dict)

    @property
    def formula(self) -> None:
        return None

    @property
    def width(self) -> int:
        return self.full_width if self.chosen is None else len(self.chosen)

    @property
    def all_names(self) -> Sequence[str]:
        return self.given or _default_names(self.full_width)

    @cached_property
    def chosen_names(self) -> Sequence[str]:
        names = self.all_names
        return names if self.chosen is None else [names[position] for position in self.chosen]

    @property
    def columns(self) -> tuple[str, ...]:
        if self.given or self.powers or self.chosen is not None:
            return self._own_columns
        return _default_names(self.full_width)

    @cached_property
    def _own_columns(self) -> tuple[str, ...]:
        names = [term.name for term in self.terms] if self.powers else self.chosen_names
        return distinct_names(names, self.intercept)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        parts = (self.powers.get(name) or Part(name, Name(name)) for name in self.chosen_names)
        return tuple(Term.of(part, column) for column, part in enumerate(parts))

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return self._with_offsets(self.chosen_names)

    @property
    def x_keys(self) -> Sequence[str]:
        return self.chosen_names if self.separate else (X,)

    @property
    def passes_through(self) -> bool:
        return (self.separate or self.chosen is None) and not self.powers

    def x(self, columns: Columns) -> Pieces:
        if X not in columns:
            pieces = tuple([regressor(name, columns[name]) for name in self.chosen_names])
        elif self.chosen is None or columns[X].values.shape[1] != self.full_width:
            pieces = (columns[X].values,)
        else:
            pieces = (columns[X].values[:, list(self.chosen)],)
        if not self.powers:
            return pieces
        values = pieces[0].T if X in columns else pieces
        named = dict(zip(self.chosen_names, map(Column, values), strict=True))
        return tuple([term.factors[0].evaluate(named) for term in self.terms])

    def columns_of(self, term_positions: Iterable[int]) -> list[int]:
        return list(term_positions)

    def select(self, term_positions: Iterable[int]) -> Self:
        current = range(self.full_width) if self.chosen is None else self.chosen
        return replace(self, chosen=tuple([current[position] for position in term_positions]))

    def transformed(self, position: int, name: str, function: ShiftedPower) -> Self:
        part = self.terms[position].factors[0].raised(name, function)
        return replace(self, powers={**self.powers, self.chosen_names[position]: part})

    def locate(self, name: str) -> tuple[str, int | None]:
        if name in self.all_names:
            return (name, None) if self.separate else (X, self.all_names.index(name))
        responses = {part.name: part.variables[0] for part in self.response_parts}
        return responses.get(name, name), None


def array_response(name: str) -> Part:
    """A response that was passed as y."""
    # One more mark keeps a response named "x" or "weights" apart from those arguments.
    return Part(name, Name(argument_key(argument_key(name))))


def regressor(name: str, column: Column) -> NDArray[Any]:
    _refuse_text(name, column)
    return numbers(name, column)


def _refuse_text(name: str, column: Column) -> None:
    if column.labels is not None and not is_logical(column.labels):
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
    _refuse_text(name, column)
    matrix = with_gaps(column)
    if matrix.ndim > 2:
        raise DataError(f"{name} must have one or two dimensions, not the shape {matrix.shape}")
    return matrix if matrix.ndim else matrix[np.newaxis]


def with_gaps(column: Column) -> NDArray[Any]:
    """Numbers or logical values as numbers, with NaN for missing."""
    if column.labels is None:
        return column.values
    if column.labels == (False, True) and column.values.min(initial=0) == 0:
        return column.values
    return np.array([*column.labels, np.nan], dtype=float).take(column.values)
