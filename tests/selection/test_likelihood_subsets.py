"""Logit and Poisson subsets through the public interface, against the fit of every model."""

import pickle
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special

import hatmatrix as hm
from hatmatrix.selection import pieces
from tests.support.cluster import Threads

pytestmark = pytest.mark.filterwarnings("ignore:.*eparation")
TERMS = ("a", "b", "c", "g", "a:g")


def made(n=150, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(size=(n, 3)) + random.normal(size=(n, 1)), columns=[*"abc"])
    data["g"] = random.choice([*"pqr"], n)
    data["w"], data["m"] = random.integers(1, 5, (2, n))
    data["o"] = random.normal(size=n) / 3
    eta = 0.7 * data.a - 0.3 * data.c + 0.6 * (data.g == "q")
    data["yes"] = random.binomial(data.m, special.expit(eta))
    data["no"] = data.m - data.yes
    data["y"] = np.where(random.random(n) < special.expit(eta), "dead", "alive")
    data["split"] = (data.b + data.c > 0).astype(int)
    data["k"] = random.poisson(np.exp(eta / 2 + data.o))
    return data


DATA = made()
CASES = {
    "labels": ("logit", "y", {"event": "alive"}),
    "weights and offset": ("logit", "y", {"weights": "w", "offset": "o"}),
    "trials": ("logit", "yes", {"trials": "m"}),
    "two counts": ("logit", "yes + no", {"weights": "w"}),
    "separated": ("logit", "split", {}),
    "counts": ("poisson", "k", {}),
    "rates": ("poisson", "k", {"weights": "w", "offset": "o"}),
}


def fit_of(case, terms, data=DATA, **more):
    model, response, options = CASES[case]
    return getattr(hm, model)(f"{response} ~ {' + '.join(terms) or 1}", data, **options, **more)


def search(case, data=DATA, **more):
    model, response, options = CASES[case]
    formula = f"{response} ~ {' + '.join(TERMS)}"
    return hm.best_subsets(formula, data, model=model, **options, **more)


@cache
def every_fit(case):
    subsets = (terms for size in range(6) for terms in combinations(TERMS, size))
    allowed = (terms for terms in subsets if "a:g" not in terms or {"a", "g"} <= set(terms))
    return {terms: fit_of(case, terms) for terms in allowed}


def score(fit, criterion):
    size, n = fit.rank - 1, fit.n_observations
    return {
        "aic": fit.aic,
        "aicc": fit.aic + 2 * fit.rank * (fit.rank + 1) / (n - fit.rank - 1),
        "bic": fit.bic,
        "ebic": fit.bic + 2 * np.log(special.comb(7, size)),
        3.5: fit.deviance + 3.5 * size,
    }[criterion]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("count", ["columns", "terms"])
def test_the_best_of_every_size_are_those_of_the_fits(case, count):
    found, fits = search(case, n_best=2, count=count), every_fit(case)
    table, by_size = found.table(), {}
    for terms, fit in fits.items():
        by_size.setdefault(len(terms) if count == "terms" else fit.rank - 1, []).append(
            fit.deviance
        )
    expected = [deviance for size in sorted(by_size) for deviance in sorted(by_size[size])[:2]]
    assert_allclose(table.deviance, expected, 1e-8, 1e-6)
    assert (found.proven, found.gap) == (True, 0)
    assert table.deviance_bound.equals(table.deviance)
    for row in table.itertuples():
        fit = fits[row.terms]
        assert_allclose([row.aic, row.bic], [fit.aic, fit.bic], 1e-8, 1e-6)
        assert row.separated == (fit.separated_rows > 0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "ebic", 3.5])
def test_the_best_by_a_criterion_are_those_of_the_fits(case, criterion):
    scores = {terms: score(fit, criterion) for terms, fit in every_fit(case).items()}
    found = search(case, criterion=criterion, n_best=3)
    table, least = found.table(), sorted(scores.values())[:3]
    assert_allclose([scores[terms] for terms in table.terms], least, 1e-8, 1e-6)
    if isinstance(criterion, str):
        assert_allclose(table[criterion], least, 1e-8, 1e-6)
    assert found.best().terms == search(case).best(criterion).terms == table.terms[0]


def test_included_terms_bring_their_margins_and_sizes_stop_where_told():
    table = search("counts", include="a:g", max_size=6).table()
    assert table["size"].tolist() == [5, 6]
    fits = every_fit("counts")
    assert_allclose(table.deviance[1], min(fits["a", x, "g", "a:g"].deviance for x in "bc"))


