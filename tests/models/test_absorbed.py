"""Absorbed factors, against the same model with a column for each level."""

import json
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.cli import main
from hatmatrix.design import Design
from hatmatrix.inference import absorbed_errors
from tests.support.reference import outside


def panel(seed=0, persons=30, years=5):
    """Unbalanced and shuffled, with three persons who have one row each."""
    random = np.random.default_rng(seed)
    data = pd.DataFrame({"person": np.repeat(np.arange(persons), years) * 3 + 7})
    data["year"] = np.tile(np.arange(2001, 2001 + years), persons)
    alone = (data.person < 16) & (data.year != 2002)
    data = data[~alone & (random.random(len(data)) < 0.85)].sample(frac=1, random_state=seed)
    n, ability = len(data), random.standard_normal(3 * persons + 7)[data.person]
    data["x"], data["z"] = ability + random.standard_normal(n), random.standard_normal(n)
    data["g"], data["firm"] = random.choice([*"abc"], n), random.choice([*"pqrs"], n)
    data["w"], data["o"] = random.uniform(0.3, 3, n), random.standard_normal(n)
    data["school"], data["town"] = ability**2, data.person % 7
    data["y"] = data.x + 2 * ability + 0.2 * data.year + (1 + data.z**2) * random.standard_normal(n)
    return data


DATA = panel()
TERMS = "x + z + g"
FACTORS = [["person"], ["year", "person"], ["person", "year", "firm"]]


