import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import hatmatrix as hm
from hatmatrix.models.likelihood import problem
from tests.support.reference import outside, r_answers

pytestmark = pytest.mark.kernel
R, BIRTHS = r_answers("logit"), hm.datasets.load("birthwt")
FORMULA = "low ~ lwt + race * smoke"
CELLS = (
    BIRTHS.groupby(["ui", "smoke", "race"], observed=True)
    .low.agg(yes="sum", all="size")
    .reset_index()
    .eval("no = all - yes")
)
QUASI = {"x": [0, 0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 1, 1]}


@pytest.mark.parametrize(
    ("case", "formula", "data", "options"),
    [
        ("plain", FORMULA, BIRTHS, {}),
        ("plain", FORMULA, BIRTHS.assign(low=BIRTHS.low == 1), {}),
        (
            "plain",
            FORMULA,
            BIRTHS.assign(low=np.where(BIRTHS.low, "light", "normal")),
            {"event": "light"},
        ),
        ("grouped", "yes + no ~ race + smoke + ui", CELLS, {}),
        ("grouped", "yes ~ race + smoke + ui", CELLS, {"trials": "all"}),
        ("grouped", "I(yes / all) ~ race + smoke + ui", CELLS, {"weights": "all"}),
        ("weighted", "low ~ lwt + smoke + offset(age / 10)", BIRTHS, {"weights": BIRTHS.ftv + 1}),
        ("no_intercept", "low ~ 0 + lwt + smoke", BIRTHS, {}),
    ],
)
def test_matches_glm(case, formula, data, options):
    fit = hm.logit(formula, data, **options)
    for name, expected in R[case].items():
        assert_allclose(
            getattr(fit, "pearson_residuals" if name == "pearson" else name), expected, 1e-6
        )


def test_inference_matches_r():
    fit = hm.logit(FORMULA, BIRTHS)
    assert_allclose(fit.profile()[["lower", "upper"]], R["profile"], atol=1e-3)
    assert_allclose(fit.predict(BIRTHS[:5], interval="mean", scale="link").se, R["link_se"], 1e-6)
    assert_allclose(fit.predict(BIRTHS[:5]), special.expit(R["link"]))
    for kind in (1, 2):
        assert_allclose(hm.anova(fit, type=kind).statistic[:-1], R["anova"][kind - 1])
    assert_allclose(hm.anova(fit, type=3).statistic[:-1], R["anova"][2])
    for column, values in R["influence"].items():
        assert_allclose(hm.influence(fit)[column], values, 1e-5)
    assert_allclose(hm.collinearity(fit).vif, R["vif"], 1e-6)
    for kind in ("HC0", "HC3"):
        assert_allclose(hm.logit(FORMULA, BIRTHS, covariance=kind).se, R[kind], 1e-5)
    assert_allclose(hm.logit(FORMULA, BIRTHS, cluster="age").se, R["cluster"], 1e-5)


def test_a_profile_interval_ends_where_the_likelihood_ratio_is_critical():
    fit = hm.logit(FORMULA, BIRTHS)
    end = np.log(fit.odds_ratios(interval="profile").upper["smoke"])
    held = hm.logit(FORMULA, BIRTHS).restrict(f"smoke = {end}")
    assert held.coef["smoke"] == end
    assert hm.compare(held, fit).p == pytest.approx(0.05)


def test_nested_fits_and_aliased_columns():
    small = hm.logit("low ~ lwt", BIRTHS)
    with pytest.warns(hm.HatmatrixWarning, match="depend"):
        large = hm.logit("low ~ lwt + smoke + I(1 - smoke)", BIRTHS)
    assert large.deviance == pytest.approx(224.34065)
    assert hm.compare(large, small).statistic == pytest.approx(small.deviance - large.deviance)
    with pytest.raises(hm.NotEstimableError):
        large.estimate("smoke")


