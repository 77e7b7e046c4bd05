"""Terms, their parts, and the columns that each term adds to those before it."""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from hatmatrix.errors import DataError
from hatmatrix.formulas import nodes
from hatmatrix.formulas.factors import Factor
from hatmatrix.formulas.limits import check_expansion
from hatmatrix.formulas.nodes import (
    Call,
    Columns,
    Crossed,
    Learned,
    Lesson,
    Name,
    Node,
    Powers,
    State,
)
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.syntax import as_term, quoted
from hatmatrix.sources.protocol import Column, argument_key

OFFSET = argument_key("offset")


@dataclass(frozen=True, eq=False, slots=True)
class Part:
    """One of the things that a term multiplies: x, g, C(k) or poly(x, 2)."""

    name: str
    node: Node
    factor: Factor | None = None
    # What a formula says for it, unless it is a plain column.
    code: str | None = None
    # The part that it is a power of, if Box-Tidwell chose one.
    base: "Part | None" = None

    @classmethod
    def of(cls, node: Node) -> Self:
        return cls(node.text, node, code=None if isinstance(node, Name) else as_term(node.text))

    def raised(self, name: str, power: ShiftedPower) -> "Part":
        node = Call(name, power, (self.node,), {})
        return Part(name, node, code=power.code(self.operand), base=self)

    def lessons(self) -> list[Lesson]:
        """What it must learn from the rows. Its own levels come last."""
        inner = [] if isinstance(self.node, Name) else nodes.lessons(self.node)
        if self.factor is None:
            return inner
        return [*inner, Lesson.of_levels(self.name, self.factor, self.node)]

    def with_states(self, states: Iterable[State]) -> Self:
        """A copy with a state for each of its `lessons`."""
        remaining: Iterator[Any] = iter(states)
        node = nodes.with_states(self.node, remaining)
        return replace(self, node=node, factor=next(remaining, None))

    @property
    def operand(self) -> str:
        """As it is written inside other code."""
        written = self.written
        return f"({written[1:-1]})" if written.startswith("{") else written

    @property
    def expands(self) -> bool:
        """Whether it may have several columns."""
        return self.factor is not None or isinstance(self.node, Learned)

    @property
    def written(self) -> str:
        """As a formula must spell it."""
        return self.code or quoted(self.name)

    @property
    def categorical(self) -> bool:
        return self.factor is not None

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        return None if self.factor is None else self.factor.levels

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns of the data that it is computed from."""
        return nodes.variables(self.node)

    @property
    def spans_intercept(self) -> bool:
        if self.factor is not None:
            return self.factor.spans_intercept
        return isinstance(self.node, Learned) and self.node.transform.spans_intercept

    def suffixes(self, reduced: bool) -> list[str]:
        if self.factor is not None:
            return self.factor.suffixes(reduced)
        fields = self.node.transform.fields if isinstance(self.node, Learned) else None
        return [""] if fields is None else [f"[{field}]" for field in fields[reduced:]]

    def evaluate(self, columns: Columns) -> NDArray[Any]:
        """Its numbers, or for a factor the position of each row's level."""
        column = nodes.finite_column(self.node, columns)
        if self.factor is not None:
            return self.factor.codes(column)
        return nodes.numbers(self.name, column)

    def at(self, values: Mapping[str, float]) -> NDArray[Any]:
        """As `evaluate`, for one row of numbers."""
        return self.evaluate(
            {name: Column(np.array([values[name]], float)) for name in self.variables}
        )

    def coded(self, values: NDArray[Any], reduced: bool) -> NDArray[Any]:
        """Its columns, as the rows of a matrix."""
        if self.factor is not None:
            return self.factor.columns(values, reduced)
        return np.atleast_2d(values.astype(np.float64, copy=False).T)[reduced:]


# Parts to be multiplied, each with whether it gives up a column to the terms before.
Coding: TypeAlias = tuple[tuple[Part, bool], ...]
# The term that took each piece of the span; None for the intercept.
_Owners: TypeAlias = dict[frozenset[Part], str | None]


@dataclass(frozen=True, eq=False)
class Term:
    """A group of design columns that enters or leaves a model as one."""

    name: str
    columns: range
    factors: tuple[Part, ...]
    codings: tuple[Coding, ...] = ()
    # The earlier terms that hold a part of its span, which its own columns therefore lack.
    leans_on: tuple[str, ...] = ()

    @classmethod
    def of(cls, part: Part, column: int) -> Self:
        """The term that is just this one numeric column."""
        return cls(part.name, range(column, column + 1), (part,), (((part, False),),))

    @property
    def is_plain(self) -> bool:
        """Whether it is a column of the data as it stands."""
        part = self.factors[0]
        return len(self.factors) == 1 and part.factor is None and isinstance(part.node, Name)

    def __repr__(self) -> str:
        return f"Term({self.name!r}, columns={self.columns})"

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for part in self.factors for name in part.variables))

    @cached_property
    def powers(self) -> Powers:
        """The term as a monomial: I(x**2):z is {"x": 2, "z": 1}."""
        return nodes.multiplied(nodes.powers(part.node) for part in self.factors)

    def contains(self, other: "Term") -> bool:
        """Whether `other` is a margin of this term: x:z and I(x**2) contain x; x does not."""
        own, theirs = self.powers, other.powers
        return own != theirs and all(own.get(base, 0) >= power for base, power in theirs.items())

    def column_names(self) -> Iterator[str]:
        for coding in self.codings:
            names = [
                [part.name + end for end in part.suffixes(reduced)] for part, reduced in coding
            ]
            # The first part varies fastest.
            yield from (":".join(reversed(chosen)) for chosen in itertools.product(*names[::-1]))

    def encode(self, values: Mapping[Part, NDArray[Any]]) -> list[NDArray[Any]]:
        """Its columns, from what `Part.evaluate` gave. A plain number is passed on uncopied."""
        if len(self.factors) == 1 and self.factors[0].factor is None:
            ((part, reduced),) = self.codings[0]
            return [values[part][:, 1:] if reduced else values[part]]
        return [self._product(coding, values).T for coding in self.codings]

    def _product(self, coding: Coding, values: Mapping[Part, NDArray[Any]]) -> NDArray[Any]:
        product, *others = (part.coded(values[part], reduced) for part, reduced in coding)
        try:
            with np.errstate(over="raise"):
                for other in others:
                    shape = (len(other) * len(product), product.shape[1])
                    product = (other[:, np.newaxis] * product).reshape(shape)
        except FloatingPointError:
            raise DataError(f"{self.name} overflows; rescale its variables") from None
        return product


