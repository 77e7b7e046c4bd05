"""The singular value decomposition Z = U diag(values) V', on which three estimators are filters.

Least squares has the slopes V (U'y / values). Ridge, principal components and latent roots each
replace U'y by something smaller.

Tall data are decomposed from their triangle, and wide data from a triangle of Z'. Where Z is well
conditioned, the eigenvectors of its cross-products are quicker; bench/test_biased.py prices both.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from hatmatrix._native import qr
from hatmatrix._native import spectrum as native
from hatmatrix.algebra.rows import product
from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats
from hatmatrix.models.biased.sample import EPSILON, Sample, Scaling, column_lengths

# Beyond this ratio between columns' lengths, the usual SVD loses too many digits of the short ones.
_GRADED = 1e5
# Up to this ratio of eigenvalues, cross-products keep 11 or 12 digits of the smallest.
_WELL_CONDITIONED = 1e4
_LEAST_FOR_CROSS_PRODUCTS = 50
_ROWS_FOR_TRIAL = 10

# The values, V, U'y, and a matrix whose columns have the lengths of what U leaves of y.
_Decomposed: TypeAlias = tuple[Floats, Floats, Floats, Floats]


@dataclass(frozen=True, eq=False)
class WideRows:
    """For each row that has weight: its row of U, its responses, and the root of its weight."""

    left: Floats
    y: Floats  # centred and weighted
    roots: Floats

    @property
    def unweighted(self) -> tuple[Floats, Floats, Floats]:
        """The same three, with the first two divided by the roots."""
        if (self.roots == 1).all():
            return self.left, self.y, self.roots
        roots = self.roots[:, np.newaxis]
        return self.left / roots, self.y / roots, self.roots


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The components that are more than rounding error, largest first.

    A triangle gives V. Wide rows give U instead, since V would be as large as X.
    """

    scaling: Scaling
    values: Floats
    effects: Floats  # U'y, with a column for each response
    rss: Floats  # of least squares
    right: Floats | None = None
    rows: WideRows | None = None

    @classmethod
    def of(cls, sample: Sample) -> "Spectrum":
        return _of_triangle(sample) if sample.triangular else _of_rows(sample)

    @property
    def rank(self) -> int:
        return len(self.values)

    @property
    def df_resid(self) -> int:
        """Of least squares."""
        return self.scaling.free_rows - self.rank

    def combine(self, multipliers: Floats, sample: Sample) -> Floats:
        """V @ multipliers, which may have rows for the leading components only."""
        count = len(multipliers)
        if self.right is not None:
            return self.right[:, :count] @ multipliers
        assert self.rows is not None
        left, values = self.rows.left[:, :count], self.values[:count]
        dual = product(left, multipliers / values[:, np.newaxis], sample.threads)
        combined = sample.combine_rows(dual)
        if not count or values[0] < _GRADED * values[-1]:
            return combined
        # Rounding from the small components lands on the large ones, where Z would magnify it.
        large = np.flatnonzero(values > values[0] / 1000)
        scaled = left[:, large] / values[large]
        missing = multipliers[large] - scaled.T @ sample.times(combined)[sample.used]
        return combined + sample.combine_rows(scaled @ missing)

    def slopes(self, kept: Floats, sample: Sample) -> Floats:
        """With these shares of the components."""
        return self.combine(self.effects * (kept / self.values)[:, np.newaxis], sample)

    def rss_without(self, removed: Floats) -> Floats:
        return np.asarray(self.rss + np.square(self.effects * removed[:, np.newaxis]).sum(axis=0))


