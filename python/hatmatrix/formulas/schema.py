"""The recipe that turns rows of data, old or new, into the columns of a model."""

import copy
import operator
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas import nodes
from hatmatrix.formulas.expressions import normal, spellings
from hatmatrix.formulas.grammar import parse
from hatmatrix.formulas.naming import Names
from hatmatrix.formulas.nodes import Columns, Name
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.terms import Part, Term, margins, offset_terms
from hatmatrix.formulas.unseen import UnseenError
from hatmatrix.labels import names_among
from hatmatrix.sources.columns import instance_of, to_column
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.portions import joined, take
from hatmatrix.sources.protocol import (
    DATE_UNIT,
    DURATION_UNIT,
    Batch,
    Column,
    Source,
    argument_key,
    shown,
)
from hatmatrix.sources.screening import Screen

INTERCEPT = "Intercept"
OFFSET = argument_key("offset")
_KINDS = {None: "plain numbers", DATE_UNIT: "dates", DURATION_UNIT: "durations"}


@dataclass(frozen=True)
class Variable:
    """How a column of the data was taken.

    `levels` are given where the column itself serves as a factor, as g and C(k) do. `unit` says
    what a date or a duration was turned into. `numeric` is False where it holds text or labels.
    """

    levels: tuple[Hashable, ...] | None = None
    unit: str | None = None
    numeric: bool = True

    @property
    def is_text(self) -> bool:
        """Whether it is a factor whose levels are text, even if they look like numbers."""
        levels = self.levels or ()
        return bool(levels) and self.unit is None and all(isinstance(v, str) for v in levels)


class Encoded(NamedTuple):
    """New rows. `complete` has a value for each row given; `x` and `offset` only for those true."""

    x: Pieces
    offset: Floats | None
    complete: Booleans