@pytest.mark.parametrize("case", ["labels", "two counts", "rates"])
@pytest.mark.parametrize("errors", [{}, {"covariance": "HC1"}, {"cluster": "m"}])
def test_best_is_an_ordinary_fit_that_says_it_was_selected(case, errors, tmp_path):
    best = search(case).best(size=4, **errors)
    direct = fit_of(case, best.terms, **errors)
    assert type(best) is type(direct)
    assert_allclose(best.table(), direct.table(), 1e-7)
    best.save(tmp_path / "best.json")
    saved = hm.load(tmp_path / "best.json")
    assert_allclose(saved.predict(DATA), direct.predict(DATA))
    assert "This model was selected" in str(saved)


def test_reports_name_the_event_and_separation():
    assert "The event is y = alive." in str(search("labels"))
    assert "Separation" not in str(search("labels"))
    found = pickle.loads(pickle.dumps(search("separated")))
    assert "Separation: in" in str(found)
    with pytest.warns(hm.HatmatrixWarning, match="Complete separation"):
        assert found.best().terms == ("b", "c")


def test_overdispersion_is_said_with_a_penalty_that_allows_for_it():
    formula, data = "breaks ~ wool * tension", hm.datasets.load("warpbreaks")
    found = hm.best_subsets(formula, data, model="poisson")
    ratio = hm.poisson(found.best().formula, data, dispersion="estimate").dispersion
    for result in (found, found.best(), found.best(covariance="HC3")):
        assert f"criterion={ratio * np.log(54):.3g}" in " ".join(str(result).split())
    assert "overdispersed" not in str(search("rates", data=DATA.assign(w=1)))


@pytest.mark.parametrize("model", ["logit", "poisson"])
@pytest.mark.parametrize("criterion", ["aic", "bic", "ebic"])
def test_among_many_candidates_noise_is_not_chosen(model, criterion):
    random = np.random.default_rng(3)
    x = random.normal(size=(50, 60))
    y = random.random(50) < special.expit(4 * x[:, 7])
    y = y if model == "logit" else random.poisson(np.exp(x[:, 7]))
    found = hm.best_subsets(x, y, model=model, criterion=criterion, max_size=2)
    assert found.best().terms == ("x7",)


def test_a_search_cut_short_is_marked_and_its_bounds_hold():
    random = np.random.default_rng(1)
    x, y = random.normal(size=(200, 14)), random.random(200) < 0.4
    least = hm.best_subsets(x, y, model="logit").table().set_index("size").deviance
    with pytest.warns(hm.HatmatrixWarning, match="time_limit=0"):
        found = hm.best_subsets(x, y, model="logit", time_limit=0)
    table = found.table().set_index("size")
    assert not found.proven
    assert (table.deviance_bound <= least[table.index] + 1e-7).all()
    assert found.gap >= (table.deviance - least).max() - 1e-7
    assert "deviance_bound" in str(found)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a", {"model": "probit"}, "no exact search"),
        ("k ~ a", {"model": "negative_binomial"}, "model='poisson'"),
        ("y ~ a", {"model": "logistic"}, "logit"),
        ("y ~ a", {"model": "logit", "ridge": 1}, "ridge= is for least squares"),
        ("y ~ a", {"model": "logit", "criterion": "cp"}, "'cp' is for least squares"),
        ("k ~ a", {"model": "poisson", "criterion": "mdl"}, "'mdl' is for least squares"),
        ("k ~ a", {"model": "poisson", "event": 1}, "event= and trials= are for"),
        ("k ~ a", {"trials": "m"}, "event= and trials= are for"),
        ("k + m ~ a", {"model": "poisson"}, "one response"),
        ("k + m + w ~ a", {"model": "logit"}, "two responses"),
        ("k ~ a", {"model": "logit"}, "logit takes 0 and 1"),
        ("b ~ a", {"model": "poisson"}, "cannot be negative"),
    ],
)
def test_what_makes_no_sense_is_refused(formula, options, message):
    with pytest.raises(hm.DataError, match=message):
        hm.best_subsets(formula, DATA, **options)


def test_least_squares_on_a_binary_response_points_here():
    assert 'best_subsets(..., model="logit")' in " ".join(
        str(hm.best_subsets("split ~ a", DATA)).split()
    )


@pytest.mark.parametrize("case", ["weights and offset", "rates"])
def test_cross_validation_is_that_of_searching_and_predicting_by_hand(case):
    data = DATA.assign(fold=np.arange(len(DATA)) % 3)
    found = search(case, data, max_size=3)
    searched, fixed = np.zeros((2, 4))
    for fold in range(3):
        training, held = data[data.fold != fold], data[data.fold == fold]
        again = search(case, training, max_size=3)
        for size, terms in enumerate(found.table().terms):
            for total, fit in (
                (searched, again.best(size=size)),
                (fixed, fit_of(case, terms, training)),
            ):
                mean = fit.predict(held)
                if case == "rates":
                    total[size] += 2 * held.w @ special.kl_div(held.k, mean)
                else:
                    total[size] -= 2 * held.w @ np.log(np.where(held.y == "dead", mean, 1 - mean))
    validation = hm.cross_validate(found, groups="fold")
    assert_allclose(validation.table().mean_deviance, searched / data.w.sum(), 1e-7)
    assert validation.fit.terms == found.table().terms[searched.argmin()]
    assert_allclose(hm.assess(found, groups="fold").mean_deviance, fixed / data.w.sum(), 1e-7)


