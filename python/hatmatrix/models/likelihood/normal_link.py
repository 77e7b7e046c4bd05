"""Probit regression."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from hatmatrix.design import Data, Design, Missing, PerRow, Regressors
from hatmatrix.inference.clusters import cluster_extras
from hatmatrix.inference.covariance import Covariance
from hatmatrix.models.families import PROBIT
from hatmatrix.models.likelihood.binomial import BinomialFit, BinomialModel, binomial_fields
from hatmatrix.models.likelihood.fit import (
    Dispersion,
    kind_of_covariance,
    with_cautions,
)
from hatmatrix.models.likelihood.response import prepare_binomial
from hatmatrix.report import Report


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProbitModel(BinomialModel):
    """A probit regression without its rows."""

    @property
    def predictor_label(self) -> str:
        return f"probit of {self.event_label}"

    def _report(self) -> Report:
        scale = f"The coefficients are normal quantiles of the probability of {self.event_label}."
        return self._described("Probit", scale, self.separation_note(), self.overdispersion.value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ProbitFit(BinomialFit, ProbitModel):
    """A probit regression. `hm.probit` makes one."""


def probit(
    x: Regressors,
    y: Data,
    /,
    *,
    event: Hashable | None = None,
    trials: PerRow | None = None,
    dispersion: Dispersion = "fixed",
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    covariance: Covariance = "classical",
    cluster: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> ProbitFit:
    """Fit an event's probability as the normal distribution function of a linear predictor.

    The response and the options are as in `logit`.

    Examples
    --------
    >>> hm.probit("low ~ lwt + smoke", hm.datasets.load("birthwt")).coef.round(4).to_dict()
    {'Intercept': 0.3541, 'lwt': -0.008, 'smoke': 0.418}
    """
    kind = kind_of_covariance(covariance, cluster, dispersion)
    with prepare_binomial(
        x,
        y,
        trials=trials,
        event=event,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras=cluster_extras(cluster),
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        return with_cautions(fit_probit(design, covariance=kind, dispersion=dispersion))


def fit_probit(
    design: Design,
    *,
    covariance: str = "classical",
    dispersion: Dispersion = "fixed",
    notes: Sequence[str] = (),
) -> ProbitFit:
    """The fit of a design from `prepare_binomial`."""
    return ProbitFit(**binomial_fields(design, PROBIT, covariance, dispersion), notes=tuple(notes))