class Schema(ABC):
    """The columns and terms of a model, without any rows."""

    intercept: bool
    # How many columns there are, without the intercept; quicker than naming them.
    width: int
    responses: tuple[str, ...]
    response_parts: tuple[Part, ...]
    # (False, True) for a logical response, the levels of a factor, otherwise None.
    response_levels: tuple[Hashable, ...] | None = None
    offsets: tuple[Part, ...] = ()
    # The terms that a search was asked to try, but that hold a factor of one level.
    skipped: tuple[str, ...] = ()
    # For a model of X and y: the unit of each named column of X, None for plain numbers.
    x_units: dict[str, str | None] | None = None
    # The left side of the formula, where `response_parts` do not spell it.
    _left: str | None = None

    @property
    @abstractmethod
    def formula(self) -> str | None:
        """Text that gives this model again on the same rows; None if it came as X and y."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def terms(self) -> tuple[Term, ...]: ...

    @property
    @abstractmethod
    def variables(self) -> dict[str, Variable]:
        """The columns of the data that `encode` needs."""

    @property
    @abstractmethod
    def x_keys(self) -> Sequence[str]:
        """The columns of the source that `x` reads."""

    @property
    @abstractmethod
    def passes_through(self) -> bool:
        """Whether `x` hands on the source's columns as they are, and so takes no memory."""

    @abstractmethod
    def x(self, columns: Columns) -> Pieces:
        """The design columns of a batch of complete rows."""

    @abstractmethod
    def select(self, term_positions: Iterable[int]) -> "Schema":
        """The model of these terms, in this order, with the columns that they have here."""

    @abstractmethod
    def transformed(
        self, position: int, name: str, function: Callable[[Floats], Floats]
    ) -> "Schema":
        """With a function applied to a term of one numeric column, which gets a new name."""

    def with_response_name(self, name: str, box_cox: ShiftedPower | None = None) -> "Schema":
        """For a design whose response is changed, perhaps by this transformation."""
        renamed = self.select(range(len(self.terms)))
        renamed.responses = (name,)
        response = _operand(self.response_parts[0])
        renamed._left = name if box_cox is None else box_cox.box_cox_code(response)
        return renamed

    def locate(self, name: str) -> tuple[str, int | None]:
        """The source's column that holds a variable, and its place there if that is a matrix."""
        return name, None

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        return (INTERCEPT, *self.columns) if self.intercept else self.columns

    @cached_property
    def margins(self) -> list[tuple[int, ...]]:
        """For each term, the positions of the terms that it contains."""
        return margins(self.terms)

    def columns_of(self, term_positions: Iterable[int]) -> list[int]:
        terms = self.terms
        return [column for position in term_positions for column in terms[position].columns]

    def term_positions(self, names: object, option: str) -> list[int]:
        """Of the terms that a user names, in any spelling that `Names` takes."""
        asked = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        if not asked:
            return []
        own = [term.name for term in self.terms]
        wanted = names_among(asked, own)
        found = list(map(Names(own).find, wanted))
        if unknown := [name for name, at in zip(wanted, found, strict=True) if at is None]:
            skipped = f" ({listing(self.skipped)}: skipped as constant)" if self.skipped else ""
            raise DataError(
                f"{option}= names {listing(map(repr, unknown))}, but the terms are "
                f"{listing(own, 20) or 'none'}{skipped}"
            )
        return [position for position in found if position is not None]

    def check_one_response(self, purpose: str) -> None:
        if len(self.responses) != 1:
            raise DataError(f"{purpose} takes one response, not {listing(self.responses)}")

    def response(self, position: int, *, keep_formula: bool = False) -> Self:
        """The model of one of several responses. With `keep_formula` it still rests on all."""
        chosen = copy.copy(self)
        chosen._left = self._left_side() if keep_formula else None
        chosen.responses = (self.responses[position],)
        chosen.response_parts = (self.response_parts[position],)
        return chosen

    def _left_side(self) -> str:
        return self._left or " + ".join(part.written for part in self.response_parts)

    def y(self, columns: Columns) -> Pieces:
        return tuple([part.evaluate(columns) for part in self.response_parts])

    def offset(self, columns: Columns) -> Floats | None:
        if not self.offsets:
            return None
        return reduce(np.add, (p.evaluate(columns).astype(float, copy=False) for p in self.offsets))

    def other_keys(self) -> list[str]:
        """The columns of the source that `y` and `offset` read."""
        return [name for part in (*self.response_parts, *self.offsets) for name in part.variables]

    def encode(self, new: object, *, offset: object = None, unseen: str = "raise") -> Encoded:
        """The design columns of new rows, matched by name wherever there are names.

        `offset` is needed if, and only if, the model was given its offset as an array.
        """
        batch = _picked(new, list(self.variables)) if isinstance(new, Batch) else self._read(new)
        self._check_units(batch.columns)
        try:
            return self._encoded(batch, offset, skip=unseen == "nan")
        except UnseenError as error:
            raise DataError(f"{error}. With unseen='nan', such rows get NaN") from None

    def _check_units(self, columns: Columns) -> None:
        """Dates and durations become days, but a plain number does not say what it counts."""
        if not self.x_units and len(columns) < self.width and self.formula is None:
            return  # a matrix of numbers, in the fit and now
        for name, unit in self._units().items():
            column = columns.get(name)
            if column is None and unit is not None and name in self.variables:
                # The new rows came as one matrix of numbers.
                raise DataError(
                    f"{name} held {_KINDS[unit]} in the fit, so the new rows must be a table with "
                    f"{_KINDS[unit]} in that column"
                )
            if column is None or column.unit == unit:
                continue
            if column.labels is None and not np.isnan(column.values).all():
                given = _KINDS[column.unit]
                raise DataError(
                    f"{name} held {_KINDS[unit]} in the fit, but holds {given} in the new rows; "
                    f"give {_KINDS[unit]}"
                )

    def _units(self) -> dict[str, str | None]:
        """The unit of each variable that is known to have held dates, durations or numbers."""
        return dict.fromkeys(self.variables) if self.x_units is None else self.x_units

    def _encoded(self, batch: Batch, offset: object, skip: bool = False) -> Encoded:
        if any(OFFSET in part.variables for part in self.offsets) != (offset is not None):
            raise DataError(
                "the model's offset was an array, so new rows need theirs: pass offset=, or fit "
                "with offset= naming a column"
                if offset is None
                else "offset= is only for a model that was given its offset as an array"
            )
        columns = dict(batch.columns)
        if offset is not None:
            columns[OFFSET] = _new_offset(offset, batch.rows)
        screen = Screen(list(columns), titles=self._titles())
        batch = Batch(columns, batch.rows, batch.start)
        keep = screen.census(batch, screen.digest(batch, 1)[1]).keep()
        if keep is None:
            keep = np.ones(batch.rows, dtype=bool)
        else:
            columns = {name: take(column, slice(None), keep) for name, column in columns.items()}
        while keep.any():
            try:
                return Encoded(self.x(columns), self.offset(columns), keep)
            except UnseenError as error:
                if not skip or error.rows is None:
                    raise
                known = ~error.rows
            keep[keep.copy()] = known
            columns = {name: take(column, slice(None), known) for name, column in columns.items()}
        return Encoded((np.empty((0, self.width)),), np.empty(0) if self.offsets else None, keep)

    def forms(self, table: object) -> Floats:
        """Complete new rows as linear forms in the coefficients. Offsets play no part.

        A date or a duration may be given as its number of days.
        """
        bare = copy.copy(self)
        bare.offsets = ()
        vars(bare).pop("variables", None)
        x, _, complete = bare._encoded(bare._read(table), None)
        ones = np.ones((np.count_nonzero(complete), int(self.intercept)))
        return np.column_stack([ones, *x])

    def _titles(self) -> dict[str, Sequence[str]] | None:
        return None

    def _read(self, new: object) -> Batch:
        """The variables of new rows, under the names that they had in the fit."""
        if instance_of(new, "pandas", "Series"):
            new = _series_as_table(new, self.variables)
        names = list(self.variables)
        source = open_data(new, mentioned=names, threads=1)
        source.expect_labels([n for n, kind in self.variables.items() if kind.is_text], text=True)
        return read_by_name(source, names)


