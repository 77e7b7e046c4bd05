"""Latent-root regression (Webster, Gunst and Mason 1974)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_size
from hatmatrix.models.biased.fit import BiasedFit
from hatmatrix.models.biased.sample import Convention, Sample
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.report import Report

if TYPE_CHECKING:
    import pandas as pd


def latent_root(
    x: Regressors,
    y: Data,
    /,
    *,
    eigenvalue: float = 0.05,
    loading: float = 0.10,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> LatentRootFit:
    """Least squares without the near dependences among the regressors that do not involve y.

    Parameters
    ----------
    x, y
        A formula and its data, or X and y, as in `ols`.
    eigenvalue, loading : float
        A root of the correlation matrix of y and X is dropped if it is at most `eigenvalue`, and
        its vector's entry for y is at most `loading` in size.
    intercept, weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.latent_root("y ~ .", hm.datasets.load("cement")).coef.round(3).tolist()
    [89.487, 1.273, 0.231, -0.182, -0.418]
    """
    limits = check_size("eigenvalue", eigenvalue), check_size("loading", loading)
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
    design.schema.check_one_response("latent_root")
    with design.unchanged():
        sample = Sample.checked(design, Convention(True, 0), "latent_root")
        spectrum, length = Spectrum.of(sample), float(sample.scaling.y_lengths[0])
        if not length:
            raise DataError("latent_root needs a response that varies")
        # [y, Z] at unit length, in the coordinates of Z's own components.
        unit, effects = math.sqrt(sample.scaling.divisor), spectrum.effects[:, 0]
        joint = np.pad(np.diag(spectrum.values / unit), ((0, 1), (1, 0)))
        joint[:, 0] = np.append(effects, math.sqrt(spectrum.rss[0])) / length
        _, values, vectors = np.linalg.svd(joint)
        roots, loadings = values**2, vectors[:, 0]
        dropped = (roots <= limits[0]) & (np.abs(loadings) <= limits[1])
        # With a floor under the roots, an exact fit comes out as the limit that it is.
        pull = np.where(dropped, 0, loadings / np.maximum(roots, 1e-60))
        if not pull @ loadings > 0:
            raise DataError("eigenvalue= and loading= drop every root that involves the response")
        along = -(pull @ vectors[:, 1:]) * (length / unit / (pull @ loadings))
        slopes = spectrum.combine(along[:, np.newaxis], sample)
    squares = spectrum.rss + np.square(effects - spectrum.values * along).sum()
    shared = (design, sample.convention, sample.scaling, slopes, squares, ())
    return LatentRootFit(*shared, roots, np.abs(loadings), limits)


@dataclass(frozen=True, eq=False, repr=False)
class LatentRootFit(BiasedFit):
    """A latent-root regression. `hm.latent_root` makes one."""

    _roots: Floats
    _loadings: Floats
    _limits: tuple[float, float]

    @property
    def roots(self) -> pd.DataFrame:
        """Each `eigenvalue` with y's `loading`, whether it was `dropped`, and the `reason`.

        Exact dependences among the regressors alone are always dropped, and are not listed.
        """
        import pandas as pd

        small, idle = self._roots <= self._limits[0], self._loadings <= self._limits[1]
        reasons = np.where(idle, "small, and y is hardly in it", "small, but it predicts y")
        columns = {"eigenvalue": self._roots, "loading": self._loadings, "dropped": small & idle}
        index = pd.RangeIndex(1, len(small) + 1, name="root")
        return pd.DataFrame(columns | {"reason": np.where(small, reasons, "large").tolist()}, index)

    def _report(self) -> Report:
        return self._lay_out("Latent-root regression", {}, self._coef_table(), self.roots)
