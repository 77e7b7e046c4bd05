"""The figures for new rows, against scikit-learn's metrics and their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_series_equal
from sklearn import metrics

import hatmatrix as hm

CARS = hm.datasets.load("mtcars")
OLD, NEW = CARS[::2], CARS[1::2]
BIRTHS = hm.datasets.load("birthwt")


def test_numbers():
    fit = hm.ols("log(mpg) ~ wt", OLD, weights="gear")
    y, predicted, w = np.log(NEW.mpg), fit.predict(NEW), NEW.gear
    figures = hm.evaluate(fit, NEW, weights="gear")
    expected = {
        "n": 16,
        "rmse": metrics.mean_squared_error(y, predicted, sample_weight=w) ** 0.5,
        "mae": metrics.mean_absolute_error(y, predicted, sample_weight=w),
        "bias": np.average(predicted - y, weights=w),
        "r2": metrics.r2_score(y, predicted, sample_weight=w),
        "slope": np.polyfit(predicted, y, 1, w=np.sqrt(w))[0],
    }
    assert_allclose(figures[list(expected)], list(expected.values()))
    with pytest.warns(hm.HatmatrixWarning, match="counts once"):
        plain = hm.evaluate(fit, NEW)
    sep = (predicted - y).std()
    assert_allclose(plain[["sep", "rpd"]], [sep, y.std() / sep])


@pytest.mark.parametrize("event", ["low", "normal"])
def test_events_with_tied_risks_by_the_labels_of_the_model(event):
    d = BIRTHS.assign(outcome=np.where(BIRTHS.low == 1, "low", "normal"))
    fit, new = hm.logit("outcome ~ smoke + ui", d[::2], event=event), d[1::2]
    y, risks = new.outcome == event, fit.predict(new)
    rows = {"y": y, "eta": fit.predict(new, scale="link")}
    expected = [
        len(new),
        metrics.roc_auc_score(y, risks),
        metrics.brier_score_loss(y, risks),
        metrics.log_loss(y, risks),
        hm.logit("y ~ eta", rows).coef["eta"],
        hm.logit("y ~ offset(eta)", rows).coef["Intercept"],
    ]
    assert_allclose(hm.evaluate(fit, new), expected, rtol=1e-6)
    zero = hm.logit("low ~ smoke + ui", d[::2], event=int(event == "low"))
    assert_allclose(hm.evaluate(zero, new), expected, rtol=1e-6)
    assert hm.evaluate(fit, new[y])[["auc", "slope"]].isna().all()
    with pytest.raises(hm.DataError, match=r"response outcome.*Low"):
        hm.evaluate(fit, new.assign(outcome="Low"))


def test_grouped_events_are_their_single_trials(tmp_path):
    grouped = (
        BIRTHS.groupby(["smoke", "race"], observed=True).low.agg(yes="sum", n="size").reset_index()
    )
    grouped["no"] = grouped.n - grouped.yes
    expected = hm.evaluate(hm.logit("low ~ smoke", BIRTHS), BIRTHS)[1:]
    hm.logit("yes + no ~ smoke", grouped).save(tmp_path / "m.json")
    assert_allclose(hm.evaluate(hm.load(tmp_path / "m.json"), grouped)[1:], expected, atol=1e-7)
    x, y = grouped[["smoke"]].to_numpy(), grouped[["yes", "no"]].to_numpy()
    assert_allclose(hm.evaluate(hm.logit(x, y), x, y)[1:], expected, atol=1e-7)
    fit = hm.logit("yes ~ smoke", grouped, trials="n")
    assert_allclose(hm.evaluate(fit, grouped, trials="n")[1:], expected, atol=1e-7)
    with pytest.raises(hm.DataError, match="trials="):
        hm.evaluate(fit, grouped)


def test_counts_with_an_offset():
    fit = hm.negative_binomial("hp ~ wt", OLD, offset=np.log(OLD.cyl))
    means = fit.predict(NEW, offset=np.log(NEW.cyl))
    figures = hm.evaluate(fit, NEW, offset=np.log(NEW.cyl))
    assert_allclose(figures["mean_deviance"], metrics.mean_poisson_deviance(NEW.hp, means))
    with pytest.raises(hm.DataError, match="negative"):
        hm.evaluate(fit, NEW.assign(hp=-9), offset=np.log(NEW.cyl))


MAKERS = {
    "absorbed": lambda: hm.ols("mpg ~ wt", OLD, absorb="cyl"),
    "ridge": lambda: hm.ridge("mpg ~ wt + hp", OLD, penalty=1.0),
    "pls": lambda: hm.pls("mpg ~ wt + hp", OLD, components=1),
    "mixed": lambda: hm.mixed("mpg ~ wt + (1 | cyl)", OLD),
    "box-cox": lambda: hm.box_cox("mpg ~ wt", OLD),
    "box-tidwell": lambda: hm.box_tidwell("mpg ~ wt", OLD, transform="wt"),
    "frame": lambda: hm.ols(OLD[["wt", "hp"]], OLD.mpg),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_a_loaded_model_on_a_file_or_on_dask(kind, tmp_path):
    import dask.dataframe as dd

    fit = MAKERS[kind]()
    fit.save(tmp_path / "m.json")
    NEW.to_csv(tmp_path / "new.csv", index=False)
    figures = hm.evaluate(fit, NEW)
    assert_allclose(figures["mae"], np.abs(NEW.mpg - fit.predict(NEW)).mean())
    for new in (tmp_path / "new.csv", dd.from_pandas(NEW.reset_index(drop=True), npartitions=2)):
        assert_series_equal(hm.evaluate(hm.load(tmp_path / "m.json"), new), figures)


def test_the_linear_fit_of_box_cox_is_judged_on_its_own_scale():
    for found in (MAKERS["box-cox"](), hm.box_cox(OLD[["wt"]], OLD.mpg)):
        assert_allclose(hm.evaluate(found.fit, OLD)["r2"], found.fit.r2)


def test_several_responses_by_components():
    fit = hm.pls("mpg + qsec ~ wt + hp + disp", OLD, components=2)
    table = hm.evaluate(fit, NEW, by_components=True)
    errors = fit.predict(NEW, components=1)[:, 1] - NEW.qsec
    assert_allclose(table.loc[("qsec", 1), "bias"], errors.mean())
    assert_allclose(table.loc[("mpg", 2)], hm.evaluate(fit, NEW)["mpg"])
    assert_allclose(hm.evaluate(fit, NEW, NEW[["qsec", "mpg"]]), hm.evaluate(fit, NEW))


def test_rows_that_cannot_be_used_are_counted_and_named():
    fit, new = hm.ols("mpg ~ wt + C(cyl)", OLD), NEW.reset_index(drop=True)
    new.loc[0, "mpg"], new.loc[1, "wt"], new.loc[2, "cyl"] = np.nan, np.nan, 5
    with pytest.raises(hm.DataError, match="unseen='nan'"):
        hm.evaluate(fit, new)
    with pytest.warns(hm.HatmatrixWarning, match="3 of 16.*1 without.*2 incomplete.*0, 1, 2"):
        assert_series_equal(hm.evaluate(fit, new, unseen="nan"), hm.evaluate(fit, new[3:]))


def test_bad_input():
    fit = hm.ols(OLD[["wt"]], OLD.mpg)
    for arguments, cause in [
        ((NEW[["wt"]],), "no column 'mpg'"),
        ((NEW[["wt"]].to_numpy(),), "holds no response"),
        ((NEW[["wt"]].to_numpy(), np.ones(3)), "y has 3"),
        ((NEW[["wt"]], NEW.mpg[::-1]), "label|index"),
        ((NEW.assign(mpg=np.nan),), "none of the new rows"),
        ((None,), "needs new rows"),
    ]:
        with pytest.raises(hm.DataError, match=cause):
            hm.evaluate(fit, *arguments)
    assert isinstance(hm.evaluate(fit, NEW[:1]), pd.Series)


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((NEW,), {"by_components": True}, "by_components= is for a model from hm.pcr"),
        ((NEW, "mpg"), {}, "y is the text 'mpg'"),
        ((NEW,), {"absorb": NEW.cyl}, "absorb= is only for"),
        ((NEW,), {"offset": NEW.hp}, "offset= is only for"),
        ((NEW,), {"trials": "gear"}, "trials= is for a logit"),
        ((NEW.assign(wt=np.nan),), {}, r"none of the new rows can be used \(16 incomplete"),
    ],
)
def test_what_would_be_ignored_or_leave_no_rows_is_refused(arguments, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.evaluate(hm.ols("mpg ~ wt", OLD), *arguments, **options)
