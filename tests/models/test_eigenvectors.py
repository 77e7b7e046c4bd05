"""The kernels that decompose wide data, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import null_space

from hatmatrix._native import pls, spectrum

pytestmark = pytest.mark.kernel


def with_values(values, random):
    vectors = np.linalg.qr(random.normal(size=(len(values), len(values))))[0]
    return vectors * values @ vectors.T


def banded(diagonal, beside):
    return np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)


MATRICES = {
    "cross-products": lambda n, random: np.cov(random.normal(size=(n, 3 * n + 3))).reshape(n, n),
    "identity": lambda n, _: np.eye(n),
    "diagonal": lambda n, random: np.diag(random.uniform(1, 2, n)),
    "one factor": lambda n, _: np.eye(n) + 1,
    "ties": lambda n, random: with_values(random.integers(1, 4, n), random),
    "near ties": lambda n, random: with_values(1 + np.geomspace(1e-16, 1, n), random),
    "graded": lambda n, random: with_values(np.geomspace(1e-8, 1, n), random),
    "second differences": lambda n, _: banded(np.full(n, 2.0), -np.ones(n - 1)),
    "Wilkinson's, glued": lambda n, _: banded(
        2.0 + abs(np.arange(n) % 21 - 10), np.where(np.arange(1, n) % 21, 1, 1e-9)
    ),
    "weak links": lambda n, random: banded(
        random.integers(3, 6, n), 10 ** random.uniform(-18, 0, n - 1)
    ),
}


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 8, 9, 24, 25, 63, 130])
@pytest.mark.parametrize("name", MATRICES)
def test_eigenvectors(name, size):
    random = np.random.default_rng(size)
    matrix = MATRICES[name](size, random) * 10.0 ** random.integers(-150, 150)
    matrix = (matrix + matrix.T) / 2
    for excluded in (None, random.uniform(1, 9, size))[:size]:
        space = np.eye(size) if excluded is None else null_space(excluded[np.newaxis])
        expected = np.linalg.eigvalsh(space.T @ matrix @ space)[::-1]
        values, vectors = spectrum.decompose(matrix, excluded, 1e-10, 1)
        tolerance = {"rtol": 0, "atol": 2e-14 * np.linalg.norm(matrix, 2)}
        assert_allclose(values, expected, **tolerance)
        assert_allclose(space @ space.T @ matrix @ vectors, vectors * values, **tolerance)
        assert_allclose(vectors @ vectors.T, space @ space.T, rtol=0, atol=1e-14)


def test_a_large_matrix_has_one_answer_on_any_threads():
    matrix = MATRICES["cross-products"](530, np.random.default_rng(0))
    values, vectors = spectrum.decompose(matrix, None, 0, 3)
    assert_allclose(vectors * values @ vectors.T, matrix, rtol=0, atol=2e-14)
    assert_array_equal(vectors, spectrum.decompose(matrix, None, 0, 1)[1])


@pytest.mark.parametrize("least", [0.99e-4, 0, -1, np.nan])
def test_a_small_eigenvalue_is_refused(least):
    random = np.random.default_rng(0)
    assert spectrum.decompose(with_values(np.linspace(1.01e-4, 1, 20), random), None, 1e-4, 1)
    assert not spectrum.decompose(with_values(np.linspace(least, 1, 20), random), None, 1e-4, 1)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(2, 3), (13, 130), (50, 777), (30, 9001)])
def test_row_products(shape, order):
    random = np.random.default_rng(0)
    x = np.asarray(random.normal(size=shape), order=order)
    centre, factor = random.normal(size=(2, shape[1]))
    roots, rows = random.uniform(size=shape[0]), np.flatnonzero(np.arange(shape[0]) % 7 != 3)
    z = ((x - centre) * factor * roots[:, np.newaxis])[rows]
    found = pls.row_products((x, centre, roots, factor), rows, 3)
    assert_allclose(found, z @ z.T, rtol=0, atol=1e-14 * shape[1])
    assert_array_equal(found, pls.row_products((x, centre, roots, factor), rows, 1))