def test_a_level_that_training_lacks_is_predicted_alike_under_any_baseline():
    data = DATA.assign(fold=np.arange(len(DATA)) % 3)
    errors = []
    for rare in "Az":  # the baseline, and the last level
        renamed = data.assign(g=data.g.mask((data.fold == 0) & (data.index < 40), rare))
        found = hm.best_subsets("k ~ a + g", renamed, model="poisson", weights="w")
        errors.append(hm.assess(found, groups="fold").mean_deviance)
    assert_allclose(*errors, 1e-7)


def test_a_separated_fit_pays_a_finite_price_for_a_mistake():
    data = DATA.assign(split=DATA.split.mask(DATA.index == (DATA.b + DATA.c).idxmax(), 0))
    found = hm.best_subsets("split ~ b + c", data, model="logit")
    assert 0.1 < hm.assess(found).mean_deviance[2] < 0.6


@pytest.mark.parametrize("method", ["subsample", "bootstrap"])
@pytest.mark.parametrize("case", ["labels", "two counts", "rates"])
def test_inclusion_is_that_of_searching_the_same_draws_by_hand(case, method):
    random, again = np.random.default_rng(0), method == "bootstrap"
    draws = [random.choice(150, 150 if again else 95, again, shuffle=False) for _ in range(5)]
    chosen = [search(case, DATA.iloc[rows]).best().terms for rows in draws]
    expected = [np.mean([term in terms for terms in chosen]) for term in TERMS]
    assert_allclose(hm.inclusion(search(case), method=method, repeats=5), expected)


def test_the_permutation_test_holds_its_level_beside_an_included_term():
    assert hm.permutation_test(search("labels"), repeats=19).p == 0.05
    p_values = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        x = random.normal(size=(100, 4)) + 2 * random.normal(size=(100, 1))
        y = random.random(100) < special.expit(x[:, 0])
        found = hm.best_subsets(x, y, model="logit", include="x0", criterion=0.01)
        p_values.append(hm.permutation_test(found, repeats=9, seed=seed).p)
    assert 0.35 < np.mean(p_values) < 0.75


def test_plots_draw_the_deviance_and_the_criteria():
    found = search("counts")
    for name in ("deviance", "bic"):
        ax = hm.plot.criterion(found, name, ax=Figure().subplots())
        assert_allclose(ax.lines[0].get_ydata(), found.table()[name])
    assert hm.plot.term_map(found, "aic", ax=Figure().subplots()).get_ylabel() == "AIC"
    with pytest.raises(hm.DataError, match="for least squares"):
        hm.plot.cp(found, ax=Figure().subplots())


def test_pieces_on_a_cluster_give_the_answer_of_one_thread(monkeypatch):
    monkeypatch.setattr(pieces, "SHORTEST_SLICE", 1e-5)
    monkeypatch.setattr(pieces, "LONGEST_SLICE", 1e-5)
    random, client = np.random.default_rng(2), Threads()
    x, y = random.normal(size=(200, 22)), random.random(200) < 0.4
    found = hm.best_subsets(x, y, model="logit", n_best=2, threads=1)
    subsets, complete = replace(found.search, client=client).run(found.measures)
    assert complete
    assert client.pieces > 0
    assert [subset.terms for subset in subsets] == [subset.terms for subset in found.subsets]
    assert_allclose([subset.loss for subset in subsets], found.table().deviance, 1e-9)


def test_the_best_model_takes_an_estimated_dispersion():
    looms = hm.datasets.load("warpbreaks")
    found = hm.best_subsets("breaks ~ wool + tension", looms, model="poisson")
    direct = hm.poisson("breaks ~ tension", looms, dispersion="estimate")
    assert_allclose(found.best(size=2, dispersion="estimate").se, direct.se)


def test_a_whole_number_given_to_best_is_said_to_be_a_penalty():
    found = hm.best_subsets("low ~ age + lwt", hm.datasets.load("birthwt"), model="logit")
    with pytest.warns(hm.HatmatrixWarning, match="size=1"):
        assert found.best(1).terms == found.best(1.0).terms


def test_two_labels_without_a_model_point_to_logit():
    with pytest.raises(hm.DataError, match="model='logit'"):
        hm.best_subsets("wool ~ breaks", hm.datasets.load("warpbreaks"))


def test_an_exposure_without_its_logarithm_is_an_error_that_says_so():
    ships = hm.datasets.load("ships").query("service > 0")
    with pytest.raises(hm.DataError, match="logarithm of the exposure"):
        hm.best_subsets("incidents ~ type + year", ships, model="poisson", offset="service")
