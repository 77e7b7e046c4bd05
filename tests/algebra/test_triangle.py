"""Choosing columns of a triangle, and shifts that give away no row."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import merge, triangulate
from hatmatrix.design import prepare


def in_parts(values, size, weights=None):
    block = Block((values[:, :-1],), (values[:, -1],), weights)
    parts = (block.take(slice(first, first + size)) for first in range(0, len(values), size))
    return reduce(merge, (triangulate(part, intercept=True) for part in parts))


@pytest.mark.parametrize("rows", [2, 5, 40])
@pytest.mark.parametrize(("x", "y"), [(None, [2, 0]), ([2, 0], None), ([1], [1]), (None, [])])
def test_chosen_columns_keep_their_cross_products(rows, x, y):
    values = np.random.default_rng(1).normal(size=(rows, 6))
    whole = triangulate(Block((values[:, :3],), (values[:, 3:],)), intercept=True)
    chosen = whole.select(x, y)
    columns = [
        values[:, :3][:, x or slice(None)],
        values[:, 3:][:, slice(None) if y is None else y],
    ]
    expected = np.column_stack([np.ones(rows), *columns]) - chosen.shift
    assert_allclose(chosen.r.T @ chosen.r, expected.T @ expected, atol=1e-12)
    assert_array_equal(chosen.r, np.triu(chosen.r))
    assert chosen.responses == columns[1].shape[1]


@pytest.mark.kernel
@pytest.mark.parametrize("size", [1, 7, 300])
@pytest.mark.parametrize("weighted", [False, True])
def test_no_shift_is_a_value_of_its_column(size, weighted):
    rng = np.random.default_rng(2)
    values = rng.normal(size=(300, 5)) * [1, 1e-9, 1e4, 1, 1] + [0, 1, 1e9, 0, 0]
    values[:, 3] = 52345.67
    values[11, 3] = 99999.99  # a row that an even sample misses
    weights = rng.uniform(0.1, 5, 300) if weighted else np.ones(300)
    triangle = in_parts(values, size, weights if weighted else None)
    assert not (values == triangle.shift[1:]).any()
    shifted = np.column_stack([np.ones(300), values - triangle.shift[1:]])
    lengths = np.sqrt(weights @ shifted**2)
    scaled, r = shifted / lengths, triangle.r / lengths
    assert_allclose(r.T @ r, scaled.T * weights @ scaled, atol=1e-13)


@pytest.mark.kernel
@pytest.mark.parametrize("size", [7, 300])
def test_whole_numbers_stay_whole_and_a_constant_column_zero(size):
    rng = np.random.default_rng(3)
    values = np.column_stack([np.full(300, 0.1), rng.integers(0, [2, 10, 10**12], (300, 3))])
    triangle = in_parts(values, size)
    assert not triangle.r[:, 1].any()
    assert_array_equal(triangle.shift[2:] % 1, 0)


def test_no_shift_is_a_value_when_rows_are_reduced_by_cell():
    rng = np.random.default_rng(4)
    data = pd.DataFrame(rng.normal(size=(5000, 2)), columns=["x", "y"])
    design = prepare("y ~ C(g) + x", data.assign(g=np.arange(5000) % 200))
    assert not (data.to_numpy() == design.triangle().shift[-2:]).any()
