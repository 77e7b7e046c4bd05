"""Newton's step within a space of directions, against the dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hatmatrix._native import newton as native
from hatmatrix.models.likelihood.newton import inverse_root

pytestmark = pytest.mark.kernel


def triangle_of(x):
    """With the column of zeros that a pass leaves for the response."""
    return np.linalg.qr(np.column_stack([x, np.zeros(len(x))]), mode="r")


@pytest.mark.parametrize(("columns", "directions"), [(1, 1), (6, 6), (9, 4), (150, 131)])
def test_the_step_is_that_of_the_dense_formulas(columns, directions):
    random = np.random.default_rng(columns)
    x, gradient = random.normal(size=(400, columns)), random.normal(size=columns)
    space = random.normal(size=(columns, directions))
    inverse = np.linalg.inv(space.T @ x.T @ x @ space)
    within = inverse @ space.T @ gradient

    root, step, in_errors, in_space = native.step(triangle_of(x), gradient, space)
    assert_allclose(root @ root.T, space @ inverse @ space.T, atol=1e-12)
    assert_allclose(step, space @ within, atol=1e-12)
    assert_allclose([in_errors**2, in_space], [step @ gradient, np.linalg.norm(within)], rtol=1e-9)
    assert_allclose(inverse_root(triangle_of(x), space), root, atol=1e-14)


def test_there_is_no_step_without_a_direction():
    root, step, *lengths = native.step(triangle_of(np.eye(3)), np.ones(3), np.zeros((3, 0)))
    assert (root.shape, step.tolist(), lengths) == ((3, 0), [0, 0, 0], [0, 0])


def test_a_direction_without_information_gets_a_vast_but_finite_variance():
    x = np.column_stack([np.ones(5), np.zeros(5)])
    root = inverse_root(triangle_of(x), np.eye(2))
    assert np.isfinite(root).all()
    assert root[1, 1] > 1e50
    assert root[0] @ root[0] == pytest.approx(1 / 5)
