"""How many degrees of freedom a robust variance has, when a few rows or clusters carry it.

A unit is a row, or a cluster of rows. The mean and variance of the sandwich are worked out for
independent errors of one size, from the units of high leverage. They give Satterthwaite's degrees
of freedom for one form (Bell and McCaffrey 2002) and Hotelling's for several (Pustejovsky and
Tipton 2018). Where the sandwich also runs low, these are lowered until a 5% test makes up for it.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hatmatrix.arrays import Floats, Integers

# A unit with less leverage carries under 2% of any variance. Such units are taken to be alike.
INFLUENTIAL = 0.02
_VALUES_AT_ONCE = 2**21
# The residuals of different units are correlated. Past these sizes that is bounded, not computed.
_EXACT_UNITS = 150
_EXACT_VALUES = 2**20
# Of more forms than this, beyond the number of coefficients, only so many are worked out.
_MOST_FORMS = 500
_ALPHA = 0.05


@dataclass(frozen=True, eq=False)
class Influence:
    """The influential units of a fit. Forms are given on the orthonormal columns X B."""

    bread: Floats  # B
    rows: Floats  # with the cross-products of each unit's rows of X B, one unit after another
    starts: Integers  # the first of each unit's rows
    others: int  # how many more units there are
    power: int  # each squared residual is divided by (1 - leverage) to this power
    correction: float  # and their sum is multiplied by this
    most_df: float

    @cached_property
    def _orthogonal(self) -> Floats:
        """`rows`, turned so that the residuals within a unit are uncorrelated."""
        if len(self.starts) == len(self.rows):
            return self.rows
        units = np.split(self.rows, self.starts[1:])
        return np.concatenate([np.linalg.eigh(unit @ unit.T)[1].T @ unit for unit in units])

    @cached_property
    def _residual_variance(self) -> Floats:
        leverage = np.einsum("ij,ij->i", self._orthogonal, self._orthogonal)
        return np.asarray(np.maximum(1 - leverage, 1e-10))

    def df_of_each(self, forms: Floats) -> Floats:
        """For the t test of each form. None may be zero."""
        largest = np.abs(forms).max(axis=1, keepdims=True)
        lengths = largest * np.linalg.norm(forms / largest, axis=1, keepdims=True)
        directions = forms / lengths
        most = _MOST_FORMS + len(self.bread)
        if len(forms) <= most:
            return self._df_in_portions(directions)
        # So many are predictions or pairs, among which the variance tells the kinds apart.
        order = np.argsort(lengths[:, 0], kind="stable")
        sizes = lengths[order, 0]
        by_rank = np.linspace(0, len(forms) - 1, most // 2).astype(np.intp)
        by_size = np.searchsorted(sizes, np.geomspace(sizes[0], sizes[-1], most // 2)[:-1])
        chosen = np.union1d(by_rank, np.minimum(by_size, len(forms) - 1))
        found, ranks = self._df_in_portions(directions[order[chosen]]), np.argsort(order)
        above, below = np.searchsorted(chosen, ranks), np.searchsorted(chosen, ranks, "right") - 1
        return np.asarray(np.minimum(found[above], found[below]))

    def df_of_all(self, forms: Floats) -> float:
        """For the denominator of the F test of independent forms."""
        return float(self._df(np.linalg.qr(forms.T).Q[np.newaxis])[0])

    def _is_small(self, count: int) -> bool:
        units = len(self.starts)
        sizes = self.rows.size * count, (units * count) ** 2
        return units <= _EXACT_UNITS and max(sizes) <= _EXACT_VALUES

    def _df_in_portions(self, directions: Floats) -> Floats:
        cost = self.rows.size + len(self.starts) ** 2 if self._is_small(1) else len(self.rows)
        portions = np.array_split(directions, 1 + len(directions) * cost // _VALUES_AT_ONCE)
        return np.concatenate([self._df(some[:, :, np.newaxis]) for some in portions if len(some)])

    def _df(self, tests: Floats) -> Floats:
        """Each test is a matrix with an orthonormal column for each of its q forms."""
        q = tests.shape[2]
        # What each row's error adds to each form, and then what its residual adds to the sandwich.
        loads = np.tensordot(tests, self._orthogonal, (1, 1)).mT
        rest = np.eye(q) - loads.mT @ loads
        left = self._residual_variance[:, np.newaxis]
        loads = loads / left ** (self.power / 2)
        values, vectors = np.linalg.eigh(loads.mT @ (loads * left) + rest)
        values = np.maximum(values, 1e-12)
        whiten = vectors / np.sqrt(values)[:, np.newaxis]
        loads, rest = loads @ whiten, whiten.mT @ rest @ whiten

        # The sandwich now has the identity as its mean. Add up the variances of its entries.
        spread = self._exact_spread(loads) if self._is_small(q) else self._rough_spread(loads)
        if self.others:
            spread += (
                np.square(rest).sum(axis=(1, 2)) + np.einsum("tii->t", rest) ** 2
            ) / self.others
        df = np.maximum(q * (q + 1) / np.maximum(spread, 1e-300) - q + 1, 1)
        shortfall = np.maximum((1 / values).mean(axis=1) / self.correction, 1)
        return np.minimum(_matching_df(q, df, shortfall * (df + q - 1) / df), self.most_df)

    def _exact_spread(self, loads: Floats) -> Floats:
        tests, _, q = loads.shape
        units = np.arange(len(self.starts))
        fitted = np.add.reduceat(
            loads[..., np.newaxis] * self._orthogonal[:, np.newaxis], self.starts, axis=1
        ).reshape(tests, len(units) * q, -1)
        # The covariance of the scores of units g and h, for forms s and r.
        cov = -(fitted @ fitted.mT).reshape(tests, len(units), q, len(units), q)
        for unit, own in enumerate(np.split(loads, self.starts[1:], axis=1)):
            cov[:, unit, :, unit] += own.mT @ own
        traces = np.einsum("tgshs->tgh", cov)
        return np.asarray(
            np.einsum("tgshr,tgrhs->t", cov, cov) + np.square(traces).sum(axis=(1, 2))
        )

    def _rough_spread(self, loads: Floats) -> Floats:
        """Each unit's own part, raised by as much as its leverage can tie it to the others."""
        scores = loads * np.sqrt(self._residual_variance)[:, np.newaxis]
        before, traces = (
            np.add.reduceat(np.square(a).sum(axis=2), self.starts, axis=1) for a in (loads, scores)
        )
        squares = traces**2
        if loads.shape[2] > 1 and len(self.starts) < len(self.rows):
            units = np.split(scores, self.starts[1:], axis=1)
            squares = np.column_stack([np.square(u @ u.mT).sum(axis=(1, 2)) for u in units])
        # Past a leverage of a half the bound grows without limit, and the truth does not.
        ties = np.minimum(before / np.maximum(traces, 1e-300), 2)
        return np.asarray(((squares + traces**2) * ties).sum(axis=1))


def _matching_df(q: int, df: Floats, factor: Floats) -> Floats:
    """The denominator df whose critical F is `factor` times that of `df`."""
    from scipy.special import fdtrc, fdtri

    critical = fdtri(q, df, 1 - _ALPHA) * factor
    low, high = np.full(len(df), math.log(0.01)), np.log(df)
    for _ in range(45):
        middle = (low + high) / 2
        too_few = fdtrc(q, np.exp(middle), critical) > _ALPHA
        low, high = np.where(too_few, middle, low), np.where(too_few, high, middle)
    return np.asarray(np.exp(high))
