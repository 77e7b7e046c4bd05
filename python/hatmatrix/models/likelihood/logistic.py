"""Logistic regression: `logit`, and what its model has that other likelihood models lack."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import (
    DataError,
    NeedsRowsError,
    check_choice,
    check_flag,
    check_fraction,
    check_size,
    warn,
)
from hatmatrix.inference.covariance import CLUSTER, Covariance, check_covariance
from hatmatrix.lazy import pd
from hatmatrix.models.description import aliasing_warning
from hatmatrix.models.families import LOGIT
from hatmatrix.models.likelihood.firth import FirthProblem
from hatmatrix.models.likelihood.fit import LikelihoodFit, fitted_fields
from hatmatrix.models.likelihood.groups import overdispersion_note
from hatmatrix.models.likelihood.model import LikelihoodModel
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.response import prepare_logit, tally
from hatmatrix.models.model import Deferred
from hatmatrix.printing import printable
from hatmatrix.report import Report


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LogitModel(LikelihoodModel):
    """A logistic regression without its rows."""

    _MEAN_SCALE = "probability"
    _SEPARATION_REMEDY = " Use firth=True for finite estimates."

    grouped: bool  # whether some row had both events and failures
    sampling_offset: float  # what case-control sampling added to the log odds of the rows used
    overdispersion: Deferred[str]  # what the report says of it, if anything

    @property
    def event(self) -> object:
        """The value of the response whose odds are modelled."""
        return (self.schema.response_levels or (0, 1))[-1]

    @property
    def event_label(self) -> str:
        """The event in words, as in ``status = case``; for counts, the name of the events."""
        name = self.schema.responses[0]
        return name if self.grouped and self.event == 1 else f"{name} = {self.event}"

    @property
    def n_trials(self) -> float:
        """The number of trials, whether they came one to a row or as counts."""
        return self.n_observations

    @property
    def predictor_label(self) -> str:
        return f"log odds of {self.event_label}"

    @property
    def response_note(self) -> str:
        return f"The event is {self.event_label}."

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with the event as the name of its columns, which pandas prints above it."""
        return table.rename_axis(columns=printable(f"event: {self.event_label}"))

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
        check_choice("interval", interval, ("wald", "profile"))
        if interval == "wald":
            table = self.table(level=level)
        elif isinstance(self, LikelihoodFit):
            table = self.profile(level=level)
        else:
            raise NeedsRowsError.to_give("a profile interval")
        with np.errstate(over="ignore"):
            return table[["estimate", "lower", "upper"]].apply(np.exp).assign(p=table["p"])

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
class LogitFit(LikelihoodFit, LogitModel):
    """A logistic regression. `hm.logit` makes one."""

    grouped: bool = field(init=False)
    overdispersion: Deferred[str] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        note = partial(overdispersion_note, self.problem, self.unit_estimates, self.covariance)
        vars(self).update(
            grouped=self.problem.tally.grouped_rows > 0, overdispersion=Deferred(note)
        )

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
    check_covariance(covariance, clustered=cluster is not None)
    check_flag("firth", firth)
    design = prepare_logit(
        x,
        y,
        trials=trials,
        event=event,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras={CLUSTER: cluster},
        missing=missing,
        threads=threads,
        progress=progress,
    )
    with design:
        sampling = _sampling_offset(design, prevalence, sampling_ratio)
        rows = design.map(partial(_with_offset, sampling)) if sampling else design
        kind = covariance if cluster is None else CLUSTER
        return fit_logit(rows, covariance=kind, firth=firth, sampling=sampling)


def _sampling_offset(design: Design, prevalence: float | None, ratio: float | None) -> float:
    if prevalence is None and ratio is None:
        return 0.0
    if not design.schema.intercept or (prevalence is not None and ratio is not None):
        raise DataError("give one of prevalence= and sampling_ratio=, to a model with an intercept")
    if prevalence is None:
        if not check_size("sampling_ratio", ratio):
            raise DataError("sampling_ratio= must be positive")
        return math.log(ratio or 1)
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
    firth: bool = False,
    sampling: float = 0.0,
    notes: Sequence[str] = (),
    quiet: bool = False,
) -> LogitFit:
    """The fit of a design from `prepare_logit`."""
    with design:
        problem = (FirthProblem if firth else Problem).of(design, LOGIT, tally(design))
        fields = fitted_fields(problem, problem.start, covariance)
        fit = LogitFit(**fields, sampling_offset=sampling, notes=tuple(notes))
    if not quiet and (caution := f"{aliasing_warning(fit)} {fit.separation_note()}".strip()):
        warn(caution)
    return fit


def least_deviance(design: Design) -> tuple[int, float]:
    """The rank and the deviance of a design from `prepare_logit`."""
    problem = Problem.of(design, LOGIT, tally(design))
    return problem.start.root.shape[1], problem.least_deviance()
