"""NIPALS on each way of passing over the rows, against the textbook's deflation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm

pytestmark = pytest.mark.kernel


def by_deflation(x, y, count):
    left, fitted = (x - x.mean(axis=0)) / x.std(axis=0), y.mean(axis=0)
    for _ in range(count):
        score = left @ np.linalg.svd(left.T @ y, full_matrices=False)[0][:, :1]
        score /= np.linalg.norm(score)
        left, fitted = left - score * (score.T @ left), fitted + score * (score.T @ y)
    return fitted


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("responses", [1, 2])
@pytest.mark.parametrize("shape", [(13, 35), (101, 1203), (700, 203), (430, 610), (250, 2049)])
def test_any_layout_and_any_threads(shape, responses, order):
    random = np.random.default_rng(0)
    x = random.normal(size=shape) + random.normal(size=(shape[0], 10)) @ random.normal(
        size=(10, shape[1])
    )
    x, y = np.asarray(x, order=order), random.normal(size=(shape[0], responses))
    alone, shared = (hm.pls(x, y, components=9, threads=threads) for threads in (1, 3))
    assert_allclose(np.column_stack([alone.fitted]), by_deflation(x, y, 9), atol=1e-9)
    assert_array_equal(alone.coef, shared.coef)
