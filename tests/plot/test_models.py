"""Plots of coefficients, components and held-out errors."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.path import Path
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.diagnostics.scores import hotelling_ellipse
from hatmatrix.models.biased.wavelengths import wavelengths
from tests.support.drawn import bars, drawn, lines, texts
from tests.support.kinds import FITS, table

GASOLINE, CEMENT = hm.datasets.load("gasoline"), hm.datasets.load("cement")
PLS = hm.pls("octane ~ .", GASOLINE, components=3, max_components=6)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("kind", FITS)
def test_coefficients_of_every_kind_of_loaded_model(kind, tmp_path):
    fit = FITS[kind](table(0, 120))
    fit.save(tmp_path / "model.json")
    ax = hm.plot.coefficients(hm.load(tmp_path / "model.json"), level=0.9)
    slopes = pd.DataFrame(fit.coef).drop("Intercept", errors="ignore")
    assert_allclose(np.transpose([line.get_xdata() for line in ax.lines[1:]]), slopes)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(slopes.index)
    if "interval" in ax.get_xlabel() and slopes.notna().all(axis=None):
        ends = getattr(fit, "fit", fit).table(level=0.9)[["lower", "upper"]]
        ends = ends[ends.index.get_level_values(-1) != "Intercept"]
        assert_allclose(bars(ax)[:, :, 0], ends)


def test_coefficients_of_a_search_are_those_of_its_choice():
    found = hm.best_subsets("y ~ .", CEMENT)
    cv, walk = hm.cross_validate(found, folds=4), hm.stepwise("y ~ .", CEMENT)
    for result, fit in ((found, found.best()), (cv, cv.fit), (walk, walk.fit)):
        assert_allclose(hm.plot.coefficients(result).lines[1].get_xdata(), fit.coef.iloc[1:])


def test_spectra_are_drawn_against_their_wavelengths():
    spectra = {"coefficients": PLS.coef.iloc[1:], "vip": PLS.vip, "loadings": PLS.x_loadings[1]}
    for name, values in spectra.items():
        ax = getattr(hm.plot, name)(PLS.model)
        assert ax.get_xlabel() == "wavelength (nm)"
        assert_allclose(ax.lines[1].get_xydata(), np.column_stack([range(900, 1701, 2), values]))


def test_a_spectrum_out_of_order_is_sorted_and_broken_where_a_region_is_cut_out():
    columns = [*GASOLINE.columns[100:110], *GASOLINE.columns[1:11]]
    fit = hm.ridge(GASOLINE[columns], GASOLINE.octane, penalty=1)
    x, y = hm.plot.coefficients(fit).lines[1].get_data()
    assert_allclose(x, [*range(900, 920, 2), np.nan, *range(1098, 1118, 2)])
    assert_allclose(y[:10], fit.coef.iloc[11:])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([900, 902.5], ([900, 902.5], "wavelength")),
        (["NIR.900.nm", "NIR.902.nm"], ([900, 902], "wavelength (nm)")),
        (["`4000.5 cm-1`", "`3998 cm-1`"], ([4000.5, 3998], "wavenumber (1/cm)")),
        (["a1", "a2"], ([1, 2], "column")),
        (["nm900", "age"], None),
        (["K232", "B270"], None),
        (["year[T.1990]", "year[T.1991]"], None),
    ],
)
def test_wavelengths_in_labels(labels, expected):
    found = wavelengths(labels)
    assert (found and (list(found[0]), found[1])) == expected


def test_validation_curves_are_rmse():
    ax = hm.plot.validation(PLS.model)
    assert_allclose(ax.lines[0].get_xydata(), PLS.cv.rmse.reset_index())
    assert_allclose(bars(ax)[:, 1, 1] ** 2, PLS.cv.mse + PLS.cv.se)
    assert drawn(ax, "chosen")[0, 0] == 3
    ridge = hm.ridge("y ~ .", CEMENT)
    penalty, error = hm.plot.validation(ridge).lines[0].get_xydata()[20]
    assert error**2 == pytest.approx(hm.ridge("y ~ .", CEMENT, penalty=penalty).loo)
    cv = hm.cross_validate(hm.best_subsets("y ~ .", CEMENT), folds=4)
    ax = hm.plot.validation(cv)
    assert_allclose(ax.lines[0].get_xydata(), np.sqrt(cv.table().mse).reset_index())
    assert drawn(ax, "chosen")[0, 0] == cv.size


def test_scores_by_group_with_their_shares():
    grade = np.where(GASOLINE.octane > 87, "$high$", "_low")
    ax = hm.plot.scores(PLS, components=(1, 3), by=grade, label=0)
    assert ax.get_ylabel() == f"component 3 ({100 * PLS.explained.x[3]:.3g}% of X)"
    assert texts(ax) == [r"\$high\$", " _low"]
    for points, name in zip(lines(ax, "points"), np.unique(grade), strict=True):
        assert_allclose(points, PLS.x_scores.loc[grade == name, [1, 3]])
    assert_allclose(hm.plot.scores(PLS, by="octane").collections[0].get_array(), GASOLINE.octane)
    with pytest.raises(hm.DataError, match="60 groups"):
        hm.plot.scores(PLS, by=[f"sample {row}" for row in range(60)])


def test_the_ellipse_holds_its_share_of_a_small_normal_sample():
    samples = np.random.default_rng(0).standard_normal((600, 8, 2)) @ [[3, 1], [0, 1]]
    inside = [Path(hotelling_ellipse(rows, 0.9)[0]).contains_points(rows) for rows in samples]
    assert np.mean(inside) == pytest.approx(0.9, abs=0.012)
    outline = hotelling_ellipse(PLS.x_scores[[1, 2]].to_numpy(), 0.9)[0]
    assert_allclose(drawn(hm.plot.scores(PLS, level=0.9), "ellipse"), outline)


def test_outliers_with_their_limits():
    new = GASOLINE[:20].copy()
    new.iloc[7, 100:110] += 0.3
    ax, expected = hm.plot.outliers(PLS.model, new, label=1), PLS.outliers(new)
    assert_allclose(drawn(ax), expected[["t2", "q"]])
    assert_allclose(drawn(ax, "outliers"), expected.loc[expected.outlier, ["t2", "q"]])
    assert drawn(ax, "t2 limit")[0, 0] == expected.t2_limit[0]
    assert drawn(ax, "q limit")[0, 1] == expected.q_limit[0]
    assert texts(ax)[0] == "7"


def test_the_curve_of_a_cross_validation_is_by_components():
    cv = hm.cross_validate(PLS, folds=4)
    assert_allclose(hm.plot.validation(cv).lines[0].get_ydata(), cv.by_components().rmse)
    graded = hm.pls(
        GASOLINE.iloc[:, 1:], np.where(GASOLINE.octane > 87, "high", "low"), components=2
    )
    cv = hm.cross_validate(graded, folds=4)
    ax = hm.plot.validation(cv)
    assert ax.get_ylabel() == "held-out error rate"
    assert ax.lines[0].get_ydata()[2] == pytest.approx(np.mean(cv.predictions != cv.observed))
    search = hm.best_subsets("low ~ age + lwt", hm.datasets.load("birthwt"), model="logit")
    cv = hm.cross_validate(search, folds=3)
    assert_allclose(hm.plot.validation(cv).lines[0].get_ydata(), cv.table().mean_deviance)


def test_a_wrong_reference_value_is_crossed():
    new = GASOLINE[:20].copy()
    new.loc[5, "octane"] += 4
    crossed = drawn(hm.plot.outliers(PLS, new), "y outliers")
    assert PLS.outliers(new).loc[5, ["t2", "q"]].tolist() in crossed.tolist()


@pytest.mark.parametrize("count", ["columns", "terms"])
def test_the_line_of_cp_counts_absorbed_effects(count):
    cars = hm.datasets.load("mtcars")
    ax = hm.plot.cp(hm.best_subsets("mpg ~ wt + hp", cars, absorb="carb", count=count))
    # The Cp of the model with every term is its number of coefficients.
    full = [2, 2 + cars.carb.nunique()]
    assert_allclose([ax.lines[0].get_xydata()[-1], ax.lines[-1].get_xydata()[-1]], [full, full])


def test_the_intervals_of_a_spectrum_are_a_band():
    fit = hm.ols(GASOLINE.drop(columns="octane").iloc[:, ::30], GASOLINE.octane)
    (band,) = hm.plot.coefficients(fit).collections
    ends = fit.table()[["lower", "upper"]].iloc[1:]
    assert_allclose(np.unique(band.get_paths()[0].vertices[:, 1]), np.unique(ends))


def test_of_many_coefficients_the_largest_are_named():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 70)))
    x.columns = [a + b for a in "abcdefg" for b in "klmnopqrst"]
    fit = hm.ridge(x, x.sum(axis=1) - 9 * x.cm, penalty=1)
    ax = hm.plot.coefficients(fit)
    assert_allclose(ax.lines[-1].get_ydata(), fit.coef.iloc[1:])
    assert set(texts(ax)) == set(fit.coef.iloc[1:].abs().nlargest(5).index)
