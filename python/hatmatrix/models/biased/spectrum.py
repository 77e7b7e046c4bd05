"""The singular value decomposition Z = U diag(values) V', on which three estimators are filters.

Least squares has the slopes V (U'y / values). Ridge, principal components and latent roots each
replace U'y by something smaller.

Tall data are decomposed from their triangle, and wide data from a triangle of Z'. Where Z is well
conditioned, the eigenvectors of its cross-products are quicker; bench/test_biased.py prices both.
"""

from dataclasses import dataclass

import numpy as np

from hatmatrix._native import qr
from hatmatrix._native import spectrum as native
from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats, Integers
from hatmatrix.models.biased.sample import EPSILON, Sample, Scaling, column_lengths

# Beyond this ratio between columns' lengths, the usual SVD loses too many digits of the short ones.
_GRADED = 1e5
# Up to this ratio of eigenvalues, cross-products keep 12 digits of the smallest.
_WELL_CONDITIONED = 1e4
_LEAST_FOR_CROSS_PRODUCTS = 50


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
    z = (sample.x * scaling.factor)[:, varies]
    lengths = scaling.lengths[varies]
    graded = len(varies) > 1 and lengths.max() > _GRADED * lengths.min()
    found = None
    if len(z) >= len(varies) and _suits_cross_products(len(varies), scaling):
        found = _if_well_conditioned(z.T @ z, None, sample.threads)
    if found:
        values, right = found
        # U = Z V / values is not formed, which would take as long as the products.
        effects = right.T @ (z.T @ sample.y) / values[:, np.newaxis]
        residuals = sample.y - z @ (right @ (effects / values[:, np.newaxis]))
    else:
        left, values, right = _graded_svd(z) if graded else _svd(z)
        effects = left.T @ sample.y
        residuals = sample.y - left @ effects

    noise = column_lengths(right * scaling.noise[varies, np.newaxis])
    if not graded:
        noise += 8 * EPSILON * values[:1]
    real = np.flatnonzero(values > noise)[: scaling.free_rows]
    directions = np.zeros((len(scaling.factor), len(real)))
    directions[varies] = right.take(real, axis=1)
    rss = np.zeros(effects.shape[1])
    if len(real) < scaling.free_rows:
        rss = column_lengths(np.vstack([residuals, np.delete(effects, real, axis=0)])) ** 2
    return Spectrum(scaling, values[real], effects[real], rss, right=directions)


def _suits_cross_products(size: int, scaling: Scaling) -> bool:
    return size >= _LEAST_FOR_CROSS_PRODUCTS and 1e-100 < scaling.size < 1e100


def _svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left, values, right.T


def _if_well_conditioned(
    products: Floats, excluded: Floats | None, threads: int
) -> tuple[Floats, Floats] | None:
    """Singular values and vectors from cross-products, for far less work, if that is safe.

    The vectors are at right angles to the one `excluded`.
    """
    found = native.decompose(products, excluded, 1 / _WELL_CONDITIONED, threads)
    return None if found is None else (np.sqrt(found[0]), found[1])


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """By Jacobi rotations, whose accuracy does not depend on the units of the columns."""
    from scipy.linalg.lapack import dgejsv

    rows, columns = matrix.shape
    padded = np.pad(matrix, ((0, max(columns - rows, 0)), (0, 0)))
    values, left, right, work, _, failed = dgejsv(padded, joba=0, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return left[:rows], values * (work[0] / work[1]), right


def _by_factorisation(sample: Sample, used: Integers) -> tuple[Floats, Floats]:
    """From R of Z': the rows of Z in as few coordinates as there are rows."""
    scaling, roots = sample.scaling, sample.row_factor[used]
    r, _ = qr.triangulate(
        len(scaling.factor), False, (), (sample.x.T,), sample.centre, scaling.factor, sample.threads
    )
    r = r[:, used] * roots
    if not scaling.intercept:
        return _svd(r)[1:]
    # A reflection that takes sqrt(w) to the first axis leaves the centred space on the others.
    mirror = roots / np.sqrt(scaling.total_weight)
    mirror[0] += 1
    mirror /= np.sqrt(mirror[0])
    _, values, vectors = _svd(r[:, 1:] - np.outer(np.einsum("ij,j", r, mirror), mirror[1:]))
    return values, np.pad(vectors, ((1, 0), (0, 0))) - np.outer(mirror, mirror[1:] @ vectors)


def _of_rows(sample: Sample) -> Spectrum:
    """Were sqrt(w) left in, it would be a component of rounding error that mixed with real ones."""
    scaling, used, found = sample.scaling, sample.used, None
    roots, y = sample.row_factor[used], sample.y[used]
    if _suits_cross_products(len(used), scaling):
        excluded = roots if scaling.intercept else None
        found = _if_well_conditioned(sample.row_products(), excluded, sample.threads)
    values, left = found or _by_factorisation(sample, used)
    noise = 32 * EPSILON * scaling.size + scaling.inherited_noise
    rank = min(int(np.count_nonzero(values > noise)), scaling.rank_bound)
    effects = product(left.T, y)
    rss = column_lengths(effects[rank:]) ** 2
    rows = WideRows(left[:, :rank], y, roots)
    return Spectrum(scaling, values[:rank], effects[:rank], rss, rows=rows)
