"""The result of maximising a likelihood: its model, and all that needs the rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, warn
from hatmatrix.inference.clusters import cluster_counts
from hatmatrix.inference.covariance import CLUSTER, Sandwich, check_covariance
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.prediction import Predictor
from hatmatrix.lazy import pd
from hatmatrix.models.description import aliasing_warning
from hatmatrix.models.families import Family
from hatmatrix.models.likelihood.cone import separating_cone
from hatmatrix.models.likelihood.model import LikelihoodModel
from hatmatrix.models.likelihood.newton import Peak
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.profile import profile_table
from hatmatrix.models.likelihood.separation import find_separation
from hatmatrix.models.model import Deferred
from hatmatrix.models.recipe import after_restriction
from hatmatrix.models.wald import WaldFit

Dispersion: TypeAlias = Literal["fixed", "estimate"]
# A dispersion below this is what is left of Newton's steps on rows that are fitted exactly.
_EXACT = 1e-12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LikelihoodFit(WaldFit, LikelihoodModel):
    """A `LikelihoodModel` with its rows."""

    made_by = "hm.logit, hm.probit, hm.poisson or hm.negative_binomial"

    problem: Problem
    peaks: tuple[Peak, ...]  # of what was maximised, highest first

    @property
    def sampled_by_outcome(self) -> bool:
        """Whether the rows were sampled by their response, and so are unlike the population."""
        return False

    @property
    def residuals(self) -> Any:
        """The deviance residuals, whose squares add up to the deviance."""
        return self._by_row(self.residual_values, "residual")

    @cached_property
    def residual_values(self) -> Floats:
        return self._collect(self.family.deviance_residuals)

    @property
    def pearson_residuals(self) -> Any:
        """A Series of the residuals y - fitted, divided by their standard deviations."""
        return self._by_row(self._collect(self.family.pearson_residuals), "pearson")

    def _collect(self, by_row: Callable[[Block, Floats], Floats]) -> Floats:
        return self.design.collect(partial(_at_the_fit, by_row, self.predictor))

    def profile(self, *, level: float = 0.95) -> pd.DataFrame:
        """The coefficients with likelihood-ratio tests and profile-likelihood intervals.

        These are more accurate than Wald's in small samples. Under `firth` they use the penalised
        likelihood; under separation one end of an interval may be infinite.
        """
        self.check_classical("a profile of the likelihood")
        with self.design:
            scale = self.dispersion, self.dispersion_df
            table = profile_table(self.problem, self.unit_estimates, self.peaks, level, *scale)
        return self.labelled(table)

    def restrict(self, equations: Equations, values: ArrayLike | None = None) -> Self:
        """The fit that satisfies linear equations, given as in `test`."""
        with self.design:
            start = self.problem.restricted_start(self.unit_estimates, equations, values)
            fields = fitted_fields(self.problem, start, self.covariance, self.estimates_dispersion)
            return replace(self, **fields, recipe=after_restriction(self.recipe))

    def deviance_of(self, terms: Sequence[int]) -> float:
        """The least deviance of the model that has only the terms at these positions."""
        return Problem.of(
            self.design.select(terms), self.family, self.problem.tally
        ).least_deviance()

    def check_unpenalised(self, purpose: str) -> None:
        """Refuse a penalised fit, for a purpose that compares likelihoods."""
        if self.penalised:
            raise DataError(
                f"{purpose} cannot compare fits with Firth's penalty, since each has a different "
                "one; use the larger fit's profile or test method"
            )


AnyFit = TypeVar("AnyFit", bound=LikelihoodFit)


def with_cautions(fit: AnyFit) -> AnyFit:
    """The fit, after a warning of any coefficient that it could not estimate."""
    if caution := f"{aliasing_warning(fit)} {fit.separation_note()}".strip():
        warn(caution)
    return fit


def kind_of_covariance(covariance: str, cluster: object, dispersion: str = "fixed") -> str:
    """The covariance that an estimator's options ask for, or an error if they conflict."""
    check_covariance(covariance, clustered=cluster is not None)
    check_choice("dispersion", dispersion, ("fixed", "estimate"))
    kind = covariance if cluster is None else CLUSTER
    if dispersion == "estimate" and kind != "classical":
        raise DataError(
            "robust and clustered errors allow for any dispersion already; leave out "
            "dispersion='estimate', or else covariance= and cluster="
        )
    return kind


