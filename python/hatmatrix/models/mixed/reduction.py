"""A mixed model reduced to what its deviance needs, in coordinates where all is well scaled.

X is made orthonormal, and y becomes its least-squares residual, of length 1. The columns of each
random term are made orthogonal, with a mean square of 1. Each is a *slot*: every reduced row has
one random effect, or *variable*, in each slot. Slots and variables are numbered in the order of
elimination, which takes the grouping with the most levels first.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hatmatrix._native import mixed as native
from hatmatrix._native import qr
from hatmatrix.algebra.block import RowSource
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.rows import product
from hatmatrix.algebra.solve import Solution, solve
from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, listing
from hatmatrix.machine import memory_limit
from hatmatrix.models.mixed.cells import rotate_rows
from hatmatrix.models.mixed.identification import check_counts, check_distinct
from hatmatrix.models.mixed.ordering import ranks

# The factor may take a third of the memory, and no more than this, past which a fit takes hours.
_MOST_NUMBERS = 20_000**2


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary by group, with any covariance. The intercept, if any, is the first.

    `grouping` names the codes in `Block.extras`, and `columns` are places in `Block.x`.
    """

    name: str
    grouping: str
    levels: int
    intercept: bool
    columns: tuple[int, ...] = ()

    @property
    def width(self) -> int:
        return self.intercept + len(self.columns)


@dataclass(frozen=True, eq=False)
class Reduced:
    """`triangle` and `solution` are those of least squares without the random terms."""

    terms: tuple[RandomTerm, ...]
    triangle: Triangle
    solution: Solution
    threads: int
    # By reduced row: [1, slopes - shift], the scaled [X, y], and the variable in each slot.
    random: Floats
    fixed: Floats
    entries: Integers
    within: Floats  # more rows of the scaled [X, y], which no random effect touches
    basis: Floats  # turns `random` into the slots' columns
    # By term: its slots; its variables, levels by k; and what puts effects in the user's units.
    slots: tuple[slice, ...]
    variables: tuple[Integers, ...]
    to_user: tuple[Floats, ...]

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "problem"}

    @property
    def n(self) -> int:
        return self.triangle.n

    @property
    def unit(self) -> float:
        """What y was divided by."""
        return float(self.solution.residual_norm[0])

    @cached_property
    def rounding(self) -> float:
        """The length below which a residual may be mere rounding."""
        return float(self.triangle.rounding[-1])

    @cached_property
    def pairs(self) -> Integers:
        """The slots a >= b of each variance and covariance, as two rows."""
        spans = [(own.start, own.stop) for own in self.slots]
        return np.array([(a, b) for i, j in spans for b in range(i, j) for a in range(b, j)]).T

    @cached_property
    def term_of_slot(self) -> Integers:
        terms = np.empty(self.basis.shape[1], np.intp)
        for position, own in enumerate(self.slots):
            terms[own] = position
        return terms

    @cached_property
    def levels(self) -> Integers:
        """By slot."""
        return np.array([term.levels for term in self.terms])[self.term_of_slot]

    @property
    def is_cheap(self) -> bool:
        """Whether an evaluation takes a few milliseconds at most, so that none need be spared."""
        rows, slots = map(int, self.entries.shape)
        return self.problem.operations() + 100 * rows * (slots**2 + self.solution.rank + 1) <= 2e7

    @cached_property
    def problem(self) -> native.Problem:
        first = self.terms[self.term_of_slot[0]]
        largest = sum(t.levels * t.width for t in self.terms if t.grouping == first.grouping)
        rows = self.random.T, self.fixed.T, self.within, self.entries.T
        most = min(memory_limit() / 24, _MOST_NUMBERS)
        try:
            return native.Problem(*rows, self.levels.sum(), largest, self.pairs.T.tolist(), most)
        except MemoryError:
            others = [term.name for term in self.terms if term.grouping != first.grouping]
            raise DataError(
                f"{listing(others or [first.name])} has too many levels to be crossed with "
                f"{first.name}: beside the largest grouping, about {most**0.5:,.0f} random effects "
                "can be linked to one another"
            ) from None


