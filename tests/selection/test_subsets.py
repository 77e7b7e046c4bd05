import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.cases import D
from tests.support.reference import r_answers

CEMENT, CRIME = hm.datasets.load("cement"), hm.datasets.load("uscrime")


def test_uscrime_gives_the_141_models_of_leaps():
    table = hm.best_subsets("y ~ .", CRIME, n_best=10).table().query("size > 0")
    leaps = r_answers("selection")["leaps"]
    assert table.terms.tolist() == list(map(tuple, leaps["terms"]))
    assert_allclose(table.cp, leaps["cp"])
    assert table.cp.min() == pytest.approx(3.859603)


def test_the_criteria_are_those_of_the_fit():
    found = hm.best_subsets("y ~ .", CEMENT)
    row = found.table().loc[2]
    assert_allclose(
        row[["adj_r2", "cp", "aic", "mdl"]].tolist(),
        [0.974414, 2.678242, 64.312393, 13.557419],
        1e-6,
    )
    assert_allclose(
        hm.assess(found).loc[2, ["press", "complexity"]].tolist(), [93.882546, 25.001196]
    )
    found = hm.best_subsets("y ~ 0 + x1 + x2 + x3", CEMENT, weights="x4")
    fit, row = found.best(size=2), found.table().loc[2]
    assert_allclose(
        [row.rss, row.r2, row.adj_r2, row.aic, row.bic],
        [fit.rss, fit.r2, fit.adj_r2, fit.aic, fit.bic],
    )


def test_a_factor_is_never_split():
    data = {"g": list("aabbcc"), "x": [1, 2, 2, 1, 1, 2], "y": [1, 2, 1, 2, 8, 9]}
    table = hm.best_subsets("y ~ g + x", data).table()
    assert table.terms.tolist() == [(), ("x",), ("g",), ("g", "x")]
    assert_allclose(table.rss, [66.833333, 66.666667, 1.5, 1.333333], 1e-6)


