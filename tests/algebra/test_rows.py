import itertools
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hatmatrix.algebra import rows
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import merge, triangulate

pytestmark = pytest.mark.kernel


@pytest.fixture(params=[(1, 1), (13, 3), (50, 70), (30_001, 21)], ids=str)
def block(request):
    n, p = request.param
    random = np.random.default_rng(0)
    x = (random.normal(5, 1, (n, p)), random.integers(0, 9, n, np.int8))
    return Block(x, (random.normal(size=(n, 2)),), random.uniform(1, 2, n), random.normal(size=n))


def test_merged_triangles_have_the_cross_products_of_the_rows(block):
    cuts = np.unique([0, 1, len(block) // 3, len(block)])
    parts = [block.take(slice(*ends)) for ends in itertools.pairwise(cuts)]
    whole = reduce(merge, (triangulate(part, intercept=True, threads=2) for part in parts))
    y = block.y_matrix() - block.offset[:, None]
    z = np.column_stack([np.ones(len(block)), block.x_matrix(), y]) - whole.shift
    assert_allclose(whole.r.T @ whole.r, z.T * block.weights @ z, atol=1e-12 * len(block))
    assert whole.log_weight == pytest.approx(np.log(block.weights).sum())


@pytest.mark.parametrize("intercept", [True, False])
def test_passes_equal_numpy(block, intercept):
    random = np.random.default_rng(1)
    z = np.column_stack([np.ones((len(block), int(intercept))), block.x_matrix()])
    shift = np.r_[0, random.normal(size=z.shape[1] - 1)]
    z -= shift
    options = {"intercept": intercept, "threads": 2}
    for b in (random.normal(size=(len(shift), 2)), np.triu(random.normal(size=(len(shift), 11)))):
        assert_allclose(rows.multiply(block, b, shift, **options), z @ b, atol=1e-11)
        assert_allclose(rows.squared_norms(block, b, shift, **options), ((z @ b) ** 2).sum(axis=1))
    left = block.y_matrix() - block.offset[:, None] - z @ b[:, -2:]
    assert_allclose(rows.residuals(block, b[:, -2:], shift, **options), left, atol=1e-11)
    for groups in (3, 200):
        codes = random.integers(0, groups, len(block))
        expected = (np.arange(groups)[:, None] == codes) * block.weights @ z
        assert_allclose(
            rows.group_sums(block, block.weights, codes, groups, shift, **options), expected
        )


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_fingerprint_sees_every_change_and_no_layout(dtype):
    a = np.random.default_rng(0).normal(size=(40_000, 11)).astype(dtype)
    original = rows.fingerprint([a])
    assert original[1]
    assert rows.fingerprint([np.asfortranarray(a)], threads=2) == original
    assert rows.fingerprint([np.hstack([a, a])[:, :11]]) == original
    for changed in (a[::-1], a[:, ::-1], -a, np.where(a == a.max(), 0, a)):
        assert rows.fingerprint([changed])[0] != original[0]
    for value, finite in ((np.nan, False), (-np.inf, False), (np.finfo(dtype).max, True)):
        a[-1, -1] = value
        assert rows.fingerprint([a])[1] == finite


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("outputs", [1, 4, 5])
def test_long_rows_are_multiplied_in_place(intercept, outputs):
    random = np.random.default_rng(0)
    x = random.normal(1e6, 1, (900, 400))[::-1, 3:334]
    shift, b = np.r_[[0] * intercept, x[0]], random.normal(size=(331 + intercept, outputs))
    found = rows.multiply(Block((x,)), b, shift, intercept=intercept, threads=2)
    assert_allclose(found, (x - x[0]) @ b[intercept:] + intercept * b[0], atol=1e-12)
