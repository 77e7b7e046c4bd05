"""The singular value decomposition Z = U diag(values) V', on which three estimators are filters.

Least squares has the slopes V (U'y / values). Ridge, principal components and latent roots each
replace U'y by something smaller.

Tall data are decomposed from their triangle, and wide data from a triangle of Z'. Where Z is well
conditioned, the eigenvectors of its cross-products are quicker; bench/test_biased.py prices both.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hatmatrix._native import qr as native
from hatmatrix.arrays import Floats
from hatmatrix.models.biased.sample import EPSILON, Sample, Scaling, column_lengths

# Beyond this ratio between columns' lengths, the usual SVD loses too many digits of the short ones.
_GRADED = 1e5
# Up to this ratio of eigenvalues, cross-products keep 12 digits of the smallest.
_WELL_CONDITIONED = 1e4
_LEAST_FOR_CROSS_PRODUCTS = 100
_VALUES_IN_CACHE = 2**19

# Takes a matrix with a column for each row to the weighted rows used, less the intercept.
_Centring = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The components that are more than rounding error, largest first.

    A triangle gives V. Wide rows give U instead, since V would be as large as X; the columns of U
    then go on past the rank, to span everything but the intercept.
    """

    scaling: Scaling
    values: Floats
    effects: Floats  # U'y, with a column for each response
    rss: Floats  # of least squares
    right: Floats | None = None
    left: Floats | None = None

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
        assert self.left is not None
        left, values = self.left[:, :count], self.values[:count]
        combined = sample.transposed_times(left / values @ multipliers)
        if not count or values[0] < _GRADED * values[-1]:
            return combined
        # Rounding from the small components lands on the large ones, where Z would magnify it.
        large = np.flatnonzero(values > values[0] / 1000)
        scaled = left[:, large] / values[large]
        missing = multipliers[large] - scaled.T @ sample.times(combined)
        return combined + sample.transposed_times(scaled @ missing)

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
        found = _if_well_conditioned(z.T @ z)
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


def _if_well_conditioned(products: Floats) -> tuple[Floats, Floats] | None:
    """Singular values and vectors from cross-products, at a third of the cost, if that is safe."""
    squares, vectors = np.linalg.eigh(products)
    if not squares[0] * _WELL_CONDITIONED > squares[-1]:
        return None
    return np.sqrt(squares[::-1]), np.ascontiguousarray(vectors[:, ::-1])


def _graded_svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """By Jacobi rotations, whose accuracy does not depend on the units of the columns."""
    from scipy.linalg.lapack import dgejsv

    rows, columns = matrix.shape
    padded = np.pad(matrix, ((0, max(columns - rows, 0)), (0, 0)))
    values, left, right, work, _, failed = dgejsv(padded, joba=0, jobr=0, jobp=0)
    if failed:
        raise np.linalg.LinAlgError("SVD did not converge")
    return left[:rows], values * (work[0] / work[1]), right


def row_products(sample: Sample) -> Floats:
    """Z Z' without the factors of the rows, summed over strips of columns."""
    rows, factor = len(sample.x), sample.scaling.factor
    products, step = np.zeros((rows, rows)), max(_VALUES_IN_CACHE // rows, rows)
    for columns in (slice(at, at + step) for at in range(0, len(factor), step)):
        z = sample.x[:, columns] - sample.centre[columns]
        z *= factor[columns]
        products += z @ z.T
    return products


def _by_cross_products(sample: Sample, centred: _Centring) -> tuple[Floats, Floats] | None:
    if not _suits_cross_products(len(sample.x), sample.scaling):
        return None
    return _if_well_conditioned(centred(centred(row_products(sample)).T))


def _by_factorisation(sample: Sample, centred: _Centring) -> tuple[Floats, Floats]:
    """From R of Z': the rows of Z in as few coordinates as there are rows."""
    transposed, factor = (sample.x.T,), sample.scaling.factor
    r, _ = native.triangulate(
        len(factor), False, (), transposed, sample.centre, factor, sample.threads
    )
    return _svd(centred(r))[1:]


def _of_rows(sample: Sample) -> Spectrum:
    scaling = sample.scaling
    used = np.flatnonzero(sample.row_factor)
    roots = sample.row_factor[used]
    # A reflection that takes sqrt(w) to the first axis leaves the centred space on the others.
    # Were sqrt(w) left in, it would be a component of rounding error that mixed with real ones.
    mirror = roots / np.sqrt(scaling.total_weight)
    mirror[0] += 1
    mirror /= np.sqrt(mirror[0])

    def centred(matrix: Floats) -> Floats:
        matrix = matrix[:, used] * roots
        if not scaling.intercept:
            return matrix
        return np.asarray(matrix[:, 1:] - np.outer(np.einsum("ij,j", matrix, mirror), mirror[1:]))

    values, vectors = _by_cross_products(sample, centred) or _by_factorisation(sample, centred)
    left = np.zeros((len(sample.x), len(values)))
    left[used[scaling.intercept :]] = vectors
    if scaling.intercept:
        left[used] -= np.outer(mirror, mirror[1:] @ vectors)
    noise = 32 * EPSILON * scaling.size + scaling.inherited_noise
    rank = min(int(np.count_nonzero(values > noise)), scaling.rank_bound)
    effects = left.T @ sample.y
    rss = column_lengths(effects[rank:]) ** 2
    return Spectrum(scaling, values[:rank], effects[:rank], rss, left=left)