def test_a_selected_fit_says_so_and_predicts_after_pickling():
    found = pickle.loads(pickle.dumps(hm.best_subsets("y ~ .", CEMENT)))
    assert "ignore the search" in " ".join(str(found.best()).split())
    assert_allclose(
        found.best().predict(CEMENT[["x2", "x1"]]), hm.ols("y ~ x1 + x2", CEMENT).fitted
    )
    assert "Best by BIC: x1 + x2" in str(found)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ x", {"include": "w"}, "the terms are x"),
        ("y ~ x + z", {"include": ["x", "z"], "max_size": 1}, "more than max_size"),
        ("y ~ x", {"criterion": "r2"}, "not one of"),
        ("y ~ x", {"criterion": -1}, "at least 0"),
        ("y ~ x", {"n_best": 0}, "at least 1"),
        ("y ~ x", {"time_limit": "soon"}, "time_limit"),
        ("y ~ x", {"count": "rows"}, "not one of"),
        ("y ~ x", {"ridge": -1}, "at least 0"),
        ("y ~ x", {"ridge": 1, "criterion": "cp"}, "'cp' is for least squares"),
        ("y ~ x", {"client": "cluster"}, "takes a dask.distributed Client"),
        ("y ~ 0 + g + C(z)", {}, "baseline"),
    ],
)
def test_bad_requests(formula, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.best_subsets(formula, D, **options)


def test_too_many_models_are_refused_at_once():
    with pytest.raises(hm.DataError, match="limit"):
        hm.best_subsets(np.eye(50), np.arange(50), n_best=10**6)


def test_a_search_by_one_criterion_answers_for_no_other():
    with pytest.raises(hm.DataError, match="only for the best by BIC"):
        hm.best_subsets("y ~ .", CEMENT, criterion="bic").best("aic")


def test_cross_validation_repeats_the_search_in_each_fold():
    groups = np.arange(len(CRIME)) % 4
    found = hm.best_subsets("y ~ .", CRIME, max_size=5)
    repeated, fixed = np.zeros((2, 6))
    for group in range(4):
        training, held = CRIME[groups != group], CRIME[groups == group]
        again = hm.best_subsets("y ~ .", training, max_size=5)
        for size in range(6):
            same = hm.ols(
                " + ".join(["y ~ 1", *(f"`{t}`" for t in found.best(size=size).terms)]), training
            )
            repeated[size] += np.sum((again.best(size=size).predict(held) - held.y) ** 2) / 47
            fixed[size] += np.sum((same.predict(held) - held.y) ** 2) / 47
    validation = hm.cross_validate(found, groups=groups)
    assert_allclose(validation.table().mse, repeated)
    assert validation.size == repeated.argmin()
    assert_allclose(hm.assess(found, groups=groups).mse, fixed)


@pytest.mark.parametrize("method", ["subsample", "bootstrap"])
def test_inclusion_is_the_share_of_searches_on_drawn_rows(method):
    random, counts = np.random.default_rng(3), pd.Series(0.0, CRIME.columns[:-1])
    for _ in range(10):
        rows = random.choice(
            47, 30 if method == "subsample" else 47, method == "bootstrap", shuffle=False
        )
        counts[list(hm.best_subsets("y ~ .", CRIME.iloc[rows]).best().terms)] += 0.1
    assert_allclose(
        hm.inclusion(hm.best_subsets("y ~ .", CRIME), method=method, repeats=10, seed=3), counts
    )


def test_the_permutation_test_keeps_its_level_where_the_f_test_does_not():
    random, honest, naive = np.random.default_rng(0), [], []
    for seed in range(300):
        found = hm.best_subsets(
            random.standard_normal((100, 15)), random.standard_normal(100), criterion="cp"
        )
        honest.append(hm.permutation_test(found, repeats=19, seed=seed).p <= 0.05)
        naive.append(found.best().overall_test.p <= 0.05)
    assert 0.02 < np.mean(honest) < 0.08
    assert np.mean(naive) > 0.55


def test_the_permutation_test_looks_past_the_included_terms():
    random = np.random.default_rng(1)
    x = random.standard_normal((50, 6))
    y = 10 * x[:, 0] + random.standard_normal(50)
    assert hm.permutation_test(hm.best_subsets(x, y), repeats=99).p == 0.01
    assert hm.permutation_test(hm.best_subsets(x, y, include="x0"), repeats=99).p > 0.1


def test_a_level_that_a_fold_lacks_does_not_bring_in_the_baseline():
    data = pd.DataFrame({"g": list("abbbbcccc"), "x": np.cos(range(9)), "y": np.sin(range(9))})
    first, second = (
        hm.assess(
            hm.best_subsets("y ~ g + x", data.astype({"g": pd.CategoricalDtype(list(order))})),
            folds=4,
        ).mse
        for order in ("abc", "cba")
    )
    assert_allclose(first, second)


def test_groups_follow_the_rows():
    data = CEMENT.assign(y=CEMENT.y.where(CEMENT.index > 0), group=CEMENT.index % 3)
    found = hm.best_subsets("y ~ x1 + x2", data, missing="drop")
    assert_allclose(hm.assess(found, groups=data.group).mse, hm.assess(found, groups="group").mse)
    with pytest.raises(hm.DataError, match="different row labels"):
        hm.assess(found, groups=data.group[::-1])


@pytest.mark.parametrize("search", [hm.best_subsets, hm.stepwise])
@pytest.mark.parametrize("value", ["a", 0.1, True])
def test_a_constant_candidate_is_skipped_and_named(search, value):
    result = search("y ~ x + g", pd.DataFrame(D).assign(g=value))
    assert "Skipped as constant: g." in str(result)
    assert (result.fit if search is hm.stepwise else result.best()).terms == ("x",)


@pytest.mark.parametrize("search", [hm.best_subsets, hm.stepwise])
@pytest.mark.parametrize("terms", ["x", "0 + x"])
def test_a_binary_response_points_to_logit(search, terms):
    assert 'model="logit"' in str(search(f"z ~ {terms}", D, weights="y"))
    assert "logit" not in str(search(f"I(y / 7) ~ {terms}", D))


def test_labels_come_back_as_given():
    x = CEMENT.drop(columns="y").set_axis([900, 902, 904, 906], axis=1)
    found = hm.best_subsets(x, CEMENT.y, include=900)
    assert found.table().terms[1] == (900, 902)
    assert "900 + 902" in str(found)
    assert hm.inclusion(found, repeats=2)[900] == 1
    assert hm.stepwise(x, CEMENT.y).steps.term.tolist() == [906, 900, 902, 906]


def test_a_time_out_advises_only_options_that_were_not_given():
    x = np.random.default_rng(0).normal(size=(200, 61))
    with pytest.warns(hm.HatmatrixWarning, match="Raise the limit") as caught:
        hm.best_subsets(x[:, 1:], x[:, 0], criterion="aic", max_size=30, time_limit=0)
    assert "=" not in str(caught[0].message).partition("Raise")[2]


def test_huge_counts_are_refused_by_name():
    with pytest.raises(hm.DataError, match=r"threads=.*limit"):
        hm.best_subsets("y ~ x", D, threads=999_999_999_999)
    for repeat in (hm.inclusion, hm.permutation_test):
        with pytest.raises(hm.DataError, match=r"repeats=.*limit"):
            repeat(hm.best_subsets("y ~ x", D), repeats=10**30)


@pytest.mark.parametrize("search", [hm.best_subsets, hm.stepwise])
def test_the_model_in_a_report_can_be_typed_again(search):
    assert ": `x-z`" in str(search("y ~ .", {"y": D["y"], "x-z": D["x"]}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dispersion": "estimate"}, "is for logit and Poisson"),
        ({"criterion": "aic", "size": 2}, "not both"),
        ({"rank": 2}, "no rank=2 by BIC: 1 were kept"),
        ({"size": 5}, "no model of size=5 was found; the sizes are 0, 1"),
    ],
)
def test_best_says_why_it_has_no_such_model(options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.best_subsets("y ~ .", CEMENT).best(**options)


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (CEMENT.assign(y=CEMENT.y * 1e145), {}, "squares of the response are out of"),
        (CEMENT[:3], {"criterion": "aicc"}, "undefined for every model, with only 3 rows"),
    ],
)
def test_a_search_says_why_it_has_no_model(data, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.best_subsets("y ~ .", data, **options)


@pytest.mark.parametrize(("model", "y"), [("ols", 3), ("poisson", 0)])
def test_a_constant_response_is_announced_and_takes_no_term(model, y):
    with pytest.warns(hm.HatmatrixWarning, match="is constant"):
        found = hm.best_subsets("y ~ .", CEMENT.assign(y=y), model=model, criterion="bic")
    assert found.table().terms.tolist() == [()]


def test_no_permutation_test_is_made_where_the_included_terms_fit_perfectly():
    found = hm.best_subsets("y ~ .", CEMENT.assign(y=2 * CEMENT.x1), include="x1")
    assert np.isnan(hm.permutation_test(found).p)


def test_a_search_that_is_cut_short_says_so_in_its_fit_and_its_repeats():
    x = np.random.default_rng(0).normal(size=(150, 81))
    with pytest.warns(hm.HatmatrixWarning, match="time_limit=0.* lower n_best="):
        found = hm.best_subsets(x[:, 1:], x[:, 0], n_best=2, time_limit=0)
    assert "ran out of time" in " ".join(found.best("aic").notes)
    with pytest.warns(hm.HatmatrixWarning, match="2 of 2 searches stopped"):
        hm.inclusion(found, criterion="aic", repeats=2)