def test_a_pilot_fit_changes_nothing(monkeypatch):
    random = np.random.default_rng(0)
    x = random.normal(1e6, size=(20_000, 3))
    y = random.random(20_000) < special.expit((x - 1e6) @ [1, -2, 0])
    plain = hm.logit(x, y)
    monkeypatch.setattr(problem, "_WORTH_A_PILOT", 0)
    assert_allclose(
        hm.logit(x, y).table()[["estimate", "se"]], plain.table()[["estimate", "se"]], 1e-5
    )


def test_quasi_complete_separation_is_named_and_firth_is_the_remedy():
    with pytest.warns(hm.HatmatrixWarning, match="Quasi-complete separation: 3 of 7.*through x"):
        fit = hm.logit("y ~ x", QUASI)
    assert fit.table().loc["x"].drop("df").isna().all()
    assert_allclose(
        [fit.coef["Intercept"], fit.se["Intercept"], fit.deviance], [0, 1, 8 * np.log(2)], atol=1e-6
    )
    assert np.isnan(fit.test("x = 0").p)
    assert_allclose(fit.predict({"x": [0, 1]}), [0.5, 1])
    assert fit.profile().upper["x"] == np.inf
    assert np.isfinite(fit.profile().lower["x"])
    assert hm.logit("y ~ x", QUASI, firth=True).coef["x"] == pytest.approx(np.log(7))


def rows_separated(x, y):
    """By a linear programme: the most rows that one direction moves towards their outcomes."""
    signed = np.column_stack([np.ones(len(y)), x]) * (2 * y[:, None] - 1)
    n, p = signed.shape
    bounds = [(None, None)] * p + [(0, 1)] * n
    return round(
        -optimize.linprog(
            [0] * p + [-1] * n, np.hstack([-signed, np.eye(n)]), np.zeros(n), bounds=bounds
        ).fun
    )


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("discrete", [True, False])
def test_separation_equals_a_linear_programme(discrete):
    random = np.random.default_rng(1)
    for _ in range(150):
        n, p = random.integers(5, 40), random.integers(1, 6)
        x = random.standard_normal((n, p))
        x = np.where(np.arange(p) > 0, x > 0.8, x.round()) if discrete else x
        y = 1.0 * (random.random(n) < special.expit(x @ random.normal(0, 2, p)))
        assert hm.logit(x * 10.0 ** random.integers(-5, 5, p), y).separated_rows == rows_separated(
            x, y
        )


def test_one_separated_row_among_many_is_found_and_a_steep_fit_is_not():
    random = np.random.default_rng(2)
    x = random.standard_normal(50_000)
    data = {
        "x": x,
        "y": random.random(len(x)) < special.expit(40 * x),
        "rare": 1.0 * (x == x.max()),
    }
    assert not hm.logit("y ~ x", data).separated
    with pytest.warns(hm.HatmatrixWarning, match="1 of 50,000"):
        assert hm.logit("y ~ x + rare", data).separated == ("rare",)


def test_firth_maximises_the_penalised_likelihood():
    data = BIRTHS[::6]
    x = np.column_stack([np.ones(len(data)), data.lwt / 100, data.ht, data.smoke])

    def loss(coef):
        eta = x @ coef
        information = x.T * special.expit(eta) * special.expit(-eta) @ x
        return np.sum(np.logaddexp(0, eta) - data.low * eta) - np.linalg.slogdet(information)[1] / 2

    fit = hm.logit(x[:, 1:], data.low, firth=True)
    assert_allclose(fit.coef, optimize.minimize(loss, np.zeros(4)).x, atol=1e-4)
    end = fit.profile().lower["x2"]
    rise = optimize.minimize(lambda rest: loss([*rest, end]), np.zeros(3)).fun - loss(fit.coef)
    assert 2 * rise == pytest.approx(3.841459, 1e-5)


