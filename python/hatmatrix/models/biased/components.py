"""Regression on a few linear combinations of the columns: the results that PCR and PLS share."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np

from hatmatrix.algebra.rows import multiply
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.new_responses import holds_responses, new_responses
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, check_count, check_fraction
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd, special
from hatmatrix.models.biased.classes import has_classes, indicators
from hatmatrix.models.biased.extraction import Components
from hatmatrix.models.biased.intervals import interval_tables
from hatmatrix.models.biased.model import BiasedModel, CoefficientErrors, shared_fields
from hatmatrix.models.biased.outliers import Reference, Subspace, y_distances
from hatmatrix.models.biased.refits import Refits
from hatmatrix.models.biased.sample import column_lengths, length, share
from hatmatrix.models.biased.validation import HeldOutErrors, Validation
from hatmatrix.models.fit import Fit
from hatmatrix.models.model import Deferred, Unseen
from hatmatrix.report import Report, Section


def stopped_note(count: int, reason: str) -> str:
    return f"Stopped at {count} {'component' if count == 1 else 'components'}: {reason}."


def _held_out_errors(
    choice: Validation | None, validate: Callable[[], Validation]
) -> HeldOutErrors:
    return (choice or validate()).errors


def component_fields(
    refits: Refits, rss: Floats, validate: Callable[[], Validation]
) -> dict[str, Any]:
    """The fields of every fit on components. `validate` is for one whose count was given."""
    scaling = refits.scaling
    return shared_fields(refits.resampling.design, scaling, refits.slopes, rss) | {
        "column_factors": scaling.factor,
        "x_length": scaling.size,
        "variance_divisor": scaling.divisor,
        "shares": refits.shares,
        "cross_validated": refits.choice is not None,
        "held_out": Deferred(partial(_held_out_errors, refits.choice, validate)),
        "errors": Deferred(refits.errors),
        "limits_for_rows_used": Deferred(partial(refits.reference, new=False)),
        "limits_for_new_rows": Deferred(partial(refits.reference, new=True)),
        "_refits": refits,
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComponentModel(BiasedModel):
    """Tables have a column for each component used, numbered from 1."""

    column_factors: Floats  # what standardises each centred column; 0 for a constant one
    x_length: float  # the root of the sum of squares of all the standardised columns
    variance_divisor: float  # what turns a weighted sum of squares into a variance
    extracted: Deferred[Components]  # the leading components, at least up to the last one used
    shares: Floats  # how much of each is used, up to the last that is
    held_out: Deferred[HeldOutErrors]
    errors: Deferred[CoefficientErrors]
    limits_for_rows_used: Deferred[Reference]
    limits_for_new_rows: Deferred[Reference]
    cross_validated: bool = False  # whether that chose the number of components

    @property
    def components(self) -> float:
        """How many are used; a part of one counts as that part."""
        total = float(self.shares.sum())
        return int(total) if total.is_integer() else total

    @cached_property
    def _used(self) -> Components:
        return self.extracted.value.used(self.shares)

    @property
    def _y_factors(self) -> Floats:
        """What each response was multiplied by while the components were found."""
        return np.ones(len(self.response_lengths))

    @property
    def _y_effects(self) -> Floats:
        return self._used.y_effects * self._y_factors[:, np.newaxis]

    @property
    def cv(self) -> pd.DataFrame:
        """By number of components: the held-out `mse` of the responses, its `se`, `rmse`, `q2`.

        `q2` is 1 - PRESS / TSS, with the total sum of squares that `r2` has.
        """
        errors = self.held_out.value
        total = errors.pooled(np.square(self.response_lengths))
        q2 = 1 - share(errors.mse * errors.total_weight, total)
        columns = {"mse": errors.mse, "se": errors.se, "rmse": np.sqrt(errors.mse), "q2": q2}
        return pd.DataFrame(columns, pd.RangeIndex(len(q2), name="components"))

    def _by_component(self, values: Floats, index: Any) -> pd.DataFrame:
        labels = pd.Index(np.flatnonzero(self.shares) + 1, name="component")
        index = index_of(index) if isinstance(index, tuple) else index
        return pd.DataFrame(values, index, labels, copy=True)

    @property
    def x_loadings(self) -> pd.DataFrame:
        """The coefficients of the standardised columns on the scores."""
        return self._by_component(self._used.loadings(self._used.x_effects), self.schema.columns)

    @property
    def y_loadings(self) -> pd.DataFrame:
        """The coefficients of the responses on the scores."""
        return self._by_component(self._used.loadings(self._used.y_effects), self.schema.responses)

    @property
    def rotation(self) -> Floats:
        """What the standardised columns are multiplied by to give the scores."""
        return self._used.basis @ self._used.mixing

    def _times(self, rows: NewRows | Design, right: Floats) -> Floats:
        """The standardised rows, without their weights, times a matrix."""
        b, shift = right * self.column_factors[:, np.newaxis], self._x_mean
        times = partial(multiply, b=b, shift=shift, intercept=False, threads=self.threads)
        return rows.collect(times)

    def transform(
        self, new: object = None, *, offset: object = None, unseen: Unseen = "raise"
    ) -> pd.DataFrame:
        """The scores of any rows. The options are those of `predict`."""
        rows = self._rows(new, offset, unseen)
        return self._by_component(self._times(rows, self.rotation), rows.index)

    @property
    def explained(self) -> pd.DataFrame:
        """By component: its share of the variance of `x` and of `y`, and the running totals."""
        x = (column_lengths(self._used.x_effects) / self.x_length) ** 2
        whole = length(self.response_lengths * self._y_factors)
        y = share(column_lengths(self._y_effects), whole) ** 2
        values = np.array([x, y, x.cumsum(), y.cumsum()])
        return self._by_component(values, ["x", "y", "x_total", "y_total"]).T

    def _first(self, count: int) -> Components:
        """Exactly so many leading components."""
        if count > (kept := self.extracted.value.number):
            raise DataError(
                f"components={count} is more than the {kept} that this model keeps; fit it again"
            )
        return self.extracted.value.first(count)

    def predict(
        self,
        new: object = None,
        *,
        components: int | None = None,
        interval: str | None = None,
        level: float = 0.95,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """A value for each row given and each response, from the fit or its leading `components`.

        ``interval="prediction"`` gives a table. The intervals are approximate: their width is the
        cross-validated error, made wider for rows of high leverage. The other options are those of
        `LinearFit.predict`.
        """
        self._check_interval(interval)
        rows, predictor, used = self._rows(new, offset, unseen), self.predictor, None
        if components is not None:
            used = self._first(check_count("components", components, 0))
            slopes = used.slopes(np.ones(components)) * self.column_factors[:, np.newaxis]
            coef = self.estimates.shifted_coef.copy()
            coef[-len(slopes) :] = slopes[:, 0] if coef.ndim == 1 else slopes
            predictor = replace(predictor, estimates=replace(self.estimates, shifted_coef=coef))
        values = rows.collect(predictor.fitted)
        if interval is None:
            return values
        mse, used = self._error_of_prediction(components), used or self._used
        intercept = self.schema.intercept
        leverage = intercept / self.n + np.square(self._times(rows, used.basis)).sum(axis=1)
        parameters = used.number + intercept
        inflation = (1 + leverage) / (1 + parameters / self.n)
        tables = interval_tables(values, mse, inflation, self.n - parameters, level, rows.index)
        return self._stacked(tables)

    def _held_out_mse(self, components: int | None = None) -> Floats:
        """Of each response: with so many leading components, or with those of the fit."""
        by_count = self.held_out.value.mse_by_response
        count = len(self.shares) if components is None else components
        return np.asarray(by_count[min(count, len(by_count) - 1)])

    def _error_of_prediction(self, components: int | None) -> Floats:
        mse = self._held_out_mse(components)
        return np.maximum(mse, self.held_out.value.mse_of_choice) if self.cross_validated else mse

    def _report(self) -> Report:
        facts: dict[str, object] = {"components": self.components}
        sections: list[Section] = [self.explained, self._coef_section()]
        with suppress(DataError):  # there may be too few rows to cross-validate
            rmse = self._for_each_response(np.sqrt(self._held_out_mse()), "cross-validated rmse")
            if isinstance(rmse, float):
                facts["cross-validated rmse"] = rmse
            else:
                sections.insert(0, rmse.to_frame().assign(R2=self.r2))
        return self._summarised(facts, *sections)

    @property
    def se(self) -> Any:
        """How much the coefficients vary about their own mean, by the jackknife over the folds.

        If cross-validation chose the number of components, this includes how that might vary.
        """
        return self._by_coefficient(self.errors.value.se.copy(), "se")

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """`estimate`, its jackknife `se` and interval, and `bias` and `mse` as in ridge's table.

        The interval is for the mean of the estimate over samples, which differs from the true
        coefficient by the bias. So there are no p-values.
        """
        alpha, errors = 1 - check_fraction("level", level), self.errors.value
        assert errors.df is not None
        return self._error_table(errors, special.stdtrit(errors.df, 1 - alpha / 2) * errors.se)

    def outliers(
        self,
        new: object = None,
        y: object = None,
        *,
        level: float = 0.95,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """How far rows lie from those of the fit: `t2` within the components, and `q` off them.

        A share `level` of ordinary rows stay under `t2_limit`, as many under `q_limit`, and as many
        are not an `outlier`, which marks the furthest of those past either limit. The rows used,
        which are the default, have limits of their own, also when all are given as `new`.

        Rows that have the response, as a column or as `y`, also get `y_distance`, the size of the
        residual in standard errors. As many stay under `y_limit`; the others are a `y_outlier`.
        """
        if new is None and y is not None:
            raise DataError("y is for new rows; the rows used have their own")
        alpha, rows = 1 - check_fraction("level", level), self._rows(new, offset, unseen)
        scaling = self._x_mean, self.column_factors, self.variance_divisor
        subspace = Subspace(*scaling, self._used.basis, self._used.x_effects)
        distances = rows.collect(subspace.distances)
        t2, q = distances.T
        as_many = np.count_nonzero(~np.isnan(t2)) == self.n
        if new is None or (as_many and self.limits_for_rows_used.value.is_of(distances)):
            reference = self.limits_for_rows_used.value
        else:
            reference = self.limits_for_new_rows.value
        t2_limit, q_limit = reference.limits(alpha)
        columns: dict[str, Any] = {"t2": t2, "q": q, "t2_limit": t2_limit, "q_limit": q_limit}
        columns["outlier"] = reference.flags(t2, q, alpha)
        if reference.y is None and y is not None:
            raise DataError("this model was saved without a limit for residuals; fit it again")
        if reference.y and (residuals := self._residuals_of(rows, new, y)) is not None:
            far = y_distances(residuals, t2, reference.y.units, reference.law)
            limit = reference.y.limit(alpha) * (self._flattery() if reference.law.new else 1)
            columns |= {"y_distance": far, "y_limit": limit, "y_outlier": far > limit}
        return pd.DataFrame(columns, rows.index)

    def _flattery(self) -> float:
        """How much larger new rows' errors are than held-out ones that helped choose the count."""
        if not self.cross_validated:
            return 1
        ratios = share(self._error_of_prediction(None), self._held_out_mse())
        return float(np.sqrt(np.nan_to_num(ratios, nan=1).mean()))

    def _residuals_of(self, rows: NewRows | Design, new: object, y: object) -> Floats | None:
        """A column for each response, with NaN for incomplete rows; None if the rows have none."""
        if isinstance(rows, Design):
            return np.column_stack([rows.collect(self.predictor.residuals)])
        if y is None and not holds_responses(self.schema, new):
            return None
        observed = new_responses(self.schema, new, y, len(rows))
        if has_classes(self.schema):
            observed = indicators(observed, len(self.schema.responses))
        return observed - np.column_stack([rows.collect(self.predictor.fitted)])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ComponentFit(Fit, ComponentModel):
    made_by: ClassVar[str] = "hm.pls or hm.pcr"

    _refits: Refits

    @property
    def x_scores(self) -> pd.DataFrame:
        """The scores of the rows used."""
        return self.transform()

    @property
    def cov(self) -> pd.DataFrame:
        """The jackknife covariance of the coefficients."""
        names, unknown = index_of(self.estimates.names), np.isnan(self.errors.value.se[:, :1])
        roots = np.where(unknown, np.nan, self._refits.covariance_roots)
        return self._stacked([pd.DataFrame(root @ root.T, names, names) for root in roots])

    def trace(self) -> pd.DataFrame:
        """The coefficients with each number of leading components, from 0."""
        every, tables = self._refits.leading(None), []
        index = pd.RangeIndex(every.number + 1, name="components")
        for response, effects in enumerate(every.y_effects):
            slopes = np.pad(np.cumsum(every.basis * effects, axis=1), ((0, 0), (1, 0)))
            coef = self._refits.scaling.coefficients(slopes, response)
            tables.append(pd.DataFrame(coef.T, index, index_of(self.estimates.names)))
        return self._stacked(tables)

    def _why_no_more(self, count: int) -> str:
        return self._refits.scaling.rank_reason(count)

    def _first(self, count: int) -> Components:
        if count <= len(self.shares):
            return super()._first(count)
        leading = self._refits.leading(count)
        if leading.number < count:
            raise DataError(
                f"components={count} is more than the {leading.number} that this fit has: "
                + self._why_no_more(leading.number)
            )
        return leading
