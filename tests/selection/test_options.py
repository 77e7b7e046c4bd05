import io
import json
import math
import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import hatmatrix as hm
from hatmatrix.cli import main
from hatmatrix.selection import ridge as penalising
from hatmatrix.sklearn import BestSubset
from tests.support.cluster import local_cluster

CARS, CRIME = hm.datasets.load("mtcars"), hm.datasets.load("uscrime")
TERMS = ("C(cyl)", "C(gear)", "C(carb)", "wt", "hp", "I(cyl > 4)")
FORMULA = "mpg ~ " + " + ".join(TERMS)


def problem(n, p, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, p)) + random.normal(size=(n, 1)) + 1
    return x * np.logspace(-3, 3, p), x[:, 1] - x[:, 4] + random.normal(size=n) / 2


def penalised_rss(x, y, ridge, weights, intercept):
    if intercept:
        x, y = x - np.average(x, 0, weights), y - np.average(y, 0, weights)
    z = x / np.sqrt(np.average(x * x, 0, weights))
    b = np.linalg.solve(z.T * weights @ z + ridge * np.eye(z.shape[1]), z.T @ (weights * y))
    return weights @ (y - z @ b) ** 2 + ridge * b @ b


def names(columns):
    return tuple(f"x{j}" for j in columns)


@pytest.fixture(params=["appended", "pending"])
def route(request, monkeypatch):
    if request.param == "pending":
        monkeypatch.setattr(penalising, "MOST_COLUMNS_APPENDED", 0)
    return request.param


@pytest.mark.parametrize("n", [6, 30])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("include", [(), (2,)])
def test_ridge_agrees_with_brute_force(route, n, intercept, include):
    (x, y), weights = problem(n, 9), np.linspace(1, 4, n)
    options = {"weights": weights, "intercept": intercept}
    found = hm.best_subsets(x, y, ridge=2, n_best=2, max_size=9, include=names(include), **options)
    assert (found.measures.pending is not None) == (route == "pending" and n == 6)
    wanted = []
    for size in range(10):
        models = [held for held in combinations(range(9), size) if set(include) <= set(held)]
        losses = [penalised_rss(x[:, list(held)], y, 2, weights, intercept) for held in models]
        wanted += sorted(zip(losses, map(names, models), strict=True))[:2]
    assert found.table().terms.tolist() == [terms for _, terms in wanted]
    assert_allclose(found.table().rss, [loss for loss, _ in wanted])
    fit = found.best(size=3)
    same = hm.ridge(x[:, [int(term[1:]) for term in fit.terms]], y, penalty=2, **options)
    assert_allclose(fit.coef, same.coef)


def test_ridge_skips_a_constant_and_keeps_a_copy(route):
    x, y = problem(6, 7)
    x[:, 0], x[:, 2] = 0.1, x[:, 1]
    found = hm.best_subsets(x, y, ridge=1, max_size=7)
    assert found.table().terms.iloc[-1] == names(range(1, 7))
    assert "Skipped as constant: x0" in str(found)


@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic"])
def test_criteria_rest_on_the_penalised_rss(criterion):
    (x, y), scores = problem(30, 7), {}
    for size in range(8):
        price = {"aic": 2, "bic": math.log(30), "ebic": math.log(30)}[criterion] * size
        price += 2 * math.log(math.comb(7, size)) * (criterion == "ebic")
        for held in combinations(range(7), size):
            loss = penalised_rss(x[:, list(held)], y, 3, np.ones(30), True)
            scores[names(held)] = 30 * math.log(loss) + price
    table = hm.best_subsets(x, y, ridge=3, criterion=criterion, n_best=5).table()
    assert table.terms.tolist() == sorted(scores, key=scores.get)[:5]
    assert_allclose(np.diff(table[criterion]), np.diff(sorted(scores.values())[:5]))


def test_the_ridge_fit_saves_with_its_note(tmp_path):
    found = hm.best_subsets("mpg ~ C(cyl) + wt + hp + qsec", CARS, ridge=4)
    found.best().save(tmp_path / "model.json")
    model = hm.load(tmp_path / "model.json")
    assert "was selected" in str(model)
    assert_allclose(model.predict(CARS), hm.ridge(model.formula, CARS, penalty=4).fitted)
    assert_allclose(found.best(size=0).coef, CARS.mpg.mean())
    for refused in ({"criterion": "adj_r2"}, {"covariance": "HC1"}, {"cluster": "gear"}):
        with pytest.raises(hm.DataError, match="for least squares"):
            found.best(**refused)