@pytest.mark.parametrize("option", ["prevalence", "sampling_ratio"])
def test_case_control_counts_give_back_the_population(option):
    x = np.arange(4.0)
    risk = special.expit(x - 5)
    data = {"x": [*x, *x], "y": [1] * 4 + [0] * 4, "n": 1000 * np.append(risk, (1 - risk) / 20)}
    fit = hm.logit(
        "y ~ x", data, weights="n", **{option: risk.mean() if option == "prevalence" else 20}
    )
    assert_allclose(fit.coef, [-5, 1])
    assert_allclose([fit.predict()[:4], fit.predict({"x": x})], [risk, risk])


@pytest.mark.parametrize("formula", ["low ~ lwt + smoke", "low ~ log(lwt) * race + poly(age, 2)"])
def test_marginal_effects_equal_differences_of_predictions(formula):
    fit = hm.logit(formula, BIRTHS)

    def effect(fit, low, high):
        return np.mean(fit.predict(BIRTHS.assign(**high)) - fit.predict(BIRTHS.assign(**low)))

    changes = {"lwt": ({"lwt": BIRTHS.lwt - 5e-4}, {"lwt": BIRTHS.lwt + 5e-4}, 1e3)}
    changes |= {"race[3]": ({"race": 1}, {"race": 3}, 1)} if "race" in formula else {}
    for label, (low, high, scale) in changes.items():
        gradient = [
            np.subtract(
                *(
                    effect(fit.restrict(np.eye(fit.rank), fit.coef + sign * step), low, high)
                    for sign in (1, -1)
                )
            )
            / 2e-6
            for step in 1e-6 * np.eye(fit.rank)
        ]
        expected = [effect(fit, low, high), np.sqrt(gradient @ fit.cov @ gradient)]
        assert_allclose(
            hm.marginal_effects(fit).loc[label, ["estimate", "se"]],
            scale * np.array(expected),
            1e-3,
        )


