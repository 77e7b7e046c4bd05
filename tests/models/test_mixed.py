"""hm.mixed against lme4 and lmerTest, and against the exact answers for balanced data."""

import json
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import hatmatrix as hm
from hatmatrix.cli import main
from tests.support.mixed import CASES, data_of, fit_of
from tests.support.reference import r_answers

SLEEP, OATS = hm.datasets.load("sleepstudy"), hm.datasets.load("oats")


def as_in_r(group):
    """lme4 puts the inner factor first."""
    return ":".join(group.split(":")[::-1])


@pytest.mark.parametrize("method", ["reml", "ml"])
@pytest.mark.parametrize("case", CASES)
def test_as_lmertest(case, method):
    fit, expected = fit_of(case, method), r_answers("mixed")[case][method]
    table = fit.table()
    assert_allclose(table["estimate"], expected["coef"], rtol=1e-5, atol=1e-6)
    assert_allclose(table["se"], expected["se"], rtol=1e-5)
    assert_allclose(table["df"], expected["df"], rtol=1e-3)
    assert_allclose(np.log(table["p"]), np.log(expected["p"]), rtol=1e-3, atol=1e-5)
    assert -2 * fit.loglik == pytest.approx(expected["deviance"], abs=1e-6)
    assert fit.sigma == pytest.approx(expected["sigma"], rel=1e-5)
    by_ml = r_answers("mixed")[case]["ml"]
    assert (fit.aic, fit.bic) == pytest.approx((by_ml["aic"], by_ml["bic"]))
    assert_allclose(fit.fitted, expected["fitted"], rtol=1e-5)
    assert_allclose(fit.predict(data_of(case).dropna()), fit.fitted, rtol=1e-12)
    assert_allclose(fit.predict(population=True), expected["population"], rtol=1e-5)
    for group, effects in fit.random_effects.items():
        theirs = expected["random_effects"][as_in_r(group)]
        labels = [":".join(map(str, np.atleast_1d(label)[::-1])) for label in effects.index]
        ordered = effects.set_axis(labels).loc[theirs["levels"]]
        assert_allclose(ordered, np.hstack([theirs["values"], theirs["sd"]]), rtol=1e-3, atol=1e-4)


def test_the_table_of_variances():
    variances = fit_of("slopes").variances
    assert variances.index.tolist() == [
        ("Subject", "Intercept"), ("Subject", "Days"), ("Residual", "")
    ]  # fmt: skip
    assert_allclose(variances["variance"], [612.09, 35.072, 654.94], rtol=1e-4)
    assert_allclose(variances["sd"] ** 2, variances["variance"])
    assert_allclose(variances["corr(Intercept)"], [np.nan, 0.06555, np.nan], atol=1e-4)
    lost = fit_of("lost_plot")
    assert_allclose(lost.variances["variance"], [214.353, 105.945, 180.870], rtol=1e-5)
    assert lost.n_groups == {"B": 6, "B:V": 18}


def test_a_variance_at_zero_is_reported_as_that():
    fit = fit_of("zero")
    assert fit.variances.loc["batch", "variance"].item() == 0
    assert "variance of Intercept by batch is estimated at zero" in " ".join(str(fit).split())
    assert "zero" not in str(fit_of("slopes"))
    plain = hm.ols("breaks ~ tension", data_of("zero"))
    assert_allclose(fit.table(), plain.table(), rtol=1e-6)
    assert hm.compare(plain, fit).p == 1


def test_a_variance_at_zero_is_not_taken_as_known_in_a_group_s_interval():
    fit, new = fit_of("zero"), {"tension": ["L", "L"], "batch": [0, 99]}
    old, unseen = fit.predict(new, interval="mean").eval("upper - lower")
    population = fit.predict(new, interval="mean", population=True).eval("upper - lower")[0]
    one_row = fit.predict(new, interval="prediction").eval("upper - lower")[0]
    assert 1.2 * population < old < unseen < one_row


def test_profile_intervals_as_lme4():
    table = fit_of("slopes").variance_intervals().droplevel("group")
    order = ["sd(Intercept)", "corr(Intercept, Days)", "sd(Days)", "sd"]
    expected = r_answers("mixed")["slopes"]["profile"]["ends"]
    assert_allclose(table.loc[order, ["lower", "upper"]], expected, rtol=2e-3)


