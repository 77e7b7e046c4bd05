"""Principal components regression: `pcr` and its result."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_fraction, check_size, warn
from hatmatrix.inference.distributions import t_p_value
from hatmatrix.inference.hypothesis import Equations
from hatmatrix.inference.results import HypothesisTest
from hatmatrix.models.biased.components import ComponentFit, Components, Refit
from hatmatrix.models.biased.sample import EPSILON, Convention, Sample, is_wide
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.biased.validation import Resampling, Split, Validation
from hatmatrix.models.folds import GROUPS, RULES, FoldCount, Rule, check_folds
from hatmatrix.models.linear.ols import fit_design
from hatmatrix.report import Report

if TYPE_CHECKING:
    import pandas as pd


def _held_out(split: Split, count: int) -> tuple[Floats, Floats]:
    spectrum = Spectrum.of(split.training)
    scores = spectrum.scores(split.held_z, split.training)[:, :count]
    return scores, (spectrum.effects / spectrum.values[:, np.newaxis])[:count]


def _leading(spectrum: Spectrum, sample: Sample, count: int | None) -> Components:
    values = spectrum.values[:count]
    directions = spectrum.combine(np.eye(len(values)), sample)
    signs = np.sign(directions[np.abs(directions).argmax(axis=0), np.arange(len(values))])
    directions *= signs
    y_effects = spectrum.effects[: len(values)].T * signs
    return Components(directions / values, directions * values, y_effects, np.diag(values))


def _with_shares(spectrum: Spectrum, sample: Sample, kept: Floats) -> Components:
    used = np.flatnonzero(kept)
    return _leading(spectrum, sample, int(used.max(initial=-1)) + 1).take(used)


def _refitted(kept: Floats, sample: Sample) -> tuple[Components, Floats]:
    spectrum = Spectrum.of(sample)
    kept = np.pad(kept, (0, spectrum.rank))[: spectrum.rank]
    return _with_shares(spectrum, sample, kept), spectrum.slopes(kept, sample)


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
        reason = spectrum.scaling.rank_reason(rank)
        notes = [f"Stopped at {rank} component{'s' * (rank != 1)}: {reason}."]
        if (count := check_size("components", components)) > rank:
            warn(notes[0])
        return np.clip(count - np.arange(rank), 0, 1), notes * (count > rank)
    shares = np.asarray(components)
    usable = shares.ndim == 1 and shares.dtype.kind in "biuf" and len(shares) <= rank
    if not (usable and ((shares >= 0) & (shares <= 1)).all()):
        raise DataError(f"components= as a list holds up to {rank} shares, each from 0 to 1")
    return np.pad(shares.astype(float), (0, rank - len(shares))), []


def pcr(
    x: Regressors,
    y: Data,
    /,
    *,
    components: float | Rule | Literal["t"] | ArrayLike = "cv",
    variance: float | None = None,
    eigenvalue: float | None = None,
    alpha: float = 0.05,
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
    folds, groups, seed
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
    convention, validation = Convention(scale, 1), None
    resampling = Resampling(design, convention, folds, seed, groups is not None, progress)
    with design.unchanged():
        sample = Sample.checked(design, convention, "pcr")
        spectrum, notes = Spectrum.of(sample), []
        relative = (spectrum.values / spectrum.values[0]) ** 2
        if variance is not None:
            before = (relative.cumsum() - relative) / relative.sum()
            kept = 1.0 * (before < check_fraction("variance", variance))
        elif eigenvalue is not None:
            least = check_size("eigenvalue", eigenvalue) * sample.scaling.divisor
            kept = 1.0 * (spectrum.values >= math.sqrt(least) * (1 - 1e-12))
        elif rule == "t":
            if np.isnan(statistics := _t_statistics(spectrum)).any():
                raise DataError("components='t' needs one response, and a residual to test against")
            kept = 1.0 * (t_p_value(statistics, spectrum.df_resid) < check_fraction("alpha", alpha))
            notes = [f"Chosen by t tests at {alpha:g}."]
        elif rule is not None:
            validation = replace(_validated(resampling, spectrum), rule=rule)
            kept = 1.0 * (np.arange(spectrum.rank) < validation.choose(rule))
            notes = validation.notes(rule, int(kept.sum()), more_exist=False)
        else:
            kept, notes = _given_shares(components, spectrum)
        slopes = spectrum.slopes(kept, sample)
    shared = (
        design,
        convention,
        sample.scaling,
        slopes,
        spectrum.rss_without(1 - kept),
        tuple(notes),
    )
    return PcrFit(*shared, resampling, validation, spectrum, kept)


@dataclass(frozen=True, eq=False, repr=False)
class PcrFit(ComponentFit):
    """A principal components regression. `hm.pcr` makes one."""

    _spectrum: Spectrum
    _kept: Floats

    @property
    def components(self) -> float:
        """How many are used; a part of one counts as that part."""
        total = float(self._kept.sum())
        return int(total) if total.is_integer() else total

    def _leading(self, count: int | None) -> Components:
        return _leading(self._spectrum, self._sample(), count)

    @cached_property
    def _used(self) -> Components:
        return _with_shares(self._spectrum, self._sample(), self._kept)

    @property
    def _refit(self) -> Refit:
        return partial(_refitted, self._kept)

    @property
    def _labels(self) -> pd.Index[int]:
        import pandas as pd

        return pd.Index(np.flatnonzero(self._kept) + 1, name="component")

    def _validate(self) -> Validation:
        return _validated(self._resampling, self._spectrum)

    @property
    def spectrum(self) -> pd.DataFrame:
        """For every component: its `eigenvalue`, its |t| with `p`, and the share that is `kept`."""
        import pandas as pd

        spectrum, statistic = self._spectrum, np.abs(_t_statistics(self._spectrum))
        columns = {"eigenvalue": spectrum.values**2 / self.scaling.divisor, "statistic": statistic}
        columns |= {"p": t_p_value(statistic, spectrum.df_resid), "kept": self._kept}
        return pd.DataFrame(columns, pd.RangeIndex(1, spectrum.rank + 1, name="component"))

    def test(self, equations: Equations, values: ArrayLike | None = None) -> HypothesisTest:
        """Test linear equations in the true coefficients, as in `LinearFit.test`.

        The components left out bias the estimates by an unknown amount, so the test puts them
        back: it is the F test of least squares, and needs more rows than columns.
        """
        self.design.schema.check_one_response("test")
        if is_wide(self.design):
            raise DataError(
                f"there is no test: {self.n} rows do not determine the coefficients of "
                f"{self.design.schema.width} columns, so the bias of their estimates is unknown"
            )
        found = fit_design(self.design, quiet=True).test(equations, values)
        note = "From least squares, since the components left out would bias the test."
        return replace(found, note=found.note or note)

    def _report(self) -> Report:
        facts: dict[str, object] = {"components": self.components}
        return self._lay_out(
            "Principal components regression", facts, self._coef_table(), self.explained
        )
