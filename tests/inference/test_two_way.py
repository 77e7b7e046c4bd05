"""Errors clustered by two groupings."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.cli import main
from tests.support.levels import assert_level
from tests.support.reference import outside, r_answers

BOTH = ["firm", "year"]


def panel(seed, firms=30, years=12, rows=None, shock=1.0):
    """A row for each pair; or so many rows at random, so that pairs are absent or repeated."""
    random = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    if rows:
        firm, year = random.integers(firms, size=rows), random.integers(years, size=rows)
    x, z, y = shock * (
        random.normal(size=(3, firms))[:, firm] + random.normal(size=(3, years))[:, year]
    ) + random.normal(size=(3, len(firm)))
    return pd.DataFrame({"firm": firm, "year": year, "x": x, "z": z, "y": y})


def by_definition(data):
    """The two-way covariance of y ~ x + z, and the two one-way ones."""
    x = np.column_stack([np.ones(len(data)), data.x, data.z])
    solver = np.linalg.pinv(x)
    moves = pd.DataFrame((solver * (data.y.to_numpy() - x @ (solver @ data.y))).T)
    sums = [moves.groupby([data[k] for k in keys]).sum() for keys in (["firm"], ["year"], BOTH)]
    first, second, pairs = (
        s.T.to_numpy() @ s.to_numpy() * (len(x) - 1) / (len(x) - 3) for s in sums
    )
    a, b = (len(s) / (len(s) - 1) for s in sums[:2])
    return (first + second - pairs) * max(a, b), first * a, second * b


@pytest.mark.parametrize(
    ("model", "formula", "name", "cluster", "options"),
    [
        ("ols", "mpg ~ wt + qsec", "mtcars", ["carb", "hp"], {"weights": "drat"}),
        ("logit", "low ~ lwt + smoke", "birthwt", ["age", "ftv"], {}),
        ("poisson", "ftv ~ smoke + ht", "birthwt", ["age", "lwt"], {}),
    ],
)
def test_matches_sandwich(model, formula, name, cluster, options):
    data, stored = hm.datasets.load(name), r_answers("two_way")[model]
    fit = getattr(hm, model)(formula, data, cluster=cluster, **options)
    a, b = (count / (count - 1) for count in data[cluster].nunique())
    factors = {"both": max(a, b), "first": a, "second": b}
    largest = np.max([np.diag(stored[way]) * factor for way, factor in factors.items()], axis=0)
    rows = (fit.n - 1) / fit.df_resid if model == "ols" else 1
    assert_allclose(fit.se**2, largest * rows, rtol=1e-5)


def test_wagepan_matches_pyfixest():
    both = ["nr", "year"]
    fit = hm.ols(
        "lwage ~ expersq + married + union", outside("wagepan.csv"), absorb=both, cluster=both
    )
    assert fit.se["union"] == pytest.approx(0.023341, abs=5e-7)
    assert fit.table().df["union"] <= 7


@pytest.mark.parametrize("shape", [{}, {"rows": 500}, {"firms": 900, "years": 40, "rows": 3000}])
@pytest.mark.parametrize("block_values", [400, 2**21])
def test_equals_the_definition(shape, block_values, monkeypatch):
    monkeypatch.setattr("hatmatrix.design.blocks.BLOCK_VALUES", block_values)
    data = panel(0, **shape)
    fit = hm.ols("y ~ x + I(z)", data, cluster=BOTH)
    assert_allclose(fit.cov, by_definition(data)[0], rtol=1e-9)
    assert_allclose(hm.ols("y ~ x + I(z)", data, cluster=BOTH[::-1]).table(), fit.table())
    one_way = [hm.ols("y ~ x + z", data, cluster=key).table().df for key in BOTH]
    assert_allclose(1 / fit.table().df, 1 / one_way[0] + 1 / one_way[1], rtol=0.05)


def test_no_form_has_less_variance_than_one_grouping_gives_it():
    indefinite, forms = 0, np.random.default_rng(0).normal(size=(20, 3))
    for seed in range(15):
        data = panel(seed, 5, 5, shock=0)
        fit, matrices = hm.ols("y ~ x + z", data, cluster=BOTH), by_definition(data)
        indefinite += np.linalg.eigvalsh(matrices[0])[0] < 0
        largest = np.max([np.diag(forms @ matrix @ forms.T) for matrix in matrices], axis=0)
        assert_allclose(fit.estimate(forms).se ** 2, largest)
        assert np.linalg.eigvalsh(fit.cov)[0] > 0
        assert fit.test("x = 0").p == pytest.approx(fit.table().p["x"])
        joint = fit.test("x = 0, z = 0").statistic
        assert fit.test("x = z, x + 1000*z = 0").statistic == pytest.approx(joint)
        for key in BOTH:
            assert joint <= hm.ols("y ~ x + z", data, cluster=key).overall_test.statistic * 1.000001
    assert indefinite >= 5


@pytest.mark.parametrize("shock", [0, 1])
def test_tests_hold_their_level(shock):
    fits = [
        hm.ols("y ~ x + z", panel(seed, 12, 6, shock=shock), cluster=BOTH) for seed in range(120)
    ]
    assert_level([fit.test("x = 0").p < 0.05 for fit in fits])
    assert_level([fit.overall_test.p < 0.05 for fit in fits])


def test_a_nested_grouping_adds_nothing():
    data = panel(1).assign(sector=lambda d: d.firm // 3)
    coarse = hm.ols("y ~ x", data, cluster="sector").table()
    for cluster in (["firm", "sector"], ["sector", "firm"], ["sector", "sector"], ["sector"]):
        assert_allclose(hm.ols("y ~ x", data, cluster=cluster).table(), coarse)


def test_effects_of_either_grouping_get_no_error():
    data = panel(2, rows=400)
    table = hm.ols("y ~ x + C(firm) + C(year)", data, cluster=BOTH).table().dropna()
    assert table.index.tolist() == ["x"]
    assert_allclose(hm.ols("y ~ x", data, absorb=BOTH, cluster=BOTH).table(), table, rtol=1e-6)
    best = hm.best_subsets("y ~ x", data, absorb=BOTH).best(size=1, cluster=BOTH)
    assert_allclose(best.table(), table, rtol=1e-6)


def test_every_source_and_route_agrees(tmp_path, capsys):
    data, path = (
        panel(3, rows=400).assign(firm=lambda d: "f" + d.firm.astype(str)),
        tmp_path / "p.csv",
    )
    data.loc[5, "year"] = np.nan
    data.to_csv(path, index=False)
    clean = data.dropna()
    fit = hm.ols("y ~ x + z", clean, cluster=BOTH)
    assert "two ways, in 30 and 12 clusters" in repr(fit)
    assert fit.clusters == 12
    for source in (path, dd.from_pandas(data, npartitions=7)):
        assert_allclose(
            hm.ols("y ~ x + z", source, cluster=BOTH, missing="drop").table(), fit.table()
        )
    for given in (
        clean[BOTH],
        clean[BOTH].to_numpy(),
        (clean.firm, [*clean.year]),
        ["firm", clean.year],
    ):
        assert_allclose(hm.ols("y ~ x + z", clean, cluster=given).table(), fit.table())
    best = hm.best_subsets("y ~ x + z", clean).best(size=2, cluster=BOTH)
    assert_allclose(best.table(), fit.table())
    fit.save(tmp_path / "m.json")
    loaded = hm.load(tmp_path / "m.json")
    assert repr(loaded) == repr(fit)
    assert_allclose(loaded.predict(clean, interval="mean"), fit.predict(clean, interval="mean"))
    flags = ["--cluster", "firm", "--cluster", "year", "--missing", "drop", "--format", "json"]
    assert not main(["fit", str(path), "y ~ x + z", *flags])
    assert_allclose([row["se"] for row in json.loads(capsys.readouterr().out)["table"]], fit.se)


@pytest.mark.parametrize("model", ["probit", "negative_binomial"])
def test_the_other_models_take_it(model):
    data = panel(4).assign(probit=lambda d: d.y > 0, negative_binomial=lambda d: (d.y**2).round())
    both, *each = (getattr(hm, model)(f"{model} ~ x", data, cluster=c).se for c in (BOTH, *BOTH))
    assert (both >= np.maximum(*each) * (1 - 1e-9)).all()
    assert (both < np.hypot(*each) * 1.05).all()


@pytest.mark.parametrize(
    ("cluster", "cause"),
    [
        (["firm", "year", "x"], "one grouping or two, not 3"),
        ([], "not 0"),
        (["firm", "month"], "'month' names no column"),
        (["firm", np.zeros(360)], "at least two"),
        (["firm", np.zeros(7)], "7 rows"),
    ],
)
def test_bad_groupings(cluster, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.ols("y ~ x", panel(0), cluster=cluster)
