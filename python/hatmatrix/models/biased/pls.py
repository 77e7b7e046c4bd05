"""Partial least squares: `pls` and its result."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_count, check_fraction, warn
from hatmatrix.inference.distributions import t_critical
from hatmatrix.labels import index_of
from hatmatrix.models.biased.components import ComponentFit, Components, Refit
from hatmatrix.models.biased.extraction import Extraction, Extractor, nipals, undeflated
from hatmatrix.models.biased.sample import Convention, Sample, Scaling, column_lengths, is_wide
from hatmatrix.models.biased.validation import Resampling, Split, Validation
from hatmatrix.models.folds import GROUPS, RULES, FoldCount, Rule, check_folds
from hatmatrix.models.new_rows import NewRows
from hatmatrix.report import Report

if TYPE_CHECKING:
    import pandas as pd

_FIRST_TRIED = 20


def _held_out(extract: Extractor, split: Split, count: int) -> tuple[Floats, Floats]:
    components = extract(split.training, count).components
    return product(split.held_z, components.basis), components.y_effects.T


def _refitted(extract: Extractor, count: int, sample: Sample) -> tuple[Components, Floats]:
    components = extract(sample, count).components
    return components, components.slopes


def _why_no_more(extract: Extractor, scaling: Scaling, count: int) -> str:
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
    folds: FoldCount = 10,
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
    folds : int or "loo"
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
    check_folds(folds, seed)
    design = prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras={GROUPS: groups},
        missing=missing,
        threads=threads,
        progress=progress,
    )
    convention, extract = Convention(scale, 1), nipals if method == "nipals" else undeflated
    resampling = Resampling(design, convention, folds, seed, groups is not None, progress)
    validation, notes = None, []
    with design.unchanged():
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
            notes = validation.notes(str(components), wanted, more_exist)
        found = extract(sample, max(tried, most or 0))
        if found.components.number < wanted and not sample.triangular and not is_wide(design):
            # Only a triangle shows that the columns are independent, which lets NIPALS go further.
            sample = Sample.of(design, convention)
            found = extract(sample, max(tried, most or 0))
    count = min(wanted, found.components.number)
    if count < wanted:
        reason = _why_no_more(extract, sample.scaling, count)
        notes.append(f"Stopped at {count} component{'s' * (count != 1)}: {reason}.")
        warn(notes[-1])
    slopes = found.components.take(slice(count)).slopes
    shared = (design, convention, sample.scaling, slopes, found.rss_with(count), tuple(notes))
    return PlsFit(*shared, resampling, validation, count, found, extract)


@dataclass(frozen=True, eq=False, repr=False)
class PlsFit(ComponentFit):
    """A partial least squares regression. `hm.pls` makes one.

    Attributes
    ----------
    components : int
        How many are used.
    """

    components: int
    _found: Extraction
    _extract: Extractor

    def _leading(self, count: int | None) -> Components:
        return self._found.components.take(slice(count))

    @property
    def _used(self) -> Components:
        return self._leading(self.components)

    @property
    def _refit(self) -> Refit:
        return partial(_refitted, self._extract, self.components)

    def _why_no_more(self, count: int) -> str:
        if self._extract(self._sample(), count + 1).components.number > count:
            return "fit again with a larger max_components"
        return _why_no_more(self._extract, self.scaling, count)

    def _validate(self) -> Validation:
        return _validated(self._resampling, self._extract, max(self._found.components.number, 1))

    @property
    def x_weights(self) -> pd.DataFrame:
        """Of unit length, with the largest entry positive. They apply to the deflated columns."""
        return self._table(self._found.x_weights[:, : self.components], self.design.schema.columns)

    @property
    def y_weights(self) -> pd.DataFrame:
        """Of unit length."""
        return self._table(
            self._found.y_weights[:, : self.components], self.design.schema.responses
        )

    @property
    def y_scores(self) -> pd.DataFrame:
        """The deflated responses of the rows used, times their weights."""
        used, weights = self._used, self._found.y_weights[:, : self.components]
        scores = (self.design.collect(Block.net_responses) - self.scaling.y_mean) @ weights
        if self._extract is nipals:
            earlier = used.basis @ np.triu(used.y_effects.T @ weights, 1)
            scores -= self._times(NewRows(self.design, None), earlier)
        return self._table(scores, self.design.index)

    @property
    def vip(self) -> pd.Series[float]:
        """Each column's importance in the projection. The squares average 1."""
        import pandas as pd

        explained, weights = column_lengths(self._used.y_effects), self._found.x_weights
        shares = (explained / math.hypot(*explained)) ** 2
        values = np.sqrt(
            np.count_nonzero(self.scaling.factor) * (weights[:, : self.components] ** 2 @ shares)
        )
        return pd.Series(values, index_of(self.design.schema.columns), name="vip")

    def predict(
        self,
        new: object = None,
        *,
        components: int | None = None,
        interval: Literal["prediction"] | None = None,
        level: float = 0.95,
        offset: object = None,
    ) -> Any:
        """A value for each row given and each response, from the fit or its leading `components`.

        With ``interval="prediction"`` it is a table. The intervals are approximate: their width is
        the cross-validated error, made wider for rows of high leverage.
        """
        check_choice("interval", interval, (None, "prediction"))
        if interval is None:
            return super().predict(new, components=components, offset=offset)
        import pandas as pd

        if self.design.weighted:
            raise DataError("prediction intervals for pls need a fit without weights")
        used, rows = (
            self._used if components is None else self._first(components),
            NewRows(self.design, new, offset),
        )
        validation, parameters = self._validation, used.number + self.scaling.intercept
        errors = validation.by_response[min(used.number, validation.most_components)]
        if self._chosen_by is not None:
            errors = np.maximum(errors, validation.of_choice)
        leverage = self.scaling.intercept / self.n + np.square(self._times(rows, used.basis)).sum(
            axis=1
        )
        inflation = (1 + leverage) / (1 + parameters / self.n)
        critical = t_critical(1 - check_fraction("level", level), self.n - parameters)
        tables = []
        for values, mse in zip(self._predict(rows, used.slopes).T, errors, strict=True):
            se = np.sqrt(mse * inflation)
            ends = {"lower": values - critical * se, "upper": values + critical * se}
            tables.append(pd.DataFrame({"estimate": values, "se": se, **ends}, rows.index))
        return self._stacked(tables)

    def _report(self) -> Report:
        facts: dict[str, object] = {"components": self.components}
        if self._chosen_by is not None:
            facts["cross-validated rmse"] = math.sqrt(self._chosen_by.mse[self.components])
        return self._lay_out("Partial least squares", facts, self._coef_table(), self.explained)
