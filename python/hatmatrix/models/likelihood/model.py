"""A model of any family, fitted by maximum likelihood, without its rows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, NeedsRowsError, check_choice, listing
from hatmatrix.inference import criteria
from hatmatrix.inference.results import HypothesisTest, chi_square_test, wald_test
from hatmatrix.inference.simultaneous import Adjustment
from hatmatrix.labels import as_given
from hatmatrix.lazy import pd
from hatmatrix.models.description import coefficient_parts
from hatmatrix.models.likelihood.cone import SeparatingCone, unbounded_parts
from hatmatrix.models.model import Deferred, Unseen
from hatmatrix.models.wald import WaldModel
from hatmatrix.report import Facts, Report


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LikelihoodModel(WaldModel):
    """A maximum-likelihood fit without its rows.

    Attributes
    ----------
    deviance : float
        Twice the log-likelihood that the fit loses against a perfect one.
    separated_rows : int
        How many rows some combination of the columns predicts perfectly. If any, the coefficients
        in that combination have no finite estimate, and are NaN.
    """

    _MEAN_SCALE: ClassVar[str] = "mean"  # what `predict` calls the scale of the response
    _SEPARATION_REMEDY: ClassVar[str] = ""

    deviance: float
    null_model_deviance: Deferred[float]
    saturated_loglik: float  # of a perfect fit
    n_observations: float  # the count that BIC uses
    penalised: bool  # whether what was maximised is the likelihood with a penalty
    separated_rows: int
    separating_cone: Deferred[SeparatingCone | None]
    estimated_dispersion: float | None = None

    @property
    def estimates_dispersion(self) -> bool:
        return self.estimated_dispersion is not None

    @property
    def dispersion(self) -> float:
        """The factor on the family's variance: 1, or Pearson's statistic over its df."""
        return 1.0 if self.estimated_dispersion is None else self.estimated_dispersion

    @property
    def dispersion_df(self) -> float:
        """The degrees of freedom of `dispersion`, which are infinite unless it is estimated."""
        return self.estimates.df if self.estimates_dispersion else math.inf

    def deviance_test(self, title: str, fall: float, df: int, note: str = "") -> HypothesisTest:
        """The test of a fall in deviance: chi-square, or F if the dispersion is estimated."""
        scaled = max(fall, 0) / self.dispersion
        return wald_test(title, scaled, df, self.dispersion_df, self.estimates.untestable or note)

    @property
    def loglik(self) -> float:
        """The log-likelihood at the estimates, or under separation its limit.

        An estimated dispersion has no likelihood, so then this, `aic` and `bic` are NaN.
        """
        if self.estimates_dispersion:
            return math.nan
        return self.saturated_loglik - self.deviance / 2

    @property
    def bic(self) -> float:
        """Schwarz's criterion. It counts trials, so grouping the rows changes no comparison."""
        return criteria.bic(self.loglik, self._parameters, self.n_observations)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept and the offset."""
        return self.null_model_deviance.value

    @property
    def overall_test(self) -> HypothesisTest:
        """That no regressor matters: the likelihood ratio, or else Wald's test."""
        title, df = "Test that no regressor matters", self.rank - self.schema.intercept
        if self.estimates.restrictions is not None or not df:
            note = "The model has no regressor, or is restricted; use test or hm.compare."
            return chi_square_test(title, math.nan, max(df, 0), note)
        if self.covariance != "classical" or self.penalised:
            return self._slopes_test(title)
        return self.deviance_test(title, self.null_deviance - self.deviance, df)

    @property
    def separated(self) -> tuple[str, ...]:
        """The terms that have a coefficient with no finite estimate."""
        unbounded = self.estimates.unbounded_coefficients()[self.schema.intercept :]
        return as_given(term.name for term in self.schema.terms if unbounded[term.columns].any())

    def separation_note(self) -> str:
        """What a report says of separation; empty if there is none."""
        if not self.separated_rows:
            return ""
        kind = "Complete" if self.separated_rows == self.n else "Quasi-complete"
        return (
            f"{kind} separation: {self.separated_rows:,} of {self.n:,} rows are predicted "
            f"perfectly through {listing(self.separated) or 'the intercept'}, so the coefficients "
            f"shown as NaN have no finite estimate and no Wald test.{self._SEPARATION_REMEDY}"
        )

    def predict(
        self,
        new: object = None,
        *,
        interval: Literal["mean"] | None = None,
        scale: Literal["mean", "probability", "link"] = "mean",
        level: float = 0.95,
        adjust: Adjustment | None = None,
        offset: object = None,
        unseen: Unseen = "raise",
        seed: int = 0,
    ) -> Any:
        """An array of the mean of each row given, such as a count or an event's probability.

        ``scale="link"`` gives the linear predictor, on which intervals are made. The other options
        are those of `LinearFit.predict`.
        """
        check_choice("scale", scale, tuple(dict.fromkeys(["mean", self._MEAN_SCALE, "link"])))
        check_choice("interval", interval, (None, "mean"))
        if interval is None and adjust is not None:
            raise DataError("adjust= needs interval='mean'")
        rows = self._rows(new, offset, unseen)
        eta = self._linear_predictor(rows)
        if interval is None:
            return eta if scale == "link" else self.family.mean(eta)
        table = self._intervals(rows, eta, level, adjust, seed)
        if scale != "link":
            table["se"] *= self.family.slope(eta)
            for column in ("estimate", "lower", "upper"):
                table[column] = self.family.mean(table[column].to_numpy())
        return table

    def _linear_predictor(self, rows: NewRows | Design) -> Floats:
        """Infinite beyond the separated rows, and NaN between them."""
        eta = super()._linear_predictor(rows)
        if not self.separated_rows:
            return eta
        parts = rows.collect(partial(unbounded_parts, self.predictor))
        unbounded = parts.any(axis=1) & ~np.isnan(eta)
        if isinstance(rows, Design):  # each row used runs towards its own outcome
            eta[unbounded] = np.copysign(np.inf, eta[unbounded])
        elif unbounded.any() and (cone := self.separating_cone.value):
            eta[unbounded] = cone.limits(parts[unbounded])
        return eta

    def profile(self, *, level: float = 0.95) -> pd.DataFrame:
        """Profile-likelihood intervals, which only a fit with its rows can give."""
        raise NeedsRowsError.to_give("a profile interval")

    def _ratios(self, level: float, interval: str) -> pd.DataFrame:
        check_choice("interval", interval, ("wald", "profile"))
        table = self.table(level=level) if interval == "wald" else self.profile(level=level)
        with np.errstate(over="ignore"):
            return table[["estimate", "lower", "upper"]].apply(np.exp).assign(p=table["p"])

    def _described(self, method: str, *remarks: str) -> Report:
        """The report, with the remarks of one kind of model after the measures of fit."""
        facts = {"n": self.n, "residual df": self.df_resid, "deviance": self.deviance}
        facts["null deviance"] = self.null_deviance
        if not (overall := self.overall_test).note:
            facts |= {overall.label: overall.statistic, "p": overall.p}
        if self.estimates_dispersion:
            method = f"{method} with estimated dispersion"
            facts["dispersion"] = self.dispersion
        else:
            facts |= {"AIC": self.aic, "BIC": self.bic}
        table, *cautions = coefficient_parts(self)
        return self._laid_out(method, table, Facts(facts), *remarks, *cautions)
