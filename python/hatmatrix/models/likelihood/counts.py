"""Models of counts: `poisson` and `negative_binomial`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from hatmatrix.design import Data, Design, Missing, PerRow, Regressors
from hatmatrix.errors import listing
from hatmatrix.inference.clusters import cluster_extras
from hatmatrix.inference.covariance import Covariance
from hatmatrix.lazy import pd
from hatmatrix.models.families import POISSON, NegativeBinomial
from hatmatrix.models.likelihood.count_response import (
    count_tally,
    poisson_overdispersion_note,
    prepare_counts,
)
from hatmatrix.models.likelihood.fit import (
    Dispersion,
    LikelihoodFit,
    fitted_fields,
    kind_of_covariance,
    with_cautions,
)
from hatmatrix.models.likelihood.model import LikelihoodModel
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.theta import problem_at_best_theta, theta_error
from hatmatrix.models.model import Deferred
from hatmatrix.report import Report


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CountModel(LikelihoodModel):
    """A log-linear model of counts, without its rows."""

    @property
    def predictor_label(self) -> str:
        return f"log of mean {self.schema.responses[0]}"

    def rate_ratios(
        self, *, level: float = 0.95, interval: Literal["wald", "profile"] = "wald"
    ) -> pd.DataFrame:
        """The exponentials of the coefficients and of their intervals, with the p-values."""
        return self._ratios(level, interval)

    def separation_note(self) -> str:
        if not self.separated_rows:
            return ""
        return (
            f"Separation: {self.separated_rows:,} of {self.n:,} rows have counts of zero that are "
            f"predicted perfectly through {listing(self.separated) or 'the intercept'}, so the "
            "coefficients shown as NaN have no finite estimate and no Wald test. `profile` gives "
            "one-sided intervals."
        )

    def _count_report(self, method: str, remark: str) -> Report:
        scale = f"The coefficients are on the scale of the {self.predictor_label}."
        return self._described(method, scale, self.separation_note(), remark)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoissonModel(CountModel):
    """A Poisson regression without its rows."""

    overdispersion: Deferred[str]  # what the report says of it, if anything

    def _report(self) -> Report:
        return self._count_report("Poisson", self.overdispersion.value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PoissonFit(LikelihoodFit, PoissonModel):
    """A Poisson regression. `hm.poisson` makes one."""

    overdispersion: Deferred[str] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        note = Deferred(partial(poisson_overdispersion_note, self.problem, self.unit_estimates))
        allowed_for = self.estimates_dispersion or self.covariance != "classical"
        vars(self).update(overdispersion=Deferred.known("") if allowed_for else note)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NegativeBinomialModel(CountModel):
    """A negative binomial regression without its rows."""

    family: NegativeBinomial = field(default_factory=NegativeBinomial)
    theta_error: Deferred[float] = field(default_factory=partial(Deferred.known, math.nan))

    @property
    def theta(self) -> float:
        """The variance is mean + mean^2 / theta. With no overdispersion, theta is infinite."""
        return self.family.theta

    @property
    def theta_se(self) -> float:
        """The standard error of theta, assuming independent negative binomial counts.

        It is NaN for an infinite theta, for robust or clustered errors, and after `restrict`.
        """
        return self.theta_error.value

    @property
    def _parameters(self) -> int:
        return self.rank + 1

    def _report(self) -> Report:
        remark = f"The variance is mean + mean^2 / theta, with theta = {self.theta:.6g}."
        if math.isfinite(self.theta_se):
            remark += f" Its standard error is {self.theta_se:.4g}."
        if math.isinf(self.theta):
            remark = (
                "The counts are not overdispersed: theta is infinite, and the fit is Poisson's."
            )
        return self._count_report("Negative binomial", remark)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NegativeBinomialFit(LikelihoodFit, NegativeBinomialModel):
    """A negative binomial regression. `hm.negative_binomial` makes one."""

    theta_error: Deferred[float] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        error = Deferred(partial(theta_error, self.problem, self.peaks[0].coef, self.theta))
        applies = self.covariance == "classical" and self.estimates.restrictions is None
        vars(self).update(theta_error=error if applies else Deferred.known(math.nan))


def poisson(
    x: Regressors,
    y: Data,
    /,
    *,
    dispersion: Dispersion = "fixed",
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    covariance: Covariance = "classical",
    cluster: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> PoissonFit:
    """Fit the logarithm of a count's mean by maximum likelihood.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`. For rates, add ``offset(log(exposure))``.
    dispersion : {"fixed", "estimate"}
        With "estimate" the variance is a multiple of the mean. Tests are then t and F, and there
        is no likelihood or AIC.
    weights : str or array, optional
        How many times each row counts.
    missing : {"warn", "drop", "raise"}
        As in `ols`, but a missing count is refused unless this is "drop".
    intercept, offset, covariance, cluster, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.poisson("breaks ~ wool", hm.datasets.load("warpbreaks")).coef.round(3).tolist()
    [3.435, -0.206]
    """
    kind = kind_of_covariance(covariance, cluster, dispersion)
    with prepare_counts(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras=cluster_extras(cluster),
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        return with_cautions(fit_poisson(design, covariance=kind, dispersion=dispersion))


def fit_poisson(
    design: Design,
    *,
    covariance: str = "classical",
    dispersion: Dispersion = "fixed",
    notes: Sequence[str] = (),
) -> PoissonFit:
    """The fit of a design from `prepare_counts`."""
    with design:
        problem = Problem.of(design, POISSON, count_tally(design))
        fields = fitted_fields(problem, problem.start, covariance, dispersion == "estimate")
        return PoissonFit(**fields, notes=tuple(notes))


def negative_binomial(
    x: Regressors,
    y: Data,
    /,
    *,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    covariance: Covariance = "classical",
    cluster: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> NegativeBinomialFit:
    """Fit counts whose variance is mean + mean^2 / theta, estimating theta too.

    The options are as in `poisson`. Standard errors, `profile`, `restrict` and `anova` hold theta
    at its estimate; `compare` lets each fit have its own.

    Examples
    --------
    >>> fit = hm.negative_binomial("Days ~ Eth + Sex + Age + Lrn", hm.datasets.load("quine"))
    >>> round(fit.theta, 4)
    1.2749
    """
    kind = kind_of_covariance(covariance, cluster)
    with prepare_counts(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras=cluster_extras(cluster),
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        return with_cautions(fit_negative_binomial(design, covariance=kind))


def fit_negative_binomial(
    design: Design, *, covariance: str = "classical", notes: Sequence[str] = ()
) -> NegativeBinomialFit:
    """The fit of a design from `prepare_counts`."""
    with design:
        problem = problem_at_best_theta(design)
        fields = fitted_fields(problem, problem.start, covariance)
        return NegativeBinomialFit(**fields, notes=tuple(notes))
