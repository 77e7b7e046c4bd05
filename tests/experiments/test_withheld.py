"""What the data cannot tell is NaN, with its reason, or is refused."""

import warnings

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from tests.support.cases import D

SITE = np.arange(120) // 10
# Arm a is one site alone; b and c have several.
TRIAL = pd.DataFrame(
    {
        "y": np.random.default_rng(0).normal(size=120),
        "site": SITE,
        "arm": np.array(list("abbbbbcccccc"))[SITE],
    }
)


def quietly(*model, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        return hm.ols(*model, **options)


def test_an_error_that_rests_on_one_cluster():
    fit = quietly("y ~ arm", TRIAL, cluster="site")
    for kind in (1, 2, 3):
        row = hm.anova(fit, type=kind).loc["arm"]
        assert np.isnan(row["p"])
        assert "cluster" in row["note"]
    with pytest.warns(hm.HatmatrixWarning, match="one row or cluster") as caught:
        tables = [
            (hm.means(fit, "arm"), [True, False, False]),
            (hm.letters(fit, "arm"), [True, False, False]),
            (hm.pairwise(fit, "arm"), [True, True, False]),
            (hm.contrasts(fit, "arm", {"ab": [1, -1, 0], "bc": [0, 1, -1]}), [True, False]),
            (hm.effects(fit, "arm"), [True, True, True]),
        ]
    assert len(caught) == len(tables)
    for table, withheld in tables:
        assert table["estimate"].notna().all()
        assert table["lower"].isna().tolist() == withheld
        assert "cluster" in table.attrs["note"]
    assert tables[1][0].loc["a", "letters"] == ""


@pytest.mark.parametrize("adjust", ["tukey", "scheffe", "holm", "max-t"])
def test_no_pair_of_clusters_is_compared(adjust):
    fit = quietly("y ~ C(site)", TRIAL, cluster="site")
    with pytest.warns(hm.HatmatrixWarning, match="cluster"):
        table = hm.pairwise(fit, "site", adjust=adjust)
    assert table[["se", "p", "lower"]].isna().all(axis=None)


@pytest.mark.parametrize("options", [{"cluster": "site"}, {"covariance": "HC3"}])
def test_robust_tests_are_the_fits_own(options):
    fit = hm.ols("y ~ arm", TRIAL[25:], **options)
    expected = fit.test("arm[T.c] = 0").p
    assert hm.anova(fit).loc["arm", "p"] == pytest.approx(expected)
    assert hm.pairwise(fit, "arm")["p"].item() == pytest.approx(expected)


def test_what_is_not_estimable():
    fit = quietly("y ~ w + g", D.assign(g=list("aabbcc"), w=[0, 0, 1, 1, 0, 0]))
    assert np.isnan(hm.anova(fit).loc["w", "p"])
    table = hm.pairwise(fit, "g")
    assert table["p"].isna().tolist() == [True, False, True]
    assert "not estimable" in table.attrs["note"]
    for table in (hm.means(fit, "g"), hm.effects(fit, "g")):
        assert table[["estimate", "lower"]].isna().all(axis=None)


@pytest.mark.parametrize("test", [hm.welch, hm.levene, lambda f: hm.randomisation_test(f, "arm")])
def test_tests_of_independent_rows_refuse_clusters(test):
    with pytest.raises(hm.DataError, match="cluster="):
        test(hm.ols("y ~ arm", TRIAL[10:], cluster="site"))


def test_press_names_the_row_that_cannot_be_predicted():
    with pytest.warns(hm.HatmatrixWarning, match="leverage 1 .*: 4"):
        assert np.isnan(hm.press(hm.ols("y ~ g", D.assign(g=list("aabbcc"))[:5])))


def test_logit_tables_name_their_event():
    fit = hm.logit("y ~ arm", TRIAL.assign(y=np.where(TRIAL.y > 0, "case", "control")))
    for table in (hm.anova(fit), hm.means(fit, "arm"), hm.pairwise(fit, "arm"), hm.dfbetas(fit)):
        assert "y = control" in table.columns.name


@pytest.mark.parametrize("adjust", ["tukey", "scheffe", "holm", "max-t"])
def test_a_pair_has_the_df_of_the_clusters_that_carry_it(adjust):
    fit = hm.ols("y ~ arm", TRIAL.assign(arm=np.where(SITE < 2, "a", "b")), cluster="site")
    pair = hm.pairwise(fit, "arm", adjust=adjust)[["df", "p"]].iloc[0]
    assert pair["df"] < 3
    np.testing.assert_allclose(pair, fit.table()[["df", "p"]].iloc[1], rtol=1e-5)


def test_marginal_effects_say_why_they_have_no_error():
    fit = hm.logit("event ~ arm", TRIAL.assign(event=TRIAL.y > 0), cluster="site")
    with pytest.warns(hm.HatmatrixWarning, match="no standard error.*one cluster"):
        assert hm.marginal_effects(fit)["se"].isna().all()


def test_goodness_of_fit_names_separation():
    with warnings.catch_warnings(action="ignore", category=hm.HatmatrixWarning):
        fit = hm.logit("event ~ y", TRIAL.assign(event=TRIAL.y > 0))
    assert "Complete separation" in hm.goodness_of_fit(fit).note


@pytest.mark.parametrize("seed", range(12))
def test_logit_withholds_a_lone_cluster_wherever_its_steps_end(seed):
    random, site = np.random.default_rng(seed), np.arange(400) // 10
    data = {"site": site, "lone": 1.0 * (site == 0), "x": random.normal(size=400)}
    data["event"] = np.r_[0, 1, random.integers(2, size=398)]
    fit = hm.logit("event ~ x + lone", pd.DataFrame(data), cluster="site")
    assert fit.table()["se"].isna().tolist() == [False, False, True]
