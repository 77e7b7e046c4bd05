"""Least squares: `ols`, and its results for one response and for several."""

from hatmatrix.models.linear.absorbed import AbsorbedFit
from hatmatrix.models.linear.fit import LinearFit
from hatmatrix.models.linear.multivariate import MultivariateFit
from hatmatrix.models.linear.ols import fit_design, ols

__all__ = ["AbsorbedFit", "LinearFit", "MultivariateFit", "fit_design", "ols"]
