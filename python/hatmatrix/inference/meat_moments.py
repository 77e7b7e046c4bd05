"""The mean and variance of a sandwich's meat, for independent errors of one size.

A unit is a row or a cluster. Turn its rows u of X B to be orthogonal, so that each has a leverage
h = |u|^2 and a residual of variance 1 - h, which enters the unit's score times a load l, a multiple
of u. The scores of units g and k then have the covariance

    E_g = sum (1 - h) l l' where g = k, and otherwise -F_g F_k', with F_g = sum l u'.

The meat sums the scores' squares, so its mean is sum E_g, and its variance sums products of two
such covariances. The units of most leverage are gone through, and the rest taken to be alike.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hatmatrix.arrays import Booleans, Floats, Integers, rows_by_code
from hatmatrix.inference.leverage import FULL_LEVERAGE
from hatmatrix.inference.robust_df import RobustDf, coefficient_forms, unit_rows

# A unit with less leverage carries under 2% of any variance.
INFLUENTIAL = 0.02
# Sums over the influential units alone could be sums of one row. So many are summed at least.
_FEWEST_UNITS = 500
# The covariance of the meat has about p^4 / 4 entries.
_MOST_COEFFICIENTS = 16
# Clusters times pairs of coefficients, past which differences are left to the bound.
_MOST_WORK = 10**8
# Units are stacked up to so many values, which stay in the cache.
_STACKED = 2**16


def leading(leverage: Floats) -> Booleans:
    """Which units to go through. Ties go or stay together, so their order does not matter."""
    if len(leverage) <= _FEWEST_UNITS:
        return np.ones(len(leverage), bool)
    next_best = np.partition(leverage, -_FEWEST_UNITS - 1)[-_FEWEST_UNITS - 1]
    return np.asarray(leverage > min(next_best * (1 + 1e-9), INFLUENTIAL))


def contenders(leverage: Floats) -> Integers:
    """The places of those units in a part of the data that `leading` needs to see."""
    count = max(_FEWEST_UNITS + 1, int(np.count_nonzero(leverage > INFLUENTIAL)))
    if len(leverage) <= count:
        return np.arange(len(leverage))
    return np.argpartition(leverage, -count)[-count:]


def orthogonal(unit: Floats) -> Floats:
    """Orthogonal rows with the cross-products of these, and no more of them than their rank."""
    rows, real = on_own_axes(unit)
    return np.asarray(rows[real])


def on_own_axes(units: Floats) -> tuple[Floats, Booleans]:
    """For a unit or a stack: orthogonal rows with its cross-products, and which are not zero."""
    tall = units.shape[-2] > units.shape[-1] > 0
    leverage, axes = np.linalg.eigh(units.mT @ units if tall else units @ units.mT)
    real = leverage >= 1e-13 * leverage[..., -1:]
    if tall:
        return axes.mT * np.sqrt(np.maximum(leverage, 0))[..., np.newaxis], real
    return axes.mT @ units, real


def stacks(kinds: Integers, values: Integers) -> Iterator[Integers]:
    """The places of units of one kind, a few at a time. Each unit needs so many `values`."""
    for _, alike in rows_by_code(kinds):
        step = 1 + _STACKED // max(int(values[alike[0]]), 1)
        yield from (alike[first : first + step] for first in range(0, len(alike), step))


def _stacked_units(rows: Floats, starts: Integers) -> Iterator[Floats]:
    """The units that begin at `starts`, in stacks of one length."""
    sizes, columns = np.diff(starts, append=len(rows)), rows.shape[1]
    for alike in stacks(sizes, np.maximum(sizes, columns) * columns):
        yield rows[starts[alike, np.newaxis] + np.arange(sizes[alike[0]])]


@dataclass(frozen=True, eq=False)
class Meat:
    """How a meat is made: from what bread, of how many units, and times what correction."""

    bread: Floats
    shift: Floats
    units: int
    correction: float
    most_df: float
    power: int = 0  # each squared residual is divided by 1 - leverage to this power
    usual_leverage: float = 0.0  # of the units that are not gone through, from absorbed factors

    def df_of_shares(self, shares: Floats) -> RobustDf:
        """The summary for clusters that each hold one share of X'X in every direction."""
        identity, squares = np.eye(self.bread.shape[1]), float(shares @ shares)
        half_spread = (squares - 2 * float(np.sum(shares**3)) + squares**2) / (1 - squares) ** 2
        return RobustDf(
            bread=self.bread,
            shift=self.shift,
            mean_root=identity * math.sqrt((1 - squares) * self.correction),
            covariance=None,
            coefficient_spreads=np.full(len(self.bread), 2 * half_spread),
            difference_spreads=None,
            spread_bound=identity * half_spread,
            cluster_rank=len(identity),
            most_df=float(self.most_df),
        )

    def df_of_units(self, rows: Floats, starts: Integers, whole: Floats | None = None) -> RobustDf:
        """The summary from the orthogonal rows of the leading units, which begin at `starts`.

        `whole` is each row's leverage, where absorbed factors add to it.
        """
        leverage = (np.square(rows).sum(axis=1) if whole is None else whole)[:, np.newaxis]
        # A row that is fitted exactly has no residual, and no form with a variance involves it.
        rows = np.where(leverage > FULL_LEVERAGE, 0, rows)
        left = np.where(leverage > FULL_LEVERAGE, 1, 1 - leverage)
        scores = rows * left ** ((1 - self.power) / 2)
        rest = np.eye(rows.shape[1]) - rows.T @ rows
        rest *= (1 - self.usual_leverage) ** (1 - self.power)
        means, axes = np.linalg.eigh(scores.T @ scores + rest)
        root_means = np.sqrt(np.maximum(means, 1e-12))
        whiten, mean_root = axes / root_means, axes * root_means
        scores = scores @ whiten
        # The other units add as much to the meat's variance as one unit with this E would.
        others = self.units - len(starts)
        rest = whiten.T @ rest @ whiten * (others**-0.5 if others else 0)

        # The bounds allow for -F F' by raising E. Past a leverage of a half that allowance would
        # grow without limit, and the truth does not.
        raised = scores * np.minimum(1 / left, 2) ** 0.25
        coefficients = coefficient_forms(self.bread, self.shift) @ mean_root
        forms = unit_rows(coefficients)
        parts = np.add.reduceat(np.square(raised @ forms.T), starts)
        spreads = 2 * (np.square(parts).sum(axis=0) + np.sum(forms @ rest * forms, axis=1) ** 2)
        few = whole is None and rows.shape[1] <= _MOST_COEFFICIENTS
        exact = few and _hides_rows(left[:, 0], rows.shape[1])
        return RobustDf(
            bread=self.bread,
            shift=self.shift,
            mean_root=mean_root * math.sqrt(self.correction),
            covariance=_covariance(rows, scores, left, starts, rest) if exact else None,
            coefficient_spreads=spreads,
            difference_spreads=None if exact else _differences(coefficients, raised, starts, rest),
            spread_bound=_sum_of_squares(raised, starts) + rest @ rest,
            cluster_rank=int(np.diff(starts, append=len(rows)).max()),
            most_df=float(self.most_df),
        )


