import numpy as np
import pytest
from numpy.testing import assert_allclose

from hatmatrix.diagnostics.smoother import smooth


def local_line(x, y, weights, at, span):
    distances = np.abs(x - at)
    reach = np.sort(distances)[int(span * len(x)) - 1]
    shares = weights * np.clip(1 - (distances / reach) ** 3, 0, None) ** 3
    return np.polyfit(x - at, y, 1, w=np.sqrt(shares))[1]


@pytest.mark.parametrize("span", [0.1, 2 / 3])
@pytest.mark.parametrize(("rows", "error"), [(300, 1e-10), (50_000, 5e-3)])
def test_is_a_weighted_local_line_even_when_pooled_and_long_tailed(rows, error, span):
    random = np.random.default_rng(0)
    x, weights = random.lognormal(size=rows), random.uniform(0.2, 3, rows)
    y = np.log(x) + random.standard_normal(rows)
    places, heights = smooth(x, y, weights, span)
    assert len(places) <= 200
    exact = [local_line(x, y, weights, at, span) for at in places[::9]]
    assert_allclose(heights[::9], exact, atol=error, rtol=error)


def test_few_distinct_values_get_their_means_and_gaps_are_left_out():
    x, y = np.array([0, 0, 0, 0, 0, 1, np.nan, 1]), np.array([1, 2, 3, 4, 5, 9, 7, np.nan])
    assert_allclose(smooth(x, y), [[0, 1], [3, 9]])
    assert_allclose(smooth(x[:1], y[:1]), [[0], [1]])
    assert smooth(x[6:], y[6:])[0].size == 0


@pytest.mark.parametrize(("origin", "unit"), [(1e9, 1), (0, 1e-200), (0, 1e200)])
def test_keeps_a_line_in_any_units(origin, unit):
    y = np.arange(5000.0)
    places, heights = smooth(origin + unit * y, y)
    assert_allclose(heights, (places - origin) / unit, atol=1e-4)
