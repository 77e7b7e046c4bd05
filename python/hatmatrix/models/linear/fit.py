"""The result of least squares on one response."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.errors import DataError
from hatmatrix.inference.absorbed_errors import AbsorbedSandwich
from hatmatrix.inference.clusters import cluster_counts
from hatmatrix.inference.covariance import CLUSTER, Sandwich
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.prediction import Predictor
from hatmatrix.inference.restriction import restrict
from hatmatrix.models.linear.model import LinearModel
from hatmatrix.models.logarithms import Logarithm
from hatmatrix.models.model import Deferred
from hatmatrix.models.recipe import after_restriction
from hatmatrix.models.smearing import Smearing, Summary
from hatmatrix.models.wald import WaldFit

# A restriction that moves the fitted values by less than this share of them already held.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearFit(WaldFit, LinearModel):
    """A linear model fitted by least squares. `hm.ols` makes one."""

    made_by = "hm.ols"

    def __post_init__(self) -> None:
        super().__post_init__()
        if Logarithm.of_response(self):
            vars(self)["smearing"] = Deferred(partial(_smearing, self.design, self.predictor))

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
        triangle = design.triangle()
        df = design.n - unit_estimates.root.shape[1] - triangle.absorbed
        untestable = ""
        if df == 0:
            untestable = "There are as many coefficients as rows, so nothing can be tested."
        elif exact:
            untestable = (
                "The fit is exact, so its residuals are rounding and nothing can be tested."
            )
        if (df, untestable) != (unit_estimates.df, unit_estimates.untestable):
            unit_estimates = replace(unit_estimates, df=df, untestable=untestable)
        sigma = residual_norm / math.sqrt(df) if df else math.nan
        if covariance == "classical" or untestable:
            estimates = unit_estimates.for_sigma(sigma)
        else:
            estimates = _robust(design, unit_estimates, covariance, sigma)
        # Below its first row, the triangle is that of the centred columns.
        explained = (
            triangle.r[:, :-1].dot(unit_estimates.shifted_coef).tolist()[triangle.intercept :]
        )
        return cls(
            design=design,
            unit_estimates=unit_estimates,
            estimates=estimates,
            covariance=covariance,
            notes=notes,
            residual_norm=residual_norm,
            explained_norm=math.hypot(*explained),
            total_norm=triangle.total_norm,
            log_weight=triangle.log_weight,
            exact=exact,
        )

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
        exact = self.exact and distance <= _ROUNDING * self.total_norm
        norm = math.hypot(self.residual_norm, distance)
        fit = self.of(self.design, unit_estimates, self.covariance, self.notes, norm, exact)
        return replace(fit, recipe=after_restriction(self.recipe))


def _smearing(design: Design, predictor: Predictor) -> Smearing | None:
    """None if the rows are gone or changed, which must not keep a fit from being saved."""
    try:
        return Smearing.of_summary(design.reduce(partial(_summary, predictor), Summary.merged))
    except DataError:
        return None


def _summary(predictor: Predictor, block: Block) -> Summary:
    return Summary.of(predictor.residuals(block) * np.sqrt(block.row_weights())).condensed()


def _robust(design: Design, unit_estimates: Estimates, covariance: str, sigma: float) -> Estimates:
    intercept, threads = design.schema.intercept, design.threads
    scores = partial(_scores, Predictor(unit_estimates, intercept, threads))
    kind: Callable[..., Sandwich] = Sandwich
    if isinstance(design, AbsorbedDesign):
        kind = partial(AbsorbedSandwich, absorption=design.absorption, n=design.n)
    sandwich = kind(unit_estimates, scores, intercept, threads, sigma)
    if covariance == CLUSTER:
        return sandwich.by_cluster(design, cluster_counts(design), design.n)
    return sandwich.by_row(design, covariance, design.n)


def _scores(predictor: Predictor, block: Block) -> tuple[Floats, Floats | None]:
    errors = predictor.residuals(block)
    return errors if block.weights is None else errors * block.weights, block.weights
