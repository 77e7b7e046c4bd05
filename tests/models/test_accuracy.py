"""Digits of agreement with NIST's certified values, and with exact arithmetic."""

import re

import numpy as np
import pytest

import hatmatrix as hm
from tests.support import exact
from tests.support.reference import digits, outside

pytestmark = pytest.mark.kernel

# The degree of the polynomial, and the digits of the exact solution of the data as rounded.
NIST = {
    "Norris": (1, 14.1, 13.9),
    "Pontius": (2, 13.5, 13.8),
    "NoInt1": (1, 14.7, 15),
    "NoInt2": (1, 15, 14.9),
    "Filip": (10, 7.6, 7.6),
    "Longley": (1, 14.6, 14.9),
    "Wampler1": (5, 15, 15),
    "Wampler2": (5, 13.2, 15),
    "Wampler3": (5, 15, 14.5),
    "Wampler4": (5, 15, 14.5),
    "Wampler5": (5, 15, 14.5),
}


@pytest.mark.filterwarnings("ignore:.*fit is exact")
@pytest.mark.parametrize("name", NIST)
def test_nist_within_half_a_digit_of_the_ceiling(name):
    degree, coef_ceiling, se_ceiling = NIST[name]
    path = outside(f"nist/lls/{name}.dat")
    certified = np.array(re.findall(r"^\s+B\d+\s+(\S+)\s+(\S+)\s*$", path.read_text(), re.M), float)
    data = np.loadtxt(path, skiprows=60)
    x = np.hstack([data[:, 1:] ** power for power in range(1, degree + 1)])
    fit = hm.ols(x, data[:, 0], intercept=not name.startswith("NoInt"))
    assert digits(fit.coef, certified[:, 0]) >= coef_ceiling - 0.5
    assert digits(fit.se, certified[:, 1]) >= se_ceiling - 0.5


@pytest.mark.parametrize("rows", [15, 9000])
@pytest.mark.parametrize("condition", [1, 1e3, 1e6, 1e9])
@pytest.mark.parametrize("origin", [0, 1e3, 1.7e9])
@pytest.mark.parametrize("noise", [1e-4, 1e4])
def test_twelve_digits_with_weights_and_any_origin(rows, condition, origin, noise):
    random = np.random.default_rng(rows)
    x = exact.conditioned(random, rows, 4, condition) * np.sqrt(rows)
    x[:, 1] += min(origin, 1e10 / condition)
    y = x @ random.standard_normal(4) + noise * random.standard_normal(rows)
    weights = random.uniform(0.1, 10, rows)
    truth, rss = exact.least_squares(np.column_stack([np.ones(rows), x]), y, weights)
    fit = hm.ols(x, y, weights=weights)
    assert np.linalg.norm(fit.coef - truth) <= 1e-12 * np.linalg.norm(truth)
    assert fit.rss == pytest.approx(rss, rel=1e-10)
