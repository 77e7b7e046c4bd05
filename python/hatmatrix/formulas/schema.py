"""The recipe that turns a batch of rows, old or new, into the columns of a model."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from hatmatrix.algebra.block import Pieces
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas import nodes
from hatmatrix.formulas.grammar import parse
from hatmatrix.formulas.naming import Names
from hatmatrix.formulas.nodes import Columns, Name
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.random_terms import Bar
from hatmatrix.formulas.terms import OFFSET, Part, Term, margins, offset_terms
from hatmatrix.labels import names_among
from hatmatrix.sources.protocol import DATE_UNIT, DURATION_UNIT, key_name

INTERCEPT = "Intercept"
UNIT_NAMES = {None: "plain numbers", DATE_UNIT: "dates", DURATION_UNIT: "durations"}


@dataclass(frozen=True)
class Variable:
    """How a column of the data was taken.

    `levels` are given where the column itself serves as a factor, as g and C(k) do. `unit` says
    what a date or a duration was turned into. `numeric` is False where it holds text or labels.
    `order` is the declared order of its labels, where a term such as I(g > "low") rests on that.
    """

    levels: tuple[Hashable, ...] | None = None
    unit: str | None = None
    numeric: bool = True
    order: tuple[Hashable, ...] | None = None

    @property
    def is_text(self) -> bool:
        """Whether it is a factor whose levels are text, even if they look like numbers."""
        levels = self.levels or self.order or ()
        return bool(levels) and self.unit is None and all(isinstance(v, str) for v in levels)


PLAIN_NUMBERS = Variable()


@dataclass(frozen=True, eq=False, kw_only=True)
class Schema(ABC):
    """The columns and terms of a model, without any rows."""

    intercept: bool
    responses: tuple[str, ...]
    response_parts: tuple[Part, ...]
    # (False, True) for a logical response, the levels of a factor, otherwise None.
    response_levels: tuple[Hashable, ...] | None
    offsets: tuple[Part, ...]
    # The columns of the data that did not hold plain numbers.
    kinds: Mapping[str, Variable]
    # The terms that a search was asked to try, but that hold a factor of one level.
    skipped: tuple[str, ...] = ()
    # The left side of the formula, where `response_parts` do not spell it.
    left_side: str | None = None
    # The factors that are allowed for without columns, the largest first.
    absorbed: tuple[Part, ...] = ()

    @property
    @abstractmethod
    def formula(self) -> str | None:
        """Text that gives this model again on the same rows; None if it came as X and y."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many columns there are, without the intercept; quicker than naming them."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]: ...

    @property
    @abstractmethod
    def terms(self) -> tuple[Term, ...]: ...

    @property
    @abstractmethod
    def variables(self) -> dict[str, Variable]:
        """The columns of the data that new rows need."""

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
    def select(self, term_positions: Iterable[int]) -> Self:
        """The model of these terms, in this order, with the columns that they have here."""

    @abstractmethod
    def transformed(self, position: int, name: str, function: ShiftedPower) -> Self:
        """With a power in the place of a term of one numeric column, under a new name."""

    def to_json(self) -> dict[str, Any]:
        """The schema in strict JSON values, as docs/saved-models.md describes."""
        from hatmatrix.formulas import stored

        return stored.schema_json(self)

    @staticmethod
    def from_json(saved: Mapping[str, Any]) -> "Schema":
        """The schema that `to_json` wrote. Anything else raises a DataError."""
        from hatmatrix.formulas import stored

        return stored.read_schema(saved)

    def with_response_name(self, name: str, box_cox: ShiftedPower | None = None) -> Self:
        """For a design whose response is changed, perhaps by this transformation."""
        left = name if box_cox is None else box_cox.box_cox_code(self.response_parts[0].operand)
        return replace(self.select(range(len(self.terms))), responses=(name,), left_side=left)

    def locate(self, name: str) -> tuple[str, int | None]:
        """The source's column that holds a variable, and its place there if that is a matrix."""
        return name, None

    @property
    def has_constant(self) -> bool:
        """Whether the model has an intercept, or absorbed factors in the place of one."""
        return self.intercept or bool(self.absorbed)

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
        """The positions of the terms that a user names, in any spelling that `Names` takes."""
        asked = [names]
        if isinstance(names, Iterable) and not isinstance(names, str):
            asked = list(names)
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
        return replace(
            self,
            responses=(self.responses[position],),
            response_parts=(self.response_parts[position],),
            left_side=self._left() if keep_formula else None,
        )

    def _left(self) -> str:
        return self.left_side or " + ".join(part.written for part in self.response_parts)

    def y(self, columns: Columns) -> Pieces:
        return tuple([part.evaluate(columns) for part in self.response_parts])

    def offset(self, columns: Columns) -> Floats | None:
        if not self.offsets:
            return None
        return reduce(np.add, (p.evaluate(columns).astype(float, copy=False) for p in self.offsets))

    def other_keys(self) -> list[str]:
        """The columns of the source that `y` and `offset` read."""
        return [name for part in (*self.response_parts, *self.offsets) for name in part.variables]

    def _with_offsets(self, regressors: Iterable[str]) -> dict[str, Variable]:
        """These variables, and those of the offsets and the absorbed factors."""
        names = [*regressors, *(name for part in self.offsets for name in part.variables)]
        found = {name: self.kinds.get(name, PLAIN_NUMBERS) for name in names if name != OFFSET}
        for part in self.absorbed:
            if (name := part.node.text) == key_name(name):
                kind = self.kinds.get(name, PLAIN_NUMBERS)
                found.setdefault(name, replace(kind, levels=part.levels))
        return found