class FormulaSchema(Schema):
    def __init__(
        self,
        formula: str | None,
        intercept: bool,
        terms: tuple[Term, ...],
        response_parts: tuple[Part, ...],
        offsets: tuple[Part, ...],
        kinds: dict[str, Variable],
    ) -> None:
        self._formula, self.intercept, self._terms, self._kinds = formula, intercept, terms, kinds
        self.response_parts, self.offsets = response_parts, offsets
        self.responses = tuple(part.name for part in response_parts)
        self.width = terms[-1].columns.stop if terms else 0
        self.parts = tuple(dict.fromkeys(part for term in terms for part in term.factors))

    @property
    def formula(self) -> str:
        if self._formula is not None and not self.skipped:
            return self._formula
        right = [":".join(part.written for part in term.factors) for term in self.terms]
        right += offset_terms(self.offsets)
        right = right if self.intercept else ["0", *right]
        return f"{self._left_side()} ~ {' + '.join(right) or '1'}"

    def _units(self) -> dict[str, str | None]:
        return {name: kind.unit for name, kind in self.variables.items() if kind.numeric}

    @property
    def terms(self) -> tuple[Term, ...]:
        return self._terms

    @cached_property
    def columns(self) -> tuple[str, ...]:
        names: list[str] = []
        for term in self.terms:
            if _is_plain(term):
                names.append(term.name)
            else:
                names += term.column_names()
        return distinct_names(names, self.intercept)

    @cached_property
    def x_keys(self) -> Sequence[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.variables))

    @cached_property
    def passes_through(self) -> bool:
        return all(map(_is_plain, self.terms))

    @cached_property
    def variables(self) -> dict[str, Variable]:
        names = [*self.x_keys, *(name for part in self.offsets for name in part.variables)]
        found = {name: self._kinds[name] for name in names if name != OFFSET}
        for part in self.parts:
            if part.factor is not None and isinstance(part.node, Name):
                found[part.node.text] = replace(found[part.node.text], levels=part.factor.values)
        return found

    def x(self, columns: Columns) -> Pieces:
        if self.passes_through:
            return tuple([nodes.numbers(p.name, columns[p.node.text]) for p in self.parts])
        values = {part: part.evaluate(columns) for part in self.parts}
        return tuple([piece for term in self.terms for piece in term.encode(values)])

    def select(self, term_positions: Iterable[int]) -> "FormulaSchema":
        terms, start = [], 0
        for position in term_positions:
            term = self.terms[position]
            terms.append(replace(term, columns=range(start, start + len(term.columns))))
            start += len(term.columns)
        return self._with_terms(terms)

    def transformed(self, position: int, name: str, function: Callable[[Floats], Floats]) -> Schema:
        terms, old = list(self.terms), self.terms[position]
        code = (
            function.code(_operand(old.factors[0])) if isinstance(function, ShiftedPower) else name
        )
        part = Part(name, nodes.Call(name, function, (old.factors[0].node,), {}), code=code)
        terms[position] = Term(name, old.columns, (part,), (((part, False),),))
        return self._with_terms(terms)

    def _with_terms(self, terms: Sequence[Term]) -> "FormulaSchema":
        other = FormulaSchema(
            None, self.intercept, tuple(terms), self.response_parts, self.offsets, self._kinds
        )
        other.responses, other.response_levels = self.responses, self.response_levels
        other._left = self._left
        return other

    def response(self, position: int, *, keep_formula: bool = False) -> Self:
        chosen = super().response(position, keep_formula=keep_formula)
        if self._formula is not None and not keep_formula and len(self.responses) > 1:
            typed = parse(self._formula)
            # The dot would take in the other responses.
            right = None if typed.dots else typed.text[typed.tilde :]
            chosen._formula = right and f"{chosen._left_side()} {right}"
        return chosen


