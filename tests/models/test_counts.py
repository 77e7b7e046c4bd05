"""Poisson, negative binomial and probit fits, and an estimated dispersion, against R."""

import json
import math
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import hatmatrix as hm
from hatmatrix.cli import main
from tests.support.reference import r_answers

R = r_answers("counts")
SHIPS = hm.datasets.load("ships").query("service > 0")
QUINE, CBPP, BIRTHWT = map(hm.datasets.load, ("quine", "cbpp", "birthwt"))
DAMAGE = "incidents ~ type + year + period + offset(log(service))"
ABSENCE = "Days ~ Eth + Sex + Age + Lrn"
# The estimator, its formula, data and options, and a column of clusters.
CASES = {
    "poisson": (hm.poisson, DAMAGE, SHIPS, {}, "type"),
    "weighted": (hm.poisson, "ftv ~ lwt + smoke", BIRTHWT, {"weights": BIRTHWT.ptl + 1}, "age"),
    "quasi_poisson": (hm.poisson, DAMAGE, SHIPS, {"dispersion": "estimate"}, None),
    "quasi_logit": (
        hm.logit,
        "incidence ~ period",
        CBPP,
        {"trials": "size", "dispersion": "estimate"},
        None,
    ),
    "probit": (hm.probit, "low ~ lwt + smoke", BIRTHWT, {}, "age"),
    "grouped_probit": (hm.probit, "incidence ~ period", CBPP, {"trials": "size"}, "herd"),
    "negative_binomial": (hm.negative_binomial, ABSENCE, QUINE, {}, "Age"),
}


def fit_of(case, **more):
    estimator, formula, data, options, _ = CASES[case]
    return estimator(formula, data, **options, **more)


