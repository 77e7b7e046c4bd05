"""Tests between nested fits, and fits side by side."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.cases import D
from tests.support.reference import r_answers

CEMENT = hm.datasets.load("cement")
CARS = hm.datasets.load("mtcars")


def test_the_order_does_not_matter():
    small, large = hm.ols("y ~ x", D), hm.ols("y ~ x + z", D)
    assert hm.compare(small, large) == hm.compare(large, small)
    assert hm.compare(small, large).p == pytest.approx(large.table().p["z"])


def test_the_likelihood_ratio_matches_lmtest():
    test = hm.compare(hm.ols("y ~ x1 + x2", CEMENT), hm.ols("y ~ .", CEMENT), test="LR")
    assert_allclose([test.statistic, test.df], [2.475703, 2], rtol=1e-6)
    assert test.p == pytest.approx(r_answers("ols")["likelihood_ratio"])


@pytest.mark.parametrize("weights", [None, "carb"])
@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("wt", "poly(wt, 3)"),
        ("cyl", "0 + C(cyl)"),
        ("0 + wt", "wt"),
        ("I(wt + hp)", "wt + hp"),
        ("wt + offset(qsec)", "wt + qsec"),
        ("0", "wt"),
    ],
)
def test_nesting_is_found_in_the_data(small, large, weights):
    a, b = (hm.ols(f"mpg ~ {terms}", CARS, weights=weights) for terms in (small, large))
    expected = (a.rss - b.rss) / (b.rank - a.rank) / b.sigma**2
    assert hm.compare(a, b).statistic == pytest.approx(expected)


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_restricted_fits_are_nested_in_their_parents(covariance):
    full = hm.ols("y ~ .", CEMENT, covariance=covariance)
    once = full.restrict("x1 - x2 = 1")
    assert hm.compare(once, full).p == pytest.approx(full.test("x1 - x2 = 1").p)
    assert hm.compare(once, once.restrict("x3 = 0")).p == pytest.approx(once.test("x3").p)
    short = hm.ols("y ~ x1 + x2", CEMENT, covariance=covariance)
    assert hm.compare(short, full).p == pytest.approx(full.test("x3, x4").p)
    for other in (short, full.restrict("x1 - x2 = 2, x3 = 0")):
        with pytest.raises(hm.DataError, match="not nested"):
            hm.compare(other, once)


@pytest.mark.parametrize(
    ("formula", "data", "options", "cause"),
    [
        ("mpg ~ hp", CARS, {}, "not nested"),
        ("mpg ~ hp + qsec", CARS, {}, "not nested"),
        ("mpg ~ wt + offset(hp)", CARS, {}, "not nested"),
        ("mpg ~ wt", CARS.assign(wt=CARS.hp), {}, "not nested"),
        ("mpg ~ wt", CARS[1:], {}, "different rows"),
        ("log(mpg) ~ wt", CARS, {}, "response"),
        ("mpg ~ wt", CARS, {"weights": "carb"}, "weights"),
        ("mpg ~ qsec + wt", CARS, {}, "same model"),
        ("mpg ~ wt", CARS, {"covariance": "HC0"}, "fit both with the same"),
        ("mpg + hp ~ wt", CARS, {}, "compare takes a fit of one response"),
    ],
)
def test_what_cannot_be_compared_is_refused(formula, data, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.compare(hm.ols(formula, data, **options), hm.ols("mpg ~ wt + qsec", CARS))


def test_side_by_side():
    short, long = hm.ols("y ~ x2", CEMENT), hm.ols("y ~ x1 + x2", CEMENT)
    table = hm.side_by_side([short, long], show=["estimate", "p"])
    assert_allclose(table[2].xs("p", level=1)[long.coef.index], long.table().p)
    assert np.isnan(table[1]["x1"]).all()
    assert_allclose(table.xs("aic", level=1).iloc[0], [short.aic, long.aic])
    with pytest.raises(hm.DataError, match="one response"):
        hm.side_by_side([short, 3])


@pytest.mark.parametrize(
    ("fits", "options", "cause"),
    [
        (lambda: (hm.ols("am ~ wt", CARS), hm.logit("am ~ wt + hp", CARS)), {}, "of one kind"),
        (lambda: [hm.logit(f, CARS, firth=True) for f in ("am ~ 1", "am ~ wt")], {}, "Firth"),
        (
            lambda: [hm.ols(f, CARS, covariance="HC3") for f in ("mpg ~ 1", "mpg ~ wt")],
            {"test": "LR"},
            "cannot honour a robust",
        ),
        (
            lambda: [hm.ols(f"mpg ~ {x}", CARS, covariance="HC3") for x in ("I(wt+hp)", "wt + hp")],
            {},
            "with columns left out",
        ),
    ],
)
def test_fits_that_have_no_such_test_are_refused(fits, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.compare(*fits(), **options)