@dataclass(frozen=True, eq=False, kw_only=True)
class FormulaSchema(Schema):
    coded_terms: tuple[Term, ...]
    # The formula as it was typed, for as long as that describes the model.
    typed: str | None
    # The random terms of a mixed model, which are not among the `terms` and have no `columns`.
    bars: tuple[Bar, ...] = ()

    @property
    def formula(self) -> str:
        if self.typed is not None:
            return self.typed
        right = [":".join(part.written for part in term.factors) for term in self.terms]
        right += offset_terms(self.offsets)
        right = right if self.has_constant else ["0", *right]
        return f"{self._left()} ~ {' + '.join(right) or '1'}"

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.coded_terms

    @property
    def width(self) -> int:
        return self.terms[-1].columns.stop if self.terms else 0

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        return tuple(dict.fromkeys(part for term in self.terms for part in term.factors))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        names: list[str] = []
        for term in self.terms:
            names += [term.name] if term.is_plain else term.column_names()
        return distinct_names(names, self.intercept)

    @cached_property
    def x_keys(self) -> Sequence[str]:
        return list(dict.fromkeys(name for part in self.parts for name in part.variables))

    @cached_property
    def passes_through(self) -> bool:
        return all(term.is_plain for term in self.terms)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        found = self._with_offsets(self.x_keys)
        for part in self.parts:
            if part.factor is not None and isinstance(part.node, Name):
                found[part.node.text] = replace(found[part.node.text], levels=part.factor.values)
        return found

    def x(self, columns: Columns) -> Pieces:
        if self.passes_through:
            return tuple([nodes.numbers(p.name, columns[p.node.text]) for p in self.parts])
        values = {part: part.evaluate(columns) for part in self.parts}
        return tuple([piece for term in self.terms for piece in term.encode(values)])

    def select(self, term_positions: Iterable[int]) -> Self:
        terms, start = [], 0
        for position in term_positions:
            term = self.terms[position]
            terms.append(replace(term, columns=range(start, start + len(term.columns))))
            start += len(term.columns)
        return replace(self, coded_terms=tuple(terms), typed=None, skipped=(), bars=())

    def transformed(self, position: int, name: str, function: ShiftedPower) -> Self:
        terms, old = list(self.terms), self.terms[position]
        terms[position] = Term.of(old.factors[0].raised(name, function), old.columns.start)
        return replace(self, coded_terms=tuple(terms), typed=None, skipped=())

    def response(self, position: int, *, keep_formula: bool = False) -> Self:
        chosen = super().response(position, keep_formula=keep_formula)
        if self.typed is None or keep_formula or len(self.responses) == 1:
            return chosen
        whole = parse(self.typed)
        # The dot would take in the other responses.
        typed = None if whole.dots else f"{chosen._left()} {whole.text[whole.tilde :]}"
        return replace(chosen, typed=typed)


def distinct_names(names: Sequence[str], intercept: bool) -> tuple[str, ...]:
    """Names for the columns of a design, none of which may be mistaken for another."""
    distinct = set(names)
    if len(distinct) < len(names):
        repeated = (name for name, count in Counter(names).items() if count > 1)
        raise DataError(f"several columns of the design are named {listing(repeated)}; rename one")
    if intercept and INTERCEPT in distinct:
        return tuple(f"`{name}`" if name == INTERCEPT else name for name in names)
    return tuple(names)
