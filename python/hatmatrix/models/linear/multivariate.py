"""Least squares on several responses that share their regressors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.inference.estimates import Coefficients
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.labels import as_given, index_of
from hatmatrix.lazy import pd
from hatmatrix.models.description import aliasing_note
from hatmatrix.models.fit import Fit
from hatmatrix.models.linear.fit import LinearFit
from hatmatrix.models.linear.model import Kind, LinearModel
from hatmatrix.models.model import Model, Unseen
from hatmatrix.report import Facts, Report, number


def _shared(name: str) -> Any:
    return property(lambda self: getattr(self.fits[0], name), doc="The same for every response.")


def _for_each(name: str) -> Any:
    def gather(self: MultivariateModel) -> Any:
        return self._for_each_response([getattr(fit, name) for fit in self.fits], name)

    return property(gather, doc="A value for each response.")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultivariateModel(Model):
    """Least squares on several responses, without the rows. ``model["y"]`` is that of one."""

    fits: tuple[LinearModel, ...]
    residual_root: Floats  # a triangle with the weighted cross-products of the residuals

    rank, df_resid, aliased = map(_shared, ("rank", "df_resid", "aliased"))
    rss, sigma, r2, adj_r2 = map(_for_each, ("rss", "sigma", "r2", "adj_r2"))
    loglik, aic, bic = map(_for_each, ("loglik", "aic", "bic"))

    @property
    def responses(self) -> list[Any]:
        """The names of the responses."""
        return list(as_given(self.schema.responses))

    def __getitem__(self, response: object) -> Any:
        position = Names(self.schema.responses).find(response)
        if position is None:
            raise DataError(f"{response!r} is not one of the responses {listing(self.responses)}")
        return self.fits[position]

    @property
    def se(self) -> Any:
        """The standard errors, with a column for each response."""
        return self._by_coefficient(np.column_stack([fit.se for fit in self.fits]), "se")

    @property
    def residual_cov(self) -> pd.DataFrame:
        """The estimated covariance of the responses' errors."""
        root, names = self.residual_root, index_of(self.schema.responses)
        return pd.DataFrame(root.T @ root / (self.df_resid or math.nan), names, names)

    def table(
        self, *, level: float = 0.95, adjust: Adjustment | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """The tables of the responses, one under another. `adjust` applies within each."""
        return self._stacked(
            [fit.table(level=level, adjust=adjust, seed=seed) for fit in self.fits]
        )

    def estimate(
        self,
        forms: Equations,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """`LinearFit.estimate` for each response, stacked like `table`."""
        return self._stacked(
            [fit.estimate(forms, level=level, adjust=adjust, seed=seed) for fit in self.fits]
        )

    def predict(
        self,
        new: object = None,
        *,
        kind: Kind | None = None,
        interval: Literal["mean", "prediction"] | None = None,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        weights: PerRow | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
        seed: int = 0,
    ) -> Any:
        """An array with a column for each response, or with `interval` their tables stacked."""
        if kind is None and interval is None and adjust is None and weights is None:
            return super().predict(new, offset=offset, unseen=unseen)
        options: dict[str, Any] = {"interval": interval, "level": level, "adjust": adjust}
        options |= {"weights": weights, "offset": offset, "unseen": unseen, "seed": seed}
        each = [fit.predict(new, kind=kind, **options) for fit in self.fits]
        return self._stacked(each) if interval else np.column_stack(each)

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Pillai's test that the equations hold for every response, by its F approximation."""
        first = self.fits[0].estimates
        if self.fits[0].covariance != "classical":
            raise DataError(
                "a test across responses needs the classical covariance; test one response, as in "
                f"fit[{self.responses[0]!r}].test(...)"
            )
        needed, title = first.testable(equations, values)
        q, count = len(needed), len(self.fits)
        least, errors = min(q, count), self.residual_root
        df = (least * max(q, count), least * (self.df_resid - count + least))
        sizes = np.abs(errors).max(axis=0, initial=1e-300)
        untestable = any(fit.estimates.untestable for fit in self.fits) or self.df_resid < count
        if untestable or np.linalg.matrix_rank(errors / sizes, rtol=1e-10) < count:
            note = "There is no test: the residuals of the responses are linearly dependent."
            return f_test(title, math.nan, *df, note)
        gaps = np.column_stack([fit.estimates.values(needed.matrix) for fit in self.fits])
        spread = r_factor(first.roots(needed.matrix).T / self.fits[0].sigma)
        effects = np.linalg.solve(spread.T, gaps - needed.values[:, None])
        ratios = np.linalg.solve(r_factor(errors).T, effects.T)
        roots = np.linalg.svd(ratios, compute_uv=False) ** 2
        trace, rest = np.sum(roots / (1 + roots)), np.sum(1 / (1 + roots))
        note = f"Pillai's trace over {listing(self.responses)} is {number(trace)}."
        return f_test(title, trace / rest * df[1] / df[0], *df, note)

    def _report(self) -> Report:
        quality = pd.concat([self.sigma, self.r2, self.adj_r2], axis=1)
        facts = Facts({"n": self.n, "residual df": self.df_resid})
        aliasing = aliasing_note(self.fits[0])
        return self._laid_out("Least squares", self.coef, quality, facts, aliasing)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultivariateFit(Fit, MultivariateModel):
    """Several responses fitted from one factorisation. ``fit["y"]`` is the `LinearFit` of one.

    Examples
    --------
    >>> fit = hm.ols("mpg + qsec ~ wt", hm.datasets.load("mtcars"))
    >>> fit.coef.round(2)
                 mpg   qsec
    Intercept  37.29  18.88
    wt         -5.34  -0.32
    """

    fits: tuple[LinearFit, ...]

    @classmethod
    def of(cls, design: Design, fits: Sequence[LinearFit]) -> MultivariateFit:
        """From the fit of each of the design's responses."""
        first, triangle = fits[0].estimates, design.triangle()
        coef = np.column_stack([fit.estimates.coef for fit in fits])
        shifted = np.column_stack([fit.estimates.shifted_coef for fit in fits])
        # In the triangle the responses are shifted too.
        count, of_triangle = triangle.parameters, shifted.copy()
        of_triangle[:1] -= triangle.shift[count:]
        return cls(
            design=design,
            estimates=Coefficients(first.names, coef, shifted, first.coordinates),
            notes=fits[0].notes,
            fits=tuple(fits),
            residual_root=r_factor(triangle.r[:, count:] - triangle.r[:, :count] @ of_triangle),
        )

    def restrict(self, equations: Equations, values: ArrayLike | None = None) -> MultivariateFit:
        """The fit in which the coefficients of every response satisfy the equations."""
        return self.of(self.design, [fit.restrict(equations, values) for fit in self.fits])