def both(factors, terms=TERMS, data=DATA, **options):
    """The absorbed fit, and that with columns."""
    columns = " + ".join(f"C({name})" for name in factors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        dummies = hm.ols(f"y ~ {columns} + {terms}", data, **options)
    return hm.ols(f"y ~ {terms}", data, absorb=factors, **options), dummies


def assert_same_fit(fit, dummies, rtol=1e-8):
    assert_allclose(fit.table(), dummies.table().loc[fit.coef.index], rtol)
    for name in ("n", "rank", "df_resid", "sigma", "r2", "adj_r2", "loglik", "aic", "bic"):
        assert getattr(fit, name) == pytest.approx(getattr(dummies, name), rel=rtol), name
    assert_allclose(fit.residuals, dummies.residuals, atol=1e-9)
    assert_allclose(fit.fitted, dummies.fitted, atol=1e-9)


@pytest.mark.kernel
@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("options", [{}, {"weights": "w", "offset": "o"}])
def test_it_is_the_fit_with_dummies(factors, options):
    fit, dummies = both(factors, **options)
    assert_same_fit(fit, dummies)
    assert_same_fit(fit.restrict("x + z = 1"), dummies.restrict("x + z = 1"))
    slopes = dummies.test(list(fit.coef.index))
    assert (fit.overall_test.p, fit.overall_test.df) == (pytest.approx(slopes.p), slopes.df)
    empty = both(factors, "1", **options)[0]
    assert fit.within_r2 == pytest.approx(1 - fit.rss / empty.rss)
    assert "within R2" in str(fit)
    assert f"person ({DATA.person.nunique()} levels)" in str(empty)


ROBUST = [{"covariance": f"HC{k}"} for k in range(4)]
ROBUST += [{"cluster": by} for by in ("person", "town", "year", "firm", ["person", "year"])]


@pytest.mark.parametrize("in_full", [True, False])
@pytest.mark.parametrize("factors", FACTORS)
@pytest.mark.parametrize("options", ROBUST, ids=str)
def test_robust_errors_and_their_df(options, factors, in_full, monkeypatch):
    if not in_full:
        monkeypatch.setattr(absorbed_errors, "_MOST_WORK", 0)
    fit, dummies = both(factors, weights="w", **options)
    assert_same_fit(fit, dummies, 1e-6)
    ours, theirs = fit.test("x = 1, z = 0"), dummies.test("x = 1, z = 0")
    assert ours.statistic == pytest.approx(theirs.statistic)
    if in_full:
        assert ours.p == pytest.approx(theirs.p)


@pytest.mark.parametrize("low_rank", [0, 96])
def test_what_one_cluster_or_row_decides_has_no_error(low_rank, monkeypatch):
    monkeypatch.setattr(absorbed_errors, "_MOST_WORK", 0)
    monkeypatch.setattr(absorbed_errors, "_LOW_RANK", low_rank)
    data = DATA.assign(treated=1.0 * ((DATA.town == 3) & (DATA.year > 2003)))
    data["once"] = 1.0 * (data.index == data[data.person > 40].index[0])
    for term, options in (("treated", {"cluster": "town"}), ("once", {"covariance": "HC3"})):
        fit, dummies = both(["person", "year"], f"x + {term}", data, **options)
        assert np.isnan(fit.se[term])
        assert_same_fit(fit, dummies, 1e-6)


@pytest.mark.parametrize(
    "options", [{"covariance": "HC0"}, {"covariance": "HC3"}, {"cluster": "town"}]
)
def test_the_shortcuts_of_a_large_fit_change_no_error_and_little_of_an_interval(
    options, monkeypatch
):
    data = panel(persons=500, years=4)
    table = hm.ols("y ~ x + z", data, absorb=["person", "year"], **options).table()
    for limit in ("_MOST_WORK", "_MOST_ROWS", "_MOST_HELD"):
        monkeypatch.setattr(absorbed_errors, limit, 0)
    rough = hm.ols("y ~ x + z", data, absorb=["person", "year"], **options).table()
    assert_allclose(rough.se, table.se)
    assert_allclose(rough.upper - rough.estimate, table.upper - table.estimate, rtol=0.03)


@pytest.mark.parametrize("most_held", [0, 2**21])
def test_large_clusters_that_decide_an_estimate(most_held, monkeypatch):
    monkeypatch.setattr(absorbed_errors, "_MOST_WORK", 0)
    monkeypatch.setattr(absorbed_errors, "_MOST_HELD", most_held)
    data = panel(persons=90, years=14)
    data["treated"] = 1.0 * ((data.town == 3) & (data.year > 2006))
    data["job"] = np.random.default_rng(0).integers(150, size=len(data))
    for factors, terms in ((["job", "year"], "x + C(town)"), (["person", "job"], "x + treated")):
        fit, dummies = both(factors, terms, data, cluster="town")
        assert fit.se.isna().tolist() == (fit.se.index != "x").tolist()
        assert_allclose(fit.se, dummies.se[fit.se.index])
        assert fit.table().df["x"] == pytest.approx(dummies.table().df["x"], rel=0.2)


@pytest.mark.parametrize("factors", [["person"], ["person", "firm"]], ids=str)
@pytest.mark.parametrize("cluster", ["town", "firm"])
def test_large_clusters_whose_cells_repeat(factors, cluster, monkeypatch):
    monkeypatch.setattr(absorbed_errors, "_MOST_WORK", 0)
    monkeypatch.setattr(absorbed_errors, "_LOW_RANK", 0)
    data = panel(persons=20, years=24)
    data.loc[data.index[::9], "w"] = 0
    assert_same_fit(*both(factors, data=data, weights="w", cluster=cluster), 1e-6)


@pytest.mark.parametrize("cluster", ["town", ["town", "year"], ["town", "firm"]], ids=str)
def test_effects_of_the_clusters_in_the_formula_count_as_one(cluster):
    fit, dummies = both(["year"], "x + C(town) + firm", cluster=cluster)
    assert_allclose(fit.se["x"], dummies.se["x"])


def test_wagepan():
    wages = pd.read_csv(outside("wagepan.csv"))
    for cluster, se in (("nr", 0.022743), (["nr", "year"], 0.023341)):
        formula = "lwage ~ expersq + married + union"
        fit = hm.ols(formula, wages, absorb=["nr", "year"], cluster=cluster)
        assert (fit.coef["union"], fit.se["union"]) == pytest.approx((0.080002, se), abs=1e-6)


@pytest.mark.parametrize("term", ["school", "I(year - school)", "I(1e6 * school + 1e9)"])
def test_a_regressor_that_the_factors_explain_is_aliased(term):
    with pytest.warns(hm.HatmatrixWarning, match=r"absorbed factors \(person, year\) explain all"):
        fit, dummies = both(["person", "year"], f"x + {term} + z")
    assert len(fit.aliased) == 1
    assert_same_fit(fit, dummies)
    new = DATA.head(6).assign(school=lambda d: d.school + np.arange(6) // 3)
    assert_allclose(fit.predict(new), [*fit.fitted[:3], np.nan, np.nan, np.nan])


def test_a_relation_that_holds_only_within_groups_is_found():
    with pytest.warns(hm.HatmatrixWarning, match="= x, apart from effects of person"):
        fit, dummies = both(["person"], "x + z + I(x + 1e5 * school)")
    assert_same_fit(fit, dummies, 1e-6)


def test_digits_are_kept_where_little_varies_within_groups():
    whole = DATA.assign(x=np.round(DATA.x * 100), y=np.round(DATA.y * 100))
    far = whole.assign(x=whole.x + 1e9 * whole.person, y=whole.y + 1e8 * whole.year)
    near, moved = (hm.ols("y ~ x + z", d, absorb=["person", "year"]) for d in (whole, far))
    assert_allclose(moved.coef, near.coef, rtol=1e-6)
    assert hm.ols("I(1e150 * y) ~ I(1e-150 * x)", DATA, absorb="person").se.iloc[
        0
    ] == pytest.approx(1e300 * hm.ols("y ~ x", DATA, absorb="person").se.iloc[0])


def test_an_exact_fit_and_one_of_singletons_are_said_to_be_untestable():
    with pytest.warns(hm.HatmatrixWarning, match="exact"):
        fit = hm.ols("I(2*x + school + 1e3) ~ x", DATA, absorb="person")
    assert fit.coef["x"] == pytest.approx(2)
    with pytest.warns(hm.HatmatrixWarning, match="as many coefficients as rows"):
        assert hm.ols("y ~ x", DATA, absorb=np.arange(len(DATA))).df_resid == 0


@pytest.mark.parametrize("options", [{}, {"cluster": "half"}, {"cluster": "person"}])
def test_disconnected_and_nested_factors(options):
    data = DATA.assign(half=DATA.town % 3)
    data["firm"] += data.half.astype(str)
    fit, dummies = both(["person", "firm", "town"], data=data, **options)
    assert_same_fit(fit, dummies, 1e-6)
    new = data.head(20).assign(firm=data.firm.iloc[0])
    assert 0 < np.isnan(fit.predict(new)).sum() < 20
    assert_allclose(fit.predict(new), dummies.predict(new))


def test_weights_that_hide_the_links_between_levels_are_refused():
    factors = ["person", "year", "firm"]
    heavy = DATA.year == 2001
    assert_same_fit(*both(factors, weights=np.where(heavy, 1e6, 1)), 1e-6)
    with pytest.raises(hm.DataError, match="weights are too uneven"):
        both(factors, weights=np.where(heavy, 1e12, 1))


def test_the_command_absorbs(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "panel.csv", index=False)
    options = "--absorb person --absorb year --cluster person --format json"
    assert not main(["fit", str(path), "y ~ x", *options.split()])
    printed = json.loads(capsys.readouterr().out)
    fit = hm.ols("y ~ x", DATA, absorb=["person", "year"], cluster="person")
    assert printed["table"][0]["se"] == pytest.approx(fit.se["x"])
    assert printed["within_r2"] == pytest.approx(fit.within_r2)


def test_a_second_factor_whose_table_is_sparse():
    data = panel(persons=120)
    data["firm"] = (data.person // 9 + np.random.default_rng(0).integers(3, size=len(data))) % 60
    fit, dummies = both(["person", "firm"], data=data, covariance="HC2")
    assert fit.absorption.table.cells is not None
    assert_same_fit(fit, dummies, 1e-6)
    assert_same_fit(*both(["person", "firm"], data=data, cluster="person"), 1e-6)


@pytest.mark.parametrize("factors", FACTORS)
def test_predictions_effects_and_the_saved_model(factors, tmp_path):
    fit, dummies = both(factors, weights="w", offset="o")
    fit.save(tmp_path / "model.json")
    new = DATA.head(9).assign(year=2003, x=np.arange(9.0))
    for model in (fit, hm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        for options in (
            {"interval": "mean", "adjust": "scheffe"},
            {"interval": "prediction", "weights": "w"},
        ):
            assert_allclose(model.predict(new, **options), dummies.predict(new, **options))
        assert str(model) == str(fit)
    assert_allclose(fit.predict(interval="mean"), dummies.predict(interval="mean"))
    effects, coef = fit.group_effects, dummies.coef
    for name in factors:
        differences = np.append(0, coef.filter(like=f"C({name})"))
        assert_allclose(
            effects[name], differences + coef["Intercept"] * (name == "person"), atol=1e-9
        )
        assert list(effects[name].index) == sorted(DATA[name].unique())


def test_unseen_groups():
    fit = hm.ols("y ~ x", DATA, absorb="person")
    new = {"x": [1, 1, 1], "person": [DATA.person.iloc[0], 8, None]}
    with pytest.raises(hm.DataError, match=r"person has the level 8.*unseen='nan'"):
        fit.predict(new)
    assert np.isnan(fit.predict(new, unseen="nan")).tolist() == [False, True, True]
    assert (
        fit.predict({"x": [1], "person": [8]}, unseen="nan", interval="mean").isna().all(axis=None)
    )


def test_arrays_and_values_for_each_row(tmp_path):
    named = hm.ols("y ~ x + z", DATA, absorb=["year", "person"])
    x, groups = DATA[["x", "z"]], DATA[["year", "person"]]
    for absorb in (groups, groups.to_numpy(), [DATA.year, DATA.person.astype(str).tolist()]):
        fit = hm.ols(x.to_numpy(), DATA.y.to_numpy(), absorb=absorb)
        assert_allclose(fit.table(), named.table())
        fit.save(tmp_path / "model.json")
        loaded = hm.load(tmp_path / "model.json")
        assert_allclose(loaded.predict(x.to_numpy(), absorb=absorb), named.fitted)
        with pytest.raises(hm.DataError, match="pass absorb="):
            fit.predict(x.to_numpy())
    table = DATA[["x", "z", "year", "person"]]
    fit = hm.ols(table, DATA.y, absorb=["year", "person"])
    assert_allclose(fit.predict(table), named.fitted)
    with pytest.raises(hm.DataError, match="pass them as a table"):
        fit.predict(x.to_numpy())
    with pytest.raises(hm.DataError, match="no column"):
        fit.predict(x)
    dotted = hm.ols("y ~ 0 + .", table.assign(y=DATA.y), absorb=["year", "person"])
    assert dotted.absorbed == named.absorbed


@pytest.mark.parametrize("options", [{"covariance": "HC3"}, {"cluster": ["town", "year"]}], ids=str)
def test_files_and_dask_in_many_batches(options, tmp_path):
    import dask.dataframe as dd

    data = panel(persons=80).astype({"person": str}).reset_index(drop=True)
    data["person"], data.loc[5, "x"] = "p" + data.person, np.nan
    options = options | {"absorb": ["person", "year", "firm"], "weights": "w", "missing": "drop"}
    expected = hm.ols(f"y ~ {TERMS}", data, **options)
    data.sort_values("person").to_parquet(tmp_path / "sorted.parquet", row_group_size=40)
    data.to_csv(tmp_path / "shuffled.csv", index=False)
    for source in (tmp_path / "sorted.parquet", tmp_path / "shuffled.csv", dd.from_pandas(data, 7)):
        assert_allclose(hm.ols(f"y ~ {TERMS}", source, **options).table(), expected.table(), 1e-7)


def test_an_ordinary_panel_takes_one_pass_after_its_levels_are_known(monkeypatch):
    passes, reduce = [], Design.reduce
    monkeypatch.setattr(Design, "reduce", lambda *a, **k: passes.append(1) or reduce(*a, **k))
    data = panel(persons=6_000)
    fit = hm.ols("I(y - 400) ~ x + z + o", data, absorb=["person", "year"])
    assert len(passes) == 1
    threaded = hm.ols("I(y - 400) ~ x + z + o", data, absorb=["person", "year"], threads=3)
    assert fit.table().equals(threaded.table())


def test_many_levels_against_group_means():
    random = np.random.default_rng(0)
    data = pd.DataFrame({"id": random.integers(15_000, size=40_000), "x": random.random(40_000)})
    data["y"] = data.x + data.id % 5 + random.standard_normal(40_000)
    data.loc[3, "y"] = np.nan
    used = data.dropna()
    within = used[["x", "y"]] - used.groupby("id").transform("mean")
    for ids in (
        data.id,
        data.id * 10**12,
        data.id / 4,
        data.id.astype(str),
        data.id.astype("category"),
    ):
        fit = hm.ols("y ~ x", data.assign(id=ids), absorb="id", missing="drop")
        assert fit.coef["x"] == pytest.approx(within.x @ within.y / (within.x @ within.x))
        assert fit.df_resid == len(used) - used.id.nunique() - 1
    with pytest.raises(hm.DataError, match=r"only one factor of more than 10,000.*other has"):
        hm.ols("y ~ x", used.assign(other=used.index % 10_001), absorb=["id", "other"])
    with pytest.raises(hm.DataError, match="absorb="):
        hm.ols("y ~ x + C(id)", used)
    with pytest.raises(hm.HatmatrixWarning, match="pass absorb='id'"):
        hm.ols("y ~ x + C(id)", used.assign(id=used.id % 2_000))


def test_analyses_agree_with_dummies():
    fit, dummies = both(["person", "year"], "x * g + z", weights="w")
    assert_allclose(hm.influence(fit), hm.influence(dummies), atol=1e-8)
    assert_allclose(hm.dfbetas(fit), hm.dfbetas(dummies)[fit.coef.index], atol=1e-8)
    assert hm.outlier_test(fit).p == pytest.approx(hm.outlier_test(dummies).p)
    assert hm.normality(fit).p == pytest.approx(hm.normality(dummies).p)
    for name in ("z", "o"):
        assert_allclose(hm.added_variable(fit, name), hm.added_variable(dummies, name), atol=1e-8)
    assert_allclose(hm.partial_residuals(fit, "z"), hm.partial_residuals(dummies, "z"), atol=1e-8)
    for kind in (1, 2, 3):
        ours, theirs = (hm.anova(f, type=kind).drop(columns="note") for f in (fit, dummies))
        assert_allclose(ours, theirs.loc[ours.index], 1e-7)


def test_compare_tests_regressors_and_absorbed_factors():
    large = both(["person", "year"])
    pooled = hm.ols(f"y ~ {TERMS}", DATA)
    for small in (
        both(["person", "year"], "x"),
        both(["person"]),
        both(["town"], "x"),
        [pooled] * 2,
    ):
        expected = hm.compare(small[1], large[1])
        for test in (hm.compare(small[0], large[0]), hm.compare(small[0], large[1])):
            assert (test.statistic, test.df) == (pytest.approx(expected.statistic), expected.df)
    with pytest.raises(hm.DataError, match="not nested"):
        hm.compare(both(["firm"])[0], large[0])
    small, large = both(["person"], "x", cluster="town"), both(["person"], cluster="town")
    assert hm.compare(small[0], large[0]).p == pytest.approx(hm.compare(small[1], large[1]).p)


def test_searches_hold_the_factors_in_every_model():
    terms, held = "x + z + g + o + school", ["C(person)", "C(year)"]
    formula, factors = f"y ~ {' + '.join(held)} + {terms}", ["person", "year"]
    found = hm.best_subsets(f"y ~ {terms}", DATA, absorb=factors, weights="w")
    theirs = hm.best_subsets(formula, DATA, include=held, weights="w").table()
    measures = ["rss", "r2", "adj_r2", "cp", "aic", "bic"]
    assert_allclose(found.table()[measures], theirs[measures])
    assert "once the factors are absorbed: school" in str(found)
    best = found.best(size=2, cluster="town")
    assert_same_fit(
        best, both(factors, " + ".join(best.terms), weights="w", cluster="town")[1], 1e-6
    )
    assert_allclose(best.predict(DATA), best.fitted)
    path = hm.stepwise(f"y ~ {terms}", DATA, absorb=factors)
    measures = ["statistic", "p", "rss", "aic"]
    assert_allclose(path.steps[measures], hm.stepwise(formula, DATA, include=held).steps[measures])


def test_what_cannot_be_right_is_refused_by_name():
    fit = hm.ols(f"y ~ {TERMS}", DATA, absorb="person", covariance="HC1")
    found = hm.best_subsets(f"y ~ {TERMS}", DATA, absorb="person")
    refused = [
        lambda: hm.means(fit, "g"),
        lambda: hm.durbin_watson(fit),
        lambda: hm.inclusion(found),
        lambda: fit.predict(DATA, interval="mean"),
        lambda: hm.ols("y + z ~ x", DATA, absorb="person"),
        lambda: hm.ols("y ~ x", DATA, absorb=["person", "nobody"]),
        lambda: hm.ols("y ~ x", DATA, absorb=[1, 2, 3]),
        lambda: hm.best_subsets("y ~ x", DATA, absorb="person", ridge=1),
        lambda: hm.best_subsets("y ~ x", DATA, absorb="person", model="poisson"),
        lambda: hm.anova(hm.ols("y ~ g", DATA, absorb="person"), random="g"),
    ]
    for call in refused:
        with pytest.raises(hm.DataError, match="absorb"):
            call()
