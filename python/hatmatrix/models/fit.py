"""What linear and logit fits share: coefficients, their tests, and the linear predictor."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.solve import Solution
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.inference.covariance import CLUSTER
from hatmatrix.inference.estimability import Coordinates
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations, Hypothesis
from hatmatrix.inference.prediction import Predictor
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.inference.simultaneous import (
    Adjustment,
    JointEstimates,
    critical_values,
    describe_rule,
    rule_for,
)
from hatmatrix.labels import as_given, index_of
from hatmatrix.models.new_rows import NewRows
from hatmatrix.report import Reportable

if TYPE_CHECKING:
    import pandas as pd

AnyFit = TypeVar("AnyFit", bound="Fit")


def unit_estimates_of(
    solution: Solution, triangle: Triangle, names: tuple[str, ...], df: float, response: int = 0
) -> Estimates:
    """A solution as estimates whose error variance is 1."""
    count = triangle.parameters
    spread = np.zeros(count)
    if triangle.intercept:
        spread[1:] = np.abs(triangle.r[:, 1:count]).max(axis=0) / triangle.r[0, 0]
    aliased = np.flatnonzero(~solution.kept)
    return Estimates(
        names,
        solution.coef[:, response],
        solution.shifted_coef[:, response],
        solution.root,
        df,
        Coordinates(triangle.shift[:count], spread, solution.relations, aliased),
        refined_cov=solution.unscaled_cov,
    )


def check_fit(fit: object, kind: type[AnyFit], function: str) -> AnyFit:
    if not isinstance(fit, kind):
        maker = {"LinearFit": "hm.ols", "LogitFit": "hm.logit"}.get(
            kind.__name__, "hm.ols or hm.logit"
        )
        hint = "; choose one response, as in fit['y']" * hasattr(fit, "fits")
        raise DataError(f"{function} takes a fit from {maker}, not a {type(fit).__name__}{hint}")
    return fit


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Reportable):
    """The part of a fitted model that does not depend on the law of the response."""

    design: Design
    # For an error variance of 1: its root @ root.T is inv(X'WX), under any restrictions.
    unit_estimates: Estimates
    # With the covariance that was asked for.
    estimates: Estimates
    # "classical", "HC0" to "HC3", or "cluster".
    covariance: str
    # Cautions that every report of this fit repeats, such as that it was selected.
    notes: tuple[str, ...]

    @property
    @abstractmethod
    def loglik(self) -> float:
        """The log-likelihood at its maximum."""

    @property
    @abstractmethod
    def fitted(self) -> pd.Series[float]: ...

    @property
    @abstractmethod
    def residuals(self) -> pd.Series[float]: ...

    @property
    def _parameters(self) -> int:
        """What AIC and BIC count."""
        return self.rank

    @property
    def n(self) -> int:
        """The number of rows used."""
        return self.design.n

    @property
    def rank(self) -> int:
        """The number of free coefficients, the intercept among them."""
        return int(self.unit_estimates.root.shape[1])

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom, n - rank."""
        return self.n - self.rank

    @property
    def aic(self) -> float:
        """Akaike's criterion, as R's `AIC` gives it."""
        return 2 * self._parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """Schwarz's criterion, as R's `BIC` gives it."""
        return math.log(self.n) * self._parameters - 2 * self.loglik

    @property
    def formula(self) -> str | None:
        """The model as text to show, or None for a fit to arrays."""
        return self.design.schema.formula

    @property
    def terms(self) -> tuple[Any, ...]:
        """The names of the terms, without the intercept."""
        return as_given(term.name for term in self.design.schema.terms)

    @property
    def coef(self) -> pd.Series[float]:
        """The coefficients, with NaN for those that are aliased."""
        return self._by_coefficient(self.estimates.shown_coef(), "estimate")

    @property
    def se(self) -> pd.Series[float]:
        """The standard errors, with NaN for coefficients that are not estimable."""
        return self._by_coefficient(self.estimates.se(), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        import pandas as pd

        names = index_of(self.unit_estimates.names)
        return pd.DataFrame(self.estimates.cov(), index=names, columns=names, copy=False)

    @property
    def aliased(self) -> tuple[Any, ...]:
        """The columns that depend on earlier ones."""
        return as_given(
            self.unit_estimates.names[at] for at in self.unit_estimates.coordinates.aliased
        )

    @property
    def dropped(self) -> pd.Index[Any]:
        """The labels of the rows that were left out for being incomplete."""
        return self.design.dropped

    @property
    def clusters(self) -> int | None:
        """The number of clusters, if the covariance is clustered."""
        return len(self.design.extra_levels(CLUSTER)) if self.covariance == CLUSTER else None

    def table(
        self, *, level: float = 0.95, adjust: Adjustment | None = None, seed: int = 0
    ) -> pd.DataFrame:
        """Each coefficient with its standard error, test and interval.

        The options are those of `estimate`.

        Examples
        --------
        >>> hm.ols("waiting ~ eruptions", hm.datasets.load("faithful")).table().round(2)
                   estimate    se  statistic     df    p  lower  upper
        Intercept     33.47  1.15      28.99  270.0  0.0  31.20  35.75
        eruptions     10.73  0.31      34.09  270.0  0.0  10.11  11.35
        """
        return self.estimates.table(level=level, adjust=adjust, seed=seed)

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Test linear equations in the coefficients, all at once.

        Parameters
        ----------
        equations : str, list of str or matrix
            Text such as ``"x1 = x2, 2*x3 + x:z = -1e-3"``, or a matrix H with a column for each
            coefficient. A form without ``=`` is set to zero.
        values : array, optional
            The right-hand sides of a matrix.

        Examples
        --------
        >>> test = hm.ols("y ~ .", hm.datasets.load("cement")).test("x3 = 0, x4 = 0")
        >>> round(test.statistic, 4), test.df
        (0.8391, (2, 8))
        """
        return self.estimates.test(equations, values)

    def estimate(
        self,
        forms: Equations,
        *,
        level: float = 0.95,
        adjust: Adjustment | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Linear forms in the coefficients, each with its standard error, test and interval.

        Parameters
        ----------
        forms : str, list of str or matrix
            As in `test`. A form that the data do not determine raises `NotEstimableError`.
        level : float
            The confidence level.
        adjust : {None, "bonferroni", "holm", "scheffe", "max-t", "max-modulus"}
            Makes the intervals and p-values hold for all the forms at once. The table's `attrs`
            hold the largest multiplier, ``"critical"``, and the ``"error"`` of "max-t"'s level.
        seed : int
            For the integration behind "max-t".

        Examples
        --------
        >>> fit = hm.ols("y ~ .", hm.datasets.load("cement"))
        >>> fit.estimate("x1 - x2")[["estimate", "se"]].round(3)
                 estimate     se
        x1 - x2     1.041  0.231
        """
        return self.estimates.estimate(forms, level=level, adjust=adjust, seed=seed)

    def ellipse(self, forms: Equations, *, level: float = 0.95, points: int = 200) -> pd.DataFrame:
        """Points round the joint confidence region of two forms, such as ``["x1", "x2"]``."""
        return self.estimates.ellipse(forms, level=level, points=points)

    @property
    def predictor(self) -> Predictor:
        """Evaluates the linear predictor on blocks of rows."""
        return Predictor(self.estimates, self.design.schema.intercept, self.design.threads)

    def check_classical(self, purpose: str) -> None:
        if self.covariance != "classical":
            raise DataError(f"{purpose} cannot honour a robust covariance; fit without it")

    def _slopes_test(self, title: str) -> HypothesisTest:
        estimates, first = self.estimates, int(self.design.schema.intercept)
        slopes = np.setdiff1d(np.arange(first, len(estimates.coef)), estimates.coordinates.aliased)
        return estimates.wald(Hypothesis.zeros(slopes.tolist(), estimates.names), title)

    def _by_coefficient(self, values: Floats, name: str) -> pd.Series[float]:
        import pandas as pd

        return pd.Series(values, index=index_of(self.unit_estimates.names), name=name, copy=False)

    def _by_row(self, values: Floats, name: str) -> pd.Series[float]:
        import pandas as pd

        return pd.Series(values, index=self.design.index, name=name, copy=True)


class Prediction:
    """The linear predictor at new rows, or with `new=None` at those of the fit."""

    def __init__(self, fit: Fit, new: object, offset: object) -> None:
        self._fit, self._predictor, self._rows = (
            fit,
            fit.predictor,
            NewRows(fit.design, new, offset),
        )
        self.values = self._rows.each(
            self._predictor.fitted if new is None else self._predictor.values
        )

    def table(
        self, level: float, adjust: Adjustment | None, seed: int, noise: Floats | None = None
    ) -> pd.DataFrame:
        """Intervals for the predictor, or for it plus independent errors of the sizes `noise`."""
        import pandas as pd

        estimates, se = self._fit.estimates, self._rows.each(self._predictor.se)
        se[np.isnan(self.values)] = np.nan
        own_df = None
        if estimates.influence is not None:
            own_df = estimates.df_of(self._rows.each(self._predictor.forms), se)
        if noise is not None:
            of_mean, mean_df, se = se, own_df, np.hypot(se, noise)
            if own_df is not None:
                share = (of_mean / se) ** 2
                combined = 1 / (share**2 / own_df + (1 - share) ** 2 / self._fit.df_resid)
                own_df = np.minimum(combined, estimates.df)
        known = se > 0
        count = int(np.count_nonzero(known))

        def root() -> Floats:
            roots = estimates.roots(self._rows.each(self._predictor.forms)[known])
            return roots if noise is None else np.hstack([roots, np.diag(noise[known])])

        # Scheffé's band for the mean covers every row at once, given or not. That for new
        # observations has a dimension for each, and is never let fall inside the mean's.
        rank = self._fit.rank if noise is None else max(count, self._fit.rank)
        rule = rule_for(JointEstimates(count, estimates.test_df, root, rank), adjust, level, seed)
        critical = critical_values(rule, estimates.df, own_df)
        margin = critical * se
        if noise is not None and own_df is not None:
            # A mean that has few df can have the wider interval of the two.
            margin = np.maximum(margin, critical_values(rule, estimates.df, mean_df) * of_mean)
        columns = {"estimate": self.values, "se": se}
        columns |= {"lower": self.values - margin, "upper": self.values + margin}
        table = pd.DataFrame(columns, index=self._rows.index, copy=False)
        return describe_rule(table, rule, critical)
