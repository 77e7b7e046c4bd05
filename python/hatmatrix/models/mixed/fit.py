"""`mixed`, and what its result can tell from the rows."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Literal

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, prepare
from hatmatrix.errors import DataError, FormulaError, check_choice, check_fraction, warn
from hatmatrix.formulas.grammar import parse
from hatmatrix.formulas.syntax import brief
from hatmatrix.inference.estimates import unit_estimates_of
from hatmatrix.inference.satterthwaite import Satterthwaite
from hatmatrix.lazy import pd
from hatmatrix.models.description import aliasing_warning
from hatmatrix.models.fit import read_only
from hatmatrix.models.mixed.groups import Groups
from hatmatrix.models.mixed.model import RESIDUAL, MixedModel, correlations_of, in_given_order
from hatmatrix.models.mixed.optimum import Optimum, optimise
from hatmatrix.models.mixed.prediction import GroupPredictor, at_and_near
from hatmatrix.models.mixed.profile import profile_intervals
from hatmatrix.models.mixed.reduction import reduce_rows
from hatmatrix.models.model import Deferred
from hatmatrix.models.wald import WaldFit
from hatmatrix.printing import inert

# The analyses of any `Fit` or `WaldFit` that rest on the hat matrix of least squares.
_FOR_INDEPENDENT_ROWS = (
    "collinearity",
    "dfbetas",
    "hat",
    "influence",
    "influence_curve",
    "normality",
    "outlier_test",
)


def mixed(
    formula: str,
    data: Data,
    /,
    *,
    method: Literal["reml", "ml"] = "reml",
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> MixedFit:
    """Fit a linear model in which some effects differ at random from group to group.

    Parameters
    ----------
    formula : str
        With at least one random term, in lme4's notation: ``(1 | g)``, ``(1 | a/b)``,
        ``(x | g)``, ``(0 + x | g)`` or ``(x || g)``.
    data
        A table, a dict, a path or glob, or a lazy or Dask frame.
    method : {"reml", "ml"}
        Restricted or plain maximum likelihood. The second gives variances that are too small.
    weights : str or array, optional
        Inversely proportional to each row's residual variance. Zero equals deleting the row.
    offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> fit = hm.mixed("Reaction ~ Days + (Days | Subject)", hm.datasets.load("sleepstudy"))
    >>> fit.table()[["estimate", "se", "df"]].round(2)
               estimate    se    df
    Intercept    251.41  6.82  17.0
    Days          10.47  1.55  17.0
    """
    check_choice("method", method, ("reml", "ml"))
    if not isinstance(formula, str):
        raise DataError("mixed takes a formula and its data, as in ('y ~ x + (1 | g)', data)")
    if not parse(formula, random=True).bars:
        raise FormulaError(
            f"{brief(formula)!r} has no random term; add one such as (1 | g), or use hm.ols"
        )
    with prepare(
        formula,
        data,
        weights=weights,
        offset=offset,
        missing=missing,
        threads=threads,
        progress=progress,
        random=True,
    ) as design:
        design.schema.check_one_response("mixed")
        fit = fit_mixed(design, reml=method == "reml")
    if aliasing := aliasing_warning(fit):
        warn(aliasing)
    return fit


def fit_mixed(design: Design, *, reml: bool) -> MixedFit:
    """The fit of a design whose schema has bars."""
    schema, groups = design.schema, Groups.of(design)
    reduced = reduce_rows(
        groups.design(design),
        groups.terms,
        fixed=schema.width,
        intercept=schema.intercept,
        threads=design.threads,
    )
    return MixedFit.of(design, groups, optimise(reduced, reml=reml))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedFit(WaldFit, MixedModel):
    """A linear mixed model with its rows. `hm.mixed` makes one.

    Its `fitted` values and `residuals` allow for the predicted effects of the groups.
    """

    made_by = "hm.mixed"
    has_leverages = False

    optimum: Optimum

    @classmethod
    def of(cls, design: Design, groups: Groups, best: Optimum) -> MixedFit:
        """The fit at an optimum. The design has the fixed columns alone."""
        solution, triangle = best.solution, best.reduced.triangle
        unit = unit_estimates_of(solution, triangle, design.schema.names, design.n - solution.rank)
        satterthwaite = Satterthwaite(unit.root, best.sensitivities)
        return cls(
            design=design,
            unit_estimates=unit,
            estimates=replace(unit, root=unit.root * best.sigma, satterthwaite=satterthwaite),
            covariance="classical",
            optimum=best,
            method="reml" if best.reml else "ml",
            deviance=best.deviance,
            sigma=best.sigma,
            combinations=groups.combinations,
            covariances=tuple(best.covariances),
            covariance_ranks=tuple(best.ranks),
            modes=tuple(best.modes),
            mode_errors=Deferred(partial(_mode_errors, best)),
            ml_deviance=Deferred(partial(_ml_deviance, best)),
            for_intervals=Deferred(partial(at_and_near, best)),
        )

    @cached_property
    def fitted_values(self) -> Floats:
        return read_only(self.predict())

    @cached_property
    def residual_values(self) -> Floats:
        predictor = GroupPredictor(self.predictor, self.groups, self.modes)
        return read_only(self.groups.design(self.design).collect(predictor.residuals))

    def check_takes(self, function: str) -> None:
        if function in _FOR_INDEPENDENT_ROWS:
            raise DataError(
                f"{function} is for independent rows, not for a mixed fit; give it a fit from "
                "hm.ols that has the groups as fixed factors"
            )

    def variance_intervals(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each standard deviation and correlation, with its interval from the profile likelihood.

        It uses the ML likelihood, even for a REML fit. Square a standard deviation's limits to get
        those of its variance.

        Examples
        --------
        >>> fit = hm.mixed("Reaction ~ Days + (1 | Subject)", hm.datasets.load("sleepstudy"))
        >>> fit.variance_intervals().loc["Subject", "sd(Intercept)"].round(1).to_dict()
        {'estimate': 37.1, 'lower': 26.0, 'upper': 52.9}
        """
        limits = profile_intervals(self.optimum.reduced, check_fraction("level", level))
        labels, estimates = [], []
        for term, covariance in zip(self.groups.terms, self.covariances, strict=True):
            names, correlations = self.groups.effect_names(term), correlations_of(covariance)
            for i, name in enumerate(names):
                labels.append((term.grouping, f"sd({name})"))
                estimates.append(math.sqrt(covariance[i, i]))
            for i, j in combinations(range(len(names)), 2):
                labels.append((term.grouping, f"corr({names[i]}, {names[j]})"))
                estimates.append(correlations[i, j])
        index = in_given_order([*labels, (RESIDUAL, "sd")], ["group", "quantity"])
        table = {"estimate": [*estimates, self.sigma], "lower": limits[:, 0], "upper": limits[:, 1]}
        return inert(pd.DataFrame(table, index))


def _mode_errors(best: Optimum) -> tuple[Floats, ...]:
    return tuple(np.sqrt(np.diagonal(each, axis1=1, axis2=2)) for each in best.mode_covariances)


def _ml_deviance(best: Optimum) -> float:
    return (optimise(best.reduced, reml=False) if best.reml else best).deviance
