"""Regression on a few linear combinations of the columns: what PCR and PLS share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_count, check_fraction
from hatmatrix.inference.estimates import row_norms
from hatmatrix.labels import index_of
from hatmatrix.models.biased.fit import BiasedFit, standardised_times
from hatmatrix.models.biased.outliers import Reference, Subspace, held_out_distances
from hatmatrix.models.biased.sample import Sample, column_lengths
from hatmatrix.models.biased.validation import Resampling, Split, Validation, share
from hatmatrix.models.folds import FOLD
from hatmatrix.models.new_rows import NewRows

if TYPE_CHECKING:
    import pandas as pd

# Enough that each refit is much like the whole fit, whatever `folds` is.
_FOLDS_FOR_LIMITS = 20


class Components(NamedTuple):
    """A column for each. T = Z basis is orthonormal, and the scores that users see are T mixing."""

    basis: Floats
    x_effects: Floats  # Z'T
    y_effects: Floats  # Y'T
    mixing: Floats  # upper triangular

    @property
    def number(self) -> int:
        return len(self.mixing)

    def take(self, chosen: slice | Any) -> Components:
        basis, x_effects, y_effects, mixing = (part[:, chosen] for part in self)
        return Components(basis, x_effects, y_effects, mixing[chosen])

    @property
    def slopes(self) -> Floats:
        return self.basis @ self.y_effects.T

    def loadings(self, effects: Floats) -> Floats:
        return np.asarray(np.linalg.solve(self.mixing, effects.T).T, float)


# From other rows: the same components as a fit uses, and its slopes.
Refit = Callable[[Sample], tuple[Components, Floats]]


def _fold_coefficients(refit: Refit, split: Split) -> Floats:
    return split.training.scaling.coefficients(refit(split.training)[1])


def _jackknife_df(roots: Floats) -> Floats:
    """By coefficient and response: one less than the folds, or fewer if a few of them dominate.

    Satterthwaite's count of the folds that matter is 1 where one has all the variance, which gives
    one df. The count is only a third of the folds where they are alike, so it is doubled.
    """
    shares = share(roots, np.abs(roots).max(axis=2, keepdims=True)) ** 2
    that_matter = shares.sum(axis=2) ** 2 / np.square(shares).sum(axis=2)
    return np.asarray(np.fmin(2 * that_matter - 1, roots.shape[2] - 1).T)


def _fold_subspace(refit: Refit, split: Split) -> Subspace:
    components = refit(split.training)[0]
    return Subspace(split.training.scaling, components.basis, components.x_effects)


@dataclass(frozen=True, eq=False, repr=False)
class ComponentFit(BiasedFit):
    """Tables have a column for each component used, numbered from 1."""

    _resampling: Resampling
    _chosen_by: Validation | None

    @property
    @abstractmethod
    def _used(self) -> Components: ...

    @abstractmethod
    def _leading(self, count: int | None) -> Components:
        """The first so many, or all that are at hand. There may be fewer than asked for."""

    @property
    @abstractmethod
    def _refit(self) -> Refit: ...

    @abstractmethod
    def _validate(self) -> Validation: ...

    @property
    def _labels(self) -> pd.Index[int]:
        import pandas as pd

        return pd.RangeIndex(1, self._used.number + 1, name="component")

    @cached_property
    def _validation(self) -> Validation:
        return self._chosen_by or self._validate()

    @property
    def cv(self) -> pd.DataFrame:
        """By number of components: the held-out `mse` of the responses, its `se`, `rmse`, `q2`.

        `q2` is 1 - PRESS / TSS, with the total sum of squares that `r2` has.
        """
        return self._validation.table(float(np.square(self.scaling.y_lengths).mean()))

    def _table(self, values: Floats, index: Any) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(
            values, index_of(index) if isinstance(index, tuple) else index, self._labels, copy=True
        )

    @property
    def x_loadings(self) -> pd.DataFrame:
        """The coefficients of the standardised columns on the scores."""
        return self._table(self._used.loadings(self._used.x_effects), self.design.schema.columns)

    @property
    def y_loadings(self) -> pd.DataFrame:
        """The coefficients of the responses on the scores."""
        return self._table(self._used.loadings(self._used.y_effects), self.design.schema.responses)

    def _times(self, rows: NewRows, right: Floats) -> Floats:
        return rows.each(partial(standardised_times, self.scaling, right, self.design.threads))

    @property
    def rotation(self) -> Floats:
        """What the standardised columns are multiplied by to give the scores."""
        return self._used.basis @ self._used.mixing

    def transform(self, new: object = None, *, offset: object = None) -> pd.DataFrame:
        """The scores of any rows."""
        rows = NewRows(self.design, new, offset)
        return self._table(self._times(rows, self.rotation), rows.index)

    @property
    def x_scores(self) -> pd.DataFrame:
        """The scores of the rows used."""
        return self.transform()

    @property
    def explained(self) -> pd.DataFrame:
        """By component: its share of the variance of `x` and of `y`, and the running totals."""
        import pandas as pd

        x = (column_lengths(self._used.x_effects) / self.scaling.size) ** 2
        y = (
            share(
                column_lengths(self._used.y_effects),
                column_lengths(self.scaling.y_lengths[:, None]),
            )
            ** 2
        )
        columns = {"x": x, "y": y, "x_total": x.cumsum(), "y_total": y.cumsum()}
        return pd.DataFrame(columns, self._labels)

    def trace(self) -> pd.DataFrame:
        """The coefficients with each number of leading components, from 0."""
        import pandas as pd

        every, tables = self._leading(None), []
        index = pd.RangeIndex(every.number + 1, name="components")
        for response, effects in enumerate(every.y_effects):
            slopes = np.pad(np.cumsum(every.basis * effects, axis=1), ((0, 0), (1, 0)))
            tables.append(
                pd.DataFrame(self.scaling.coefficients(slopes, response).T, index, self._names)
            )
        return self._stacked(tables)

    def _why_no_more(self, count: int) -> str:
        return self.scaling.rank_reason(count)

    def _first(self, components: int) -> Components:
        leading = self._leading(check_count("components", components, 0))
        if leading.number < components:
            raise DataError(
                f"components={components} is more than the {leading.number} that this fit has: "
                + self._why_no_more(leading.number)
            )
        return leading

    def predict(
        self, new: object = None, *, components: int | None = None, offset: object = None
    ) -> Any:
        """A value for each row and each response, from the fit or its leading `components`."""
        slopes = self.slopes if components is None else self._first(components).slopes
        return self._squeezed(self._predict(NewRows(self.design, new, offset), slopes))

    @cached_property
    def _jackknife(self) -> Floats:
        """For each response, a root of the coefficients' covariance, a column for each fold."""
        with self.design.unchanged():
            each = np.array(self._resampling.map(partial(_fold_coefficients, self._refit)))
            estimable = self._estimable
        roots: Floats = (each - each.mean(axis=0)).T * math.sqrt(1 - 1 / len(each))
        if self._chosen_by is not None:
            roots = np.concatenate([roots, self._spread_of_choice(self._chosen_by)], axis=2)
        roots[:, ~estimable] = np.nan
        return roots

    def _spread_of_choice(self, validation: Validation) -> Floats:
        """More columns of those roots: another sample might have led to another count."""
        chances = validation.chances(self._resampling.seed)
        counts = np.flatnonzero(chances)
        every, coef = self._leading(int(counts[-1])), self.scaling.coefficients(self.slopes)
        gaps = [self.scaling.coefficients(every.take(slice(c)).slopes) - coef for c in counts]
        return np.asarray(np.transpose(gaps) * np.sqrt(chances[counts]))

    @property
    def _se(self) -> Floats:
        return np.column_stack([row_norms(root) for root in self._jackknife])

    @property
    def se(self) -> Any:
        """How much the coefficients vary about their own mean, by the jackknife over the folds.

        If cross-validation chose the number of components, this includes how that might vary.
        """
        return self._by_response(self._se, self._names, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The jackknife covariance of the coefficients."""
        import pandas as pd

        names = self._names
        return self._stacked([pd.DataFrame(r @ r.T, names, names) for r in self._jackknife])

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, its jackknife `se` and interval, and `bias` and `mse` as in ridge's table.

        The interval is for the mean of the estimate over samples, which differs from the true
        coefficient by the bias. So there are no p-values.
        """
        from scipy.special import stdtrit

        alpha, se = 1 - check_fraction("level", level), self._se
        df = _jackknife_df(self._jackknife[:, :, : self._resampling.folds.count])
        coef, margin = self.scaling.coefficients(self.slopes), stdtrit(df, 1 - alpha / 2) * se
        return self._error_table(se, {"df": df, "lower": coef - margin, "upper": coef + margin})

    @property
    def _subspace(self) -> Subspace:
        return Subspace(self.scaling, self._used.basis, self._used.x_effects)

    @cached_property
    def _reference_for_rows_used(self) -> Reference:
        distances = self.design.collect(self._subspace.distances)
        return Reference.of(distances, self.scaling, self._used.number, new=False)

    @cached_property
    def _reference_for_new_rows(self) -> Reference:
        """The components were drawn towards the rows used, so those are held out in turn."""
        resampling = replace(self._resampling, fold_count=_FOLDS_FOR_LIMITS)
        with self.design.unchanged():
            subspaces = resampling.map(partial(_fold_subspace, self._refit))
            folded = self.design.with_extra(FOLD, resampling.folds.codes)
            distances = folded.collect(partial(held_out_distances, subspaces))
        return Reference.of(distances, self.scaling, self._used.number, new=True)

    def outliers(
        self, new: object = None, *, level: float = 0.95, offset: object = None
    ) -> pd.DataFrame:
        """How far rows lie from those of the fit: `t2` within the components, and `q` off them.

        A share `level` of ordinary rows stay under `t2_limit`, as many under `q_limit`, and as many
        are not an `outlier`, which marks the furthest of those past either limit. The rows used,
        which are the default, have limits of their own, also when all are given as `new`.
        """
        import pandas as pd

        alpha, rows = 1 - check_fraction("level", level), NewRows(self.design, new, offset)
        distances = rows.each(self._subspace.distances)
        t2, q = distances.T
        as_many = np.count_nonzero(~np.isnan(t2)) == self.n
        if new is None or (as_many and self._reference_for_rows_used.is_of(distances)):
            reference = self._reference_for_rows_used
        else:
            reference = self._reference_for_new_rows
        t2_limit, q_limit = reference.limits(alpha)
        columns = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit}
        return pd.DataFrame(columns | {"outlier": reference.flags(t2, q, alpha)}, rows.index)