def _hides_rows(left: Floats, p: int) -> bool:
    """Whether fourth moments single out no row, given each row's 1 - leverage.

    Either the rows hold more numbers than the moments do, or each has a twin, as in an experiment.
    """
    gaps = np.diff(np.sort(left), prepend=-1, append=2)
    return len(left) * p > math.comb(p + 3, 4) or bool(np.minimum(gaps[1:], gaps[:-1]).max() < 1e-9)


def _sum_of_squares(scores: Floats, starts: Integers) -> Floats:
    """The sum of E E over the units, where E has the cross-products of a unit's `scores`."""
    if len(starts) == len(scores):
        return np.asarray(scores.T @ (scores * np.square(scores).sum(axis=1, keepdims=True)))
    total = np.zeros((scores.shape[1],) * 2)
    for units in _stacked_units(scores, starts):
        tall = units.shape[1] > units.shape[2]
        cubes = units @ (units.mT @ units) if tall else units @ units.mT @ units
        total += np.tensordot(units, cubes, ((0, 1), (0, 1)))
    return total


def _differences(forms: Floats, scores: Floats, starts: Integers, rest: Floats) -> Floats | None:
    """The spread of the difference between each two forms; None where that is too much work."""

    def of_differences(products: Floats) -> Floats:
        own = np.linalg.diagonal(products)[..., np.newaxis]
        return np.asarray(own + own.mT - 2 * products)

    forms = forms / np.abs(forms).max()
    loads = scores @ forms.T
    if len(starts) == len(scores):
        # The sum of (a - b)^4, multiplied out.
        squares = loads * loads
        half = (
            np.sum(squares**2, axis=0) - 4 * loads.T @ (squares * loads) + 3 * squares.T @ squares
        )
        total = half + half.T
    elif len(starts) * len(forms) ** 2 <= _MOST_WORK:
        total = np.zeros((len(forms), len(forms)))
        for units in _stacked_units(loads, starts):
            total += np.square(of_differences(units.mT @ units)).sum(axis=0)
    else:
        return None
    total += of_differences(forms @ rest @ forms.T) ** 2
    variances, sizes = of_differences(forms @ forms.T), np.square(forms).sum(axis=1)
    # A difference that is lost in rounding gets 1 df, and so is left to the bound.
    known = variances > np.maximum(1e-6 * np.add.outer(sizes, sizes), 1e-140)
    spreads: Floats = np.divide(2 * total, variances**2, out=np.full(total.shape, 2.0), where=known)
    return spreads


def _covariance(
    rows: Floats, scores: Floats, left: Floats, starts: Integers, rest: Floats
) -> Floats:
    """The covariance of the entries in the meat's upper triangle."""

    def by_unit(a: Floats, b: Floats) -> Floats:
        return np.add.reduceat(a[:, :, np.newaxis] * b[:, np.newaxis], starts)

    def squared(matrices: Floats) -> Floats:
        flat = matrices.reshape(len(matrices), -1)
        return np.asarray(flat.T @ flat).reshape(matrices.shape[1:] * 2)

    # A row with almost no residual keeps only its E: its F would cancel to rounding below.
    f = by_unit(np.where(left > 1e-4, scores / np.sqrt(left), 0), rows)
    # products[a, c, b, d] sums cov[a, c] cov[b, d] over all pairs of units.
    products = squared(by_unit(scores, scores)) + squared(rest[np.newaxis]) - squared(f @ f.mT)
    both = squared(f)
    products += np.tensordot(both, both, ((1, 3), (1, 3))).transpose(0, 2, 1, 3)
    c, d = np.triu_indices(rows.shape[1])
    a, b = c[:, np.newaxis], d[:, np.newaxis]
    return np.asarray(products[a, c, b, d] + products[a, d, b, c])
