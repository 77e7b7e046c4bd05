"""With many candidates for few rows, no criterion is taken in by noise."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import hatmatrix as hm
from hatmatrix.selection.chance import chance_gain, log_ways_of
from hatmatrix.sklearn import BestSubset

CRITERIA = ["aic", "aicc", "bic", "cp", "adj_r2", "mdl"]


def samples(n, p, real=0, count=10, slope=2):
    for seed in range(count):
        random = np.random.default_rng(seed)
        x = random.normal(size=(n, p))
        yield x, slope * x[:, :real].sum(axis=1) + random.normal(size=n)


def nearly_all_right(fits, real):
    wanted = {f"x{j}" for j in range(real)}
    return np.mean([wanted <= set(f.terms) and len(f.terms) <= real + 2 for f in fits]) >= 0.9


@pytest.mark.parametrize("real", [0, 1])
@pytest.mark.parametrize("options", [{}, {"criterion": "bic", "direction": "forward"}])
def test_stepwise_on_wide_data(options, real):
    paths = [hm.stepwise(x, y, **options) for x, y in samples(40, 100, real)]
    assert nearly_all_right([path.fit for path in paths], real)
    assert "nearly interpolate" in " ".join(str(paths[0]).split())
    assert "nearly interpolate" in " ".join(str(paths[0].fit).split())


@pytest.mark.parametrize("criterion", ["f", "p", *CRITERIA])
@pytest.mark.parametrize("direction", ["both", "backward"])
def test_stepwise_by_every_criterion(criterion, direction):
    options = {"criterion": criterion, "direction": direction}
    assert nearly_all_right([hm.stepwise(*data, **options).fit for data in samples(22, 19, 1)], 1)


def test_logit_stepwise_does_not_chase_separation():
    options = {"model": "logit", "criterion": "aic", "direction": "forward"}
    for x, y in samples(24, 16, count=3):
        assert len(hm.stepwise(x, y > 0, **options).fit.terms) <= 2


def test_thresholds_that_are_given_stand_short_of_interpolation():
    x, y = next(samples(40, 100))
    assert len(hm.stepwise(x, y, enter=1).fit.terms) <= 2
    x, y = next(samples(40, 32))
    assert hm.stepwise(x, y, enter=1, direction="forward").steps.statistic.min() < 4


@pytest.mark.parametrize("criterion", CRITERIA)
def test_best_subsets_by_every_criterion(criterion):
    fits = []
    for x, y in samples(20, 17, 1):
        fits.append(hm.best_subsets(x, y, criterion=criterion).best())
        assert hm.best_subsets(x, y).best(criterion).terms == fits[-1].terms
    assert nearly_all_right(fits, 1)


def test_every_view_of_a_search_makes_the_same_choice():
    x, y = next(samples(18, 20, 1))
    found = hm.best_subsets(x, y)
    assert found.best().terms == ("x0",)
    assert "Best by BIC: x0\n" in str(found)
    assert "nearly interpolate" in " ".join(str(found).split())
    assert hm.plot.criterion(found, ax=Figure().subplots()).lines[-1].get_xdata() == [1]
    assert BestSubset().fit(x, y).get_support(indices=True).tolist() == [0]
    for method in ("subsample", "bootstrap"):
        assert hm.inclusion(found, method=method, repeats=20).sum() < 3


def test_many_real_terms_are_still_found():
    data = list(samples(30, 18, 18, slope=5))
    assert nearly_all_right([hm.best_subsets(x, y).best() for x, y in data], 18)
    assert nearly_all_right([hm.stepwise(x, y, criterion="aic").fit for x, y in data], 18)


@pytest.mark.parametrize("seed", [7, 12, 14])
@pytest.mark.parametrize(("p", "criterion"), [(21, "aic"), (32, 2.0)])
def test_plain_aic_with_ample_df_or_as_a_number(seed, p, criterion):
    random = np.random.default_rng(seed)
    x = random.normal(size=(40, p))
    y = x[:, :10].sum(axis=1) + random.normal(size=40)
    path = hm.stepwise(x, y, criterion=criterion, start="all")
    assert path.fit.aic <= hm.ols(x, y).aic
    assert len(path.fit.terms) >= 10
    found = hm.best_subsets(x, y)
    assert found.best(criterion).aic == pytest.approx(found.table().aic.min())
    assert "interpolate" not in f"{path}{found.best(criterion)}"


def test_included_columns_are_not_candidates():
    x, y = next(samples(40, 32))
    found = hm.best_subsets(x, y, include=[f"x{j}" for j in range(24)])
    assert found.best("aic").aic == pytest.approx(found.table().aic.min())
    assert "interpolate" not in str(found)


def test_the_bar_is_that_of_the_f_test():
    f = stats.f.isf(0.1 / 9 / 4960, 3, 26)
    assert chance_gain(3, 26, np.log(4960)) == pytest.approx(np.log1p(3 * f / 26))
    assert np.isfinite(chance_gain([500, 998], [499, 1], 5000)).all()


def test_clear_effects_pass_the_bar():
    assert nearly_all_right([hm.stepwise(x, y).fit for x, y in samples(60, 100, 8)], 8)
    assert nearly_all_right(
        [hm.best_subsets(x, y).best() for x, y in samples(23, 18, 18, slope=5)], 18
    )


def counts(p):
    random = np.random.default_rng(1)
    x = random.normal(size=(40, p))
    return x, random.poisson(np.exp(3 + 0.5 * x[:, 0]))


@pytest.mark.parametrize(("p", "crowded"), [(20, False), (45, True)])
def test_both_searches_of_counts_have_one_rule(p, crowded):
    options = {"model": "poisson", "criterion": "bic"}
    path, found = hm.stepwise(*counts(p), **options), hm.best_subsets(*counts(p), **options)
    assert path.fit.terms == found.best().terms
    assert [("breaks down" in " ".join(str(each).split())) for each in (path, found)] == [
        crowded
    ] * 2


def test_large_counts_are_no_more_outcomes_if_their_dispersion_is_estimated():
    path = hm.stepwise(*counts(20), model="poisson", dispersion="estimate", criterion="bic")
    assert path.fit.terms == ("x0",)
    assert "breaks down" in " ".join(path.fit.notes)


def test_the_ways_to_make_so_many_columns_of_wide_terms():
    widths = (1, 3, 1, 2, 2, 1)
    totals = [sum(some) for size in range(7) for some in combinations(widths, size)]
    assert np.exp(log_ways_of(widths, 8)) == pytest.approx(np.bincount(totals)[1:9])
