"""A linear model of one response, fitted by least squares, without its rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias, overload

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import Design, PerRow
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, check_choice
from hatmatrix.inference.criteria import normal_loglik
from hatmatrix.inference.results import HypothesisTest, f_test
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.lazy import pd
from hatmatrix.models.description import coefficient_parts
from hatmatrix.models.logarithms import Logarithm
from hatmatrix.models.model import Deferred, Unseen
from hatmatrix.models.smearing import Smearing
from hatmatrix.models.wald import WaldModel
from hatmatrix.report import Facts, Report

Kind: TypeAlias = Literal["median", "mean"]
_ONE = np.ones(1)
_NO_SMEARING: Deferred[Smearing | None] = Deferred.known(None)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearModel(WaldModel):
    """A least-squares fit without its rows.

    Attributes
    ----------
    exact : bool
        Whether the residuals are mere rounding, which leaves nothing to test.
    """

    # Roots of the sums of squares, which stay in range where those do not.
    residual_norm: float
    explained_norm: float
    total_norm: float  # 0 if the response is constant
    log_weight: float  # the sum of the logs of the weights
    exact: bool
    # If the response is a logarithm: of the residuals, for a row of weight 1.
    smearing: Deferred[Smearing | None] = _NO_SMEARING

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares."""
        return self.residual_norm * self.residual_norm

    @property
    def sigma(self) -> float:
        """The residual standard deviation, for a row of weight 1."""
        return self.residual_norm / math.sqrt(self.df_resid) if self.df_resid else math.nan

    @property
    def r2(self) -> float:
        """The share of y - offset that is explained: about its mean if there is an intercept."""
        return self._share_of(self.total_norm)

    def _share_of(self, total: float) -> float:
        if not total:
            return math.nan
        if self.estimates.restrictions is None and self.explained_norm < self.residual_norm:
            # The subtraction below would lose a small share's digits.
            return (self.explained_norm / total) ** 2
        return 1 - (self.residual_norm / total) ** 2

    @property
    def adj_r2(self) -> float:
        """R2 with each sum of squares divided by its degrees of freedom."""
        if not self.df_resid:
            return math.nan
        return 1 - (1 - self.r2) * (self.n - self.schema.has_constant) / self.df_resid

    @property
    def loglik(self) -> float:
        """The normal log-likelihood; NaN for an exact fit, where it has no maximum."""
        if self.estimates.untestable:
            return math.nan
        return normal_loglik(self.residual_norm, self.n, self.log_weight)

    @property
    def _parameters(self) -> int:
        return self.rank + 1

    @property
    def _slopes(self) -> int:
        return self.rank - self.schema.intercept

    @property
    def overall_test(self) -> HypothesisTest:
        """The F test that every coefficient but the intercept is zero."""
        title, count, estimates = "Test that no regressor matters", self._slopes, self.estimates
        note = estimates.untestable
        if estimates.restrictions is not None:
            note = "A restricted fit need not contain the null model; use test or hm.compare."
        elif count == 0:
            note = "The model has no regressor."
        if note:
            return f_test(title, math.nan, max(count, 0), estimates.df, note)
        if self.covariance == "classical":
            return f_test(
                title, (self.explained_norm / self.sigma) ** 2 / count, count, estimates.df
            )
        return self._slopes_test(title)

    @overload
    def predict(
        self,
        new: object = None,
        *,
        kind: Kind | None = None,
        interval: None = None,
        weights: PerRow | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Floats: ...

    @overload
    def predict(
        self,
        new: object = None,
        *,
        kind: Kind | None = None,
        interval: Literal["mean", "prediction"],
        level: float = 0.95,
        adjust: Adjustment | None = None,
        weights: PerRow | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
        seed: int = 0,
    ) -> pd.DataFrame: ...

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
    ) -> Floats | pd.DataFrame:
        """One value for each row given: NaN where it is incomplete or not estimable.

        Parameters
        ----------
        new : table or array, optional
            Columns are matched by name wherever they have names. The default is the rows used.
        kind : {None, "median", "mean"}
            For a response such as ``log(y)``: the median or the mean of y itself, in place of its
            logarithm. The mean averages over the residuals (Duan's smearing). An interval's limits
            are back-transformed, and its `se` is by the delta method.
        interval : {None, "mean", "prediction"}
            Gives a table with `estimate`, `se`, `lower` and `upper`, in place of an array.
        level, adjust, seed
            As in `estimate`. Scheffé's band for the mean covers all possible rows at once.
        weights : str, number or array, optional
            The weights of the new rows, for prediction intervals and ``kind="mean"``.
        offset : array, optional
            The offset of the new rows, if the fit was given its own as an array.
        unseen : {"raise", "nan"}
            What a level that the model has not seen gives: an error, or NaN for its row.

        Examples
        --------
        >>> fit = hm.ols("waiting ~ eruptions", hm.datasets.load("faithful"))
        >>> fit.predict({"eruptions": [3]}, interval="prediction").round(2)
           estimate    se  lower  upper
        0     65.66  5.93  53.99  77.33
        """
        rows = partial(self._rows, new, offset, unseen, weights)
        return self._predicted(rows, kind, interval, level, adjust, weights, seed)

    def _predicted(
        self,
        read_rows: Callable[[], NewRows | Design],
        kind: Kind | None,
        interval: str | None,
        level: float,
        adjust: Adjustment | None,
        weights: PerRow | None,
        seed: int,
    ) -> Floats | pd.DataFrame:
        check_choice("interval", interval, (None, "mean", "prediction"))
        needs_weights = interval == "prediction" or kind == "mean"
        if (adjust is not None and not interval) or (weights is not None and not needs_weights):
            raise DataError(
                "adjust= needs interval=, and weights= needs interval='prediction' or kind='mean'"
            )
        logarithm = None if kind is None else self._logarithm_for(kind, interval)
        rows = read_rows()
        values = centres = self._linear_predictor(rows)
        roots = np.sqrt(self._weights_of(rows, weights)) if needs_weights else _ONE
        if logarithm and kind == "mean":
            values = logarithm.smeared(centres, 1 / roots, self._known_smearing())
        elif logarithm:
            values = logarithm.mean(centres)
        if interval is None:
            return values
        noise = self.sigma / roots if interval == "prediction" else None
        table = self._intervals(rows, centres, level, adjust, seed, noise)
        if logarithm:
            table["estimate"] = values
            table["se"] *= logarithm.slope(centres)
            for end in ("lower", "upper"):
                table[end] = logarithm.mean(table[end].to_numpy())
        return table

    def _logarithm_for(self, kind: Kind, interval: str | None) -> Logarithm:
        check_choice("kind", kind, ("median", "mean"))
        if (logarithm := Logarithm.of_response(self)) is None:
            raise DataError(
                "kind= is for a formula whose response is a logarithm, such as log(y) or "
                f"log10(y + 1), and this response is {self.schema.responses[0]}; leave kind= out"
            )
        if kind == interval:
            raise DataError(
                "interval='mean' covers the mean of the logarithm, which goes back to the median; "
                "use it with kind='median', or use interval='prediction'"
            )
        return logarithm

    def _known_smearing(self) -> Smearing:
        if self.smearing.value is None:
            raise DataError(
                "kind='mean' needs the residuals, and this model lacks them: an earlier release "
                "saved it, or its data could no longer be read as they were. Fit it again"
            )
        return self.smearing.value

    def _r2_facts(self) -> dict[str, object]:
        name = "R2" if self.schema.has_constant else "uncentred R2"
        return {name: self.r2, "adjusted": self.adj_r2}

    def _report(self) -> Report:
        facts: dict[str, object] = {"n": self.n, "residual df": self.df_resid, "sigma": self.sigma}
        if not (overall := self.overall_test).note:
            facts |= {overall.label: overall.statistic, "p": overall.p}
        facts |= self._r2_facts() | {"AIC": self.aic, "BIC": self.bic}
        table, *cautions = coefficient_parts(self)
        method = "Weighted least squares" if self.weighted else "Least squares"
        return self._laid_out(method, table, Facts(facts), *cautions)
