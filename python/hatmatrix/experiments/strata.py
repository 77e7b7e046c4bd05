"""Random terms in an orthogonal design: expected mean squares, and the error of each estimate.

Take the fixed terms first and then the random ones, and let Q_t span what term t adds. If a term u
has r rows in each of its cells, with P_u the projection on those cells, its random effects add
r sigma_u^2 P_u to the covariance of y. The design is orthogonal if each Q_t lies wholly inside or
outside each P_u. The mean square of t then expects sigma^2, plus r sigma_u^2 for each u it is in.
Fixed terms may have unequal groups, or be numeric: least squares is still the best estimate.
This is the unrestricted mixed model, as in R's aov with Error().
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError
from hatmatrix.experiments.factors import FactorNames, Factors, as_names
from hatmatrix.experiments.sums_of_squares import Sequential
from hatmatrix.formulas.nodes import Name
from hatmatrix.formulas.syntax import quoted
from hatmatrix.formulas.terms import Part, offset_terms
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import spell
from hatmatrix.models.linear import LinearFit, fit_design

RESIDUAL = "Residual"


def _grouping(part: Part) -> str:
    """As it is written after a bar, where a column is a factor without C()."""
    return quoted(part.node.text) if isinstance(part.node, Name) else part.written


class Strata:
    """`errors` are the random terms with any df, and then the residual."""

    @classmethod
    def of(cls, factors: Factors, random: FactorNames | None) -> Self | None:
        """None if no factor is random."""
        names = as_names(random)
        return cls(factors, names) if names else None

    def __init__(self, factors: Factors, names: list[str]) -> None:
        if not isinstance(fit := factors.fit, LinearFit):
            raise DataError(f"random= takes a fit from hm.ols, not a {type(fit).__name__}")
        self.fit: LinearFit = fit
        fit.check_takes("random=")
        fit.check_classical("random=")
        self._factors, schema, terms = factors, factors.schema, factors.schema.terms
        fit.check_unrestricted("random=")
        if not schema.intercept:
            raise DataError("random= needs a fit with an intercept")
        self._chosen = [set(factors.named(name, "random=")) for name in names]
        self.is_random = [not self.are_fixed(term.factors) for term in terms]
        self.fixed_terms = [t for t in range(len(terms)) if not self.is_random[t]]
        numeric = [[part for part in term.factors if not part.categorical] for term in terms]
        if slopes := [t for t in range(len(terms)) if self.is_random[t] and numeric[t]]:
            name = numeric[slopes[0]][0].name
            self._refuse(
                f"{name} in {terms[slopes[0]].name} is numeric (write C({name}) for a factor)"
            )
        if fit.weighted:
            self._refuse("the fit has weights")
        closures = [factors.closure(term.factors) for term in terms]
        degrees = [len(closures[t]) + len(numeric[t]) for t in range(len(terms))]
        order = sorted(range(len(terms)), key=lambda t: (self.is_random[t], degrees[t]))
        self.steps = Sequential(fit.design.triangle(), schema, order, fit.threads)
        self.df, self.ss = np.array([self.steps.measure(t) for t in range(len(terms))]).T

        # By term, after the intercept: how many times its mean square holds each term's variance.
        expected = np.zeros((1 + len(terms), len(terms)))
        self._uneven = ""
        for place in order[len(self.fixed_terms) :]:
            counts = np.bincount(factors.cells(closures[place]))
            rows = counts[0]
            if (fewest := counts.min()) != (most := counts.max()):
                self._uneven = f"the cells of {terms[place].name} hold {fewest} to {most} rows"
                if len(terms) > 1:
                    self._refuse(self._uneven)
                # The test of a lone random factor is exact at any counts. This is their average.
                rows = (fit.n - counts @ counts / fit.n) / (len(counts) - 1)
            expected[:, place] = rows * self._inside(factors, place, len(counts))
        self.errors = [t for t in order if self.is_random[t] and self.df[t]]
        self.names = [*(terms[t].name for t in self.errors), RESIDUAL]
        self.expected = np.column_stack([expected[:, self.errors], np.ones(len(expected))])
        self.error_df = np.append(self.df[self.errors], fit.df_resid)
        self.error_ms = np.append(self.ss[self.errors] / self.df[self.errors], fit.sigma**2)
        own = np.vstack([self.expected[1:][self.errors], np.eye(len(self.names))[-1]])
        # Each variance component, as a combination of the errors' mean squares.
        self.components = np.linalg.inv(own)

    def are_fixed(self, parts: Iterable[Part]) -> bool:
        """Whether a term of these parts neither holds a random factor nor is nested in one."""
        closure = set(self._factors.closure(parts))
        return not any(some <= closure for some in self._chosen)

    @cached_property
    def fixed(self) -> LinearFit:
        """The fit of the fixed terms alone."""
        return fit_design(self.fit.design.select(self.fixed_terms), quiet=True)

    def _mixed_formula(self) -> str:
        """The same model, as `hm.mixed` takes it."""
        schema = self.fit.schema
        effects: dict[str, list[str]] = {}
        for term in (t for t, random in zip(schema.terms, self.is_random, strict=True) if random):
            factors = [part for part in term.factors if part.categorical]
            slope = ":".join(part.written for part in term.factors if not part.categorical)
            if self._factors.cells(factors).max() + 1 < self.fit.n:  # or else it is the residual
                effects.setdefault(":".join(map(_grouping, factors)), []).append(slope or "1")
        right = [":".join(p.written for p in schema.terms[t].factors) for t in self.fixed_terms]
        right += offset_terms(schema.offsets)
        for grouping, own in effects.items():
            right.append(f"({' + '.join(own if '1' in own else ['0', *own])} | {grouping})")
        return f"{schema.left_side or schema.response_parts[0].written} ~ {' + '.join(right)}"

    def _refuse(self, reason: str) -> NoReturn:
        weights = ", weights=..." if self.fit.weighted else ""
        raise DataError(
            f"random= has no exact answer from mean squares here, since {reason}. "
            f"Use hm.mixed({self._mixed_formula()!r}, data{weights})"
        )

    def _inside(self, factors: Factors, place: int, cells: int) -> Floats:
        """1 for the intercept and each term that lies within the cells of this one, else 0."""
        terms, form = factors.schema.terms, self.steps.form
        columns = [0, *(1 + c for c in factors.schema.columns_of([place, *factors.margins[place]]))]
        own = form.r[: form.rank, np.argsort(self.steps.columns)[columns]]
        span, values, _ = np.linalg.svd(own, full_matrices=False)
        if np.count_nonzero(values > 1e-9 * values[0]) != cells:
            raise DataError(
                f"random= needs every lower-order term of {terms[place].name} in the formula"
            )
        overlap = np.square(span[:, :cells]).sum(axis=1)
        shares = np.array([overlap[self.steps.rows[t]].sum() for t in range(len(terms))])
        shares /= np.maximum(self.df, 1)
        if (partly := np.abs(shares - shares.round()) > 1e-8).any():
            # A term is drawn out of its own cells only by another that cuts across them.
            partly[place] = False
            other = terms[partly.argmax()].name
            self._refuse(f"{other} is partly confounded with {terms[place].name}")
        return np.append(1, shares.round())

    def estimate(self, weights: Floats) -> tuple[float, float]:
        """A combination of the errors' mean squares, with Satterthwaite's df."""
        used = np.abs(weights) > 1e-10 * np.abs(weights).max()
        squares, df = weights[used] * self.error_ms[used], self.error_df[used]
        total = float(squares.sum())
        if not total > 0 or (used[-1] and self.fit.unit_estimates.untestable):
            return math.nan, math.nan
        return total, float(df[0] if len(df) == 1 else 1 / np.sum((squares / total) ** 2 / df))

    def expectation_of(self, forms: Floats, name: str) -> Floats:
        """The variances in the mean square of a hypothesis about the coefficients of `fixed`."""
        directions = np.linalg.qr(self._on_directions(self.fixed, forms).T).Q
        touched = np.flatnonzero(np.square(directions).sum(axis=1) > 1e-12)
        expected = self.expected[self._homes[touched]]
        if np.ptp(expected, axis=0).any():
            self._refuse(f"this type of test of {name} draws on several strata")
        return np.asarray(expected[0])

    def denominator(self, term: int, expected: Floats) -> Floats:
        """The combination that expects what a term's mean square would, but for the term itself."""
        others = expected.copy()
        if term in self.errors:
            others[self.errors.index(term)] = 0
        return np.asarray((others @ self.components).round(10))

    def variance(self, error: int) -> float:
        used = np.abs(self.components[error]) > 1e-14
        return float(self.components[error][used] @ self.error_ms[used])

    def spelled_expectation(self, term: int, expected: Floats) -> str:
        text = spell(expected[::-1], self.names[::-1])
        return text if self.is_random[term] else f"{text} + fixed"

    @cached_property
    def _homes(self) -> Integers:
        """For each orthonormal column, its row of `expected`."""
        homes = np.zeros(self.steps.form.rank, np.intp)
        for term, rows in self.steps.rows.items():
            homes[rows] = 1 + term
        return homes

    @cached_property
    def _by_direction(self) -> Floats:
        """For each orthonormal column, the combination of mean squares that is its variance."""
        return np.asarray((self.expected @ self.components).round(10)[self._homes])

    def _root(self, fit: LinearFit) -> Floats:
        """The coefficients of the whole fit, or of `fixed`, that give its orthonormal columns."""
        if fit is self.fit:
            return self.steps.root()
        own = [0, *(1 + column for column in self.fit.schema.columns_of(self.fixed_terms))]
        return self.steps.root()[own, : fit.rank]

    def _on_directions(self, fit: LinearFit, forms: Floats) -> Floats:
        return fit.unit_estimates.coordinates.shifted_forms(forms) @ self._root(fit)

    def estimates(self, fit: LinearFit) -> Estimates:
        """Those of the whole fit or of `fixed`, with the random terms in their covariance."""
        if self._uneven:
            self._refuse(self._uneven)
        root = self._root(fit)
        variances = np.array([self.estimate(some)[0] for some in self._by_direction[: fit.rank]])
        unknown = np.isnan(variances)
        blind = np.where(np.abs(root) > 1e-10, root, 0)[:, unknown] if unknown.any() else None
        root = root * np.sqrt(np.where(unknown, 0, variances))
        return replace(
            fit.unit_estimates, root=root, df=math.inf, refined_cov=None, blind=blind, untestable=""
        )

    def df_of(self, fit: LinearFit, forms: Floats, se: Floats) -> Floats:
        """Satterthwaite's df for each form, from the strata that its variance comes from."""
        squares = np.square(self._on_directions(fit, forms))
        squares /= np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
        shares = squares @ self._by_direction[: fit.rank]
        mixtures, places = np.unique(shares.round(9), axis=0, return_inverse=True)
        df = np.array([self.estimate(mixture)[1] for mixture in mixtures])[places.ravel()]
        return np.where(np.isnan(se), np.nan, df)