@pytest.mark.parametrize("case", CASES)
def test_a_fit_is_that_of_r(case):
    fit = fit_of(case)
    found = {"p": fit.table()["p"], "anova": hm.anova(fit)["p"].iloc[:-1]}
    found |= dict(hm.influence(fit)[["leverage", "studentized", "cook"]].items())
    for name in (
        "coef",
        "se",
        "deviance",
        "null_deviance",
        "aic",
        "dispersion",
        "fitted",
        "residuals",
    ):
        found[name] = getattr(fit, name)
    for name, values in found.items():
        assert_allclose(values, np.array(R[case][name], float), rtol=2e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("case", [case for case in CASES if "quasi" not in case])
def test_profiles_and_robust_errors_are_those_of_r(case):
    # R interpolates its profile.
    assert_allclose(fit_of(case).profile()[["lower", "upper"]], R[case]["profile"], atol=2e-3)
    assert_allclose(fit_of(case, covariance="HC3").se, R[case]["HC3"], rtol=1e-5)
    if CASES[case][-1] not in ("type", "Age"):  # their own effects would rest on one cluster
        assert_allclose(fit_of(case, cluster=CASES[case][-1]).se, R[case]["cluster"], rtol=1e-5)


def test_an_estimated_dispersion_gives_f_tests_that_agree():
    fit = fit_of("quasi_poisson")
    small = hm.poisson(DAMAGE.replace(" + period", ""), SHIPS, dispersion="estimate")
    test, row = hm.compare(small, fit), fit.profile().iloc[-1]
    assert (test.df, test.p) == ((1, 25), pytest.approx(R["quasi_poisson"]["anova"][-1]))
    assert row["p"] == pytest.approx(test.p)
    at_end = fit.restrict(np.eye(9)[-1:], [row["upper"]])
    assert hm.compare(at_end, fit).p == pytest.approx(0.05)
    assert hm.outlier_test(fit).df == 24
    assert "AIC" not in str(fit)
    with pytest.raises(hm.DataError, match="only one of the fits"):
        hm.compare(small, fit_of("poisson"))


def test_an_exact_fit_has_no_dispersion():
    fit = hm.poisson("y ~ g", {"y": [3, 3, 7, 7], "g": [*"aabb"]}, dispersion="estimate")
    assert fit.table()["p"].isna().all()
    assert "no estimate of the dispersion" in str(fit)


def test_theta_is_estimated_for_each_fit():
    fit, small = fit_of("negative_binomial"), hm.negative_binomial("Days ~ Eth + Sex + Lrn", QUINE)
    assert fit.theta == pytest.approx(R["theta"])
    assert hm.compare(small, fit).statistic == pytest.approx(R["age_ratio"])


def test_theta_has_the_standard_error_of_mass(tmp_path):
    fit_of("negative_binomial").save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json").theta_se == pytest.approx(R["theta_se"], rel=1e-5)
    assert math.isnan(fit_of("negative_binomial", covariance="HC3").theta_se)


def test_without_overdispersion_the_fit_is_poissons(tmp_path):
    fit = hm.negative_binomial(DAMAGE, SHIPS)
    fit.save(tmp_path / "model.json")
    assert hm.load(tmp_path / "model.json").theta == math.inf
    assert_allclose(fit.se, R["poisson"]["se"], rtol=1e-6)


def test_one_large_count_does_not_hide_the_overdispersion_of_the_rest():
    data = {"y": [0, 0, 1, 0, 14, 0, 9, 2, 0, 25, 5000], "g": [*"a" * 10, "b"]}
    fit = hm.negative_binomial("y ~ g", data)
    assert fit.loglik > hm.poisson("y ~ g", data).loglik + 10


@pytest.mark.parametrize("estimator", [hm.poisson, hm.negative_binomial, hm.probit])
def test_a_cell_of_zeros_is_named(estimator):
    data = QUINE.assign(Days=QUINE.Days > 10 if estimator is hm.probit else QUINE.Days)
    data["Days"] *= (data.Age != "F2").astype(int)
    with pytest.warns(hm.HatmatrixWarning, match="40 of 146 rows.*through Age"):
        fit = estimator("Days ~ Age + Sex", data)
    rest = estimator("Days ~ Age + Sex", data[data.Age != "F2"])
    assert_allclose(fit.coef.dropna(), rest.coef, atol=1e-6)
    assert_allclose(fit.se.dropna(), rest.se, rtol=1e-5)
    assert fit.predict({"Age": ["F2"], "Sex": ["M"]}) == 0
    assert fit.profile().iloc[2]["lower"] == -np.inf


def test_probit_finds_separation_exactly_where_logit_does():
    random, separated = np.random.default_rng(0), 0
    for _ in range(40):
        x = random.normal(size=(14, 2))
        y = x.sum(axis=1) + random.normal(0, 0.6, 14) > 0
        with pytest.warns(hm.HatmatrixWarning):  # of the constant column, at least
            fits = [fit(np.column_stack([x, np.ones(14)]), y) for fit in (hm.logit, hm.probit)]
        assert fits[0].separated_rows == fits[1].separated_rows
        separated += fits[0].separated_rows > 0
    assert 5 < separated < 35


@pytest.mark.parametrize("level", [-3, 2, 20])
def test_many_rows_of_any_size_reach_the_maximum(level):
    random = np.random.default_rng(1)
    x, exposure = random.normal(size=(30_000, 26)), random.normal(0, 2, 30_000)
    mean = np.exp(level + x[:, 0] / 2 + exposure)
    y = random.poisson(mean)
    fit = hm.poisson(x, y, offset=exposure)
    assert np.abs((y - fit.fitted.to_numpy()) @ x * fit.se.to_numpy()[1:]).max() < 1e-4
    assert "Overdispersion" not in str(fit)
    y = random.poisson(mean * random.gamma(2, 0.5, 30_000))
    fit = hm.negative_binomial(x, y, offset=exposure)
    assert fit.theta == pytest.approx(2, rel=0.1)
    chances = fit.theta / (fit.theta + fit.fitted)
    assert fit.loglik == pytest.approx(stats.nbinom.logpmf(y, fit.theta, chances).sum())


def test_probit_keeps_its_digits_with_a_far_row_on_the_wrong_side():
    random = np.random.default_rng(2)
    x = np.append(random.normal(size=2000), 12)
    y = np.append(2 * x[:-1] + random.normal(size=2000) > 0, False)
    fit, signs = hm.probit(x, y), 2 * y - 1
    eta = signs * fit.predict(scale="link")
    assert fit.loglik == pytest.approx(special.log_ndtr(eta).sum())
    assert abs(signs * np.exp(stats.norm.logpdf(eta) - special.log_ndtr(eta)) @ x) < 1e-3


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("estimator", [hm.probit, hm.negative_binomial])
def test_profiles_of_small_wild_samples_hold_their_estimates(estimator):
    random = np.random.default_rng(3)
    for _ in range(12):
        x = random.standard_t(2, (12, 2))
        y = random.poisson(np.exp(np.minimum(1 + x[:, 0], 12)) * random.gamma(0.5, 2, 12))
        table = estimator(x, y > 0 if estimator is hm.probit else y).profile().dropna()
        assert table["estimate"].between(table["lower"], table["upper"]).all()


def test_overdispersion_is_named_with_its_remedy():
    assert "hm.negative_binomial" in str(hm.poisson(ABSENCE, QUINE))
    assert "Overdispersion" not in str(hm.poisson(ABSENCE, QUINE, dispersion="estimate"))
    assert "Overdispersion" in str(fit_of("grouped_probit"))


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("estimator", [hm.poisson, hm.negative_binomial])
@pytest.mark.parametrize(
    ("count", "cause"),
    [(-9, "negative"), (0.5, "whole number"), (np.nan, "missing in 1 "), (1e50, "largest count")],
)
def test_what_is_not_a_count_is_refused(estimator, count, cause):
    data = pd.DataFrame({"x": [1, 2, 3, 4], "y": [2, 0, 5, count]})
    for arguments in [("y ~ x", data), (data[["x"]].to_numpy(), data.y.to_numpy())]:
        with pytest.raises(hm.DataError, match=cause):
            estimator(*arguments)


def test_options_that_conflict_are_refused():
    with pytest.raises(hm.DataError, match="needs grouped data"):
        fit_of("probit", dispersion="estimate")
    with pytest.raises(hm.DataError, match="allow for any dispersion"):
        fit_of("quasi_poisson", covariance="HC3")


@pytest.mark.parametrize("case", ["poisson", "probit"])
def test_stepwise_quotes_the_fit_that_it_reaches(case):
    path = hm.stepwise(*CASES[case][1:3], model=case, criterion="aic")
    assert path.steps["aic"].iloc[-1] == pytest.approx(R[case]["aic"])
    assert path.fit.deviance == pytest.approx(R[case]["deviance"])


@pytest.mark.parametrize("criterion", ["aic", "bic"])
def test_stepwise_gives_each_negative_binomial_its_own_theta(criterion):
    path = hm.stepwise(ABSENCE, QUINE, model="negative_binomial", criterion=criterion)
    fits = [
        hm.negative_binomial(" + ".join(["Days ~ 1", *path.steps["term"][:taken]]), QUINE)
        for taken in range(len(path.steps) + 1)
    ]
    assert_allclose(path.steps[criterion], [getattr(fit, criterion) for fit in fits[1:]])
    assert_allclose(path.steps["p"], [hm.compare(*pair).p for pair in pairwise(fits)], rtol=1e-5)
    assert path.fit.theta == pytest.approx(fits[-1].theta)


@pytest.mark.parametrize("case", ["quasi_poisson", "quasi_logit"])
def test_stepwise_with_an_estimated_dispersion_makes_the_f_tests_of_r(case):
    estimator, formula, data, options, _ = CASES[case]
    rule = {"direction": "backward", "criterion": "p", "remove": 1e-12}
    path = hm.stepwise(formula, data, model=estimator.__name__, **rule, **options)
    assert path.steps["p"].iloc[0] == pytest.approx(np.max(R[case]["anova"]), rel=1e-5)
    assert path.fit.estimates_dispersion


def test_stepwise_refuses_a_dispersion_that_it_cannot_estimate():
    with pytest.raises(hm.DataError, match="its own variance"):
        hm.stepwise(ABSENCE, QUINE, model="negative_binomial", dispersion="estimate")
    with pytest.raises(hm.DataError, match="fits exactly"):
        hm.stepwise("y ~ g", {"y": [3, 7], "g": [*"ab"]}, model="poisson", dispersion="estimate")


@pytest.mark.parametrize("case", ["quasi_poisson", "probit", "negative_binomial"])
def test_a_file_gives_the_same_fit_on_the_command_line(case, tmp_path, capsys):
    estimator, formula, data, options, _ = CASES[case]
    data.to_csv(file := tmp_path / "rows.csv")
    formula = formula.replace("year + period", "C(year) + C(period)")
    flags = [f"--{name}={value}" for name, value in options.items()]
    main(["fit", str(file), formula, "--model", estimator.__name__, *flags, "--format", "json"])
    assert json.loads(capsys.readouterr().out)["deviance"] == pytest.approx(R[case]["deviance"])


def test_rate_ratios_are_the_exponentials():
    assert_allclose(fit_of("poisson").rate_ratios()["estimate"], np.exp(R["poisson"]["coef"]))


def test_counts_that_are_all_zero_have_no_theta():
    with pytest.warns(hm.HatmatrixWarning, match="Separation"):
        fit = hm.negative_binomial("y ~ x", {"x": range(8), "y": [0] * 8})
    assert fit.theta == math.inf
    assert "theta is infinite" in " ".join(str(fit).split())