def _operand(part: Part) -> str:
    """A numeric part as it is written inside other code."""
    written = part.written
    return f"({written[1:-1]})" if written.startswith("{") else written


def _is_plain(term: Term) -> bool:
    part = term.factors[0]
    return len(term.factors) == 1 and part.factor is None and isinstance(part.node, Name)


def distinct_names(names: Sequence[str], intercept: bool) -> tuple[str, ...]:
    """Names for the columns of a design, none of which may be mistaken for another."""
    distinct = set(names)
    if len(distinct) < len(names):
        repeated = (name for name, count in Counter(names).items() if count > 1)
        raise DataError(f"several columns of the design are named {listing(repeated)}; rename one")
    if intercept and INTERCEPT in distinct:
        return tuple(f"`{name}`" if name == INTERCEPT else name for name in names)
    return tuple(names)


def _picked(batch: Batch, names: Sequence[str]) -> Batch:
    keys = zip(names, _keys(list(batch.columns), names), strict=True)
    return replace(batch, columns={name: batch.columns[key] for name, key in keys})


def _keys(own: Sequence[str], names: Sequence[str]) -> list[str]:
    present = spellings(own)
    if absent := [name for name in names if name not in present and normal(name) not in present]:
        raise DataError(
            f"the new rows have no column {listing(map(repr, absent))}, which the model needs; "
            f"they have {listing(own, 12)}"
        )
    return [present.get(name) or present[normal(name)] for name in names]


def read_by_name(source: Source, names: Sequence[str]) -> Batch:
    """All the rows of these columns, as one batch."""
    keys = _keys(source.names, names)
    batches = source.reduce(keys, lambda batch: [batch], operator.add, None)
    columns = {
        n: joined([b.columns[key] for b in batches]) for n, key in zip(names, keys, strict=True)
    }
    return Batch(columns, sum(batch.rows for batch in batches), 0)


def _series_as_table(series: Any, variables: Iterable[str]) -> dict[Any, Any]:
    """A Series is a column if it has a variable's name, and otherwise one row."""
    return {series.name: series} if str(series.name) in variables else series.to_dict()


def _new_offset(offset: object, rows: int) -> Column:
    column = to_column(shown(OFFSET), offset)
    if column.values.shape == (rows, 1):
        return replace(column, values=column.values[:, 0])
    if column.values.shape not in ((), (rows,)):
        raise DataError(
            f"offset has the shape {column.values.shape}, but there are {rows} new rows"
        )
    return replace(column, values=np.broadcast_to(column.values, (rows,)))
