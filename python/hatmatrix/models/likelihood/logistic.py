"""Logistic regression: `logit`, and what its model has that other likelihood models lack."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import (
    DataError,
    check_flag,
    check_fraction,
    check_positive,
)
from hatmatrix.inference.clusters import cluster_extras
from hatmatrix.inference.covariance import Covariance
from hatmatrix.lazy import pd
from hatmatrix.models.families import LOGIT
from hatmatrix.models.likelihood.binomial import BinomialFit, BinomialModel, binomial_fields
from hatmatrix.models.likelihood.firth import FirthProblem
from hatmatrix.models.likelihood.fit import Dispersion, kind_of_covariance, with_cautions
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.response import prepare_binomial, tally
from hatmatrix.report import Report


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitModel(BinomialModel):
    """A logistic regression without its rows."""

    _SEPARATION_REMEDY = " Use firth=True for finite estimates."

    sampling_offset: float  # what case-control sampling added to the log odds of the rows used

    @property
    def predictor_label(self) -> str:
        return f"log odds of {self.event_label}"

    def odds_ratios(
        self, *, level: float = 0.95, interval: Literal["wald", "profile"] = "wald"
    ) -> pd.DataFrame:
        """The exponentials of the coefficients and of their intervals, with the p-values.

        Examples
        --------
        >>> hm.logit("low ~ smoke", hm.datasets.load("birthwt")).odds_ratios().round(2)
        event: low = 1  estimate  lower  upper     p
        Intercept           0.34   0.22   0.51  0.00
        smoke               2.02   1.08   3.78  0.03
        """
        return self._ratios(level, interval)

    def _linear_predictor(self, rows: NewRows | Design) -> Floats:
        """The log odds in the population, even for the rows of a case-control sample."""
        eta = super()._linear_predictor(rows)
        return eta - self.sampling_offset if isinstance(rows, Design) else eta

    def _report(self) -> Report:
        remarks = [f"The coefficients are {self.predictor_label}."]
        if self.sampling_offset:
            remarks.append(
                f"The intercept is lowered by {self.sampling_offset:.4g} for the case-control "
                "sampling, and `predict` gives risks in the population."
            )
        method = "Logit with Firth's penalty" if self.penalised else "Logit"
        return self._described(method, *remarks, self.separation_note(), self.overdispersion.value)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitFit(BinomialFit, LogitModel):
    """A logistic regression. `hm.logit` makes one."""

    @property
    def sampled_by_outcome(self) -> bool:
        return self.sampling_offset != 0


def logit(
    x: Regressors,
    y: Data,
    /,
    *,
    event: Hashable | None = None,
    trials: PerRow | None = None,
    dispersion: Dispersion = "fixed",
    firth: bool = False,
    prevalence: float | None = None,
    sampling_ratio: float | None = None,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    covariance: Covariance = "classical",
    cluster: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> LogitFit:
    """Fit a logistic regression by maximum likelihood.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`. The response is 0 and 1, logical or two
        labels. Grouped data give events and failures as two responses (``"yes + no ~ x"``), events
        with `trials`, or shares with the trials as `weights`.
    event : label, optional
        The value whose odds are modelled. The default is 1, True or the later label.
    trials : str or array, optional
    dispersion : {"fixed", "estimate"}
        For grouped data, as in `poisson`.
    firth : bool
        Firth's penalised estimate, which is finite even if the outcomes are separated.
    prevalence, sampling_ratio : float, optional
        For a case-control sample: the share of cases in the population, or the rate at which cases
        were sampled over that of controls. Either one corrects the intercept.
    weights : str or array, optional
        How many times each row counts.
    intercept, offset, covariance, cluster, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.logit("low ~ lwt + smoke", hm.datasets.load("birthwt")).coef.round(4).to_dict()
    {'Intercept': 0.622, 'lwt': -0.0133, 'smoke': 0.6767}
    """
    kind = kind_of_covariance(covariance, cluster, dispersion)
    check_flag("firth", firth)
    if firth and dispersion == "estimate":
        raise DataError("firth=True cannot be combined with dispersion='estimate'")
    design = prepare_binomial(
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
    )
    with design:
        sampling = _sampling_offset(design, prevalence, sampling_ratio)
        rows = design.map(partial(_with_offset, sampling)) if sampling else design
        fit = fit_logit(
            rows, covariance=kind, dispersion=dispersion, firth=firth, sampling=sampling
        )
        return with_cautions(fit)


def _sampling_offset(design: Design, prevalence: float | None, ratio: float | None) -> float:
    if prevalence is None and ratio is None:
        return 0.0
    if not design.schema.intercept or (prevalence is not None and ratio is not None):
        raise DataError("give one of prevalence= and sampling_ratio=, to a model with an intercept")
    if prevalence is None:
        return math.log(check_positive("sampling_ratio", ratio))
    share, counts = check_fraction("prevalence", prevalence), tally(design)
    if not 0 < counts.response < counts.weight:
        raise DataError("prevalence= needs both cases and controls in the data")
    return math.log(counts.response / (counts.weight - counts.response) * (1 - share) / share)


def _with_offset(amount: float, block: Block) -> Block:
    offset = np.full(len(block), amount)
    return replace(block, offset=offset if block.offset is None else offset + block.offset)


def fit_logit(
    design: Design,
    *,
    covariance: str = "classical",
    dispersion: Dispersion = "fixed",
    firth: bool = False,
    sampling: float = 0.0,
    notes: Sequence[str] = (),
) -> LogitFit:
    """The fit of a design from `prepare_binomial`."""
    fields = binomial_fields(
        design, LOGIT, covariance, dispersion, FirthProblem if firth else Problem
    )
    return LogitFit(**fields, sampling_offset=sampling, notes=tuple(notes))