def test_a_balanced_split_plot_gets_its_exact_tests():
    fit = hm.mixed("Y ~ V + N + (1 | B/V)", OATS)
    test = fit.test(np.eye(6)[1:3])
    assert (test.statistic, *test.df) == pytest.approx((1.48534, 2, 10), rel=1e-5)
    assert fit.estimate(np.eye(6)[3] - np.eye(6)[4])["df"].item() == pytest.approx(51)


def test_groups_may_be_named_anything_and_nested_deeply():
    random, row = np.random.default_rng(0), np.arange(2400)
    data = pd.DataFrame({"a b": row // 16, "b": row // 8, "c": row // 4, "d": row // 2})
    data["y"] = sum(random.normal(size=2400)[data[name]] for name in data) + random.normal(
        size=2400
    )
    nested = hm.mixed("y ~ (1 | `a b`/b/c/d)", data)
    apart = hm.mixed("y ~ (1 | `a b`) + (1 | b) + (1 | c) + (1 | d)", data)
    assert_allclose(nested.variances, apart.variances, rtol=1e-5)
    assert_allclose(nested.predict(data[::-50]), apart.predict(data[::-50]), atol=1e-5)


def test_a_factor_and_a_function_as_slopes_are_their_columns():
    data = SLEEP.assign(late=np.where(SLEEP.Days > 4, "yes", "no"), root=np.sqrt(SLEEP.Days))
    data["one"] = (data.late == "yes") * 1.0
    for typed, plain in [("late", "one"), ("sqrt(Days)", "root")]:
        first, second = (
            hm.mixed(f"Reaction ~ Days + ({x} | Subject)", data) for x in (typed, plain)
        )
        assert_allclose(first.variances, second.variances, rtol=1e-6)
        assert_allclose(first.predict(data[::7]), second.predict(data[::7]), rtol=1e-6)
    both = hm.mixed("Reaction ~ Days + (0 + late | Subject)", data)
    assert both.loglik == pytest.approx(hm.mixed("Reaction ~ Days + (late | Subject)", data).loglik)


def test_offsets_missing_rows_and_zero_weights():
    data = OATS.assign(o=np.arange(72.0) % 5, w=1.0, B=OATS.B.where(OATS.index != 3))
    data.loc[data.B == "II", "w"] = 0
    with pytest.warns(hm.HatmatrixWarning, match="B"):
        fit = hm.mixed("Y ~ N + (1 | B/V)", data, offset="o", weights="w")
    kept = data.dropna().query("w > 0")
    plain = hm.mixed("I(Y - o) ~ N + (1 | B/V)", kept)
    assert (fit.n_groups, fit.dropped.tolist()) == ({"B": 5, "B:V": 15}, [3])
    assert_allclose(fit.table(), plain.table(), rtol=1e-6)
    assert_allclose(fit.residuals, plain.residuals, atol=1e-6)
    assert_allclose(fit.fitted + fit.residuals, kept.Y)
    assert_allclose(fit.predict(kept), fit.fitted)


def test_an_aliased_column_changes_nothing():
    with pytest.warns(hm.HatmatrixWarning, match="depend on earlier"):
        fit = hm.mixed("Reaction ~ Days + I(2 * Days) + (Days | Subject)", SLEEP)
    plain = fit_of("slopes")
    assert_allclose(*(f.predict(SLEEP, interval="mean") for f in (fit, plain)), rtol=1e-6)


def test_intervals_do_not_depend_on_the_signs_of_eigenvectors(monkeypatch):
    def intervals():
        return hm.mixed("Reaction ~ Days + (Days | Subject)", SLEEP).predict(SLEEP, interval="mean")

    expected, eigh = intervals(), np.linalg.eigh
    monkeypatch.setattr(np.linalg, "eigh", lambda matrix: (eigh(matrix)[0], -eigh(matrix)[1]))
    assert_allclose(intervals(), expected, rtol=1e-7)


@pytest.mark.parametrize("source", ["csv", "parquet", "dask"])
def test_files_and_dask(source, tmp_path):
    data, path = data_of("lost_plot").sample(frac=1, random_state=0), tmp_path / f"oats.{source}"
    if source != "dask":
        getattr(data, f"to_{source}")(path, index=False)
    given = dd.from_pandas(data.reset_index(drop=True), 5) if source == "dask" else path
    fit, held = hm.mixed(CASES["lost_plot"][1], given), fit_of("lost_plot")
    assert_allclose(fit.table(), held.table(), rtol=1e-6, atol=1e-9)
    assert_allclose(fit.residuals, held.residuals[data.index], atol=1e-6)


def test_old_groups_new_groups_and_the_population():
    fit = fit_of("lost_plot")
    new = pd.DataFrame({"B": ["I", "I", "VII", None], "V": "Victory", "N": "0.0cwt"})
    new.loc[1, "V"] = "Marvellous"
    partial = hm.mixed("Y ~ N + (1 | B/V)", OATS.query("B != 'I' or V != 'Marvellous'"))
    effects = partial.random_effects
    block, plot = effects["B"].loc["I", "Intercept"], effects["B:V"].loc["I", "Victory"].iloc[0]
    mean = partial.predict(new[["N"]], population=True)
    assert_allclose(partial.predict(new), mean + np.array([block + plot, block, 0, np.nan]))
    with pytest.raises(hm.DataError, match="has not seen"):
        fit.predict(new.assign(V="Other"))
    assert fit.predict(new.assign(V="Other"), interval="mean", unseen="nan").isna().all(axis=None)


def test_intervals_for_new_groups_are_the_exact_ones_of_balanced_data():
    """The variance is a sum of the two mean squares, and its df are Satterthwaite's own."""
    fit, new = hm.mixed("Reaction ~ (1 | Subject)", SLEEP), {"Subject": ["new"]}
    between = 10 * SLEEP.groupby("Subject", observed=True).Reaction.mean().var()
    within = SLEEP.groupby("Subject", observed=True).Reaction.var().mean()
    of_mean = between / 180
    for options, pieces in [
        ({"interval": "mean", "population": True}, [of_mean, 0]),
        ({"interval": "mean"}, [of_mean + between / 10, -within / 10]),
        ({"interval": "prediction"}, [of_mean + between / 10, 0.9 * within]),
        ({"interval": "prediction", "population": True}, [of_mean + between / 10, 0.9 * within]),
        ({"interval": "prediction", "weights": 2}, [of_mean + between / 10, 0.4 * within]),
    ]:
        row = fit.predict(new, level=0.9, **options).iloc[0]
        df = sum(pieces) ** 2 / (pieces[0] ** 2 / 17 + pieces[1] ** 2 / 162)
        margin = stats.t.ppf(0.95, df) * np.sqrt(sum(pieces))
        assert row["upper"] - row["estimate"] == pytest.approx(margin, rel=1e-4)


@pytest.mark.parametrize(("sd", "most"), [(1.5, 0.96), (0.5, 1)])  # the second is often put at zero
def test_intervals_hold_their_level_with_few_groups(sd, most):
    random, group = np.random.default_rng(0), np.repeat(np.arange(8), [2, 3, 4, 5] * 2)
    covered = []
    for _ in range(70):
        means = random.normal(0, sd, 16)  # the last 8 groups are new
        fit = hm.mixed("y ~ (1 | g)", {"g": group, "y": random.normal(means[group])})
        table = fit.predict({"g": np.arange(16)}, interval="mean", level=0.9)
        covered.append(((table.lower < means) & (means < table.upper)).to_numpy().reshape(2, 8))
    assert all(0.86 < share <= most for share in np.mean(covered, axis=(0, 2)))


def test_compare_refits_by_ml_when_the_fixed_effects_differ():
    small, large = hm.mixed("Reaction ~ (Days | Subject)", SLEEP), fit_of("slopes")
    test = hm.compare(large, small)
    assert (test.statistic, test.df) == pytest.approx((23.5365, 1), abs=1e-3)  # lme4's anova
    assert test.p == pytest.approx(stats.chi2.sf(test.statistic, 1))
    assert "Refitted by ML" in test.note
    assert hm.compare(small, large, test="F").p == pytest.approx(large.table().loc["Days", "p"])


def test_compare_allows_for_the_boundary():
    plain, full = hm.ols("Reaction ~ Days", SLEEP), fit_of("slopes")
    level = hm.mixed("Reaction ~ Days + (1 | Subject)", SLEEP)
    apart = hm.mixed("Reaction ~ Days + (Days || Subject)", SLEEP)
    # The statistics are differences of lme4's REML deviances, and of R's logLik(lm, REML=TRUE).
    for small, large, statistic, mixture in [
        (plain, level, 107.1986, [0, 1]),
        (level, full, 42.8368, [1, 2]),
        (apart, full, 0.04102, [1]),
    ]:
        test = hm.compare(large, small)
        assert test.statistic == pytest.approx(statistic, abs=1e-3)
        tails = [stats.chi2.sf(test.statistic, df) if df else 0 for df in mixture]
        assert test.p == pytest.approx(np.mean(tails), rel=1e-9, abs=0)
    assert "upper bound" in hm.compare(plain, full).note


def test_compare_does_not_depend_on_spelling():
    data = OATS.assign(plot=OATS.B + OATS.V, x=np.arange(72) % 4)
    large = hm.mixed("Y ~ x + (1 | B/V)", data)
    by_name = hm.compare(hm.mixed("Y ~ x + (1 | V:B)", data), large)
    assert hm.compare(hm.mixed("Y ~ x + (1 | plot)", data), large).p == pytest.approx(by_name.p)
    # REML's likelihood changes with the units of a column.
    assert "ML, since" in hm.compare(hm.mixed("Y ~ I(9 * x) + (1 | plot)", data), large).note


def test_refusals():
    blocks = hm.mixed("Y ~ N + (1 | B)", OATS)
    for call, message in [
        (lambda: hm.mixed("Y ~ N", OATS), r"hm\.ols"),
        (lambda: hm.mixed(OATS[["N"]], OATS.Y), "takes a formula"),
        (lambda: hm.mixed("Y ~ (1 | B)", OATS, method="REML"), "'reml'"),
        (lambda: hm.mixed("Y + log(Y) ~ (1 | B)", OATS), "one response"),
        (lambda: hm.mixed("Y ~ (1 | B:V:N)", OATS), "B:V:N"),
        (lambda: hm.compare(blocks, blocks), "same model"),
        (lambda: hm.compare(blocks, hm.ols("Y ~ N + V", OATS)), r"not contain \(1 \| B\)"),
        (lambda: hm.compare(blocks, hm.mixed("Y ~ N + (1 | B:V)", OATS)), "not nested"),
        (lambda: hm.compare(blocks, hm.mixed("Y ~ V + (1 | B)", OATS)), "not nested"),
        (lambda: hm.compare(blocks, hm.ols("Y ~ N", OATS), test="F"), "same random terms"),
        (lambda: hm.compare(blocks, hm.ols("Y ~ N", OATS, covariance="HC3")), "robust"),
    ]:
        with pytest.raises((hm.DataError, hm.FormulaError), match=message):
            call()


@pytest.mark.parametrize("case", ["lost_plot", "repeated", "crossed", "zero"])
def test_a_saved_or_pickled_model_answers_alike(case, tmp_path):
    fit, new = fit_of(case), data_of(case)[:9]
    fit.save(tmp_path / "model.json")
    for model in (hm.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fit))):
        assert (str(model), model.aic) == (str(fit), fit.aic)
        assert_allclose(*(m.predict(new, interval="prediction") for m in (model, fit)), rtol=1e-12)
        for name, table in fit.random_effects.items():
            pd.testing.assert_frame_equal(model.random_effects[name], table)


