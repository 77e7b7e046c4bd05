import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

# Names that matplotlib would take for mathematics, or leave out of a legend.
DATA = hm.datasets.load("mtcars").rename(
    index={"Toyota Corolla": r"$\broken{$"}, columns={"hp": "_hp"}
)
DATA["kind"] = np.where(DATA.am, "$a_$", "_b")
FIT = hm.ols("mpg ~ wt + _hp + kind + C(cyl)", DATA)
FOUND = hm.best_subsets("mpg ~ wt + _hp + kind + qsec", DATA, n_best=3)
RIDGE, PLS = (
    hm.ridge("mpg ~ wt + _hp + kind", DATA),
    hm.pls("mpg ~ wt + _hp + kind", DATA, components=2),
)
RISK = hm.logit("kind ~ wt", DATA)
RUNS = {"$a_$": [0, 1] * 4, "b": [0, 0, 1, 1] * 2, "c": [0] * 4 + [1] * 4}
ARGUMENTS = {
    "added_variable": (FIT, "wt"),
    "binned_residuals": (RISK,),
    "box_cox": (hm.box_cox("mpg ~ wt", DATA),),
    "calibration": (RISK,),
    "coefficients": (PLS,),
    "comparisons": (hm.pairwise(FIT, "cyl", by="kind"),),
    "cp": (FOUND,),
    "criterion": (FOUND, "adj_r2"),
    "deleted_residuals": (FIT,),
    "ellipse": (FIT, ["wt", "_hp"]),
    "half_normal": (hm.ols("y ~ .", RUNS | {"y": [9, 21, 11, 20, 8, 22, 12, 23]}),),
    "influence": (FIT,),
    "interaction": (FIT, "cyl"),
    "loadings": (PLS,),
    "means": (hm.letters(FIT, "kind"),),
    "normal_quantiles": (FIT,),
    "outliers": (PLS,),
    "partial_residuals": (FIT, "kind"),
    "predicted": (FIT,),
    "residuals": (FIT,),
    "ridge_criteria": (RIDGE,),
    "ridge_trace": (RIDGE,),
    "roc": (RISK,),
    "scale_location": (FIT,),
    "scores": (PLS,),
    "term_map": (FOUND,),
    "validation": (PLS,),
    "vip": (PLS,),
}


@pytest.mark.parametrize("name", sorted(set(hm.plot.__all__) - {"overview"}))
def test_draws_on_the_axes_given_and_keeps_names_as_text(name):
    figure, ax = plt.subplots()
    draw, options = getattr(hm.plot, name), {"by": "kind"} if name == "interaction" else {}
    assert draw(*ARGUMENTS[name], ax=ax, **options) is ax
    assert ax.has_data()
    figure.savefig(io.BytesIO(), dpi=30)
    with pytest.raises(hm.DataError):
        draw("no result", *ARGUMENTS[name][1:], **options)


@pytest.mark.parametrize("against", ["fitted", "wt", "disp"])
def test_residuals_are_drawn_where_they_are_and_the_extreme_one_is_named(against):
    ax = hm.plot.residuals(FIT, against=against, label=1)
    x = FIT.fitted if against == "fitted" else DATA[against]
    assert_allclose(ax.lines[-1].get_xydata(), np.column_stack([x, FIT.residuals]))
    assert ax.texts[0].get_text().replace("\\$", "$") == FIT.residuals.abs().idxmax()


def test_the_overview_of_many_rows_is_thinned_but_keeps_its_extremes():
    x, y = np.random.default_rng(0).standard_normal((2, 300_000))
    y[123] = 50
    panels = hm.plot.overview(hm.ols(x, y))
    drawn = panels[0, 0].lines[-1].get_ydata()
    assert len(drawn) < 50_000
    assert drawn.max() > 49
    assert all("123" in [text.get_text() for text in ax.texts] for ax in panels.flat)
