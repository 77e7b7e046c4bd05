"""Ridge regression: `ridge` and its result.

With Z = U diag(s) V', a penalty k gives the slopes V (s U'y / (s² + k)).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix._native import ridge as native
from hatmatrix.algebra.rows import multiply
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_size, warn
from hatmatrix.inference.estimates import row_norms
from hatmatrix.labels import index_of
from hatmatrix.lazy import pd
from hatmatrix.models.biased import penalties
from hatmatrix.models.biased.intervals import RidgeSpread, interval_tables
from hatmatrix.models.biased.model import BiasedModel, CoefficientErrors, shared_fields
from hatmatrix.models.biased.preprocessing import (
    Preprocess,
    fit_preprocessed,
    has_learnt,
    rounding_in,
    steps_of,
)
from hatmatrix.models.biased.ridge_path import RidgePath
from hatmatrix.models.biased.sample import Convention, Sample, is_wide
from hatmatrix.models.biased.shortcuts import Cautioned, FoldSlopes, held_out_predictions
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.fit import Fit
from hatmatrix.models.folds import GROUPS, groups_of
from hatmatrix.models.model import Deferred, Unseen
from hatmatrix.models.recipe import Recipe
from hatmatrix.models.replicates import warn_of_replicates
from hatmatrix.report import Report

Rule: TypeAlias = Literal[
    "loo", "gcv", "hkb", "lawless-wang", "hkb-original", "lawless-wang-original", "generalised"
]

_FOLDS_FOR_INTERVALS = 10
# Up to this ratio of the sum of squares to the penalty, the normal equations keep 10 digits.
_WELL_PENALISED = 1e6


def _penalties(option: str, given: ArrayLike) -> Floats:
    values = np.atleast_1d(given)
    usable = values.ndim == 1 and len(values) and values.dtype.kind in "iuf"
    if not (usable and np.isfinite(values).all() and values.min() >= 0):
        raise DataError(f"{option}= must hold finite numbers that are at least 0")
    return values.astype(float)


def ridge(
    x: Regressors,
    y: Data,
    /,
    *,
    penalty: float | Rule | ArrayLike = "loo",
    grid: ArrayLike | None = None,
    preprocess: Preprocess = None,
    scale: bool = True,
    groups: PerRow | None = None,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> RidgeFit:
    """Minimise the RSS plus a penalty times the sum of the squared slopes.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`. Several responses share one penalty.
    penalty : float, str or array
        A number, or a rule: the least "loo" (leave-one-out) or "gcv" error; "hkb" or
        "lawless-wang", with m - 2 for m columns as in MASS, or with "-original" added for m itself
        (which under three columns is always used); or "generalised", Hoerl and Kennard's penalty
        for each principal direction. An array gives those directly, largest direction first.
    grid : array, optional
        The penalties for "loo" and "gcv" to choose among, and for `path` and `trace`. By default
        a range is taken from the data, and the minimum is refined between its points.
    preprocess
        As in `pls`. With "msc", 20-fold cross-validation takes the place of leave-one-out.
    scale : bool
        Whether the penalty is on the slopes of columns divided by their standard deviations (with
        divisor n), as in R's ``lm.ridge``. If not, it is scikit-learn's ``alpha``.
    groups : str or array, optional
        A column, or a label for each row. "loo" and `loo` then leave out a whole group at a time.
    intercept, weights, offset, missing, threads, progress
        As in `ols`. The intercept is never shrunk.

    Examples
    --------
    >>> fit = hm.ridge("`GNP.deflator` ~ .", hm.datasets.load("longley"))
    >>> round(fit.penalty, 6)
    0.001488
    """
    if isinstance(penalty, str):
        check_choice("penalty", penalty, get_args(Rule))
    elif isinstance(penalty, Real):
        check_size("penalty", penalty)
    if groups is not None and isinstance(penalty, str) and penalty == "gcv":
        raise DataError("penalty='gcv' takes the rows as independent; with groups= use 'loo'")
    given_grid = None if grid is None else np.unique(_penalties("grid", grid))
    steps = steps_of(preprocess)
    with prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras={GROUPS: groups},
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        if groups is None and isinstance(penalty, str) and penalty in ("loo", "gcv"):
            warn_of_replicates(design)
        make = partial(ridge_of_design, penalty=penalty, grid=given_grid, scale=scale)
        return fit_preprocessed(design, steps=steps, make=make)


def ridge_of_design(
    design: Design,
    penalty: float | Rule | ArrayLike,
    *,
    grid: Floats | None = None,
    scale: bool = True,
    notes: Sequence[str] = (),
) -> RidgeFit:
    """`ridge`, for a design and options that have been checked."""
    with design:
        convention = Convention(scale, 0, rounding=rounding_in(design))
        sample = Sample.checked(design, convention, "ridge")
        spectrum = Spectrum.of(sample)
        path = RidgePath.of(design, convention, spectrum, grid)
        how: list[str] = []
        if not isinstance(penalty, str):
            chosen = _penalties("penalty", penalty)
            if len(chosen) not in (1, spectrum.rank):
                raise DataError(
                    f"penalty= needs one value, or {spectrum.rank}: one for each direction"
                )
        elif penalty in ("loo", "gcv"):
            path, best, note, cautions = path.choose(penalty, refine=grid is None)
            chosen, how = np.array([best]), [note, *cautions]
            for caution in cautions:
                warn(caution)
        else:
            chosen = penalties.by_formula(spectrum, penalty)
            how = [f"Chosen by the rule {penalty}."]
        kept = spectrum.values**2 / (spectrum.values**2 + chosen)
        removed = chosen / (spectrum.values**2 + chosen)
        slopes = spectrum.slopes(kept, sample)
    again = partial(ridge_of_design, penalty=penalty, grid=grid, scale=scale)
    chooses = "the penalty" if isinstance(penalty, str) else ""
    warned = isinstance(penalty, str) and penalty in ("loo", "gcv")  # of replicates, by `ridge`
    slopes_of: FoldSlopes | None = None
    if not chooses and len(chosen) == 1:
        slopes_of = partial(_slopes, chosen[0])
    elif warned and is_wide(design) and not design.has_extra(GROUPS):
        slopes_of = partial(_chosen_slopes, design, convention, str(penalty), grid)
    shortcut = partial(held_out_predictions, design, convention, slopes_of) if slopes_of else None
    return RidgeFit(
        **shared_fields(design, sample.scaling, slopes, spectrum.rss_without(removed)),
        penalties=chosen,
        df=float(kept.sum()),
        gcv=float(penalties.generalised_errors(spectrum, removed[:, np.newaxis], 1)[0]),
        leave_one_out_error=Deferred(partial(_leave_one_out_error, path, chosen, removed, warned)),
        errors=Deferred(partial(_coefficient_errors, path, slopes, kept, removed)),
        spread=Deferred(partial(_spread, path, chosen, isinstance(penalty, str))),
        recipe=Recipe(design, again, chooses, shortcut, from_triangle=True),
        notes=(*how, *notes),
        _path=path,
    )


def _shrunk(spectrum: Spectrum, penalty: float, sample: Sample) -> Floats:
    return spectrum.slopes(spectrum.values**2 / (spectrum.values**2 + penalty), sample)


def _chosen_slopes(
    design: Design, convention: Convention, rule: str, grid: Floats | None, sample: Sample
) -> Cautioned:
    """For some of the rows of a wide design, with the penalty that they choose."""
    path = RidgePath.of(design, convention, Spectrum.of(sample), grid)
    choice = path.choose(rule, refine=grid is None)
    return _shrunk(path.spectrum, choice.penalty, sample), choice.cautions


def _slopes(penalty: float, sample: Sample) -> Cautioned:
    """For one penalty, by the normal equations if the penalty makes them well conditioned."""
    size = sample.scaling.size
    if not (1e-100 < size < 1e100 and size**2 < _WELL_PENALISED * penalty):
        return _shrunk(Spectrum.of(sample), penalty, sample), ()
    if sample.triangular:
        z = sample.x * sample.scaling.factor
        return native.solve_penalised(z.T @ z, penalty, sample.y.T @ z).T, ()
    used = sample.used
    dual = native.solve_penalised(sample.row_products(used), penalty, sample.y[used].T).T
    return sample.combine_rows(dual), ()


def _spread(path: RidgePath, chosen: Floats, by_rule: bool) -> RidgeSpread | None:
    groups = groups_of(path.design, None)
    units = path.design.n if groups is None else groups.max() + 1
    if path.design.weighted or len(chosen) > 1 or units < 3:
        return None
    rivals = path.grid if by_rule else np.empty(0)
    return RidgeSpread.of(
        path.resampling(_FOLDS_FOR_INTERVALS), path.spectrum, float(chosen[0]), rivals
    )


def _leave_one_out_error(path: RidgePath, chosen: Floats, removed: Floats, warned: bool) -> float:
    if not (warned or path.design.has_extra(GROUPS)):
        warn_of_replicates(path.design)
    if len(chosen) == 1:
        return path.error_at("loo", float(chosen[0]))
    if has_learnt(path.design):
        return math.nan
    errors = penalties.leave_one_out_errors(path.design, path.spectrum, removed[:, np.newaxis])
    return float(errors[0])


def _coefficient_errors(
    path: RidgePath, slopes: Floats, kept: Floats, removed: Floats
) -> CoefficientErrors:
    """The covariance of the slopes on Z is sigma² V diag(kept / values)² V'."""
    spectrum, scaling = path.spectrum, path.spectrum.scaling
    sample = Sample.of(path.design, path.convention)
    root = spectrum.combine(np.diag(kept / spectrum.values), sample)
    root *= scaling.factor[:, np.newaxis]
    spread = row_norms(root)
    if scaling.intercept:
        at_zero = math.hypot(scaling.total_weight**-0.5, *(scaling.x_mean @ root))
        spread = np.append(at_zero, spread)
    if spectrum.df_resid:
        variances = spectrum.rss / spectrum.df_resid
    else:  # least squares has no residual, so this fit's own must do
        variances = spectrum.rss_without(removed) / (float(removed @ removed) or np.nan)
    return CoefficientErrors.of(path.design, scaling, slopes, np.outer(spread, np.sqrt(variances)))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RidgeModel(BiasedModel):
    """A ridge regression without its rows."""

    title: ClassVar[str] = "Ridge"

    penalties: Floats  # one, or one for each principal direction
    df: float
    """The effective number of slopes: the trace of the smoother, without the intercept."""
    gcv: float
    """n RSS / (n - 1 - df)², which unlike MASS's counts the intercept."""
    leave_one_out_error: Deferred[float]
    errors: Deferred[CoefficientErrors]
    spread: Deferred[RidgeSpread | None] = field(default_factory=lambda: Deferred.known(None))

    @property
    def penalty(self) -> Any:
        """A number, or for generalised ridge an array with one for each principal direction."""
        return float(self.penalties[0]) if len(self.penalties) == 1 else self.penalties.copy()

    @property
    def loo(self) -> float:
        """The exact leave-one-out mean squared error, with the columns' scales held fixed.

        If the fit had `groups`, it is that of leaving out one of them at a time. With MSC among
        the preprocessing, it is that of 20 folds, each of which learns its own reference.
        """
        return self.leave_one_out_error.value

    @property
    def se(self) -> Any:
        """How much the coefficients vary about their own mean, which is not the truth."""
        return self._by_coefficient(self.errors.value.se.copy(), "se")

    def table(self) -> pd.DataFrame:
        """`estimate`, `se`, its `bias` as measured from least squares, and `mse` = se² + bias².

        The last two are NaN where least squares has no estimate. There are no tests, since the
        estimates are biased and the penalty is taken as fixed.
        """
        return self._error_table(self.errors.value)

    def predict(
        self,
        new: object = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        offset: object = None,
        unseen: Unseen = "raise",
    ) -> Any:
        """A value for each row given and each response; NaN where the row is incomplete.

        ``interval="prediction"`` gives a table of approximate intervals, as in `PlsFit.predict`.
        """
        self._check_interval(interval)
        rows = self._rows(new, offset, unseen)
        values = rows.collect(self.predictor.fitted)
        if interval is None:
            return values
        if (spread := self.spread.value) is None:
            raise DataError(
                "prediction intervals for ridge need a single penalty and at least 3 rows or "
                "groups; a model that was saved without them must be fitted again"
            )
        intercept = self.schema.intercept
        leverage = rows.collect(partial(spread.leverage.of_rows, self._x_mean))
        inflation = 1 + intercept / self.n + leverage
        tables = interval_tables(values, spread.variances, inflation, spread.df, level, rows.index)
        return self._stacked(tables)

    def _report(self) -> Report:
        facts: dict[str, object] = {"penalty": self.penalty} if len(self.penalties) == 1 else {}
        facts["cross-validated rmse"] = math.sqrt(self.loo)
        facts |= {"df": self.df, "loo": self.loo, "gcv": self.gcv}
        has_errors = len(self.schema.responses) == 1 and self.n > self.schema.width
        if not (has_errors and self._prints_coefficients):
            return self._summarised(facts, self._coef_section())
        caution = "The bias is measured from least squares; mse is se^2 + bias^2."
        if np.isnan(self.errors.value.bias).any():
            caution += " Constant and aliased columns have none of these."
        return self._summarised(facts, self.table(), caution)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RidgeFit(Fit, RidgeModel):
    """A ridge regression. `hm.ridge` makes one."""

    made_by: ClassVar[str] = "hm.ridge"

    _path: RidgePath

    def _smoother_basis(self) -> Floats:
        """U, with a row for each row used, such that U U' W takes y to the fitted values."""
        spectrum, scaling = self._path.spectrum, self._path.spectrum.scaling
        lengths = np.sqrt(spectrum.values**2 + self.penalties)
        right = spectrum.combine(
            np.diag(1 / lengths), Sample.of(self.design, self._path.convention)
        )
        right *= scaling.factor[:, np.newaxis]
        scores = self.design.collect(
            partial(multiply, b=right, shift=scaling.x_mean, intercept=False, threads=self.threads)
        )
        mean = np.full((self.n, int(scaling.intercept)), scaling.total_weight**-0.5)
        return np.hstack([mean, scores])

    def path(self) -> pd.DataFrame:
        """By penalty: `df`, `loo` and `gcv`."""
        path, squares = self._path, self._path.spectrum.values[:, np.newaxis] ** 2
        df = (squares / (squares + path.grid)).sum(axis=0)
        columns = {"df": df, "loo": path.errors("loo"), "gcv": path.errors("gcv")}
        return pd.DataFrame(columns, pd.Index(path.grid, name="penalty", copy=True))

    def trace(self, *, standardised: bool = False) -> pd.DataFrame:
        """The coefficients by penalty; or the slopes on the scale that is penalised."""
        spectrum, grid = self._path.spectrum, self._path.grid
        sample, names = Sample.of(self.design, self._path.convention), self.estimates.names
        values, tables = spectrum.values[:, np.newaxis], []
        index = pd.Index(grid, name="penalty", copy=True)
        for response, effects in enumerate(spectrum.effects.T):
            slopes = spectrum.combine(effects[:, np.newaxis] * values / (values**2 + grid), sample)
            coef = slopes if standardised else spectrum.scaling.coefficients(slopes, response)
            tables.append(pd.DataFrame(coef.T, index, index_of(names)[-len(coef) :]))
        return self._stacked(tables)
