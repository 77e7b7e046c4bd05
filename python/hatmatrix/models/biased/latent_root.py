"""Latent-root regression (Webster, Gunst and Mason 1974)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np

from hatmatrix.arrays import Booleans, Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, check_size
from hatmatrix.lazy import pd
from hatmatrix.models.biased.model import BiasedModel, shared_fields
from hatmatrix.models.biased.sample import Convention, Sample
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.fit import Fit
from hatmatrix.models.recipe import Recipe
from hatmatrix.report import Report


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
    with prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        missing=missing,
        threads=threads,
        progress=progress,
    ) as design:
        design.schema.check_one_response("latent_root")
        return _fit(limits, design)


def _fit(limits: tuple[float, float], design: Design) -> LatentRootFit:
    with design:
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
        small, idle = roots <= limits[0], np.abs(loadings) <= limits[1]
        dropped = small & idle
        # With a floor under the roots, an exact fit comes out as the limit that it is.
        pull = np.where(dropped, 0, loadings / np.maximum(roots, 1e-60))
        if not pull @ loadings > 0:
            raise DataError("eigenvalue= and loading= drop every root that involves the response")
        along = -(pull @ vectors[:, 1:]) * (length / unit / (pull @ loadings))
        slopes = spectrum.combine(along[:, np.newaxis], sample)
    squares = spectrum.rss + np.square(effects - spectrum.values * along).sum()
    return LatentRootFit(
        **shared_fields(design, sample.scaling, slopes, squares),
        recipe=Recipe(design, partial(_fit, limits), "the roots to drop", from_triangle=True),
        eigenvalues=roots,
        response_loadings=np.abs(loadings),
        small_roots=small,
        dropped_roots=dropped,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentRootModel(BiasedModel):
    """A latent-root regression without its rows."""

    title: ClassVar[str] = "Latent-root regression"

    eigenvalues: Floats  # of the correlation matrix of y and X
    response_loadings: Floats  # the size of y's entry in the vector of each
    small_roots: Booleans  # which are at most `eigenvalue=`
    dropped_roots: Booleans

    @property
    def roots(self) -> pd.DataFrame:
        """Each `eigenvalue` with y's `loading`, whether it was `dropped`, and the `reason`.

        Exact dependences among the regressors alone are always dropped, and are not listed.
        """
        dropped = self.dropped_roots
        reasons = np.where(dropped, "small, and y is hardly in it", "small, but it predicts y")
        columns = {"eigenvalue": self.eigenvalues, "loading": self.response_loadings}
        verdict = {"dropped": dropped, "reason": np.where(self.small_roots, reasons, "large")}
        return pd.DataFrame(columns | verdict, pd.RangeIndex(1, len(dropped) + 1, name="root"))

    def _report(self) -> Report:
        return self._summarised({}, self._coef_table(), self.roots)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LatentRootFit(Fit, LatentRootModel):
    """A latent-root regression. `hm.latent_root` makes one."""