def coded_width(codings: Iterable[Coding]) -> int:
    return sum(
        math.prod(len(part.suffixes(reduced)) for part, reduced in coding) for coding in codings
    )


def only_labels(parts: Sequence[Part]) -> set[str]:
    """The columns that serve as factors, and never as numbers."""
    if not any(part.factor for part in parts):
        return set()
    labels, computed = set(), set[str]()
    for part in parts:
        for node in part.node.arguments if isinstance(part.node, Crossed) else [part.node]:
            if part.factor and isinstance(node, Name):
                labels.add(node.text)
            else:
                computed.update(nodes.variables(node))
    return labels - computed


def offset_terms(offsets: Iterable[Part]) -> list[str]:
    """The offsets as terms of a formula, but for one given as an array."""
    written: list[str] = []
    for part in offsets:
        if OFFSET not in part.variables:
            code = nodes.code(part.node)
            # A term that is repeated counts once.
            while f"offset({code})" in written:
                code = f"I({code})"
            written.append(f"offset({code})")
    return written


def margins(terms: Sequence[Term]) -> list[tuple[int, ...]]:
    """For each term, the positions of the terms that it contains, without trying every pair."""
    by_bases: dict[frozenset[str], list[int]] = {}
    for position, term in enumerate(terms):
        by_bases.setdefault(frozenset(term.powers), []).append(position)

    def candidates(term: Term) -> Iterable[int]:
        bases = list(term.powers)
        if 2 ** len(bases) > len(terms):
            return range(len(terms))
        sizes = range(1, len(bases) + 1)
        subsets = (frozenset(s) for size in sizes for s in itertools.combinations(bases, size))
        return sorted(position for subset in subsets for position in by_bases.get(subset, ()))

    return [tuple(i for i in candidates(term) if term.contains(terms[i])) for term in terms]


def code_terms(products: Iterable[tuple[Part, ...]], *, intercept: bool) -> tuple[Term, ...]:
    """Give each product of parts the columns that the intercept and earlier terms lack.

    A factor's indicators span the constant and its contrasts, so a product spans one piece for
    each subset of its factors. A term takes the pieces not yet taken, as in patsy and formulaic.
    """
    taken: _Owners = {frozenset(): None} if intercept else {}
    terms, start, expanded = [], 0, 0
    for parts in products:
        name = ":".join([part.name for part in parts])
        if not any(part.expands for part in parts):
            taken.setdefault(frozenset(parts), name)
            leans_on: tuple[str, ...] = ()
            codings: tuple[Coding, ...] = (tuple([(part, False) for part in parts]),)
            width = 1
        else:
            _check_varied(parts)
            check_expansion(name, math.prod(len(part.suffixes(False)) for part in parts) - 1)
            codings, leans_on = _codings(name, parts, taken)
            width = coded_width(codings)
            expanded += width
            check_expansion(name, expanded)
        terms.append(Term(name, range(start, start + width), parts, codings, leans_on))
        start += width
    return tuple(terms)


def has_one_level(part: Part) -> bool:
    return part.levels is not None and len(part.levels) < 2


def _check_varied(parts: Iterable[Part]) -> None:
    for part in parts:
        if part.levels and has_one_level(part):
            raise DataError(
                f"{part.name} has the one level {part.levels[0]!r} in the rows used, so it can "
                "explain nothing; leave it out"
            )


def _codings(
    name: str, parts: tuple[Part, ...], taken: _Owners
) -> tuple[tuple[Coding, ...], tuple[str, ...]]:
    choices = [((part,), ()) if part.spans_intercept else ((part,),) for part in parts]
    pieces = [frozenset(itertools.chain(*chosen)) for chosen in itertools.product(*choices)]
    joined: list[dict[Part, bool]] = []
    for piece in sorted(pieces, key=len):
        if piece not in taken:
            _absorb(joined, {part: part.spans_intercept for part in parts if part in piece})
    owners = dict.fromkeys(taken.setdefault(piece, name) for piece in pieces)
    leans_on = tuple(owner for owner in owners if owner is not None and owner != name)
    return tuple(tuple(coding.items()) for coding in joined), leans_on


def _absorb(joined: list[dict[Part, bool]], coding: dict[Part, bool]) -> None:
    """Add a piece. P beside P times the contrasts of g becomes P times the indicators of g."""
    for position, earlier in enumerate(joined):
        if len(earlier) + 1 == len(coding) and earlier.items() <= coding.items():
            (extra,) = coding.keys() - earlier.keys()
            if coding[extra]:
                del joined[position]
                return _absorb(joined, coding | {extra: False})
    return joined.append(coding)
