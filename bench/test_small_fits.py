"""Small fits, as in simulations and fits by group, where fixed costs are all that counts.

The peer gives the same figures, from a matrix that already has its column of ones.
"""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from bench.agreement import close
from bench.problems import regression
from hatmatrix import logit, ols, poisson, probit

FIGURES = ["estimate", "se", "statistic", "p", "lower", "upper"]
SHAPES = [(30, 2), (100, 5), (1000, 10), (250, 16)]
MODELS = {
    "logit": (logit, sm.Logit),
    "probit": (probit, sm.Probit),
    "poisson": (poisson, sm.Poisson),
}


def shape_id(shape):
    return "{}x{}".format(*shape)


def table_of(fit):
    columns = [fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int()]
    return pd.DataFrame(np.column_stack(columns))


def same_tables(ours, theirs):
    close(1e-6)(ours[FIGURES].to_numpy(), theirs.to_numpy())


def frame(rows, columns):
    x, y = regression(rows, columns)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


@pytest.mark.parametrize("shape", SHAPES, ids=shape_id)
def test_small_ols(race, shape):
    x, y = regression(*shape)
    with_ones = sm.add_constant(x)
    race.ours(lambda: ols(x, y).table())
    race.against(
        "statsmodels", lambda: table_of(sm.OLS(y, with_ones).fit()), agree=same_tables, target=2
    )


@pytest.mark.parametrize(
    ("model", "shape"),
    [*(("logit", shape) for shape in SHAPES), ("probit", (100, 5)), ("poisson", (100, 5))],
    ids=lambda value: value if isinstance(value, str) else shape_id(value),
)
def test_small(race, model, shape):
    x, random = regression(*shape)[0], np.random.default_rng(1)
    eta, with_ones = x[:, :2].sum(axis=1) / 2, sm.add_constant(x)
    y = 1.0 * (random.poisson(np.exp(eta)) if model == "poisson" else random.logistic(eta) > 0)

    def agree(ours, theirs):
        # For probit, statsmodels' errors come from the observed information, and ours from the
        # expected.
        compared = 1 if model == "probit" else len(FIGURES)
        close(1e-6)(ours[FIGURES[:compared]].to_numpy(), theirs.to_numpy()[:, :compared])

    estimator, peer = MODELS[model]
    race.ours(lambda: estimator(x, y).table())
    race.against(
        "statsmodels",
        lambda: table_of(peer(y, with_ones).fit(disp=0)),
        agree=agree,
        target=2,
    )


def test_small_ols_of_pandas_inputs(race):
    x = frame(100, 5)
    y = x.pop("y")
    with_ones = sm.add_constant(x)
    race.ours(lambda: ols(x, y).table())
    race.against(
        "statsmodels", lambda: table_of(sm.OLS(y, with_ones).fit()), agree=same_tables, target=2
    )


def test_a_formula_in_each_of_20_groups(race):
    data, formula = frame(1000, 3).assign(group=np.arange(1000) % 20), "y ~ x0 + x1 + x2"

    def by_group(table):
        return pd.concat([table(rows) for _, rows in data.groupby("group")])

    race.ours(lambda: by_group(lambda rows: ols(formula, rows).table()))
    race.against(
        "statsmodels",
        lambda: by_group(lambda rows: table_of(smf.ols(formula, rows).fit())),
        agree=same_tables,
        target=2,
    )


def test_predicting_3_rows_of_a_formula(race):
    data, formula = frame(100, 3).assign(g=list("abcd") * 25), "y ~ x0 + x1 + g"
    ours, theirs, new = ols(formula, data), smf.ols(formula, data).fit(), data[:3]
    race.ours(lambda: ours.predict(new))
    race.against("statsmodels", lambda: theirs.predict(new), agree=close(), target=2)


def test_predicting_3_rows_of_an_array(race):
    """The peer checks nothing of the rows: its prediction is one product."""
    x, y = regression(100, 5)
    with_ones = sm.add_constant(x)
    ours, theirs = ols(x, y), sm.OLS(y, with_ones).fit()
    race.ours(lambda: ours.predict(x[:3]))
    race.against("statsmodels", lambda: theirs.predict(with_ones[:3]), agree=close())
