"""The exact search for logit and Poisson beside BranchGLM, and how far it reaches."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import hatmatrix as hm
from bench.peers import SelfTimed, run_r
from bench.test_subsets import frontier, largest_in_a_minute
from tests.support.reference import outside

PATIENCE = float(os.environ.get("HATMATRIX_BENCH_PATIENCE", "200"))
START_UP_SECONDS = 3  # of R, which are not held against it
RESPONSES = {"caravan": "Purchase", "cells": "class", "attrition": "Attrition", "brca": "y"}
RATIOS = {}


def simulated(model, rows, columns, spread, seed):
    """Columns equicorrelated at 0.5. Every other slope is normal, and those are centred."""
    random = np.random.default_rng(seed)
    x = (random.standard_normal((rows, columns)) + random.standard_normal((rows, 1))) / 2**0.5
    slopes = np.zeros(columns)
    slopes[::2] = spread * random.standard_normal(len(slopes[::2]))
    slopes[::2] -= slopes[::2].mean()
    score = x @ slopes
    y = random.binomial(1, expit(score)) if model == "logit" else random.poisson(np.exp(score))
    return pd.DataFrame(x).add_prefix("x"), y


def real(name, columns=slice(None)):
    table = pd.read_csv(outside(f"{name}.csv"))
    response = table.pop(RESPONSES[name])
    return table.iloc[:, columns], (response == response.max()).to_numpy(int)


# By name: the model, the criterion and the data. Seeds from 100 played no part in tuning.
SUITE = {
    "logit 1,000 x 40, BIC": ("logit", "bic", lambda: simulated("logit", 1000, 40, 0.5, 100)),
    "logit 1,000 x 40, AIC": ("logit", "aic", lambda: simulated("logit", 1000, 40, 0.5, 100)),
    "logit 1,000 x 60": ("logit", "bic", lambda: simulated("logit", 1000, 60, 0.3, 101)),
    "logit 100,000 x 30": ("logit", "bic", lambda: simulated("logit", 100_000, 30, 0.1, 102)),
    "Poisson 2,000 x 40": ("poisson", "bic", lambda: simulated("poisson", 2000, 40, 0.1, 103)),
    "caravan, first 30": ("logit", "bic", lambda: real("caravan", slice(30))),
    "cells, first 36": ("logit", "bic", lambda: real("cells", slice(36))),
    "attrition": ("logit", "bic", lambda: real("attrition")),
    "brca": ("logit", "bic", lambda: real("brca")),
}
OTHERS = {
    "logit 400 x 36, AIC": ("logit", "aic", lambda: simulated("logit", 400, 36, 0.4, 104)),
    "logit 10,000 x 34": ("logit", "bic", lambda: simulated("logit", 10_000, 34, 0.15, 105)),
    "Poisson 500 x 36, AIC": ("poisson", "aic", lambda: simulated("poisson", 500, 36, 0.2, 106)),
    "caravan, 31 to 58": ("logit", "bic", lambda: real("caravan", slice(30, 58))),
    "cells, last 28": ("logit", "bic", lambda: real("cells", slice(28, None))),
}


def searcher(model, criterion, x, y, time_limit=None):
    """Numbers go in as an array, and a table with factors by a formula."""
    numeric = all(pd.api.types.is_numeric_dtype(dtype) for dtype in x.dtypes)
    data = (x.to_numpy(float), y) if numeric else ("response ~ .", x.assign(response=y))
    return lambda: hm.best_subsets(*data, model=model, criterion=criterion, time_limit=time_limit)


def branch_glm(model, criterion, x, y, folder):
    """Its default search, on two threads. Its BLAS gets one, which would only fight with them."""
    x.assign(response=y).to_csv(folder / "data.csv", index=False)
    family, link = ("binomial", "logit") if model == "logit" else ("poisson", "log")
    call = (
        f'VariableSelection(response ~ ., data = data, family = "{family}", link = "{link}", '
        f'metric = "{criterion.upper()}", parallel = TRUE, nthreads = 2, showprogress = FALSE)'
    )
    setup = f'data <- read.csv("{folder / "data.csv"}", stringsAsFactors = TRUE)'
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENBLAS_NUM_THREADS", "1")
        return run_r(
            call,
            packages=["BranchGLM"],
            setup=setup,
            answer="result$bestmetrics[1]",
            limit=PATIENCE + START_UP_SECONDS,
        )


@pytest.mark.parametrize("name", [*SUITE, *OTHERS])
def test_search(race, name, tmp_path):
    model, criterion, make = (SUITE | OTHERS)[name]
    x, y = make()
    found = race.ours(searcher(model, criterion, x, y))
    assert found.proven
    theirs = branch_glm(model, criterion, x, y, tmp_path)
    stopped = theirs.answer is None

    def same_optimum(found, optimum):
        if not stopped:
            assert getattr(found.best(), criterion) == pytest.approx(optimum, rel=1e-7)

    RATIOS[name] = race.against(
        "BranchGLM, stopped unfinished" if stopped else "BranchGLM",
        lambda: SelfTimed(None, PATIENCE) if stopped else theirs,
        agree=same_optimum,
        target=100,
    )


def test_the_suite_as_a_whole(figure):
    if not RATIOS.keys() >= SUITE.keys():
        pytest.skip("the nine problems have not all been run")
    mean = np.exp(np.mean([np.log(RATIOS[name]) for name in SUITE]))
    figure("geometric mean of the nine ratios (target 1,000)", f"{mean:,.0f}")


def seconds_to_prove(search):
    start = time.perf_counter()
    found = search()
    return found, time.perf_counter() - start if found.proven else np.inf


@frontier
@pytest.mark.filterwarnings("ignore:The search stopped")
@pytest.mark.parametrize("name", ["cells", "caravan"])
def test_all_the_columns(figure, name):
    found, seconds = seconds_to_prove(searcher("logit", "bic", *real(name), time_limit=60))
    best = found.subsets[0]
    gap = f"unproven at 60 s, deviance {best.loss:.1f}, bound {best.bound:.1f}"
    figure("by BIC", f"proved in {seconds:.1f} s" if found.proven else gap)


@frontier
@pytest.mark.filterwarnings("ignore:The search stopped")
@pytest.mark.parametrize(
    ("model", "rows", "spread"), [("logit", 1000, 0.3), ("poisson", 2000, 0.1)]
)
def test_most_columns_in_a_minute(figure, model, rows, spread):
    def seconds_for(columns):
        data = simulated(model, rows, columns, spread, 107)
        return seconds_to_prove(searcher(model, "bic", *data, time_limit=60))[1]

    figure("by BIC", largest_in_a_minute(seconds_for, 64, 500))
