"""What each term adds to some others: the three types of sums of squares, from the triangle.

With the columns in a given order, each row of the triangle belongs to one term. The squares of the
response's entries in a term's rows add up to what it explains after the terms before it.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import Echelon, echelon
from hatmatrix.algebra.triangle import Triangle, r_factor, triangulate
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, NotEstimableError, listing
from hatmatrix.experiments.factors import Factors
from hatmatrix.formulas.schema import Schema


class Contribution(NamedTuple):
    """Of one term. `forms` gives independent forms in the coefficients that vanish if it does."""

    df: int
    ss: float
    forms: Callable[[], Floats]
    after: Sequence[int] | None  # the terms that it was added to, if the hypothesis is that


class Sequential:
    """The design orthogonalised term by term, in a given order."""

    def __init__(self, triangle: Triangle, schema: Schema, order: Sequence[int], threads: int):
        first, columns = int(schema.intercept), schema.columns_of(order)
        if columns != list(range(schema.width)):
            triangle = triangle.select(columns, threads=threads)
        self.form: Echelon = echelon(triangle, threads=threads)
        # The coefficient that each column of the form belongs to.
        self.columns: Integers = np.array([*range(first), *(first + c for c in columns)], np.intp)
        ends = first + np.cumsum([0, *(len(schema.terms[term].columns) for term in order)])
        bounds = np.searchsorted(self.form.kept, ends).tolist()
        self.rows = {term: slice(*bounds[at : at + 2]) for at, term in enumerate(order)}

    def measure(self, term: int) -> tuple[int, float]:
        """The term's df and sum of squares."""
        effects = self.form.r[self.rows[term], -1]
        return len(effects), float(effects @ effects)

    def root(self) -> Floats:
        """Shifted coefficients whose products with the design are the orthonormal columns."""
        root = np.zeros((len(self.columns), self.form.rank))
        root[self.columns[self.form.kept]] = self.form.inverse
        return root

    def forms(self, term: int) -> Floats:
        """Forms that vanish if the term adds nothing. The order must hold every term."""
        return self.form.r[self.rows[term], :-1][:, np.argsort(self.columns)]


def type_1(factors: Factors, triangle: Triangle) -> Iterator[Contribution]:
    order = range(len(factors.schema.terms))
    steps = Sequential(triangle, factors.schema, order, factors.fit.threads)
    for term in order:
        yield Contribution(*steps.measure(term), partial(steps.forms, term), range(term))


def reduced_model(factors: Factors, term: int) -> list[int]:
    """The terms that type 2 adjusts one for: all that do not contain it."""
    terms = factors.schema.terms
    others = [at for at in range(len(terms)) if at != term and term not in factors.margins[at]]
    for other in (terms[at] for at in others if terms[term].name in terms[at].leans_on):
        raise DataError(
            f"{other.name} is coded against {terms[term].name}, so a test of that would depend on "
            "a baseline level; give the formula an intercept and all lower-order terms, or use "
            "type=1"
        )
    return others


def type_2(factors: Factors, triangle: Triangle) -> Iterator[Contribution]:
    schema, threads = factors.schema, factors.fit.threads
    every = range(len(schema.terms))
    whole = Sequential(triangle, schema, every, threads)

    def forms(term: int, after: list[int]) -> Floats:
        rest = sorted(set(every) - {term, *after})
        return Sequential(triangle, schema, [*after, term, *rest], threads).forms(term)

    for term in every:
        after = reduced_model(factors, term)
        if after == list(range(term)):
            measure = whole.measure(term)
        elif len(after) + 1 == len(every) and whole.form.rank == triangle.parameters:
            rows = whole.rows[term]
            measure = rows.stop - rows.start, whole.form.rise_without(rows)
        else:
            measure = Sequential(triangle, schema, [*after, term], threads).measure(term)
        yield Contribution(*measure, partial(forms, term, after), after)


def type_3(factors: Factors, triangle: Triangle) -> Iterator[Contribution]:
    unit_estimates = factors.fit.unit_estimates
    if not (factors.all or factors.fit.aliased or any(factors.margins)):
        yield from type_2(factors, triangle)  # which is then the same, and quicker
        return
    for place, term in enumerate(factors.schema.terms):
        reduced_model(factors, place)
        forms = factors.effect_forms(place)[1]
        forms = forms[echelon(triangulate(Block((forms.T,)), intercept=False)).kept]
        if not unit_estimates.coordinates.estimable(forms).all():
            empty = factors.empty_cells()
            cause = f"there is no row with {listing(empty)}" if empty else "terms are confounded"
            raise NotEstimableError(
                f"type=3 cannot test {term.name}, whose unweighted means are not estimable: "
                f"{cause}. Use type=2"
            )
        ss = 0.0
        if len(forms):
            shifted = unit_estimates.coordinates.shifted_forms(forms)
            spread = r_factor((shifted @ unit_estimates.root).T)
            values = shifted @ unit_estimates.shifted_coef
            ss = float(np.square(np.linalg.solve(spread.T, values)).sum())
        yield Contribution(len(forms), ss, forms.copy, None)
