"""Tall, well conditioned rows are reduced by their cross-products, and keep twelve digits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import merge, triangulate
from tests.support import exact

pytestmark = pytest.mark.kernel

ROWS, COLUMNS = 6500, 7


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def reduced(x, y, weights=None, **options):
    return triangulate(Block((x,), (y,), weights), intercept=True, **options)


@pytest.mark.parametrize("shape", [(ROWS, 6), (20_001, 15), (7003, 71), (6200, 150)], ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_the_triangle_is_that_of_numpy_on_any_number_of_threads(shape, weighted):
    x, y = normal(*shape) + 1e6, normal(shape[0], seed=1)
    weights = np.exp(normal(shape[0], seed=2)) if weighted else None
    triangle = reduced(x, y, weights)
    assert triangle.from_products
    shifted = np.c_[np.ones(len(y)), x, y] - triangle.shift
    r = np.linalg.qr(shifted * np.sqrt(weights)[:, None] if weighted else shifted, mode="r")
    assert_allclose(triangle.r, r * np.sign(np.diag(r))[:, None], rtol=0, atol=1e-11)
    assert_array_equal(reduced(x, y, weights, threads=5).r, triangle.r)


@pytest.mark.parametrize(
    ("gap", "noise", "origin", "by_products"),
    [
        (1, 0.6, 300, True),
        (0.17, 0.6, 0, True),
        (0.17, 0.6, 300, True),
        (0.17, 1e4, 300, True),
        (0.1, 0.6, 0, False),
        (1, 1e-9, 0, False),
    ],
)
def test_twelve_digits_on_both_sides_of_the_guard(gap, noise, origin, by_products):
    x = normal(ROWS, COLUMNS).round(1)
    x[:, 1] = x[:, 0] + gap * x[:, 1]
    x += origin
    y = x @ normal(COLUMNS, seed=1) + noise * normal(ROWS, seed=2)
    assert reduced(x, y).from_products == by_products
    coef, rss = exact.least_squares(np.c_[np.ones(ROWS), x], y)
    fit = hm.ols(x, y)
    assert np.linalg.norm(fit.coef - coef) <= 1e-12 * np.linalg.norm(coef)
    assert fit.rss == pytest.approx(rss, rel=1e-12)


@pytest.mark.parametrize("flipped", [1000, 180])
def test_twelve_digits_where_every_product_is_rounded_the_same_way(flipped):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (8000, 8))
    twin = signs[:, 0] * np.where(np.arange(8000) % flipped == 0, -1, 1)
    y = signs[:, 0] + normal(8000, seed=1).round()
    # Whole numbers have exact cross-products, and units only rescale their fit.
    _, rss = exact.least_squares(signs, twin)
    coef, _ = exact.least_squares(np.c_[signs, twin], y)
    for unit, other in [(9.9, 1.9), (8.3, 2.3), *np.random.default_rng(2).uniform(1, 10, (40, 2))]:
        assert hm.linalg.lstsq(unit * signs, other * twin).rss == pytest.approx(
            rss * other**2, rel=1e-12
        )
        truth = coef / np.r_[[unit] * 8, other]
        found = hm.linalg.lstsq(np.c_[unit * signs, other * twin], y).x
        assert np.linalg.norm(found - truth) <= 1e-12 * np.linalg.norm(truth)


@pytest.mark.unsanitized
def test_rounding_does_not_pile_up_over_rows_that_repeat():
    x, copies = normal(48, COLUMNS), 50_000
    y = x.sum(axis=1) + 0.6 * normal(48, seed=9)
    rows = Block((np.tile(x, (copies, 1)),), (np.tile(y, copies),))
    triangle = triangulate(rows, intercept=False)
    assert triangle.from_products
    assert triangle.r[-1, -1] ** 2 / copies == pytest.approx(
        exact.least_squares(x, y)[1], rel=1e-12
    )


def test_standard_errors_keep_twelve_digits_at_the_guard():
    x, y = normal(ROWS, COLUMNS).round(1), normal(ROWS, seed=2)
    x[:, 1] = x[:, 0] + 0.17 * x[:, 1]
    assert reduced(x, y).from_products
    products = exact.cross_products(np.c_[np.ones(ROWS), x[:, 1:], x[:, 0]])
    unexplained = float(exact.eliminate(products, range(COLUMNS))[-1][-1])
    fit = hm.ols(x, y)
    assert fit.se.iloc[1] == pytest.approx(fit.sigma / np.sqrt(unexplained), rel=1e-12)


def test_a_far_row_that_the_trial_misses_still_rules_them_out():
    x, y = normal(ROWS, COLUMNS), normal(ROWS, seed=1)
    x[1000] = 1e7
    assert not reduced(x, y).from_products
    coef, _ = exact.least_squares(x, y)
    assert np.linalg.norm(hm.linalg.lstsq(x, y).x - coef) <= 1e-12 * np.linalg.norm(coef)


@pytest.mark.parametrize("unit", [1e-170, 1e-90, 1e90, 1e170])
def test_units_whose_squares_may_leave_the_range(unit):
    x, y = normal(ROWS, COLUMNS), normal(ROWS, seed=1)
    units = np.r_[unit, np.ones(COLUMNS - 1)]
    assert_allclose(hm.linalg.lstsq(x * units, y).x * units, hm.linalg.lstsq(x, y).x, atol=1e-15)


def test_a_value_that_is_not_finite_is_named():
    x = normal(ROWS, COLUMNS)
    x[1000, 3] = np.nan
    with pytest.raises(hm.DataError, match=r"A\[1000, 3\] is nan"):
        hm.linalg.lstsq(x, normal(ROWS))


def test_a_merged_triangle_remembers_them():
    x, y = normal(ROWS, COLUMNS), normal(ROWS, seed=1)
    many, few = reduced(x, y), reduced(x[:50], y[:50])
    assert not few.from_products
    assert merge(few, many).from_products
    assert many.select([0, 1]).from_products
