"""How many degrees of freedom a robust variance has, when a few rows or clusters carry it.

On the orthonormal columns X B, the robust variance of a form c is c'Mc, where M is the meat. For
independent errors of one size, its mean is quadratic in c and its variance quartic. The two give
Satterthwaite's df for one form (Bell and McCaffrey 2002) and Hotelling's for several (Pustejovsky
and Tipton 2018). Where the mean is too low, the df are lowered until a 5% test makes up for it.

A form's *spread* is the variance of c'Mc over its squared mean, which is 2 / df.

With two groupings the spreads are added. That rule comes from simulation: where the errors and a
regressor share shocks both ways, the fewer of the two df let a 5% test reject nearly 7% of samples.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from hatmatrix.arrays import Booleans, Floats
from hatmatrix.lazy import special

_VALUES_AT_ONCE = 2**16
_ALPHA = 0.05
_MANY_FORMS = 10_000
_LOG_DF = np.linspace(np.log(0.02), np.log(1e6), 1000)


@dataclass(frozen=True, eq=False)
class RobustDf:
    """The mean and variance of the meat, from meat_moments.py. Each sums over many rows.

    The variances are those of the whitened meat, inv(R) M inv(R)', whose mean is the identity.
    """

    bread: Floats  # B
    shift: Floats  # of the columns, which tells the intercept's direction
    mean_root: Floats  # R, where R R' is the meat's mean; the identity if it has no bias
    covariance: Floats | None  # of the entries in the meat's upper triangle, row by row
    # In its absence these serve.
    coefficient_spreads: Floats  # one for each coefficient
    difference_spreads: Floats | None  # one for the difference of each two, unless too costly
    spread_bound: Floats  # H, where 2 c'Hc bounds the spread of any unit vector c
    cluster_rank: int  # the greatest rank of a cluster's rows; 1 without clusters
    most_df: float  # the residual df, or one fewer than the clusters
    other: RobustDf | None = None  # that of a second grouping

    def df_of_each(self, forms: Floats) -> Floats:
        """The df for the t test of each form, given on X B. None may be zero."""
        width = len(self.bread if self.covariance is None else self.covariance)
        portions = np.array_split(unit_rows(forms), 1 + len(forms) * width // _VALUES_AT_ONCE)
        df = np.concatenate([self._df_of_directions(portion) for portion in portions])
        if self.other is not None:
            df = 1 / (1 / df + 1 / self.other.df_of_each(forms))
        if len(df) <= _MANY_FORMS:
            return df
        # Rounded down by up to 0.1%, so that many rows share each costly quantile of t.
        return np.asarray(np.exp(np.floor(1000 * np.log(df)) / 1000))

    def df_of_all(self, forms: Floats) -> float:
        """The denominator df for the F test of independent forms, given on X B."""
        q = len(forms)
        if q == 1:
            return float(self.df_of_each(forms)[0])
        basis = np.linalg.qr(forms.T).Q.T
        _, root_means, whitened = np.linalg.svd(basis @ self.mean_root, full_matrices=False)
        if self.covariance is None:
            bounds = _quadratic(whitened, self.spread_bound)
            spread = (1 + min(q, self.cluster_rank)) * bounds.sum()
        else:
            first, second = np.indices((q, q)).reshape(2, -1)
            spread = _quadratic(_pairs(whitened[first], whitened[second]), self.covariance).sum()
        df = float(self._df(q, np.array([spread]), np.mean(root_means**-2, keepdims=True))[0])
        return df if self.other is None else 1 / (1 / df + 1 / self.other.df_of_all(forms))

    def _df_of_directions(self, directions: Floats) -> Floats:
        whitened = directions @ self.mean_root
        shortfall = 1 / np.square(whitened).sum(axis=1)
        whitened = unit_rows(whitened)
        if self.covariance is not None:
            return self._df(1, _quadratic(_pairs(whitened, whitened), self.covariance), shortfall)
        spreads = 2 * _quadratic(whitened, self.spread_bound)
        coefficients = coefficient_forms(self.bread, self.shift)
        if self.difference_spreads is not None:
            weights = directions @ self._to_coefficients
            j, k = weights.argmax(axis=1), weights.argmin(axis=1)
            is_difference = _are_parallel(directions, coefficients[j] - coefficients[k])
            spreads = np.minimum(
                spreads, np.where(is_difference, self.difference_spreads[j, k], np.inf)
            )
        nearest = np.abs(directions @ unit_rows(coefficients).T).argmax(axis=1)
        is_coefficient = _are_parallel(directions, coefficients[nearest])
        spreads = np.where(is_coefficient, self.coefficient_spreads[nearest], spreads)
        return self._df(1, spreads, shortfall)

    @cached_property
    def _to_coefficients(self) -> Floats:
        """Takes a form on X B to its weights on the coefficients, each in standard errors."""
        return np.asarray(np.linalg.pinv(unit_rows(coefficient_forms(self.bread, self.shift))))

    def _df(self, q: int, spread: Floats, shortfall: Floats) -> Floats:
        """For tests of q forms, whose true variance is `shortfall` times the mean estimate."""
        df = np.maximum(q * (q + 1) / np.maximum(spread, 1e-300) - q + 1, 1)
        factor = np.maximum(shortfall, 1) * (df + q - 1) / df
        # Find the df whose critical F is `factor` times as large.
        critical = _log_critical_values(q)
        wanted = np.interp(np.log(df), _LOG_DF, critical) + np.log(factor)
        return np.asarray(np.minimum(np.exp(np.interp(-wanted, -critical, _LOG_DF)), self.most_df))


def unit_rows(matrix: Floats) -> Floats:
    """Each row scaled to a length of 1, without overflow. A row of zeros stays so."""
    scaled = matrix / np.abs(matrix).max(axis=1, keepdims=True, initial=1e-300)
    return np.asarray(scaled / np.maximum(np.linalg.norm(scaled, axis=1, keepdims=True), 1e-300))


def coefficient_forms(bread: Floats, shift: Floats) -> Floats:
    """A row for each of the user's coefficients, as a form on X B."""
    forms = bread.copy()
    forms[0] -= shift @ bread
    return forms


def _are_parallel(directions: Floats, forms: Floats) -> Booleans:
    return np.asarray(np.abs(np.einsum("ij,ij->i", directions, unit_rows(forms))) > 1 - 1e-12)


def _quadratic(rows: Floats, matrix: Floats) -> Floats:
    return np.asarray(np.einsum("ij,ij->i", rows @ matrix, rows))


def _pairs(left: Floats, right: Floats) -> Floats:
    """For each pair of rows, what multiplies each entry of M's upper triangle in left' M right."""
    i, j = np.triu_indices(left.shape[1])
    a, b = np.ascontiguousarray(left.T), np.ascontiguousarray(right.T)
    both_ways = 2 * a[i] * a[j] if left is right else a[i] * b[j] + a[j] * b[i]
    both_ways[i == j] /= 2
    return np.asarray(both_ways.T)


@lru_cache(maxsize=32)
def _log_critical_values(q: int) -> Floats:
    return np.asarray(np.log(special.fdtri(q, np.exp(_LOG_DF), 1 - _ALPHA)))