@pytest.mark.parametrize("intercept", [True, False])
def test_the_repeats_keep_the_ridge(route, intercept):
    (x, y), weights, groups = problem(12, 13), np.linspace(1, 4, 12), np.arange(12) % 3

    def search(rows):
        options = {"ridge": 2, "max_size": 3, "intercept": intercept}
        return hm.best_subsets(x[rows], y[rows], weights=weights[rows], **options)

    found, squares, counts = search(np.arange(12)), np.zeros(4), np.zeros(13)
    for group in range(3):
        again, held = search(groups != group), groups == group
        for size in range(1, 4):
            squares[size] += weights[held] @ (again.best(size=size).predict(x[held]) - y[held]) ** 2
    errors = hm.cross_validate(found, groups=groups).table().mse
    assert_allclose(errors[1:], squares[1:] / weights.sum())
    random = np.random.default_rng(0)
    for _ in range(5):
        fit = search(random.choice(12, 8, replace=False, shuffle=False)).best(0.5)
        counts += np.isin(found.terms, fit.terms) / 5
    assert_allclose(hm.inclusion(found, criterion=0.5, repeats=5), counts)
    assert hm.assess(found).press[2] == pytest.approx(found.best(size=2).loo * weights.sum())


def test_under_ridge_what_the_included_terms_leave_is_not_taken_for_an_effect():
    random, rejected = np.random.default_rng(0), 0
    for seed in range(20):
        x = random.normal(size=(40, 4)) + 2 * random.normal(size=(40, 1))
        found = hm.best_subsets(x, 5 * x[:, 0] + random.normal(size=40), ridge=20, include="x0")
        rejected += hm.permutation_test(found, repeats=19, seed=seed).p <= 0.05
    assert rejected <= 4


@pytest.fixture(scope="module")
def all_fits():
    """Of each model without a needless term: its RSS, columns and BIC."""
    models = [held for size in range(7) for held in combinations(TERMS, size)]
    models = [held for held in models if not {"C(cyl)", "I(cyl > 4)"} <= set(held)]
    fits = {held: hm.ols(" + ".join(["mpg ~ 1", *held]), CARS) for held in models}
    rows = [(len(held), held, fit.rss, fit.rank - 1, fit.bic) for held, fit in fits.items()]
    return pd.DataFrame(rows, columns=["size", "terms", "rss", "columns", "bic"])


def test_sizes_can_count_terms(all_fits):
    found = hm.best_subsets(FORMULA, CARS, count="terms", max_size=4, n_best=2)
    wanted = all_fits.query("size <= 4").sort_values(["size", "rss"]).groupby("size").head(2)
    assert_frame_equal(found.table()[wanted.columns], wanted.reset_index(drop=True))
    assert len(found.best(size=3).terms) == 3
    assert found.best().terms == wanted.terms[wanted.bic.idxmin()]
    assert "among the best of each size" in str(found)
    assert set(hm.plot.criterion(found).lines[0].get_xdata()) == set(range(5))


@pytest.mark.parametrize("most", [None, 1, 2])
def test_a_criterion_counts_columns_whatever_sizes_count(all_fits, most):
    found = hm.best_subsets(FORMULA, CARS, count="terms", criterion="bic", n_best=5, max_size=most)
    wanted = all_fits[all_fits["size"] <= (most or 6)].sort_values("bic").head(5)
    assert_frame_equal(found.table()[wanted.columns], wanted.reset_index(drop=True))


def test_the_repeats_count_terms():
    formula, groups = "mpg ~ C(cyl) + poly(hp, 2) + wt + qsec", np.arange(32) % 2
    found = hm.best_subsets(formula, CARS, count="terms", max_size=3)
    squares, counts = np.zeros(4), pd.Series(0.0, found.terms)
    for group in range(2):
        again = hm.best_subsets(formula, CARS[groups != group], count="terms", max_size=3)
        held = CARS[groups == group]
        squares += [np.sum((again.best(size=k).predict(held) - held.mpg) ** 2) for k in range(4)]
    assert_allclose(hm.cross_validate(found, groups=groups).table().mse, squares / 32)
    random = np.random.default_rng(0)
    for _ in range(5):
        rows = CARS.iloc[random.choice(32, 21, replace=False, shuffle=False)]
        counts[list(hm.best_subsets(formula, rows, count="terms", max_size=3).best().terms)] += 0.2
    assert_allclose(hm.inclusion(found, repeats=5), counts)


def test_the_best_fit_takes_a_covariance_or_clusters(tmp_path):
    data = CARS.assign(mpg=CARS.mpg.where(np.arange(32) > 0))
    data.to_csv(tmp_path / "cars.csv", index=False)
    for source in (data, tmp_path / "cars.csv"):
        found = hm.best_subsets("mpg ~ wt + hp + drat", source, missing="drop")
        for option in ({"covariance": "HC3"}, {"cluster": "carb"}, {"cluster": CARS.carb.values}):
            fit, same = (
                found.best(**option),
                hm.ols("mpg ~ wt + hp", data, missing="drop", **option),
            )
            assert_frame_equal(fit.table(), same.table())
            assert fit.clusters == same.clusters
    fit.save(tmp_path / "model.json")
    assert_allclose(hm.load(tmp_path / "model.json").se, same.se)
    with pytest.raises(hm.DataError, match="different row labels"):
        hm.best_subsets("mpg ~ wt", CARS).best(cluster=CARS.carb[::-1])


