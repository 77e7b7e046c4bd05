"""The kernels that find singular values, against NumPy."""

from functools import partial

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
        roots, vectors = spectrum.decompose_products(matrix, excluded, 1e-10, 1)
        values = roots**2
        tolerance = {"rtol": 0, "atol": 2e-14 * np.linalg.norm(matrix, 2)}
        assert_allclose(values, expected, **tolerance)
        assert_allclose(space @ space.T @ matrix @ vectors, vectors * values, **tolerance)
        assert_allclose(vectors @ vectors.T, space @ space.T, rtol=0, atol=1e-14)


FACTORS = {
    "square": lambda x: x,
    "tall": lambda x: np.vstack([x, x**2, x[:3]]),
    "wide": lambda x: x[: len(x) // 2 + 1],
    "zeros": np.zeros_like,
    "ones": np.ones_like,
    "rank 3": lambda x: x[:, :3] @ x[:3],
    "triangle": np.triu,
    "graded rows": lambda x: x * np.geomspace(1, 1e-60, len(x))[:, np.newaxis],
    "graded columns": lambda x: x * np.geomspace(1e-18, 1, len(x)),
    "sparse": lambda x: x * (x > 2),
    "whole numbers": lambda x: np.round(x / 3),
}


def check_singular_vectors(matrix, excluded):
    space = np.eye(matrix.shape[1]) if excluded is None else null_space(excluded[np.newaxis])
    values, vectors = spectrum.decompose(matrix, excluded, 1)
    unit = np.linalg.norm(matrix, 2) or 1
    expected = np.linalg.svd(matrix @ space, compute_uv=False)
    expected = np.pad(expected, (0, len(values) - len(expected)))
    # NumPy's own error grows with the size, and on Arm it reaches 9e-15 at 131.
    of_numpy = len(values) * np.finfo(float).eps / 4
    assert_allclose(values / unit, expected / unit, rtol=0, atol=5e-15 + of_numpy)
    assert_allclose(vectors @ vectors.T, space @ space.T, rtol=0, atol=1e-14)
    # Cross-products would get this right only to 1e-8.
    r = np.abs(np.linalg.qr(matrix @ vectors / unit, "r"))
    assert_allclose(r, np.diag(values / unit)[: len(r)], rtol=0, atol=2e-14)


@pytest.mark.parametrize("size", [17, 64, 131])
@pytest.mark.parametrize("diagonal", [0, 1])
def test_singular_values_that_are_known_exactly(size, diagonal):
    values, _ = spectrum.decompose(np.ones((size, size)) + diagonal * np.eye(size), None, 1)
    expected = diagonal + size * np.eye(1, size)[0]
    assert_allclose(values, expected, rtol=0, atol=5e-15 * expected[0])


@pytest.mark.parametrize("size", [1, 2, 3, 5, 8, 17, 64, 131])
@pytest.mark.parametrize("name", [*FACTORS, *MATRICES])
def test_singular_vectors(name, size):
    random = np.random.default_rng(size)
    if name in FACTORS:
        matrix = FACTORS[name](random.normal(size=(size, size)))
    else:
        matrix = MATRICES[name](size, random)
    for excluded in (None, random.uniform(1, 9, size))[:size]:
        check_singular_vectors(matrix * 10.0 ** random.integers(-200, 200), excluded)


def test_bidiagonal_matrices_with_entries_of_every_size():
    random = np.random.default_rng(0)
    for _ in range(600):
        entries = 10 ** random.uniform(-random.uniform(0, 40), 0, (2, random.integers(2, 40)))
        check_singular_vectors(np.diag(entries[0]) + np.diag(entries[1, 1:], 1), None)


def test_a_large_matrix_has_one_answer_on_any_threads():
    matrix = MATRICES["cross-products"](530, np.random.default_rng(0))
    for power, find in (
        (2, partial(spectrum.decompose_products, matrix, None, 0)),
        (1, partial(spectrum.decompose, matrix, None)),
    ):
        values, vectors = find(3)
        assert_allclose(vectors * values**power @ vectors.T, matrix, rtol=0, atol=2e-14)
        assert_array_equal(vectors, find(1)[1])


@pytest.mark.parametrize("least", [0.99e-4, 0, -1, np.nan])
def test_a_small_eigenvalue_is_refused(least):
    random = np.random.default_rng(0)
    usable, unusable = (with_values(np.linspace(v, 1, 20), random) for v in (1.01e-4, least))
    assert spectrum.decompose_products(usable, None, 1e-4, 1)
    assert spectrum.decompose_products(unusable, None, 1e-4, 1) is None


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
