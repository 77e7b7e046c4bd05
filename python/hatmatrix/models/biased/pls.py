"""Partial least squares: `pls` and its result.

Each component is the combination of the standardised columns that covaries most with the responses,
once the earlier ones are removed. The fit is least squares on the first few.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, check_choice, check_count, check_fraction, warn
from hatmatrix.inference.distributions import t_critical
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.biased.components import (
    ComponentFit,
    ComponentModel,
    component_fields,
    stopped_note,
)
from hatmatrix.models.biased.extraction import Components, Extraction, Extractor, nipals, undeflated
from hatmatrix.models.biased.refits import Refits
from hatmatrix.models.biased.sample import Convention, Sample, Scaling, column_lengths, is_wide
from hatmatrix.models.biased.validation import Resampling, Split, Validation
from hatmatrix.models.folds import RULES, FoldsGiven, Rule, carried
from hatmatrix.models.model import Deferred
from hatmatrix.report import Report

_FIRST_TRIED = 20


def _held_out(extract: Extractor, split: Split, count: int) -> tuple[Floats, Floats]:
    components = extract(split.training, count)
    return product(split.held_z, components.basis), components.y_effects.T


def _why_no_more(extract: object, scaling: Scaling, count: int) -> str:
    """Why an extraction that was asked for more ended at `count`."""
    if not scaling.y_lengths.any():
        return "the response does not vary"
    if count == scaling.rank_bound:
        return scaling.rank_reason(count)
    if extract is nipals:
        return "the regressors hold no more that covary with y"
    bound = "each response" if count == len(scaling.y_mean) else "each dimension of X'Y"
    return f"method='svd' gives only one for {bound}; method='nipals' has no such limit"


def _validated(resampling: Resampling, extract: Extractor, most: int | None) -> Validation:
    """Without a limit, twice as many are tried for as long as the best is among the last few."""
    possible, count = resampling.most_components, most or _FIRST_TRIED
    while True:
        validation = resampling.validate(partial(_held_out, extract), min(count, possible))
        if most or count >= possible or validation.choose("cv") < 0.9 * count:
            return validation
        count *= 2


def pls(
    x: Regressors,
    y: Data,
    /,
    *,
    components: int | Rule = "cv",
    max_components: int | None = None,
    method: Literal["nipals", "svd"] = "nipals",
    scale: bool = True,
    folds: FoldsGiven = 10,
    groups: PerRow | None = None,
    seed: int = 0,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> PlsFit:
    """Regress one or several responses on the combinations of columns that covary most with them.

    Parameters
    ----------
    x, y
        A formula and its data, or X and Y, as in `ols`.
    components : int, "cv" or "one-se"
        How many; or the number with the least cross-validated error; or the fewest within a
        standard error of that. Each fold is centred and scaled on its own.
    max_components : int, optional
        The most that cross-validation tries. The default is 20, and more while the error falls.
    method : {"nipals", "svd"}
        "svd" takes all the weights from X'Y without deflating, so at most one for each response.
    scale : bool
        Whether the regressors are divided by their standard deviations. Responses never are.
    folds : int, "loo", str, array or splitter
        How many; or a column, or a label for each row; or a scikit-learn splitter like ``KFold``.
    groups : str or array, optional
        Rows of one group stay in one fold.
    seed : int
        For dealing the rows into folds.
    intercept, weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.pls("y ~ .", hm.datasets.load("cement"), components=2).coef.round(3).tolist()
    [85.402, 1.272, 0.282, -0.132, -0.383]
    """
    if isinstance(components, str):
        check_choice("components", components, RULES)
    else:
        check_count("components", components)
    most = None if max_components is None else check_count("max_components", max_components)
    check_choice("method", method, ("nipals", "svd"))
    folds, extras = carried(folds, groups, seed)
    with prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras=extras,
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        convention, extract = Convention(scale, 1), nipals if method == "nipals" else undeflated
        resampling = Resampling(design, convention, folds, seed, progress)
        validation, notes = None, []
        if isinstance(components, str) and design.schema.width and design.n > 1:
            validation = replace(_validated(resampling, extract, most), rule=components)
        passes = None if isinstance(components, str) else max(components, most or 0)
        sample = Sample.checked(design, convention, "pls", passes)
        if validation is None:
            wanted = tried = int(components)
        else:
            wanted, tried = validation.choose(str(components)), validation.most_components
            possible = resampling.most_components
            if extract is undeflated:
                possible = min(possible, len(design.schema.responses))
            more_exist = tried == most and tried < min(possible, sample.scaling.rank_bound)
            notes = validation.notes(more_exist)
        found = extract(sample, max(tried, most or 0))
        if found.number < wanted and not sample.triangular and not is_wide(design):
            # Only a triangle shows that the columns are independent, which lets NIPALS go further.
            sample = Sample.of(design, convention)
            found = extract(sample, max(tried, most or 0))
    count = min(wanted, found.number)
    scaling, shares = sample.scaling, np.ones(count)
    if count < wanted:
        notes.append(stopped_note(count, _why_no_more(extract, scaling, count)))
        warn(notes[-1])
    slopes = found.slopes(shares)
    refits = Refits(resampling, scaling, slopes, shares, validation, found.first, extract)
    validate = partial(_validated, resampling, extract, max(found.number, 1))
    return PlsFit(
        **component_fields(refits, found.rss_with(count), validate),
        extracted=Deferred.known(found),
        cross_validated=validation is not None,
        notes=tuple(notes),
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlsModel(ComponentModel):
    """A partial least squares regression without its rows."""

    title: ClassVar[str] = "Partial least squares"

    extracted: Deferred[Extraction]  # type: ignore[assignment]
    cross_validated: bool  # whether that chose the number of components

    @property
    def x_weights(self) -> pd.DataFrame:
        """Of unit length, with the largest entry positive. They apply to the deflated columns."""
        weights = self.extracted.value.x_weights[:, : len(self.shares)]
        return self._by_component(weights, self.schema.columns)

    @property
    def y_weights(self) -> pd.DataFrame:
        """Of unit length."""
        weights = self.extracted.value.y_weights[:, : len(self.shares)]
        return self._by_component(weights, self.schema.responses)

    @property
    def eigenvalues(self) -> pd.Series[float]:
        """By component: the eigenvalue of Z'YY'Z whose eigenvector is its `x_weights`.

        Z is the standardised columns and Y the centred responses, both deflated under "nipals". It
        is the squared product of the two scores, and need not fall from one component to the next.
        """
        weights, used = self.y_weights, self._used
        products = np.sum(used.y_effects @ used.mixing * weights.to_numpy(), axis=0)
        return pd.Series(products**2, weights.columns, name="eigenvalue")

    @property
    def vip(self) -> pd.Series[float]:
        """Each column's importance in the projection. The squares average 1."""
        explained = column_lengths(self._used.y_effects)
        squares = self.x_weights.to_numpy() ** 2 @ (explained / math.hypot(*explained)) ** 2
        values = np.sqrt(np.count_nonzero(self.column_factors) * squares)
        return pd.Series(values, index_of(self.schema.columns), name="vip")

    def _refuse(self, interval: str | None) -> None:
        check_choice("interval", interval, (None, "prediction"))
        if interval and self.weighted:
            raise DataError("prediction intervals for pls need a fit without weights")

    def _intervals(
        self, rows: NewRows | Design, values: Floats, used: Components, level: float
    ) -> pd.DataFrame:
        held_out, intercept = self.held_out.value, self.schema.intercept
        errors = held_out.mse_by_response[min(used.number, len(held_out.se) - 1)]
        if self.cross_validated:
            errors = np.maximum(errors, held_out.mse_of_choice)
        leverage = intercept / self.n + np.square(self._times(rows, used.basis)).sum(axis=1)
        parameters, tables = used.number + intercept, []
        inflation = (1 + leverage) / (1 + parameters / self.n)
        critical = t_critical(1 - check_fraction("level", level), self.n - parameters)
        for estimate, mse in zip(np.atleast_2d(values.T), errors, strict=True):
            se = np.sqrt(mse * inflation)
            ends = {"lower": estimate - critical * se, "upper": estimate + critical * se}
            tables.append(pd.DataFrame({"estimate": estimate, "se": se, **ends}, rows.index))
        return self._stacked(tables)

    def _report(self) -> Report:
        facts: dict[str, object] = {"components": self.components}
        if self.cross_validated:
            facts["cross-validated rmse"] = math.sqrt(self.held_out.value.mse[len(self.shares)])
        return self._summarised(facts, self._coef_table(), self.explained)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PlsFit(ComponentFit, PlsModel):
    """A partial least squares regression. `hm.pls` makes one."""

    def _why_no_more(self, count: int) -> str:
        refits = self._refits
        sample = Sample.of(self.design, refits.resampling.convention)
        if refits.extract(sample, count + 1).number > count:
            return "fit again with a larger max_components"
        return _why_no_more(refits.extract, refits.scaling, count)

    @property
    def y_scores(self) -> pd.DataFrame:
        """The deflated responses of the rows used, times their weights."""
        used, weights = self._used, self.y_weights.to_numpy()
        with self.design as design:
            scores = (design.collect(Block.net_responses) - self._refits.scaling.y_mean) @ weights
            if self._refits.extract is nipals:
                scores -= self._times(design, used.basis @ np.triu(used.y_effects.T @ weights, 1))
        return self._by_component(scores, design.index)
