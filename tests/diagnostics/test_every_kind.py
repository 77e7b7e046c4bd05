"""Every analysis and plot of a fit, on every kind: an answer, or a refusal that names the cause."""

import inspect
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm

RANDOM = np.random.default_rng(3)
DATA = pd.DataFrame({"a": [*"pqr"] * 40, "b": [*"uuuvvv"] * 20, "x": np.arange(120) // 6 % 4})
DATA["w"] = RANDOM.uniform(0.5, 2, 120)
DATA["y"], DATA["z"] = (DATA.x + (DATA.a == "q")).to_numpy() + RANDOM.standard_normal((2, 120))
DATA["event"] = DATA.y + 2 * RANDOM.standard_normal(120) > 1.5
DATA["visits"] = RANDOM.poisson((1 + DATA.x) * RANDOM.gamma(2, 1, 120))

BIASED = {
    "ridge": lambda formula, **options: hm.ridge(formula, DATA, **options),
    "pcr": lambda formula, **options: hm.pcr(formula, DATA, components=2, **options),
    "pls": lambda formula, **options: hm.pls(formula, DATA, components=1, **options),
    "latent_root": lambda formula, **options: hm.latent_root(formula, DATA, **options),
}
KINDS = {
    "ols": lambda terms: hm.ols(f"y ~ {terms}", DATA),
    "mixed": lambda terms: hm.mixed(
        f"y ~ {terms} + (1 | site)", DATA.assign(site=DATA.index // 12)
    ),
    "logit": lambda terms: hm.logit(f"event ~ {terms}", DATA),
    "probit": lambda terms: hm.probit(f"event ~ {terms}", DATA),
    "poisson": lambda terms: hm.poisson(f"visits ~ {terms}", DATA, dispersion="estimate"),
    "negative binomial": lambda terms: hm.negative_binomial(f"visits ~ {terms}", DATA),
    **{name: lambda terms, make=make: make(f"y ~ {terms}") for name, make in BIASED.items()},
    "ols of two": lambda terms: hm.ols(f"y + z ~ {terms}", DATA),
    "pls of two": lambda terms: hm.pls(f"y + z ~ {terms}", DATA, components=1),
}
LINEAR, BINOMIAL = {"ols"}, {"logit", "probit"}
LIKELIHOOD = BINOMIAL | {"poisson", "negative binomial"}
WALD, ADDITIVE, ALL = LINEAR | LIKELIHOOD, LINEAR | {*BIASED}, LINEAR | LIKELIHOOD | {*BIASED}
MIXED = {"mixed"}
# By function: the kinds that get an answer, and the other arguments.
ANALYSES = {
    "added_variable": (LINEAR, "x"),
    "aliases": (LINEAR,),
    "anova": (WALD | MIXED,),
    "blus": (LINEAR,),
    "breusch_pagan": (LINEAR,),
    "collinearity": (ALL,),
    "contrasts": (WALD | MIXED, "a", "polynomial"),
    "dfbetas": (WALD,),
    "durbin_watson": (LINEAR,),
    "effects": (WALD | MIXED, "a"),
    "goodness_of_fit": (BINOMIAL,),
    "hat": (WALD | {"ridge"},),
    "influence": (WALD,),
    "influence_curve": (WALD,),
    "lack_of_fit": (LINEAR,),
    "lenth": (LINEAR,),
    "letters": (WALD | MIXED, "a"),
    "levene": (LINEAR,),
    "marginal_effects": (WALD | MIXED,),
    "means": (WALD | MIXED, "a"),
    "misspecification": (LINEAR,),
    "nonadditivity": (LINEAR,),
    "noncentrality": (LINEAR, "x = 0"),
    "normality": (ADDITIVE,),
    "outlier_test": (WALD,),
    "pairwise": (WALD | MIXED, "a"),
    "partial_residuals": (ALL | MIXED, "x"),
    "press": (LINEAR,),
    "randomisation_test": (LINEAR, "a"),
    "welch": (LINEAR,),
    "without_rows": (LINEAR, [0, 1]),
    "plot.added_variable": (LINEAR, "x"),
    "plot.binned_residuals": (LIKELIHOOD,),
    "plot.deleted_residuals": (LINEAR,),
    "plot.half_normal": (LINEAR,),
    "plot.ellipse": (WALD | MIXED, ["x", "Intercept"]),
    "plot.influence": (WALD,),
    "plot.interaction": (WALD | MIXED, "a"),
    "plot.normal_quantiles": (ALL | MIXED,),
    "plot.overview": (ALL | MIXED,),
    "plot.partial_residuals": (ALL | MIXED, "x"),
    "plot.residuals": (ALL | MIXED,),
    "plot.scale_location": (ALL | MIXED,),
}
OPTIONS = {
    "misspecification": {"omit": "x"},
    "randomisation_test": {"repeats": 9},
    "plot.interaction": {"by": "b"},
}


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module", params=KINDS)
def fits(request, tmp_path_factory):
    """The kind, a fit with a covariate, one of factors alone, and the first as it is loaded."""
    fit, path = KINDS[request.param]("a + b + x"), tmp_path_factory.mktemp("saved") / "model.json"
    fit.save(path)
    return request.param, fit, KINDS[request.param]("a + b"), hm.load(path)


def test_the_table_lacks_no_analysis():
    public = {name: getattr(hm, name) for name in hm.__all__}
    public |= {f"plot.{name}": getattr(hm.plot, name) for name in hm.plot.__all__}
    homes = ("hatmatrix.diagnostics", "hatmatrix.experiments", "hatmatrix.plot")
    of_a_fit = {
        name
        for name, function in public.items()
        if inspect.isfunction(function)
        and function.__module__.startswith(homes)
        and function.__module__ != "hatmatrix.plot.biased"
        and "fit" in inspect.signature(function).parameters
    }
    assert of_a_fit == set(ANALYSES)


@pytest.mark.parametrize("name", ANALYSES)
def test_an_answer_or_a_refusal_that_names_the_cause(fits, name):
    kind, fit, of_factors, loaded = fits
    (answered, *arguments), short = ANALYSES[name], name.removeprefix("plot.")
    function = getattr(hm.plot if name.startswith("plot.") else hm, short)

    def run(given):
        return function(given, *arguments, **OPTIONS.get(name, {}))

    if kind in answered and short in ("aliases", "lenth", "half_normal"):
        with pytest.raises(hm.DataError, match="two levels, but a has 3"):
            run(fit)
    elif kind not in answered:
        with pytest.raises(hm.DataError, match=f"one response|not (for )?an? ({kind}|\\w+Fit)"):
            run(fit)
    elif name.startswith("plot."):
        assert all(ax.has_data() for ax in np.ravel(run(fit)) if ax.get_visible())
    else:
        answer = run(of_factors if name in ("levene", "welch") else fit)
        # An analysis of variance has no test in its last row, that of the residual.
        text = str(answer.iloc[:-1].to_string() if name == "anova" else answer)
        assert not re.search(r"\bnan\b", text, re.IGNORECASE)
    if name == "plot.ellipse" and kind in answered:
        assert_allclose(run(loaded).lines[0].get_xydata(), run(fit).lines[0].get_xydata())
    else:
        with pytest.raises(hm.DataError, match=r"not a \w+Model" if short == "ellipse" else "rows"):
            run(loaded)


@pytest.mark.parametrize("kind", BIASED)
def test_a_biased_fit_is_judged_by_its_own_residuals(kind):
    options = {"weights": "w"} if kind == "ridge" else {}
    fit, weights = BIASED[kind]("y ~ a + b + x", **options), DATA.w if options else np.ones(120)
    errors = np.asarray((DATA.y - fit.predict(DATA)) * np.sqrt(weights))
    drawn = hm.plot.residuals(fit, against="z").lines[-1].get_xydata()
    assert_allclose(drawn, np.column_stack([DATA.z, errors]))
    quantiles = hm.plot.normal_quantiles(fit).lines[-1].get_ydata()
    assert_allclose(quantiles, np.sort(errors) / np.sqrt(np.mean(errors**2)))
    assert hm.normality(fit).p == pytest.approx(stats.shapiro(errors).pvalue)
    effect = fit.coef["x"] * (DATA.x - np.average(DATA.x, weights=weights))
    assert_allclose(hm.partial_residuals(fit, "x")["y"], effect + fit.residuals)
    least_squares = hm.ols("y ~ a + b + x", DATA, **options)
    assert_allclose(hm.collinearity(fit).vif, hm.collinearity(least_squares).vif)


def test_a_wide_fit_that_leaves_no_error_gets_no_made_up_answer():
    x = np.random.default_rng(0).standard_normal((12, 41))
    fit = hm.pcr(x[:, 1:], x[:, 0], components=11)
    assert np.isnan(hm.normality(fit).p)
    with pytest.raises(hm.DataError, match="more rows than columns"):
        hm.collinearity(fit)


def test_levels_of_one_row_do_not_make_a_ridge_fit_look_abnormal():
    # On ridge's own residuals, three such samples in four would be rejected.
    random, groups = np.random.default_rng(0), np.append(np.arange(40), np.repeat([40, 41], 30))
    effects, rejected = 5 * random.standard_normal(42), 0
    for _ in range(40):
        data = {"g": pd.Categorical(groups), "y": effects[groups] + random.standard_normal(100)}
        rejected += hm.normality(hm.ridge("y ~ g", pd.DataFrame(data), penalty=0.01)).p < 0.05
    assert rejected <= 6
