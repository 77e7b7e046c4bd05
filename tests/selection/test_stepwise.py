import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.reference import r_answers

CEMENT = hm.datasets.load("cement")
TERMS = "age + lwt + race + smoke + ptl + ht + ui + ftv"
PATHS = {
    "both": ("y ~ .", "uscrime", {"criterion": "aic"}),
    "backward": ("y ~ .", "uscrime", {"criterion": "bic", "direction": "backward"}),
    "factors": (f"bwt ~ ({TERMS})**2", "birthwt", {"criterion": "aic"}),
    "logit": (f"low ~ {TERMS}", "birthwt", {"criterion": "aic", "model": "logit"}),
}


def test_the_f_path_of_cement():
    steps = hm.stepwise("y ~ .", CEMENT).steps
    assert steps.term.tolist() == ["x4", "x1", "x2", "x4"]
    assert_allclose(steps.statistic, [22.7985, 108.2239, 5.0259, 1.8633], atol=1e-4)
    assert hm.stepwise("y ~ .", CEMENT, criterion="p").fit.terms == ("x1", "x4")
    assert hm.stepwise("y ~ .", CEMENT, criterion="p", enter=0.1).fit.terms == ("x1", "x2")


@pytest.mark.parametrize("case", PATHS)
def test_matches_step(case):
    formula, name, options = PATHS[case]
    path, expected = (
        hm.stepwise(formula, hm.datasets.load(name), **options),
        r_answers("selection")["step"][case],
    )
    steps = [
        ("+" if s.action == "add" else "-", set(s.term.split(":"))) for s in path.steps.itertuples()
    ]
    assert steps == [(step[0], set(step[2:].split(":"))) for step in expected["steps"]]
    assert path.fit.aic == pytest.approx(expected["aic"])


def test_each_step_is_the_test_of_the_two_fits():
    data, held = hm.datasets.load("birthwt"), ["age", "lwt", "race", "smoke", "race:smoke", "ftv"]
    path = hm.stepwise(
        f"bwt ~ {' + '.join(held)}", data, direction="backward", remove=1e9, include="age"
    )
    assert path.fit.terms == ("age",)
    for step in path.steps.itertuples():
        large = hm.ols(f"bwt ~ {' + '.join(held)}", data)
        held.remove(step.term)
        assert "race:smoke" not in held or {"race", "smoke"} <= set(held)
        test = hm.compare(hm.ols(f"bwt ~ {' + '.join(held)}", data), large)
        assert_allclose([step.statistic, step.p], [test.statistic, test.p])


def test_a_duplicate_leaves_first_and_never_enters():
    data = CEMENT.assign(copy=CEMENT.x1 * 2)
    assert hm.stepwise("y ~ .", data, start="all").steps.term.tolist()[0] == "copy"
    assert len({"x1", "copy"} & set(hm.stepwise("y ~ .", data).fit.terms)) == 1


def test_wide_data_stop_at_a_perfect_fit():
    x = np.random.default_rng(0).standard_normal((30, 100))
    with pytest.warns(hm.HatmatrixWarning, match="exact"):
        assert hm.stepwise(x, 3 * x[:, 7] + x[:, 90]).fit.terms == ("x7", "x90")
    with pytest.raises(hm.DataError, match="go forward"):
        hm.stepwise(x, x[:, 0] ** 2, direction="backward")


def test_thresholds_that_would_cycle_are_refused():
    with pytest.raises(hm.DataError, match="just let in"):
        hm.stepwise("y ~ .", CEMENT, enter=2, remove=4)


@pytest.mark.parametrize("direction", ["both", "backward"])
def test_a_wide_factor_is_judged_by_its_p_value(direction):
    random, g = np.random.default_rng(1), np.arange(3200) % 160
    data = {"g": g, "x": random.normal(size=3200)}
    data["y"] = 0.33 * random.normal(size=160)[g] + random.normal(size=3200)
    assert hm.ols("y ~ C(g)", data).overall_test.statistic < 4
    assert "C(g)" in hm.stepwise("y ~ x + C(g)", data, direction=direction).fit.terms


def test_a_threshold_on_one_df_is_f_itself():
    assert hm.stepwise("y ~ x4", CEMENT, enter=22.79).fit.terms == ("x4",)
    assert hm.stepwise("y ~ x4", CEMENT, enter=22.80).fit.terms == ()


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "cp", "adj_r2", "mdl", 7.5])
def test_every_criterion_ends_where_no_move_gains(criterion):
    path = hm.stepwise("y ~ .", CEMENT, criterion=criterion)
    table = hm.best_subsets("y ~ .", CEMENT, n_best=6).table()
    size = table["size"]
    table["aicc"] = table.aic + 2 * (size + 2) * (size + 3) / (13 - size - 3)
    table["criterion"] = 13 * np.log(table.rss) + 7.5 * size
    values = table[path.steps.columns[-1]]
    moves = table.terms.map(lambda terms: len(set(terms) ^ set(path.fit.terms)))
    near = values[moves <= 1]
    best = near.max() if criterion == "adj_r2" else near.min()
    assert_allclose([values[moves == 0].item(), path.steps.iloc[-1, -1]], best)


@pytest.mark.parametrize("criterion", ["f", "bic", "aicc", "mdl"])
def test_logit_chooses_alike_from_rows_and_from_counts(criterion):
    counts = pd.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [20, 26, 60, 66], "n": 100})
    rows = counts.loc[counts.index.repeat(100)].reset_index(drop=True)
    rows["y"] = np.where(rows.index % 100 < rows.y, "case", "control")
    options = {"model": "logit", "criterion": criterion}
    grouped = hm.stepwise("y ~ a + b", counts, trials="n", **options)
    single = hm.stepwise("y ~ a + b", rows, event="case", **options)
    assert grouped.fit.terms == single.fit.terms == ("a",)
    assert_allclose(grouped.fit.coef, single.fit.coef)
    assert "y = case" in str(single)


@pytest.mark.parametrize("options", [{"event": 1}, {"model": "logit", "criterion": "cp"}])
def test_options_of_the_other_model_are_refused(options):
    with pytest.raises(hm.DataError, match="logit"):
        hm.stepwise("y ~ .", CEMENT, **options)


def test_separation_points_to_a_refit_that_works():
    data = {"x": np.arange(20.0), "y": np.arange(20) > 9}
    with pytest.warns(hm.HatmatrixWarning, match=r"refit .* hm.logit\(..., firth=True"):
        fit = hm.stepwise("y ~ x", data, model="logit").fit
    assert "refit" in str(fit)
    assert np.isfinite(hm.logit(fit.formula, data, firth=True).coef).all()


def test_a_saved_model_says_that_it_was_selected(tmp_path):
    path = hm.stepwise("y ~ .", CEMENT)
    path.save(tmp_path / "model.json")
    model = hm.load(tmp_path / "model.json")
    assert "selected stepwise" in str(model)
    assert_allclose(model.predict(CEMENT[["x1", "x2"]]), path.fit.fitted)


def test_a_penalty_of_2_is_the_aic_of_a_logit():
    formula, births = f"low ~ {TERMS}", hm.datasets.load("birthwt")
    by_number, by_name = (
        hm.stepwise(formula, births, model="logit", criterion=c) for c in (2, "aic")
    )
    assert by_number.fit.terms == by_name.fit.terms
    assert by_number.steps["criterion"].iloc[-1] == pytest.approx(by_name.fit.aic)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"criterion": "aic", "enter": 3}, "enter= and remove= are for"),
        ({"model": "poisson", "absorb": "x1"}, "absorb= is for least squares"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.stepwise("y ~ .", CEMENT, **options)