def fitted_fields(
    problem: Problem, start: Estimates, covariance: str, estimate_dispersion: bool = False
) -> dict[str, Any]:
    """The fields of a `LikelihoodFit` at the highest peak within the span of the start's root."""
    design, peaks = problem.design, problem.peaks(start)
    peak = peaks[0]
    coef = start.coordinates.unshifted(peak.coef)
    if start.restrictions is not None:
        # A slope that is held keeps its value to the last digit.
        moved = start.root.any(axis=1) | (np.arange(len(coef)) == 0)
        coef = np.where(moved, coef, start.coef)
    root = peak.root
    if not (peak.is_expected or problem.likelihood.family.is_canonical):
        root = problem.likelihood.covariance_root(design, peak.coef, root)
    unit_estimates = replace(start, coef=coef, shifted_coef=peak.coef, root=root)
    estimates = unit_estimates
    if covariance != "classical":
        estimates = _robust(problem, unit_estimates, covariance)
    separated_rows, directions = find_separation(design, problem.likelihood, peak, start.root)
    dispersion = None
    if estimate_dispersion:
        # Separated rows are fitted exactly whatever the dispersion, and so say nothing of it.
        df = design.n - separated_rows - (peak.root.shape[1] - directions.shape[1])
        dispersion, estimates = _with_dispersion(problem, unit_estimates, df)
        unit_estimates = replace(unit_estimates, untestable=estimates.untestable)
    if separated_rows:
        unit_estimates = unit_estimates.unbounded_along(directions)
        estimates = estimates.unbounded_along(directions)
    loss = peak.loss
    if problem.penalised:
        loss = problem.likelihood.sums(design, peak.coef, information=False).loss
    return {
        "design": design,
        "family": problem.likelihood.family,
        "problem": problem,
        "peaks": tuple(peaks),
        "unit_estimates": unit_estimates,
        "estimates": estimates,
        "covariance": covariance,
        "deviance": problem.deviance(loss),
        "null_model_deviance": Deferred(partial(problem.null_deviance, peak.coef)),
        "saturated_loglik": problem.tally.log_constant - problem.tally.least_loss,
        "n_observations": max(problem.tally.weight, problem.tally.rows),
        "penalised": problem.penalised,
        "estimated_dispersion": dispersion,
        "separated_rows": separated_rows,
        "separating_cone": Deferred(partial(separating_cone, problem, unit_estimates)),
    }


def _at_the_fit(by_row: Callable[..., Floats], predictor: Predictor, block: Block) -> Floats:
    return by_row(block, predictor.fitted(block))


def _pearson_statistic(family: Family, predictor: Predictor, block: Block) -> float:
    return float(np.square(family.pearson_residuals(block, predictor.fitted(block))).sum())


def _with_dispersion(
    problem: Problem, unit_estimates: Estimates, df: int
) -> tuple[float, Estimates]:
    """Pearson's estimate of the dispersion, and the estimates whose covariance has that factor."""
    tally, predictor = problem.tally, problem.predictor(unit_estimates)
    of_block = partial(_pearson_statistic, problem.likelihood.family, predictor)
    dispersion, untestable = problem.design.reduce(of_block, operator.add) / max(df, 1), ""
    if df < 1 or dispersion < _EXACT * tally.weight / tally.rows:
        dispersion = math.nan
        untestable = "The fit is exact, so there is no estimate of the dispersion, and no test."
    root = unit_estimates.root * math.sqrt(dispersion)
    return dispersion, replace(unit_estimates, root=root, df=df, untestable=untestable)


def _scores(family: Family, predictor: Predictor, block: Block) -> tuple[Floats, Floats]:
    eta = predictor.fitted(block)
    return family.scores(block, eta), family.working_weights(block, eta)


def _robust(problem: Problem, unit_estimates: Estimates, covariance: str) -> Estimates:
    design, likelihood, tally = problem.design, problem.likelihood, problem.tally
    # The root dates from before Newton's last step, which is enough to hide a leverage of 1.
    root = likelihood.covariance_root(design, unit_estimates.shifted_coef, unit_estimates.root)
    unit_estimates = replace(unit_estimates, root=root)
    scores = partial(_scores, likelihood.family, problem.predictor(unit_estimates))
    # Whatever their trials, the rows or clusters are all that the variance is estimated from.
    if covariance == CLUSTER or tally.weight != tally.rows or tally.grouped_rows:
        unit_estimates = replace(unit_estimates, df=design.n - unit_estimates.root.shape[1])
    sandwich = Sandwich(unit_estimates, scores, design.schema.intercept, design.threads)
    if covariance == CLUSTER:
        return sandwich.by_cluster(design, cluster_counts(design))
    return sandwich.by_row(design, covariance, design.n)