def test_side_by_side():
    table = hm.side_by_side([hm.ols("Reaction ~ Days", SLEEP), fit_of("slopes")])
    assert_allclose(table.loc["Days", "se"], [1.238195, 1.545790], rtol=1e-5)
    assert_allclose(table.loc["(model)", "aic"], [1906.293, 1763.939], rtol=1e-6)


def test_the_command_line(tmp_path, capsys):
    model, new = str(tmp_path / "model.json"), tmp_path / "new.csv"

    def run(*arguments):
        assert main([*arguments, "--format", "json"]) == 0
        return json.loads(capsys.readouterr().out)

    answer = run("fit", "sleepstudy", CASES["slopes"][1], "--method", "ml", "--save", model)
    fit = fit_of("slopes", "ml")
    assert_allclose([row["sd"] for row in answer["variances"]], fit.variances["sd"])
    for rows, flags in [
        ({"Days": [1, 2], "Subject": [308, 1]}, []),
        ({"Days": [3]}, ["--population"]),
    ]:
        pd.DataFrame(rows).to_csv(new, index=False)
        answer = run("predict", model, str(new), "--interval", "prediction", *flags)
        expected = fit.predict(rows, interval="prediction", population=bool(flags))
        assert_allclose(pd.DataFrame(answer["table"]), expected)
