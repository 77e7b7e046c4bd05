"""The result of least squares on one response."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import residuals
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.errors import DataError, check_choice, warn
from hatmatrix.inference.covariance import CLUSTER, Sandwich
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.restriction import restrict
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.models.description import closing_parts, coefficient_parts, model_title
from hatmatrix.models.fit import Fit, Prediction
from hatmatrix.models.new_rows import numeric_column, row_labels
from hatmatrix.report import Facts, Report

if TYPE_CHECKING:
    import pandas as pd

# A restriction that moves the fitted values by less than this share of them already held.
_ROUNDING = 1e-13


def block_residuals(
    unit_estimates: Estimates, intercept: bool, threads: int, block: Block
) -> Floats:
    """y - offset - fit, without the weights."""
    coef, shift = unit_estimates.shifted_coef[:, None], unit_estimates.coordinates.shift
    return residuals(block, coef, shift, intercept=intercept, threads=threads)[:, 0]


@dataclass(frozen=True, eq=False, repr=False)
class LinearFit(Fit):
    """A linear model fitted by least squares. `hm.ols` makes one.

    Attributes
    ----------
    exact : bool
        Whether the residuals are mere rounding, which leaves nothing to test.
    """

    # sqrt(rss), which stays in range where rss does not.
    residual_norm: float
    exact: bool

    @classmethod
    def of(
        cls,
        design: Design,
        unit_estimates: Estimates,
        covariance: str,
        notes: tuple[str, ...],
        residual_norm: float,
        exact: bool,
    ) -> LinearFit:
        """Give estimates for a unit variance the covariance that their residuals call for."""
        df = design.n - unit_estimates.root.shape[1]
        untestable = ""
        if df == 0:
            untestable = "There are as many coefficients as rows, so nothing can be tested."
        elif exact:
            untestable = (
                "The fit is exact, so its residuals are rounding and nothing can be tested."
            )
        unit_estimates = replace(unit_estimates, df=df, untestable=untestable)
        sigma = residual_norm / math.sqrt(df) if df else math.nan
        if covariance == "classical" or untestable:
            refined = unit_estimates.refined_cov if 1e-100 < sigma < 1e100 else None
            cov = None if refined is None else refined * sigma**2
            estimates = replace(unit_estimates, root=unit_estimates.root * sigma, refined_cov=cov)
        else:
            estimates = _robust(design, unit_estimates, covariance, sigma)
        return cls(design, unit_estimates, estimates, covariance, notes, residual_norm, exact)

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares."""
        return self.residual_norm * self.residual_norm

    @property
    def sigma(self) -> float:
        """The residual standard deviation, for a row of weight 1."""
        return self.residual_norm / math.sqrt(self.df_resid) if self.df_resid else math.nan

    @cached_property
    def _norms(self) -> tuple[float, float]:
        """Roots of the explained and the total sum of squares."""
        triangle = self.design.triangle()
        centred = triangle.centred
        explained = centred[:, :-1] @ self.unit_estimates.shifted_coef[triangle.intercept :]
        return math.hypot(*explained), math.hypot(*centred[:, -1])

    @property
    def r2(self) -> float:
        """The share of y - offset that is explained: about its mean if there is an intercept."""
        explained, total = self._norms
        level = abs(self.design.triangle().means[-1]) * math.sqrt(
            self.design.triangle().total_weight
        )
        if total <= 2 * np.finfo(float).eps * level:
            return math.nan
        if self.unit_estimates.restrictions is None and explained < self.residual_norm:
            return (explained / total) ** 2  # the subtraction would lose a small share's digits
        return 1 - (self.residual_norm / total) ** 2

    @property
    def adj_r2(self) -> float:
        """R2 with each sum of squares divided by its degrees of freedom."""
        if not self.df_resid:
            return math.nan
        return 1 - (1 - self.r2) * (self.n - self.design.schema.intercept) / self.df_resid

    @property
    def loglik(self) -> float:
        """The normal log-likelihood; NaN for an exact fit, where it has no maximum."""
        if self.unit_estimates.untestable:
            return math.nan
        log_variance = 2 * math.log(self.residual_norm) - math.log(self.n)
        log_weight = self.design.triangle().log_weight
        return (log_weight - self.n * (math.log(2 * math.pi) + 1 + log_variance)) / 2

    @property
    def _parameters(self) -> int:
        return self.rank + 1

    @property
    def overall_test(self) -> HypothesisTest:
        """The F test that every coefficient but the intercept is zero."""
        title, first = "Test that no regressor matters", int(self.design.schema.intercept)
        count, estimates = self.rank - first, self.estimates
        note = estimates.untestable
        if estimates.restrictions is not None:
            note = "A restricted fit need not contain the null model; use test or hm.compare."
        elif count == 0:
            note = "The model has no regressor."
        if note:
            return f_test(title, math.nan, max(count, 0), estimates.df, note)
        if self.covariance == "classical":
            return f_test(title, (self._norms[0] / self.sigma) ** 2 / count, count, estimates.df)
        return self._slopes_test(title)

    @cached_property
    def residual_values(self) -> Floats:
        """`residuals` as a read-only array."""
        design = self.design
        values = design.collect(
            partial(block_residuals, self.unit_estimates, design.schema.intercept, design.threads)
        )
        values.flags.writeable = False
        return values

    @property
    def residuals(self) -> pd.Series[float]:
        """y - fitted for each row used, without the weights."""
        return self._by_row(self.residual_values, "residual")

    @cached_property
    def _fitted_values(self) -> Floats:
        return self.design.collect(self.predictor.fitted)

    @property
    def fitted(self) -> pd.Series[float]:
        """The fitted value of each row used, with its offset."""
        return self._by_row(self._fitted_values, "fitted")

    @overload
    def predict(
        self, new: object = None, *, interval: None = None, offset: object = None
    ) -> Floats: ...

    @overload
    def predict(
        self,
        new: object = None,
        *,
        interval: Literal["mean", "prediction"],
        level: float = 0.95,
        adjust: Adjustment | None = None,
        weights: PerRow | None = None,
        offset: object = None,
        seed: int = 0,
    ) -> pd.DataFrame: ...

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
        """One value for each row given: NaN where it is incomplete or not estimable.

        Parameters
        ----------
        new : table or array, optional
            Columns are matched by name wherever they have names. The default is the rows used.
        interval : {None, "mean", "prediction"}
            Gives a table with `estimate`, `se`, `lower` and `upper`, in place of an array.
        level, adjust, seed
            As in `estimate`. Scheffé's band for the mean covers all possible rows at once.
        weights : str, number or array, optional
            Those of the new rows, for prediction intervals.
        offset : array, optional
            That of the new rows, if the fit was given its own as an array.

        Examples
        --------
        >>> fit = hm.ols("waiting ~ eruptions", hm.datasets.load("faithful"))
        >>> fit.predict({"eruptions": [3]}, interval="prediction").round(2)
           estimate    se  lower  upper
        0     65.66  5.93  53.99  77.33
        """
        if interval is None and adjust is None and weights is None:
            return Prediction(self, new, offset).values
        if interval is None or (weights is not None and interval == "mean"):
            raise DataError("adjust= needs interval=, and weights= needs interval='prediction'")
        check_choice("interval", interval, ("mean", "prediction"))
        prediction = Prediction(self, new, offset)
        if interval == "mean":
            return prediction.table(level, adjust, seed)
        noise = self.sigma / np.sqrt(self.weights_of(new, weights, len(prediction.values)))
        return prediction.table(level, adjust, seed, noise)

    def weights_of(self, new: Any, weights: Any, count: int) -> Floats:
        """Of `count` new rows, from the `weights=` of a prediction."""
        row_labels(self.design, new, {"weights": weights})
        if weights is None and self.design.weighted:
            if new is None:
                return self.design.weights()
            warn("the fit is weighted, and the new rows are taken to have weight 1; pass weights=")
        try:
            given = numeric_column(new, weights) if isinstance(weights, str) else weights
            given = np.ravel(given) if np.shape(given) == (count, 1) else given
            values = np.broadcast_to(np.asarray(1 if given is None else given, float), count)
        except (DataError, LookupError, TypeError, ValueError):
            raise DataError(
                f"weights= must be a number, a numeric column of the new table or {count:,} values"
            ) from None
        if ((values <= 0) | np.isinf(values)).any():
            raise DataError("the weights of new rows must be positive and finite")
        return values

    def restrict(self, equations: Equations, values: ArrayLike | None = None) -> LinearFit:
        """The least-squares fit that satisfies linear equations, given as in `test`.

        Redundant equations are dropped and inconsistent ones refused. Those that only settle
        aliased coefficients cost no degree of freedom.

        Examples
        --------
        >>> fit = hm.ols("y ~ .", hm.datasets.load("cement")).restrict("x1 - x2 = 1, x3 + x4 = 0")
        >>> round(fit.rss, 4), fit.df_resid
        (48.0618, 10)
        """
        unit_estimates, distance = restrict(self.unit_estimates, equations, values)
        exact = self.exact and distance <= _ROUNDING * self._norms[1]
        norm = math.hypot(self.residual_norm, distance)
        return LinearFit.of(self.design, unit_estimates, self.covariance, self.notes, norm, exact)

    def _report(self) -> Report:
        schema, overall = self.design.schema, self.overall_test
        r2 = "R2" if schema.intercept else "uncentred R2"
        size = {"n": self.n, "residual df": self.df_resid, "sigma": self.sigma}
        quality = {r2: self.r2, "adjusted": self.adj_r2, "AIC": self.aic, "BIC": self.bic}
        test = {overall.label: overall.statistic, "p": overall.p}
        table, *cautions = coefficient_parts(self)
        facts = Facts(size | ({} if overall.note else test) | quality)
        method = "Weighted least squares" if self.design.weighted else "Least squares"
        return Report(model_title(method, schema), [table, facts, *cautions, *closing_parts(self)])


def _robust(design: Design, unit_estimates: Estimates, covariance: str, sigma: float) -> Estimates:
    intercept, threads = design.schema.intercept, design.threads
    sandwich = Sandwich(
        unit_estimates,
        partial(_scores, unit_estimates, intercept, threads),
        intercept,
        threads,
        sigma,
    )
    if covariance == CLUSTER:
        clusters = len(design.extra_levels(CLUSTER))
        return sandwich.by_cluster(design, clusters, design.n)
    return sandwich.by_row(design, covariance, design.n)


def _scores(
    unit_estimates: Estimates, intercept: bool, threads: int, block: Block
) -> tuple[Floats, Floats | None]:
    errors = block_residuals(unit_estimates, intercept, threads, block)
    return errors if block.weights is None else errors * block.weights, block.weights