@pytest.mark.parametrize("options", [{}, {"criterion": "bic"}, {"ridge": 2}])
def test_each_response_has_the_search_that_it_would_have_alone(options):
    x, y = CARS[["wt", "hp", "drat", "disp"]], CARS[["mpg", "qsec"]]
    for both in (
        hm.best_subsets(x, y, **options),
        hm.best_subsets("mpg + qsec ~ .", x.join(y), **options),
    ):
        both = pickle.loads(pickle.dumps(both))
        assert list(both) == list(y)
        for name in both:
            alone = hm.best_subsets(x, y[name], **options)
            assert_frame_equal(both.table().loc[name], alone.table(), check_index_type=False)
            assert_allclose(both[name].best().coef, alone.best().coef)
            assert_series_equal(hm.inclusion(both[name], repeats=3), hm.inclusion(alone, repeats=3))
            assert f"Response: {name}" in str(both)
    with pytest.raises(hm.DataError, match=r"found\['mpg'\]"):
        hm.inclusion(both)


def test_several_responses_give_one_warning():
    x = np.random.default_rng(0).normal(size=(200, 62))
    with pytest.warns(hm.HatmatrixWarning, match="Unproven: y0, y1") as caught:
        both = hm.best_subsets(x[:, 2:], x[:, :2], time_limit=0)
    assert len(caught) == 1
    assert both.gap == max(both["y0"].gap, both["y1"].gap) > 0


@pytest.mark.parametrize("criterion", ["bic", "aic", "mdl", "cp", "adj_r2"])
def test_the_gap_is_in_the_units_of_the_criterion_and_covers_the_optimum(criterion):
    x, y = problem(300, 30)
    with pytest.warns(hm.HatmatrixWarning, match=r"a gap of [\d.,]+ in |no bound") as caught:
        cut = hm.best_subsets(x, y, criterion=criterion, time_limit=0)
    proven = hm.best_subsets(x, y, criterion=criterion)
    assert proven.gap == 0
    assert abs(cut.table()[criterion][0] - proven.table()[criterion][0]) <= cut.gap
    assert str(caught[0].message) in " ".join(str(cut).split())
    if criterion == "bic" and (bound := cut.table().rss_bound[0]):
        assert cut.gap == pytest.approx(300 * math.log(cut.table().rss[0] / bound))


@pytest.fixture(scope="module")
def client():
    with (
        local_cluster(processes=False, protocol="tcp://") as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def tasks_done(client):
    return sum(worker.state.executed_count for worker in client.cluster.workers.values())


@pytest.mark.parametrize("ridge", [0, 2])
def test_repeats_on_a_cluster_give_the_same_answers(client, ridge):
    here = hm.best_subsets("y ~ .", CRIME, max_size=4, ridge=ridge)
    there = hm.best_subsets("y ~ .", CRIME, max_size=4, ridge=ridge, client=client)
    before = tasks_done(client)
    assert_series_equal(hm.inclusion(there, repeats=12), hm.inclusion(here, repeats=12))
    assert_frame_equal(hm.cross_validate(there).table(), hm.cross_validate(here).table())
    tests = [hm.permutation_test(here, repeats=9, client=given) for given in (client, None)]
    assert str(tests[0]) == str(tests[1])
    assert tasks_done(client) - before == 12 + 10 + 10
    assert_frame_equal(pickle.loads(pickle.dumps(there)).table(), here.table())


def test_the_command_takes_the_options(client, capsys):
    flags = ["--count", "terms", "--ridge", "2", "--scheduler", client.scheduler.address]
    formula = "mpg + qsec ~ C(cyl) + wt + hp"
    assert main(["select", "mtcars", formula, *flags, "--format", "csv"]) == 0
    printed = pd.read_csv(io.StringIO(capsys.readouterr().out))
    wanted = hm.best_subsets(formula, CARS, count="terms", ridge=2).table()
    assert printed.response.tolist() == ["mpg"] * 4 + ["qsec"] * 4
    assert_allclose(printed.rss, wanted.rss)
    assert main(["select", "cement", "y ~ .", "--criterion", "ebic", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["gap"] == 0


def test_the_estimator_takes_a_ridge():
    x, y = problem(30, 7)
    model = BestSubset(size=2, ridge=3).fit(x, y)
    assert np.flatnonzero(model.support_).tolist() == [1, 4]
    assert_allclose(model.predict(x), hm.ridge(x[:, [1, 4]], y, penalty=3).fitted)
    assert model.gap_ == 0