def test_goodness_of_fit_is_tested_only_where_it_is_valid():
    fit = hm.logit(FORMULA, BIRTHS)
    with pytest.raises(hm.DataError, match="several trials"):
        hm.goodness_of_fit(fit, test="deviance")
    cuts = np.quantile(fit.fitted, np.arange(1, 10) / 10, method="inverted_cdf")
    groups = (
        pd.DataFrame({"o": BIRTHS.low, "e": fit.fitted, "n": 1})
        .groupby(np.searchsorted(cuts, fit.fitted))
        .sum()
    )
    assert hm.goodness_of_fit(fit).statistic == pytest.approx(
        groups.eval("(o - e)**2 / e / (1 - e / n)").sum()
    )
    grouped = hm.logit("yes + no ~ x", {"x": [0, 1, 2], "yes": [10, 30, 35], "no": [40, 20, 15]})
    assert hm.goodness_of_fit(grouped).p == pytest.approx(special.chdtrc(1, grouped.deviance))


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("ftv ~ age", {}, "ftv holds 3"),
        ("race ~ age", {}, "two levels"),
        ("low ~ age", {"event": 2}, "not a value"),
        ("age ~ low", {"trials": "ftv"}, "events in"),
        ("low ~ age", {"prevalence": 2}, "between"),
    ],
)
def test_bad_responses(formula, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.logit(formula, BIRTHS, **options)


@pytest.mark.parametrize(
    "term", ["I(ptl > 0)", "I(age > 25.5)", "sqrt(ptl)", "np.floor(lwt / 50.5)"]
)
def test_a_term_without_a_derivative_has_no_marginal_effect(term):
    with pytest.raises(hm.DataError, match="jumps or has an infinite slope"):
        hm.marginal_effects(hm.logit(f"low ~ smoke + {term}", BIRTHS))


@pytest.mark.filterwarnings("ignore:.*separation")
def test_between_separated_groups_there_is_no_prediction():
    fit = hm.logit("y ~ x", {"x": [1, 2, 3, 20, 21, 22], "y": [0, 0, 0, 1, 1, 1]})
    assert_allclose(fit.predict({"x": [-5, 3, 4, 19, 20, 99]}), [0, 0, np.nan, np.nan, 1, 1])
    assert fit.predict().tolist() == [0, 0, 0, 1, 1, 1]


@pytest.mark.unsanitized
@pytest.mark.filterwarnings("ignore:.*separation")
@pytest.mark.parametrize("firth", [False, True])
def test_small_separated_samples_have_profiles(firth):
    random = np.random.default_rng(0)
    for _ in range(4 if firth else 12):
        n = random.integers(8, 24)
        x, g = random.standard_normal(n).round(1), np.resize(list("abc"), n)
        data = {"x": x, "g": g, "y": random.random(n) < special.expit(3 * x - 2 * (g == "c"))}
        fit = hm.logit("y ~ x + g", data, firth=firth)
        table = fit.profile()
        assert (table.lower < table.upper).all()
        if not firth:
            rise = hm.logit("y ~ g", data).deviance - fit.deviance
            assert table.statistic["x"] == pytest.approx(rise, abs=1e-6)


def test_a_group_without_trials_is_left_out():
    data = {"x": [0, 1, 2, 3], "yes": [1, 3, 0, 4], "no": [4, 2, 0, 1], "n": [5, 5, 0, 5]}
    assert hm.logit("yes ~ x", data, trials="n").n == 3
    fit = hm.logit("yes + no ~ x", data)
    assert (fit.n, fit.df_resid) == (3, 1)
    assert_allclose(fit.table(), hm.logit("yes ~ x", data, trials="n").table())


def test_overdispersion_is_found_among_small_counts():
    # Pleuropneumonia in herds of zebu: Lesnoff et al. (2004), as lme4's cbpp.
    columns = {
        "incidence": (
            "2 3 4 0 3 1 1 8 2 0 2 2 0 2 0 5 0 0 1 3 0 0 1 8 1 3 0 12 2 0 0 0 1 1 0 2 0 5 3 1 2 1 "
            "0 0 1 2 0 0 11 0 0 0 1 1 1 0 "
        ),
        "size": (
            "14 12 9 5 22 18 21 22 16 16 20 10 10 9 6 18 25 24 4 17 17 18 20 16 10 9 5 34 9 6 8 6 "
            "22 22 18 22 25 27 22 22 10 8 6 5 21 24 19 23 19 2 3 2 19 15 15 15 "
        ),
        "period": (
            "1 2 3 4 1 2 3 1 2 3 4 1 2 3 4 1 2 3 4 1 2 3 4 1 2 3 4 1 1 2 3 4 1 2 3 4 1 2 3 4 1 2 3 "
            "4 1 2 3 4 1 2 3 4 1 2 3 4 "
        ),
    }
    herds = {name: np.array(text.split(), int) for name, text in columns.items()}
    fit = hm.logit("incidence ~ C(period)", herds, trials="size")
    test = hm.goodness_of_fit(fit)
    assert (round(test.statistic, 2), test.df) == (114.10, 52)
    assert test.p < 1e-5
    assert "Overdispersion" in str(fit)
    assert "Overdispersion" not in str(hm.logit("yes + no ~ race + smoke + ui", CELLS))


def test_single_trials_and_counts_give_the_same_answers():
    terms = ["race + smoke + ui", "smoke"]
    rows = [hm.logit(f"low ~ {right}", BIRTHS) for right in terms]
    counts = [hm.logit(f"yes ~ {right}", CELLS, trials="all") for right in terms]
    assert rows[0].bic - rows[1].bic == pytest.approx(counts[0].bic - counts[1].bic)
    for test in (None, "pearson", "hosmer-lemeshow"):
        first, second = (hm.goodness_of_fit(fits[0], test=test) for fits in (rows, counts))
        assert_allclose(
            [first.statistic, first.df, first.p], [second.statistic, second.df, second.p], 1e-6
        )
    assert_allclose(hm.marginal_effects(rows[0]), hm.marginal_effects(counts[0]), 1e-5)


def test_robust_errors_from_a_few_rows_have_few_df():
    data = {"x": [0, 1, 2, 3], "yes": [10, 20, 31, 40], "n": [50] * 4}
    assert (hm.logit("yes ~ x", data, trials="n", covariance="HC0").table().df <= 3).all()


def test_every_table_names_its_event():
    data = BIRTHS.assign(status=np.where(BIRTHS.low, "case", "control"))
    for event, options in (("control", {}), ("case", {"event": "case"})):
        fit = hm.logit("status ~ smoke", data, **options)
        tables = [fit.table(), fit.odds_ratios(), fit.profile(), fit.estimate("smoke")]
        tables += [fit.predict(data[:2], interval="mean"), hm.marginal_effects(fit)]
        assert all(f"status = {event}" in str(table) for table in tables)


def test_firth_finds_the_peak_beyond_a_near_separation():
    fit = hm.logit("y ~ .", pd.read_csv(outside("brca.csv")), firth=True)
    # The peak nearest the null model has a penalised loss of 90.33.
    assert fit.peaks[0].loss < 87.93


@pytest.mark.filterwarnings("ignore:.*separation")
@pytest.mark.parametrize("seed", [20, 98, 148, 179])
def test_newton_returns_from_far_offsets_and_heavy_tails(seed):
    random = np.random.default_rng(seed)
    x = np.exp(3 * random.normal(size=(30, 4)))
    x[:, 0] = random.random(30) < 0.15
    x[:, 1] = x[:, 1] ** 2 if seed % 2 else random.normal(size=30)
    y = x @ random.normal(size=4) + random.logistic(size=30) > 0
    offset = random.normal(size=30) * (seed % 3) * 30
    held = hm.logit(x, y, offset=offset).restrict("x3 = 30")
    # The loss is convex, so the maximum is where the score is zero.
    free = np.column_stack([np.ones(30), x[:, :3]])
    assert_allclose((y - held.fitted) @ (free / np.abs(free).max(axis=0)), 0, atol=1e-5)


@pytest.mark.parametrize("form", ["formula", "arrays", "file"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_row_without_trials_changes_nothing_else(form, weights, tmp_path):
    data = CELLS[["yes", "no", "smoke", "ui"]].astype(float)
    if weights:
        data["w"] = 1 + data.index % 3
    data.loc[5, "smoke"] = np.nan
    data.loc[3, ["yes", "no"]] = 0

    def fit_to(rows):
        given = "yes + no ~ .", rows
        if form == "arrays":
            given = rows.drop(columns=["yes", "no"]), rows[["yes", "no"]]
        if form == "file":
            rows.to_csv(tmp_path / f"{len(rows)}.csv", index=False)
            given = "yes + no ~ .", tmp_path / f"{len(rows)}.csv"
        return hm.logit(*given, weights=weights, missing="drop")

    fit, without = fit_to(data), fit_to(data.drop(3))
    pd.testing.assert_frame_equal(fit.table(), without.table())
    assert (fit.n, fit.n_dropped, fit.weighted) == (without.n, 1, without.weighted)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("yes ~ ui", {"trials": "all", "weights": "all"}, "cannot be combined with weights"),
        (
            "yes + no ~ ui",
            {"firth": True, "dispersion": "estimate"},
            "cannot be combined with disp",
        ),
        ("yes + no ~ ui", {"prevalence": 0.1, "sampling_ratio": 2}, "give one of"),
        ("yes + no ~ 0 + ui", {"prevalence": 0.1}, "with an intercept"),
        ("yes + no ~ ui", {"sampling_ratio": -1}, "positive and finite"),
        ("I(0 * yes) ~ ui", {"prevalence": 0.1}, "both cases and controls"),
    ],
)
def test_options_that_conflict_are_refused(formula, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.logit(formula, CELLS, **options)


def test_firths_restrictions_add_up():
    fit = hm.logit("low ~ lwt + smoke + ui", BIRTHS, firth=True)
    in_turn, at_once = fit.restrict("ui = 1").restrict("lwt = 0"), fit.restrict("ui = 1, lwt = 0")
    assert_allclose(in_turn.coef, at_once.coef, atol=1e-7)
    assert np.isnan(in_turn.overall_test.p)
