"""Principal components regression: `pcr` and its result.

With Z = U diag(values) V', the slopes are V (shares * U'y / values); a share is usually 1 or 0.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_fraction, check_size, warn
from hatmatrix.inference.distributions import t_p_value
from hatmatrix.inference.estimates import Estimates
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.lazy import pd
from hatmatrix.models.biased.components import (
    ComponentFit,
    ComponentModel,
    component_fields,
    stopped_note,
)
from hatmatrix.models.biased.extraction import Components, signs_of_largest
from hatmatrix.models.biased.fold_path import held_scores
from hatmatrix.models.biased.preprocessing import (
    Preprocess,
    fit_preprocessed,
    rounding_in,
    steps_of,
)
from hatmatrix.models.biased.refits import Refits
from hatmatrix.models.biased.sample import EPSILON, Convention, Sample, is_wide
from hatmatrix.models.biased.shortcuts import Cautioned, held_out_predictions
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.biased.validation import Resampling, Split, Validation
from hatmatrix.models.folds import RULES, FoldsGiven, Rule, carried
from hatmatrix.models.linear.ols import fit_design
from hatmatrix.models.model import Deferred
from hatmatrix.models.recipe import Recipe


def _held_out(split: Split, count: int) -> tuple[Floats, Floats]:
    spectrum = Spectrum.of(split.training)
    scores = held_scores(split, spectrum)
    return scores[:, :count], (spectrum.effects / spectrum.values[:, np.newaxis])[:count]


def _leading(spectrum: Spectrum, sample: Sample, count: int | None) -> Components:
    values = spectrum.values[:count]
    directions = spectrum.combine(np.eye(len(values)), sample)
    signs = signs_of_largest(directions)
    directions *= signs
    y_effects = spectrum.effects[: len(values)].T * signs
    return Components(directions / values, directions * values, y_effects, np.diag(values))


def _extracted(sample: Sample, count: int) -> Components:
    return _leading(Spectrum.of(sample), sample, count)


def _slopes(count: float, sample: Sample) -> Cautioned:
    spectrum = Spectrum.of(sample)
    return spectrum.slopes(np.clip(count - np.arange(spectrum.rank), 0, 1), sample), ()


def _of_rows_used(resampling: Resampling, spectrum: Spectrum, count: int | None) -> Components:
    # The sample is made afresh, since it may be the user's own array, which must not have changed.
    return _leading(spectrum, Sample.of(resampling.design, resampling.convention), count)


def _least_squares(design: Design) -> Estimates | None:
    if is_wide(design) or len(design.schema.responses) > 1:
        return None
    return fit_design(design, quiet=True).estimates


def _validated(resampling: Resampling, spectrum: Spectrum) -> Validation:
    return resampling.validate(_held_out, min(resampling.most_components, spectrum.rank))


def _t_statistics(spectrum: Spectrum) -> Floats:
    scaling = spectrum.scaling
    uncentred = math.hypot(scaling.y_lengths[0], scaling.y_mean[0] * scaling.total_weight**0.5)
    exact = math.sqrt(spectrum.rss[0]) <= EPSILON * (64 * scaling.y_lengths[0] + 2 * uncentred)
    if not spectrum.df_resid or len(spectrum.rss) > 1 or exact:
        return np.full(spectrum.rank, np.nan)
    return spectrum.effects[:, 0] / math.sqrt(spectrum.rss[0] / spectrum.df_resid)


def _given_shares(components: Any, spectrum: Spectrum) -> tuple[Floats, list[str]]:
    rank = spectrum.rank
    if isinstance(components, Real):
        count, notes = check_size("components", components), []
        if count > rank:
            notes.append(stopped_note(rank, spectrum.scaling.rank_reason(rank)))
            warn(notes[0])
        return np.clip(count - np.arange(rank), 0, 1), notes
    shares = np.asarray(components)
    usable = shares.ndim == 1 and shares.dtype.kind in "biuf" and len(shares) <= rank
    if not (usable and ((shares >= 0) & (shares <= 1)).all()):
        raise DataError(f"components= as a list holds up to {rank} shares, each from 0 to 1")
    return np.pad(shares.astype(float), (0, rank - len(shares))), []


class _Choice(NamedTuple):
    """The options of `pcr` that say which components are kept."""

    components: Any
    variance: float | None
    eigenvalue: float | None
    alpha: float


def _fold_squares(shares: Floats, alpha: float | None, split: Split) -> tuple[Floats, float]:
    """The held-out errors of these shares, or of those that t tests at `alpha` keep in the fold."""
    spectrum = Spectrum.of(split.training)
    kept = np.pad(shares, (0, spectrum.rank))[: spectrum.rank]
    if alpha is not None and spectrum.df_resid:
        kept = (t_p_value(_t_statistics(spectrum), spectrum.df_resid) < alpha).astype(float)
    errors = split.held_y - split.held_z @ spectrum.slopes(kept, split.training)
    return np.square(errors).sum(axis=0), split.held_weight


def _own_mse(resampling: Resampling, shares: Floats, alpha: float | None) -> Floats | None:
    if alpha is None and (shares == 1).all():
        return None
    squares, weights = zip(*resampling.map(partial(_fold_squares, shares, alpha)), strict=True)
    return np.asarray(np.sum(squares, axis=0) / sum(weights))


def pcr(
    x: Regressors,
    y: Data,
    /,
    *,
    components: float | Rule | Literal["t"] | ArrayLike = "cv",
    variance: float | None = None,
    eigenvalue: float | None = None,
    alpha: float = 0.05,
    preprocess: Preprocess = None,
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
) -> PcrFit:
    """Regress on principal components of the regressors.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    components : number, str or array
        How many; 3.5 takes half of the fourth. "cv" and "one-se" choose by cross-validation, as in
        `pls`. "t" keeps those whose t tests reach `alpha`, which need not be the leading ones. An
        array gives the share of each that is kept.
    variance, eigenvalue : float, optional
        In place of `components`: the fewest that hold this share of the variance, or those whose
        eigenvalue is at least this.
    scale : bool
        Whether they are the components of the correlation matrix, or of the covariance matrix.
    preprocess, folds, groups, seed
        As in `pls`.
    intercept, weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.pcr("y ~ .", hm.datasets.load("cement"), components=3).coef.round(3).tolist()
    [85.743, 1.312, 0.269, -0.143, -0.38]
    """
    rule = components if isinstance(components, str) else None
    check_choice("components", rule, (None, *RULES, "t"))
    if (rule != "cv") + (variance is not None) + (eigenvalue is not None) > 1:
        raise DataError("give only one of components=, variance= and eigenvalue=")
    steps = steps_of(preprocess)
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
        make = partial(
            pcr_of_design,
            choice=_Choice(components, variance, eigenvalue, alpha),
            convention=Convention(scale, 1),
            folds=folds,
            seed=seed,
            progress=progress,
        )
        return fit_preprocessed(design, steps=steps, make=make)


def pcr_of_design(
    design: Design,
    *,
    choice: _Choice,
    convention: Convention,
    folds: FoldsGiven,
    seed: int,
    progress: bool | None,
) -> PcrFit:
    """`pcr`, for a design and options that have been checked."""
    again = partial(
        pcr_of_design,
        choice=choice,
        convention=convention,
        folds=folds,
        seed=seed,
        progress=False,
    )
    components, variance, eigenvalue, alpha = choice
    rule, validation = components if isinstance(components, str) else None, None
    with design:
        convention = convention._replace(rounding=rounding_in(design))
        resampling = Resampling(design, convention, folds, seed, progress)
        sample = Sample.checked(design, convention, "pcr")
        spectrum, notes = Spectrum.of(sample), []
        relative = (spectrum.values / spectrum.values[0]) ** 2
        if variance is not None:
            before = (relative.cumsum() - relative) / relative.sum()
            kept = before < check_fraction("variance", variance)
        elif eigenvalue is not None:
            least = check_size("eigenvalue", eigenvalue) * sample.scaling.divisor
            kept = spectrum.values >= math.sqrt(least) * (1 - 1e-12)
        elif rule == "t":
            if np.isnan(statistics := _t_statistics(spectrum)).any():
                raise DataError("components='t' needs one response, and a residual to test against")
            kept = t_p_value(statistics, spectrum.df_resid) < check_fraction("alpha", alpha)
            notes = [f"Chosen by t tests at {alpha:g}."]
        elif rule is not None:
            validation = replace(_validated(resampling, spectrum), rule=rule)
            kept = np.arange(spectrum.rank) < validation.choose(rule)
            notes = validation.notes(more_exist=False)
        else:
            kept, notes = _given_shares(components, spectrum)
        every_share = kept.astype(float)
        slopes = spectrum.slopes(every_share, sample)
    shares = np.trim_zeros(every_share, "b")
    leading = partial(_of_rows_used, resampling, spectrum)
    refits = Refits(resampling, sample.scaling, slopes, shares, validation, leading, _extracted)
    validate = partial(_validated, resampling, spectrum)
    chooses, shortcut = "the components" if validation or rule == "t" else "", None
    if isinstance(components, Real):
        slopes_of = partial(_slopes, float(components))
        shortcut = partial(held_out_predictions, design, convention, slopes_of)
    return PcrFit(
        **component_fields(refits, spectrum.rss_without(1 - every_share), validate),
        extracted=Deferred(partial(leading, len(shares))),
        least_squares=Deferred(partial(_least_squares, design)),
        own_mse=Deferred(partial(_own_mse, resampling, shares, alpha if rule == "t" else None)),
        recipe=Recipe(design, again, chooses, shortcut, from_triangle=validation is None),
        notes=tuple(notes),
        _spectrum=spectrum,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PcrModel(ComponentModel):
    """A principal components regression without its rows."""

    title: ClassVar[str] = "Principal components regression"

    least_squares: Deferred[Estimates | None]  # for `test`; None for wide data or several responses
    # The held-out error of each response, unless it is simply that of some leading components.
    own_mse: Deferred[Floats | None] = field(default_factory=lambda: Deferred.known(None))

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Test linear equations in the true coefficients, as in `LinearFit.test`.

        The components left out bias the estimates by an unknown amount, so the test puts them
        back: it is the F test of least squares, and needs more rows than columns.
        """
        self.schema.check_one_response("test")
        if self.least_squares.value is None:
            raise DataError(
                f"there is no test: {self.n} rows do not determine the coefficients of "
                f"{self.schema.width} columns, so the bias of their estimates is unknown"
            )
        found = self.least_squares.value.test(equations, values)
        note = "From least squares, since the components left out would bias the test."
        return replace(found, note=found.note or note)

    def _held_out_mse(self, components: int | None = None) -> Floats:
        if components is None and self.own_mse.value is not None:
            return self.own_mse.value
        if components is None and (self.shares < 1).any():
            raise DataError("this model was saved without its error of prediction; fit it again")
        return super()._held_out_mse(components)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PcrFit(ComponentFit, PcrModel):
    """A principal components regression. `hm.pcr` makes one."""

    _spectrum: Spectrum

    @property
    def spectrum(self) -> pd.DataFrame:
        """For every component: its `eigenvalue`, its |t| with `p`, and the share that is `kept`."""
        spectrum, statistic = self._spectrum, np.abs(_t_statistics(self._spectrum))
        kept = np.pad(self.shares, (0, spectrum.rank - len(self.shares)))
        columns = {"eigenvalue": spectrum.values**2 / self.variance_divisor, "statistic": statistic}
        columns |= {"p": t_p_value(statistic, spectrum.df_resid), "kept": kept}
        return pd.DataFrame(columns, pd.RangeIndex(1, spectrum.rank + 1, name="component"))
