import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.drawn import bars, drawn, texts
from tests.support.reference import r_answers

BIRTHWT, OILS = hm.datasets.load("birthwt"), hm.datasets.load("oliveoil")
TIED = hm.logit("low ~ smoke + ui + ht", BIRTHWT)


def three_ways(fit, new, response):
    """The arguments of a plot, with the observed and predicted values that they stand for."""
    cv = hm.cross_validate(fit, folds=3)
    yield (fit,), BIRTHWT[response], fit.fitted
    yield (fit.model, new), new[response], fit.predict(new)
    yield (cv,), BIRTHWT[response], cv.predictions


def test_roc_passes_each_threshold_and_its_area_counts_ties_as_half():
    for arguments, events, risks in three_ways(TIED, BIRTHWT[::2], "low"):
        events, risks, ax = np.asarray(events, bool), np.asarray(risks), hm.plot.roc(*arguments)
        cuts = [2, *np.unique(risks)[::-1]]
        rates = [[np.mean(risks[rows] >= cut) for rows in (~events, events)] for cut in cuts]
        assert_allclose(drawn(ax, "roc"), rates)
        pairs = np.sign(risks[events, np.newaxis] - risks[~events])
        assert texts(ax)[0].startswith(f"AUC {(pairs.mean() + 1) / 2:.3f}")


def test_calibration_keeps_ties_together_and_has_the_intervals_of_wilson():
    ax = hm.plot.calibration(hm.logit("low ~ smoke", BIRTHWT))
    assert_allclose(drawn(ax), [[29 / 115] * 2, [30 / 74] * 2])
    assert_allclose(bars(ax)[1, :, 1], r_answers("plots")["wilson"])


def test_calibration_of_other_rows_is_by_their_own_risks():
    fit = hm.logit("low ~ age + lwt", BIRTHWT)
    for arguments, events, risks in three_ways(fit, BIRTHWT[::2], "low"):
        table = pd.DataFrame({"risk": np.asarray(risks), "event": np.asarray(events)})
        halves = table.groupby(table.risk > table.risk.median()).mean()
        assert_allclose(drawn(hm.plot.calibration(*arguments, bins=2)), halves)


def test_counts_of_events_draw_what_their_trials_draw():
    counts = BIRTHWT.groupby(["smoke", "ui", "ht"]).low.agg(["sum", "size"]).reset_index()
    counts.columns = ["smoke", "ui", "ht", "events", "births"]
    grouped = hm.logit("events ~ smoke + ui + ht", counts, trials="births")
    assert_allclose(drawn(hm.plot.roc(grouped), "roc"), drawn(hm.plot.roc(TIED), "roc"))
    assert_allclose(bars(hm.plot.calibration(grouped)), bars(hm.plot.calibration(TIED)), 1e-6)


def test_predicted_against_measured_says_which_rows_and_their_error():
    ways = three_ways(hm.ols("bwt ~ lwt + smoke", BIRTHWT), BIRTHWT[::2], "bwt")
    for source, (arguments, measured, values) in zip(("rows", "new", "cross"), ways, strict=True):
        ax = hm.plot.predicted(*arguments, label=0)
        assert_allclose(drawn(ax), np.column_stack([measured, values]))
        assert texts(ax)[0].startswith(source)
        assert f"RMSE {np.sqrt(np.mean((measured - values) ** 2)):.4g}" in texts(ax)[0]


def test_each_response_has_its_panel():
    fit = hm.pls("yellow + green ~ Acidity + Peroxide + K232", OILS, components=2)
    expected = np.column_stack([OILS.green, fit.fitted.green])
    assert_allclose(drawn(hm.plot.predicted(fit)[1]), expected)
    assert_allclose(drawn(hm.plot.predicted(fit, response="green")), expected)
    with pytest.raises(hm.DataError, match="not one of yellow, green"):
        hm.plot.predicted(fit, response="blue")


def test_refusals_name_their_cause():
    with pytest.raises(hm.DataError, match="risks of"):
        hm.plot.roc(hm.ols("bwt ~ lwt", BIRTHWT))
    with pytest.raises(hm.DataError, match="rows without it"):
        hm.plot.roc(TIED, BIRTHWT[BIRTHWT.low == 1])
    with pytest.raises(hm.DataError, match="rows"):
        hm.plot.calibration(TIED.model)


def test_two_calibration_curves_are_told_apart_and_both_stay_in_view():
    fit, low = hm.logit("low ~ lwt + ht + ptl", BIRTHWT), hm.logit("low ~ smoke", BIRTHWT)
    cv = hm.cross_validate(low, folds=3)
    ax = hm.plot.calibration(fit)
    view = ax.axis()
    hm.plot.calibration(cv, ax=ax)
    assert ax.axis() == pytest.approx(view)
    assert texts(ax) == [
        f"Brier {np.mean((BIRTHWT.low - fit.fitted) ** 2):.3g}, rows used in the fit",
        f"Brier {np.mean((BIRTHWT.low - cv.predictions) ** 2):.3g}, cross-validated",
    ]
    colours = [line.get_color() for line in ax.lines if line.get_gid() in ("points", "smoother")]
    assert colours[0] == colours[1] != colours[2] == colours[3]
