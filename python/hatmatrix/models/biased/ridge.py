"""Ridge regression: `ridge` and its result."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.data import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_choice, check_size, warn
from hatmatrix.inference.estimates import Estimates
from hatmatrix.models.biased import penalties
from hatmatrix.models.biased.fit import BiasedFit
from hatmatrix.models.biased.sample import Convention, Sample
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.report import Report

if TYPE_CHECKING:
    import pandas as pd

Rule: TypeAlias = Literal[
    "loo", "gcv", "hkb", "lawless-wang", "hkb-original", "lawless-wang-original", "generalised"
]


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
    scale: bool = True,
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
    scale : bool
        Whether the penalty is on the slopes of columns divided by their standard deviations (with
        divisor n), as in R's ``lm.ridge``. If not, it is scikit-learn's ``alpha``.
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
    given_grid = None if grid is None else np.unique(_penalties("grid", grid))
    design = prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        threads=threads,
        progress=progress,
    )
    with design.unchanged():
        sample = Sample.checked(design, Convention(scale, 0), "ridge")
        spectrum = Spectrum.of(sample)
        if not 1e-140 < spectrum.values[-1] <= spectrum.values[0] < 1e140:
            raise DataError("the squares of the regressors are out of range; use scale=True")
        points = penalties.default_grid(spectrum) if given_grid is None else given_grid
        path = _Path(design, spectrum, points)
        notes: list[str] = []
        if not isinstance(penalty, str):
            chosen = _penalties("penalty", penalty)
            if len(chosen) not in (1, spectrum.rank):
                raise DataError(
                    f"penalty= needs one value, or {spectrum.rank}: one for each direction"
                )
        elif penalty in ("loo", "gcv"):
            chosen, notes = path.minimum(penalty, refine=grid is None)
        else:
            chosen, notes = (
                penalties.by_formula(spectrum, penalty),
                [f"Chosen by the rule {penalty}."],
            )
        kept = spectrum.values**2 / (spectrum.values**2 + chosen)
        removed = chosen / (spectrum.values**2 + chosen)
        slopes = spectrum.slopes(kept, sample)
    squares = spectrum.rss_without(removed)
    return RidgeFit(
        design, sample.convention, sample.scaling, slopes, squares, tuple(notes), chosen, path
    )


@dataclass(frozen=True, eq=False)
class _Path:
    design: Design
    spectrum: Spectrum
    grid: Floats

    @cached_property
    def removed(self) -> Floats:
        return penalties.removed_shares(self.spectrum, self.grid)

    @cached_property
    def loo(self) -> Floats:
        return penalties.leave_one_out_errors(self.design, self.spectrum, self.removed)

    @cached_property
    def gcv(self) -> Floats:
        return penalties.generalised_errors(self.spectrum, self.removed, self.design.threads)

    def minimum(self, rule: str, refine: bool) -> tuple[Floats, list[str]]:
        errors = self.loo if rule == "loo" else self.gcv
        errors = np.where(np.isnan(errors), np.inf, errors)
        best, name = int(errors.argmin()), "leave-one-out" if rule == "loo" else "GCV"
        if not np.isfinite(errors[best]):
            raise DataError(f"the {name} error is not finite at any penalty tried")
        notes, chosen = [f"Chosen for the least {name} error."], float(self.grid[best])
        if len(errors) > 1 and best in (0, len(errors) - 1):
            meaning = "the regressors do not predict" if best else "shrinking does not help"
            notes.append(
                f"The {name} error is least at the {'largest' if best else 'smallest'} penalty "
                f"tried, {chosen:.3g}: {meaning if refine else 'widen grid='}."
            )
            warn(notes[-1])
        elif refine:
            chosen = penalties.refined_minimum(self.grid, errors, best)
        return np.array([chosen]), notes


@dataclass(frozen=True, eq=False, repr=False)
class RidgeFit(BiasedFit):
    """A ridge regression. `hm.ridge` makes one."""

    _penalties: Floats
    _path: _Path

    @property
    def penalty(self) -> Any:
        """A number, or for generalised ridge an array with one for each principal direction."""
        return float(self._penalties[0]) if len(self._penalties) == 1 else self._penalties.copy()

    @property
    def _kept(self) -> Floats:
        return 1 / (1 + self._penalties / self._path.spectrum.values**2)

    @property
    def _removed(self) -> Floats:
        return (self._penalties / (self._path.spectrum.values**2 + self._penalties))[:, np.newaxis]

    @property
    def df(self) -> float:
        """The effective number of slopes: the trace of the smoother, without the intercept."""
        return float(self._kept.sum())

    @cached_property
    def loo(self) -> float:
        """The exact leave-one-out mean squared error, with the columns' scales held fixed."""
        return float(
            penalties.leave_one_out_errors(self.design, self._path.spectrum, self._removed)[0]
        )

    @property
    def gcv(self) -> float:
        """n RSS / (n - 1 - df)², which unlike MASS's counts the intercept."""
        return float(penalties.generalised_errors(self._path.spectrum, self._removed, 1)[0])

    def path(self) -> pd.DataFrame:
        """By penalty: `df`, `loo` and `gcv`."""
        import pandas as pd

        path, squares = self._path, self._path.spectrum.values[:, np.newaxis] ** 2
        columns = {
            "df": (squares / (squares + path.grid)).sum(axis=0),
            "loo": path.loo,
            "gcv": path.gcv,
        }
        return pd.DataFrame(columns, pd.Index(path.grid, name="penalty", copy=True))

    def trace(self, *, standardised: bool = False) -> pd.DataFrame:
        """The coefficients by penalty; or the slopes on the scale that is penalised."""
        import pandas as pd

        spectrum, grid, sample = self._path.spectrum, self._path.grid, self._sample()
        values, tables = spectrum.values[:, np.newaxis], []
        index = pd.Index(grid, name="penalty", copy=True)
        for response, effects in enumerate(spectrum.effects.T):
            slopes = spectrum.combine(effects[:, np.newaxis] * values / (values**2 + grid), sample)
            shown = slopes if standardised else self.scaling.coefficients(slopes, response)
            tables.append(pd.DataFrame(shown.T, index, self._names[-len(shown) :]))
        return self._stacked(tables)

    @cached_property
    def _errors(self) -> list[Estimates]:
        spectrum = self._path.spectrum
        sigmas, _ = spectrum.sigmas(self._removed[:, 0])
        root = spectrum.combine(np.diag(self._kept / spectrum.values), self._sample())
        spread = 1 / math.sqrt(self.scaling.total_weight)
        return [self._estimates(j, root * s, spread * s, math.nan) for j, s in enumerate(sigmas)]

    @property
    def se(self) -> Any:
        """How much the coefficients vary about their own mean, which is not the truth."""
        return self._by_response(np.array([e.se() for e in self._errors]).T, self._names, "se")

    def table(self) -> pd.DataFrame:
        """`estimate`, `se`, and the `bias` if least squares is right, which is NaN without it.

        There are no tests, since the estimates are biased and the penalty is taken as fixed.
        """
        import pandas as pd

        spectrum, scaling = self._path.spectrum, self.scaling
        coef = scaling.coefficients(self.slopes)
        bias = coef - scaling.coefficients(spectrum.slopes(np.ones(spectrum.rank), self._sample()))
        if spectrum.rank < np.count_nonzero(scaling.factor):
            bias[:] = np.nan
        columns = (
            {"estimate": coef[:, j], "se": errors.se(), "bias": bias[:, j]}
            for j, errors in enumerate(self._errors)
        )
        return self._stacked([pd.DataFrame(some, self._names) for some in columns])

    def _report(self) -> Report:
        shown = {"penalty": self.penalty} if len(self._penalties) == 1 else {}
        facts = shown | {"df": self.df, "loo": self.loo, "gcv": self.gcv}
        if len(self.squares) > 1 or self._path.spectrum.right is None:
            return self._lay_out("Ridge", facts, self._coef_table())
        caution = "Standard errors leave out the bias, which is estimated from least squares."
        return self._lay_out("Ridge", facts, self.table(), caution)
