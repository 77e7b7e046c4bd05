import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.linalg
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.outliers_influence import variance_inflation_factor

import hatmatrix as hm
from bench.agreement import close
from bench.problems import regression

TARGETS = {
    (100, 5): 1,
    (400_000, 2): 15,
    (1_000_000, 10): 15,
    (1_000_000, 50): 15,
    (400_000, 64): 15,
}
TARGETS |= {(100_000, 200): 8, (20_000, 1000): 2, (2000, 1900): 2, (200, 20_000): 2}


def peak_bytes(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", TARGETS, ids=lambda shape: "{}x{}".format(*shape))
def test_lstsq(race, shape, order):
    x, y = regression(*shape, order=order)
    race.ours(lambda: hm.linalg.lstsq(x, y).x)
    race.against(
        "numpy.linalg.lstsq", lambda: np.linalg.lstsq(x, y)[0], agree=close(), target=TARGETS[shape]
    )
    if TARGETS[shape] == 15:
        race.against(
            "normal equations", lambda: np.linalg.solve(x.T @ x, x.T @ y), agree=close(), target=1
        )


@pytest.mark.parametrize(
    "shape", [(1_000_000, 10), (1_000_000, 50), (100_000, 200)], ids=lambda s: "{}x{}".format(*s)
)
def test_lstsq_on_collinear_columns(race, shape):
    """These are too ill conditioned for cross-products, and so go by reflections."""
    x, y = regression(*shape)
    x[:, 1] = x[:, 0] + 0.05 * x[:, 1]
    race.ours(lambda: hm.linalg.lstsq(x, y).x)
    race.against("numpy.linalg.lstsq", lambda: np.linalg.lstsq(x, y)[0], agree=close())
    race.against("normal equations", lambda: np.linalg.solve(x.T @ x, x.T @ y), agree=close())


@pytest.mark.parametrize("mode", ["reduced", "r"])
@pytest.mark.parametrize(
    "shape",
    [(200_000, 40), (500, 500), (1500, 1500), (2300, 2100), (500, 3000)],
    ids=lambda shape: "{}x{}".format(*shape),
)
def test_qr(race, shape, mode):
    x, _ = regression(*shape, order="F")  # LAPACK's own order

    def first_factor(answer):
        return answer if isinstance(answer, np.ndarray) else answer[0]

    def agree(ours, theirs):
        close()(abs(first_factor(ours)), abs(first_factor(theirs)[: len(first_factor(ours))]))

    race.ours(lambda: hm.linalg.qr(x, mode))
    race.against("numpy.linalg.qr", lambda: np.linalg.qr(x, mode), agree=agree, target=2)
    race.against(
        "scipy.linalg.qr",
        lambda: scipy.linalg.qr(x, mode="r" if mode == "r" else "economic", check_finite=False),
        agree=agree,
        target=2,
    )


@pytest.mark.parametrize(("rows", "columns", "target"), [(1_000_000, 50, 50)])
def test_ols_with_its_table(race, figure, rows, columns, target):
    x, y = regression(rows, columns)
    with_ones = sm.add_constant(x)

    def peer():
        fit = sm.OLS(y, with_ones).fit()
        return pd.DataFrame(
            np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()])
        )

    race.ours(lambda: hm.ols(x, y).table())
    race.against("statsmodels", peer, agree=lambda a, b: close()(a.statistic, b[2]), target=target)
    if target > 1:
        figure(
            "NumPy memory, as a share of X (target 10%)",
            f"{peak_bytes(lambda: hm.ols(x, y).table()) / x.nbytes:.2%}",
        )


@pytest.mark.parametrize(
    ("rows", "library"), [(200, "pandas"), (5_000_000, "pandas"), (5_000_000, "polars")]
)
def test_formula_with_factors(race, figure, rows, library):
    random, formula = np.random.default_rng(0), "y ~ x + z + g + h + x:h"
    data = pd.DataFrame(random.standard_normal((rows, 3)), columns=list("yxz"))
    for name, levels in (("g", 20), ("h", 5)):
        data[name] = pd.Categorical.from_codes(
            random.integers(0, levels, rows), [f"{name}{k:02}" for k in range(levels)]
        )
    table = data if library == "pandas" else pl.from_pandas(data)
    race.ours(lambda: hm.ols(formula, table).rss)
    race.against(
        "statsmodels",
        lambda: smf.ols(formula, data).fit().ssr,
        agree=close(),
        target=20 if rows > 200 else 1,
    )
    if rows > 200 and library == "pandas":
        peaks = (
            peak_bytes(lambda: hm.ols(formula, data)),
            peak_bytes(lambda: smf.ols(formula, data).fit()),
        )
        figure(
            "NumPy memory, ours and statsmodels' (target 1/5)",
            "{:.0f}, {:.0f} MB".format(*np.divide(peaks, 1e6)),
        )


@pytest.mark.parametrize("covariance", ["HC3", "cluster"])
def test_robust_errors(race, covariance):
    x, y = regression(300_000, 25)
    groups, with_ones = np.arange(len(y)) % 3000, sm.add_constant(x)
    ours, theirs = (
        ({"covariance": "HC3"}, {})
        if covariance == "HC3"
        else ({"cluster": groups}, {"groups": groups})
    )
    race.ours(lambda: hm.ols(x, y, **ours).se)
    race.against(
        "statsmodels",
        lambda: sm.OLS(y, with_ones).fit(cov_type=covariance, cov_kwds=theirs).bse,
        agree=close(),
        target=2,
    )


def test_prediction_intervals(race):
    x, y = regression(300_000, 25)
    with_ones = sm.add_constant(x)
    ours, theirs = hm.ols(x, y), sm.OLS(y, with_ones).fit()
    race.ours(lambda: ours.predict(x, interval="prediction").upper)
    race.against(
        "statsmodels",
        lambda: theirs.get_prediction(with_ones).conf_int(obs=True)[:, 1],
        agree=close(),
        target=2,
    )


def test_influence_at_2000x10(race):
    x, y = regression(2000, 10)
    ours, theirs = hm.ols(x, y), sm.OLS(y, sm.add_constant(x)).fit()
    race.ours(lambda: (hm.influence(ours).dffits, hm.dfbetas(ours))[0])
    race.against(
        "statsmodels",
        lambda: theirs.get_influence().summary_frame().dffits,
        agree=close(),
        target=200,
    )


def test_influence_at_1000000x50(race):
    x, y = regression(1_000_000, 50)
    fit = hm.ols(x, y)
    race.ours(lambda: hm.influence(fit).leverage.sum())
    race.against("one fit of ours", lambda: hm.ols(x, y).rank, agree=close(), target=0.25)


def test_vif(race):
    x, y = regression(20_000, 30)
    with_ones = sm.add_constant(x)
    race.ours(lambda: hm.collinearity(hm.ols(x, y)).vif)
    race.against(
        "statsmodels",
        lambda: [variance_inflation_factor(with_ones, j + 1) for j in range(30)],
        agree=close(),
        target=2,
    )


def test_blus(figure, seconds):
    fits = [hm.ols(*regression(rows, 10)) for rows in (200_000, 2_000_000)]
    assert (hm.blus(fits[0]) ** 2).sum() == pytest.approx(fits[0].rss)
    times = (seconds(lambda fit=fit: hm.blus(fit)) * 1e3 for fit in fits)
    figure("time at 200,000 and 2,000,000 rows", "{:.1f}, {:.1f} ms".format(*times))
