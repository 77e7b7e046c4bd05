"""What least squares and the likelihood models share: a covariance, and so tests and intervals."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.design.new_rows import NewRows, row_weights
from hatmatrix.errors import DataError, warn
from hatmatrix.inference import criteria
from hatmatrix.inference.clusters import cluster_counts
from hatmatrix.inference.covariance import CLUSTER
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
from hatmatrix.labels import RowLabels, as_given, index_of, shared_index
from hatmatrix.lazy import pd
from hatmatrix.models.fit import Fit
from hatmatrix.models.model import Model


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WaldModel(Model):
    """A model of one response, with the tables, tests and intervals that its covariance gives.

    Attributes
    ----------
    rank : int
        The number of free coefficients, the intercept among them.
    clusters : int or None
        The number of clusters, if the covariance is clustered; of two groupings, the smaller.
    """

    estimates: Estimates
    rank: int
    covariance: str  # "classical", "HC0" to "HC3", or "cluster"
    clusters: int | None

    @property
    @abstractmethod
    def loglik(self) -> float:
        """The log-likelihood at its maximum."""

    @property
    def _parameters(self) -> int:
        """How many parameters AIC and BIC count."""
        return self.rank

    @property
    def estimates_dispersion(self) -> bool:
        """Whether the variance has a factor that is estimated. If not, that factor is 1."""
        return self.family.is_least_squares

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom, n - rank."""
        return self.n - self.rank

    @property
    def aic(self) -> float:
        """Akaike's criterion, as R's `AIC` gives it."""
        return criteria.aic(self.loglik, self._parameters)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, as R's `BIC` gives it."""
        return criteria.bic(self.loglik, self._parameters, self.n)

    @property
    def se(self) -> Any:
        """The standard errors, with NaN for coefficients that are not estimable."""
        return self._by_coefficient(self.estimates.se(), "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the coefficients."""
        names = index_of(self.estimates.names)
        return pd.DataFrame(self.estimates.cov(), index=names, columns=names, copy=False)

    @property
    def aliased(self) -> tuple[Any, ...]:
        """The columns that depend on earlier ones."""
        return as_given(self.estimates.names[at] for at in self.estimates.coordinates.aliased)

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
        return self.labelled(self.estimates.table(level=level, adjust=adjust, seed=seed))

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Test linear equations in the coefficients, all at once.

        Parameters
        ----------
        equations : str, list of str or matrix
            Text such as ``"x1 = x2, 2*x3 + x:z = -1e-3"``, or a matrix H with a column for each
            coefficient. An expression without ``=`` is set to zero.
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
        """Linear combinations of the coefficients, with standard errors, tests and intervals.

        Parameters
        ----------
        forms : str, list of str or matrix
            As in `test`. A combination that is not estimable raises `NotEstimableError`.
        level : float
            The confidence level.
        adjust : {None, "bonferroni", "holm", "scheffe", "max-t", "max-modulus"}
            Makes the intervals and p-values hold for all the combinations at once. The table's
            `attrs` hold the largest multiplier, ``"critical"``, and the ``"error"`` of "max-t"'s
            level.
        seed : int
            For the integration behind "max-t".

        Examples
        --------
        >>> fit = hm.ols("y ~ .", hm.datasets.load("cement"))
        >>> fit.estimate("x1 - x2")[["estimate", "se"]].round(3)
                 estimate     se
        x1 - x2     1.041  0.231
        """
        return self.labelled(self.estimates.estimate(forms, level=level, adjust=adjust, seed=seed))

    def ellipse(self, forms: Equations, *, level: float = 0.95, points: int = 200) -> pd.DataFrame:
        """Points around the joint confidence region of two combinations, as ``["x1", "x2"]``."""
        return self.estimates.ellipse(forms, level=level, points=points)

    @property
    def predictor(self) -> Predictor:
        """Evaluates the linear predictor on blocks of rows."""
        return Predictor(self.estimates, self.schema.intercept, self.threads)

    def check_classical(self, purpose: str) -> None:
        if self.covariance != "classical":
            raise DataError(f"{purpose} cannot honour a robust covariance; fit without it")

    def check_unclustered(self, purpose: str, advice: str) -> None:
        if self.covariance == CLUSTER:
            raise DataError(
                f"{purpose} takes rows as independent, but the fit has cluster=; {advice}"
            )

    def check_unrestricted(self, purpose: str, advice: str = "") -> None:
        if self.estimates.restrictions is not None:
            raise DataError(f"{purpose} needs a fit without restrictions{advice}")

    def _slopes_test(self, title: str) -> HypothesisTest:
        estimates, first = self.estimates, int(self.schema.intercept)
        slopes = np.setdiff1d(np.arange(first, len(estimates.coef)), estimates.coordinates.aliased)
        return estimates.wald(Hypothesis.zeros(slopes.tolist(), estimates.names), title)

    def _weights_of(self, rows: NewRows | Design, given: PerRow | None) -> Floats:
        """The weight of each row that is predicted, from the `weights=` that came with them."""
        if isinstance(rows, Design) and given is not None:
            shared_index({"the rows used": RowLabels(rows.index), "weights": given})
            return row_weights(given, rows.n)
        if isinstance(rows, NewRows) and given is None and self.weighted:
            warn("the fit is weighted, and the new rows are taken to have weight 1; pass weights=")
        return rows.weights()

    def _mean_se(self, rows: NewRows | Design) -> Floats:
        return rows.collect(self.predictor.se)

    def _intervals(
        self,
        rows: NewRows | Design,
        values: Floats,
        level: float,
        adjust: Adjustment | None,
        seed: int,
        noise: Floats | None = None,
    ) -> pd.DataFrame:
        """The table of the linear predictor's `values`, plus any errors of the sizes `noise`."""
        predictor, estimates = self.predictor, self.estimates
        se = self._mean_se(rows)
        se[np.isnan(values)] = np.nan
        own_df = None
        if estimates.own_df is not None:
            own_df = estimates.df_of(rows.collect(predictor.forms), se)
        if noise is not None:
            mean_se, mean_df, se = se, own_df, np.hypot(se, noise)
            if own_df is not None:
                share = (mean_se / se) ** 2
                satterthwaite = 1 / (share**2 / own_df + (1 - share) ** 2 / self.df_resid)
                own_df = np.minimum(satterthwaite, estimates.df)
        known = se > 0
        count = int(np.count_nonzero(known))

        def root() -> Floats:
            roots = estimates.roots(rows.collect(predictor.forms)[known])
            return roots if noise is None else np.hstack([roots, np.diag(noise[known])])

        # Scheffé's band for the mean covers every row at once, given or not. That for new
        # observations has a dimension for each, and is never let fall inside the mean's.
        rank = self.rank if noise is None else max(count, self.rank)
        rule = rule_for(JointEstimates(count, estimates.test_df, root, rank), adjust, level, seed)
        critical = critical_values(rule, estimates.df, own_df)
        margin = critical * se
        if noise is not None and own_df is not None:
            # A mean that has few df can have the wider interval of the two.
            margin = np.maximum(margin, critical_values(rule, estimates.df, mean_df) * mean_se)
        columns = np.empty((4, len(values)))
        columns[0], columns[1] = values, se
        np.subtract(values, margin, out=columns[2])
        np.add(values, margin, out=columns[3])
        names = index_of(("estimate", "se", "lower", "upper"))
        table = self.labelled(pd.DataFrame(columns.T, rows.index, names, copy=False))
        return describe_rule(table, rule, critical)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WaldFit(Fit, WaldModel):
    """A `WaldModel` with its rows."""

    made_by = "hm.ols, hm.logit or another likelihood model"
    has_leverages = True

    estimates: Estimates
    # For an error variance of 1: root @ root.T is inv(X'WX), under any restrictions.
    unit_estimates: Estimates
    rank: int = field(init=False)
    clusters: int | None = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        clusters = min(cluster_counts(self.design)) if self.covariance == CLUSTER else None
        vars(self).update(rank=self.unit_estimates.root.shape[1], clusters=clusters)