def reduce_rows(
    rows: RowSource, terms: Sequence[RandomTerm], *, fixed: int, intercept: bool, threads: int = 1
) -> Reduced:
    """One pass over blocks whose first `fixed` regressors are X. Refuses what is not identified."""
    by_size = sorted(terms, key=lambda term: -term.levels)
    groupings = list(dict.fromkeys(term.grouping for term in by_size))
    slopes = sorted({column for term in terms for column in term.columns})
    leading = 1 + len(slopes)
    rotated = rotate_rows(rows, groupings, slopes, fixed)

    r = r_factor(np.concatenate([r_factor(rotated.rows, threads), rotated.within]))
    r, shift = qr.round_shifts(r, rotated.shift)
    whole = Triangle(r, shift, True, 1, rotated.n, rotated.log_weight)
    triangle, choice = _choose(whole, range(leading, len(shift)), intercept, responses=1)
    solution = solve(triangle, None, threads=threads)
    check_counts(terms, rotated.n, solution)
    # The rows still have the shift from before it was rounded.
    reshift = np.eye(len(shift))
    reshift[0] += rotated.shift - shift
    scaling = reshift @ choice @ _scaling(triangle, solution)

    slots, variables, entries = _number(terms, groupings, rotated.codes)
    basis = np.zeros((leading, entries.shape[1]))
    to_user = []
    for term, own in zip(terms, slots, strict=True):
        columns = [1 + slopes.index(column) for column in term.columns]
        own_triangle, own_choice = _choose(whole, columns, term.intercept, responses=0)
        root = _orthogonal(term, own_triangle)
        basis[:, own] = (reshift @ own_choice)[:leading] @ root
        root[0] -= own_triangle.shift @ root
        to_user.append(root)
    reduced = Reduced(
        tuple(terms),
        triangle,
        solution,
        threads,
        np.ascontiguousarray(rotated.rows[:, :leading]),
        np.ascontiguousarray(product(rotated.rows, scaling, threads)),
        entries,
        rotated.within @ scaling,
        basis,
        slots,
        variables,
        tuple(to_user),
    )
    check_distinct(reduced)
    return reduced


def _choose(
    whole: Triangle, columns: Sequence[int], intercept: bool, *, responses: int
) -> tuple[Triangle, Floats]:
    """The triangle of some columns, and the matrix that makes them from all the shifted ones."""
    chosen = [0] * intercept + list(columns)
    choice, shift = np.eye(len(whole.shift))[:, chosen], whole.shift[chosen]
    if not intercept:
        choice[0], shift = shift, np.zeros(len(chosen))
    r = r_factor(whole.r @ choice)[: whole.n]
    return Triangle(r, shift, intercept, responses, whole.n, whole.log_weight), choice


def _scaling(triangle: Triangle, solution: Solution) -> Floats:
    """What turns the shifted [X, y] into orthonormal columns."""
    residual = np.append(-solution.shifted_coef[:, 0], 1)
    if triangle.intercept:
        residual[0] += triangle.shift[-1]
    root = np.concatenate([solution.root, np.zeros((1, solution.rank))])
    return np.column_stack([root, residual / solution.residual_norm[0]])


def _orthogonal(term: RandomTerm, triangle: Triangle) -> Floats:
    form = echelon(triangle)
    if form.rank < term.width:
        raise DataError(
            f"a column of {term.name} is constant, or a combination of its other columns, so its "
            "variance cannot be estimated; leave that column out"
        )
    return np.asarray(form.inverse * np.sqrt(triangle.n))


def _number(
    terms: Sequence[RandomTerm], groupings: list[str], codes: Integers
) -> tuple[tuple[slice, ...], tuple[Integers, ...], Integers]:
    """The `slots`, `variables` and `entries`. The variables of one group are neighbours."""
    slots, variables = {}, {}
    entries = np.empty((len(codes), sum(term.width for term in terms)), np.intp)
    slot = variable = 0
    for grouping, code in zip(groupings, codes.T, strict=True):
        members = {at: term for at, term in enumerate(terms) if term.grouping == grouping}
        width = sum(term.width for term in members.values())
        levels = next(iter(members.values())).levels
        order = ranks(codes[:, 0], code, levels) if variable else np.arange(levels)
        numbers = variable + width * order[:, np.newaxis] + np.arange(width)
        entries[:, slot : slot + width] = numbers.take(code, axis=0)
        variable += numbers.size
        for at, term in members.items():
            variables[at], numbers = np.hsplit(numbers, [term.width])
            slots[at] = slice(slot, slot + term.width)
            slot += term.width
    given = range(len(terms))
    return tuple(slots[at] for at in given), tuple(variables[at] for at in given), entries
