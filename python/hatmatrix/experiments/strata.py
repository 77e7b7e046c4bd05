"""Random terms in a balanced design: expected mean squares, and the error that fits each estimate.

Take the fixed terms first and then the random ones, and let Q_t span what term t adds. If a term u
has r rows in each of its cells, with P_u the projection on those cells, its random effects add
r sigma_u^2 P_u to the covariance of y. The design is balanced if each Q_t lies wholly inside or
outside each P_u. The mean square of t then expects sigma^2, plus r sigma_u^2 for each u it is in.
This is the unrestricted mixed model, as in R's aov with Error().
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import NoReturn, Self

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.diagnostics.rows import check_unrestricted
from hatmatrix.errors import DataError
from hatmatrix.experiments.factors import FactorNames, Factors, as_names
from hatmatrix.experiments.sums_of_squares import Sequential
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import spell
from hatmatrix.models.linear import LinearFit

RESIDUAL = "Residual"


def _refuse(reason: str) -> NoReturn:
    raise DataError(
        f"random= needs a balanced design of factors, but {reason}. Mean squares then give no "
        "exact tests; use a mixed model"
    )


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
        fit.check_classical("random=")
        schema, terms = factors.schema, factors.schema.terms
        if numeric := [part.name for part in factors.numeric]:
            _refuse(f"{numeric[0]} is numeric (write C({numeric[0]}) for a factor)")
        if fit.weighted:
            _refuse("the fit has weights")
        check_unrestricted(fit, "random=")
        if not schema.intercept:
            raise DataError("random= needs a fit with an intercept")
        chosen = [set(factors.named(name, "random=")) for name in names]
        closures = [factors.closure(term.factors) for term in terms]
        self.is_random = [any(some <= set(closure) for some in chosen) for closure in closures]
        order = sorted(range(len(terms)), key=lambda t: (self.is_random[t], len(closures[t])))
        self.steps = Sequential(fit.design.triangle(), schema, order, fit.threads)
        self.df, self.ss = np.array([self.steps.measure(t) for t in range(len(terms))]).T

        # By term, after the intercept: how many times its mean square holds each term's variance.
        expected = np.zeros((1 + len(terms), len(terms)))
        for place, closure in enumerate(closures):
            counts = np.bincount(factors.cells(closure))
            if (fewest := counts.min()) != (most := counts.max()):
                _refuse(f"the cells of {terms[place].name} hold {fewest} to {most} rows")
            expected[:, place] = counts[0] * self._inside(factors, place, len(counts))
        self.errors = [t for t in order if self.is_random[t] and self.df[t]]
        self.names = [*(terms[t].name for t in self.errors), RESIDUAL]
        self.expected = np.column_stack([expected[:, self.errors], np.ones(len(expected))])
        self.error_df = np.append(self.df[self.errors], fit.df_resid)
        self.error_ms = np.append(self.ss[self.errors] / self.df[self.errors], fit.sigma**2)
        own = np.vstack([self.expected[1:][self.errors], np.eye(len(self.names))[-1]])
        # Each variance component, as a combination of the errors' mean squares.
        self.components = np.linalg.inv(own)

    def _inside(self, factors: Factors, place: int, cells: int) -> Floats:
        """1 for the intercept and each term that lies within the cells of this one, else 0."""
        terms, form = factors.schema.terms, self.steps.form
        columns = [0, *(1 + c for c in factors.schema.columns_of([place, *factors.margins[place]]))]
        own = form.r[: form.rank, np.argsort(self.steps.columns)[columns]]
        span, values, _ = np.linalg.svd(own, full_matrices=False)
        if np.count_nonzero(values > 1e-9 * values[0]) != cells:
            raise DataError(
                f"random= needs every margin of {terms[place].name} in the formula, which lacks one"
            )
        overlap = np.square(span[:, :cells]).sum(axis=1)
        shares = np.array([overlap[self.steps.rows[t]].sum() for t in range(len(terms))])
        shares /= np.maximum(self.df, 1)
        if (partly := np.abs(shares - shares.round()) > 1e-8).any():
            # A term is drawn out of its own cells only by another that cuts across them.
            partly[place] = False
            _refuse(f"{terms[partly.argmax()].name} is partly confounded with {terms[place].name}")
        return np.append(1, shares.round())

    def estimate(self, weights: Floats) -> tuple[float, float]:
        """A combination of the errors' mean squares, with Satterthwaite's df."""
        used = np.abs(weights) > 1e-10 * np.abs(weights).max()
        squares, df = weights[used] * self.error_ms[used], self.error_df[used]
        total = float(squares.sum())
        if not total > 0 or (used[-1] and self.fit.unit_estimates.untestable):
            return math.nan, math.nan
        return total, float(df[0] if len(df) == 1 else 1 / np.sum((squares / total) ** 2 / df))

    def denominator(self, term: int) -> Floats:
        """The combination that expects what a term's mean square would, but for the term itself."""
        others = self.expected[1 + term].copy()
        if term in self.errors:
            others[self.errors.index(term)] = 0
        return np.asarray((others @ self.components).round(10))

    def variance(self, error: int) -> float:
        used = np.abs(self.components[error]) > 1e-14
        return float(self.components[error][used] @ self.error_ms[used])

    def spelled_expectation(self, term: int) -> str:
        text = spell(self.expected[1 + term][::-1], self.names[::-1])
        return text if self.is_random[term] else f"{text} + fixed"

    @cached_property
    def _by_direction(self) -> Floats:
        """For each orthonormal column, the combination of mean squares that is its variance."""
        home = np.zeros(self.steps.form.rank, np.intp)
        for term, rows in self.steps.rows.items():
            home[rows] = 1 + term
        return np.asarray((self.expected @ self.components).round(10)[home])

    def estimates(self) -> Estimates:
        """The fit's, with the random terms in their covariance."""
        root = self.steps.root()
        variances = np.array([self.estimate(weights)[0] for weights in self._by_direction])
        unknown = np.isnan(variances)
        blind = np.where(np.abs(root) > 1e-10, root, 0)[:, unknown] if unknown.any() else None
        root = root * np.sqrt(np.where(unknown, 0, variances))
        unit = self.fit.unit_estimates
        return replace(unit, root=root, refined_cov=None, blind=blind, untestable="")

    def df_of(self, forms: Floats) -> Floats:
        """Satterthwaite's df for each form, from the strata that its variance comes from."""
        shifted = self.fit.unit_estimates.coordinates.shifted_forms(forms)
        squares = np.square(shifted @ self.steps.root())
        shares = squares @ self._by_direction / np.maximum(squares.sum(axis=1), 1e-300)[:, None]
        mixtures, places = np.unique(shares.round(9), axis=0, return_inverse=True)
        return np.array([self.estimate(mixture)[1] for mixture in mixtures])[places.ravel()]
