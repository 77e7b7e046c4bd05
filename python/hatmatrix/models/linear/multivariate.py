"""The result of least squares on several responses that share their regressors."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.labels import as_given, index_of
from hatmatrix.models.description import aliasing_note, closing_parts, model_title
from hatmatrix.models.linear.fit import LinearFit
from hatmatrix.printing import inert
from hatmatrix.report import Facts, Report, Reportable, number

if TYPE_CHECKING:
    import pandas as pd


def _shared(name: str) -> Any:
    return property(lambda self: getattr(self.fits[0], name), doc="The same for every response.")


def _series(name: str) -> Any:
    def gather(self: MultivariateFit) -> pd.Series[float]:
        import pandas as pd

        return pd.Series([getattr(fit, name) for fit in self.fits], self._index, name=name)

    return property(gather, doc="A value for each response.")


def _frame(name: str) -> Any:
    def gather(self: MultivariateFit) -> pd.DataFrame:
        import pandas as pd

        columns = [getattr(fit, name) for fit in self.fits]
        return pd.DataFrame(np.column_stack(columns), columns[0].index, self._index)

    return property(gather, doc="A column for each response.")


@dataclass(frozen=True, eq=False, repr=False)
class MultivariateFit(Reportable):
    """Several responses fitted from one factorisation. ``fit["y"]`` is the `LinearFit` of one.

    Examples
    --------
    >>> fit = hm.ols("mpg + qsec ~ wt", hm.datasets.load("mtcars"))
    >>> fit.coef.round(2)
                 mpg   qsec
    Intercept  37.29  18.88
    wt         -5.34  -0.32
    """

    design: Design
    fits: tuple[LinearFit, ...]

    n, rank, df_resid = _shared("n"), _shared("rank"), _shared("df_resid")
    aliased, dropped, terms = _shared("aliased"), _shared("dropped"), _shared("terms")
    rss, sigma, r2, adj_r2 = _series("rss"), _series("sigma"), _series("r2"), _series("adj_r2")
    loglik, aic, bic = _series("loglik"), _series("aic"), _series("bic")
    coef, se = _frame("coef"), _frame("se")
    fitted, residuals = _frame("fitted"), _frame("residuals")

    @property
    def responses(self) -> list[Any]:
        """The names of the responses."""
        return list(as_given(self.design.schema.responses))

    @property
    def _index(self) -> pd.Index[Any]:
        return index_of(self.design.schema.responses)

    def __getitem__(self, response: object) -> LinearFit:
        position = Names(self.design.schema.responses).find(response)
        if position is None:
            raise DataError(f"{response!r} is not one of the responses {listing(self.responses)}")
        return self.fits[position]

    @property
    def _residual_root(self) -> Floats:
        """A matrix with the weighted cross-products of the residuals."""
        triangle = self.design.triangle()
        count = triangle.parameters
        coef = np.column_stack([fit.unit_estimates.shifted_coef for fit in self.fits])
        coef[:1] -= triangle.shift[count:]
        return triangle.r[:, count:] - triangle.r[:, :count] @ coef

    @property
    def residual_cov(self) -> pd.DataFrame:
        """The estimated covariance of the responses' errors."""
        import pandas as pd

        root, names = self._residual_root, self._index
        return pd.DataFrame(root.T @ root / (self.df_resid or math.nan), names, names)

    def _stacked(self, table: Callable[[LinearFit], pd.DataFrame]) -> pd.DataFrame:
        import pandas as pd

        tables = map(table, self.fits)
        return inert(pd.concat(tables, keys=self.responses, names=["response", None]))

    def table(
        self, *, level: float = 0.95, adjust: Adjustment | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """The tables of the responses, one under another. `adjust` applies within each."""
        return self._stacked(lambda fit: fit.table(level=level, adjust=adjust, seed=seed))

    def estimate(
        self,
        forms: Equations,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """`LinearFit.estimate` for each response, stacked like `table`."""
        return self._stacked(lambda fit: fit.estimate(forms, level=level, adjust=adjust, seed=seed))

    def predict(
        self,
        new: object = None,
        *,
        interval: Literal["mean", "prediction"] | None = None,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        weights: PerRow | None = None,
        offset: object = None,
        seed: int = 0,
    ) -> Floats | pd.DataFrame:
        """An array with a column for each response, or with `interval` their tables stacked."""

        def predict(fit: Any) -> Any:
            options = {"level": level, "adjust": adjust, "weights": weights, "seed": seed}
            return fit.predict(new, interval=interval, offset=offset, **options)

        if interval is None:
            return np.column_stack([predict(fit) for fit in self.fits])
        return self._stacked(predict)

    def restrict(self, equations: Equations, values: ArrayLike | None = None) -> MultivariateFit:
        """The fit in which the coefficients of every response satisfy the equations."""
        restricted = tuple(fit.restrict(equations, values) for fit in self.fits)
        return MultivariateFit(self.design, restricted)

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Pillai's test that the equations hold for every response, by its F approximation."""
        first = self.fits[0].unit_estimates
        if self.fits[0].covariance != "classical":
            raise DataError(
                "a test across responses needs the classical covariance; test one response, as in "
                f"fit[{self.responses[0]!r}].test(...)"
            )
        needed, title = first.testable(equations, values)
        q, count = len(needed), len(self.fits)
        least, errors = min(q, count), self._residual_root
        df = (least * max(q, count), least * (self.df_resid - count + least))
        sizes = np.abs(errors).max(axis=0, initial=1e-300)
        untestable = (
            any(fit.unit_estimates.untestable for fit in self.fits) or self.df_resid < count
        )
        if untestable or np.linalg.matrix_rank(errors / sizes, rtol=1e-10) < count:
            note = "There is no test: the residuals of the responses are linearly dependent."
            return f_test(title, math.nan, *df, note)
        gaps = np.column_stack([fit.unit_estimates.values(needed.matrix) for fit in self.fits])
        spread = r_factor(first.roots(needed.matrix).T)
        effects = np.linalg.solve(spread.T, gaps - needed.values[:, None])
        ratios = np.linalg.solve(r_factor(errors).T, effects.T)
        roots = np.linalg.svd(ratios, compute_uv=False) ** 2
        trace, rest = np.sum(roots / (1 + roots)), np.sum(1 / (1 + roots))
        note = f"Pillai's trace over {listing(self.responses)} is {number(trace)}."
        return f_test(title, trace / rest * df[1] / df[0], *df, note)

    def _report(self) -> Report:
        import pandas as pd

        first = self.fits[0]
        parts = [self.coef, pd.concat([self.sigma, self.r2, self.adj_r2], axis=1)]
        facts = Facts({"n": self.n, "residual df": self.df_resid})
        title = model_title("Least squares", self.design.schema)
        return Report(title, [*parts, facts, aliasing_note(first), *closing_parts(first)])