def _of_triangle(sample: Sample) -> Spectrum:
    scaling = sample.scaling
    varies = np.flatnonzero(scaling.factor)
    # The SVD starts from the last column, and short ones keep their digits if long ones go first.
    exponents = np.frexp(scaling.lengths[varies])[1]
    varies = varies[exponents.argsort(kind="stable")]
    z = (sample.x * scaling.factor)[:, varies]
    lengths = scaling.lengths[varies]
    graded = len(varies) > 1 and lengths.max() > _GRADED * lengths.min()
    if graded:
        left, values, right = _graded_svd(z)
        effects = left.T @ sample.y
        residuals = sample.y - left @ effects
    else:
        values, right, effects, residuals = _by_column_products(z, sample) or _by_svd(z, sample)

    noise = column_lengths(right * scaling.noise[varies, np.newaxis])
    if not graded:
        noise += 8 * EPSILON * values[:1]
    real = np.flatnonzero(values > noise)[: scaling.free_rows]
    directions = np.zeros((len(scaling.factor), len(real)))
    directions[varies] = right.take(real, axis=1)
    if len(real) < len(values):
        residuals = np.vstack([residuals, np.delete(effects, real, axis=0)])
    rss = (
        column_lengths(residuals) ** 2
        if len(real) < scaling.free_rows
        else np.zeros(effects.shape[1])
    )
    return Spectrum(scaling, values[real], effects[real], rss, right=directions)


def _suits_cross_products(size: int, scaling: Scaling) -> bool:
    return size >= _LEAST_FOR_CROSS_PRODUCTS and 1e-100 < scaling.size < 1e100


def _by_column_products(z: Floats, sample: Sample) -> _Decomposed | None:
    if len(z) < z.shape[1] or not _suits_cross_products(z.shape[1], sample.scaling):
        return None
    found = native.decompose_products(z.T @ z, None, 1 / _WELL_CONDITIONED, sample.threads)
    if found is None:
        return None
    values, right = found
    # U = Z V / values is not formed, which would take as long as the products.
    effects = right.T @ (z.T @ sample.y) / values[:, np.newaxis]
    return values, right, effects, sample.y - z @ (right @ (effects / values[:, np.newaxis]))


def _by_svd(z: Floats, sample: Sample) -> _Decomposed:
    count = min(z.shape)
    values, right = native.decompose(z, None, sample.threads)
    values, right = values[:count], right[:, :count]
    # U is the Q of Z V. Dividing Z V by the values would leave it far from orthogonal.
    r = r_factor(np.hstack([product(z, right, sample.threads), sample.y]), sample.threads)
    return values, right, r[:count, count:], r[count:, count:]


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """By Jacobi rotations, whose accuracy does not depend on the units of the columns."""
    from scipy.linalg.lapack import dgejsv

    rows, columns = matrix.shape
    padded = np.pad(matrix, ((0, max(columns - rows, 0)), (0, 0)))
    values, left, right, work, _, failed = dgejsv(padded, joba=0, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return left[:rows], values * (work[0] / work[1]), right


def _by_row_products(sample: Sample, excluded: Floats | None) -> tuple[Floats, Floats] | None:
    used, least_share = sample.used, 1 / _WELL_CONDITIONED
    if not _suits_cross_products(len(used), sample.scaling):
        return None
    # Spectra are ill conditioned, and a few rows show it: the largest value grows with the rows.
    step = len(used) // _ROWS_FOR_TRIAL
    few = sample.row_products(used[::step].copy())
    if not native.decompose_products(few, None, least_share * step, 1):
        return None
    return native.decompose_products(
        sample.row_products(used), excluded, least_share, sample.threads
    )


def _by_factorisation(sample: Sample, excluded: Floats | None) -> tuple[Floats, Floats]:
    """From R of Z': the rows of Z in as few coordinates as there are rows."""
    factor, used = sample.scaling.factor, sample.used
    r, _, _ = qr.triangulate(
        len(factor), False, (), (sample.x.T,), sample.centre, factor, False, sample.threads
    )
    return native.decompose(r[:, used] * sample.row_factor[used], excluded, sample.threads)


def _of_rows(sample: Sample) -> Spectrum:
    scaling, roots, y = sample.scaling, sample.row_factor[sample.used], sample.y[sample.used]
    # Were sqrt(w) left in, it would be a component of rounding error that mixed with real ones.
    excluded = roots if scaling.intercept else None
    values, left = _by_row_products(sample, excluded) or _by_factorisation(sample, excluded)
    noise = 32 * EPSILON * scaling.size + scaling.inherited_noise
    rank = min(int(np.count_nonzero(values > noise)), scaling.rank_bound)
    effects = product(left.T, y)
    rss = column_lengths(effects[rank:]) ** 2
    rows = WideRows(left[:, :rank], y, roots)
    return Spectrum(scaling, values[:rank], effects[:rank], rss, rows=rows)
