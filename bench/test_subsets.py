"""The exact search beside lmSubsets and leaps, and its stopped form beside abess."""

import math
import os
import time
import warnings

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from bench import problems
from bench.agreement import close
from bench.peers import SelfTimed, run_r
from tests.support.reference import outside

NAMED = 'colnames(x) <- paste0("x", seq_len(ncol(x)))'
RATIOS = {}
PATIENCE = 240


def lm_subsets(x, y, criterion, limit=None):
    call = 'lmSelect(x, y, penalty = "BIC")' if criterion else "lmSubsets(x, y)"
    answer = "deviance(result)" if criterion else "result$submodel$RSS[-1]"
    options = {"packages": ["lmSubsets"], "setup": NAMED, "answer": answer}
    return run_r(call, x=x, y=y, limit=limit, **options)


def least_rss(x, y, criterion=None, **options):
    """The peers leave out the model without terms."""
    found = hm.best_subsets(
        x, y, criterion=criterion, n_best=2 if criterion else 1, time_limit=None, **options
    )
    assert found.proven
    rss = [subset.loss for subset in found.subsets if subset.size]
    return rss[:1] if criterion else rss


def same_optima(ours, theirs):
    np.testing.assert_allclose(ours, np.ravel(theirs), 1e-6)


@pytest.mark.parametrize("name", [*problems.SUITE, *problems.OTHERS])
def test_search(race, name):
    make, criterion = (problems.SUITE | problems.OTHERS)[name]
    x, y = make()
    race.ours(lambda: least_rss(x, y, criterion))
    RATIOS[name] = race.against(
        "lmSubsets", lambda: lm_subsets(x, y, criterion), agree=same_optima, target=10
    )


def test_the_suite_as_a_whole(figure):
    if not RATIOS.keys() >= problems.SUITE.keys():
        pytest.skip("the nine problems have not all been run")
    mean = np.exp(np.mean([np.log(RATIOS[name]) for name in problems.SUITE]))
    figure("geometric mean of the nine ratios (target 100)", f"{mean:,.0f}")


def leaps(x, y, most):
    call = f"regsubsets(x, y, nvmax = {most}, really.big = TRUE)"
    setup = f"{NAMED}; sink(tempfile())"
    return run_r(
        call, packages=["leaps"], setup=setup, answer=f"result$ress[1 + 1:{most}, 1]", x=x, y=y
    )


@pytest.mark.parametrize("family", [problems.noise, problems.autoregressive, problems.diabetes])
def test_40_columns(race, family):
    x, y = family(40)
    race.ours(lambda: least_rss(x, y))
    race.against("leaps", lambda: leaps(x, y, 40), agree=same_optima, target=200)


def test_riboflavin_sizes_1_to_3(race, figure):
    """leaps is run on 300 and 600 columns, and its time taken to grow only as their cube."""
    x, y = problems.riboflavin()
    race.ours(lambda: least_rss(x, y, max_size=3))
    runs = {columns: leaps(x[:, :columns], y, 3) for columns in (300, 600)}
    same_optima(least_rss(x[:, :600], y, max_size=3), runs[600].answer)
    figure("leaps on 300 and 600 columns", f"{runs[300].seconds:.2f}, {runs[600].seconds:.2f} s")
    scaled = SelfTimed(None, runs[600].seconds * (x.shape[1] / 600) ** 3)
    race.against("leaps, extrapolated", lambda: scaled, agree=lambda *_: None, target=20)


def test_second_thread(race):
    x, y = problems.diabetes(60)
    race.ours(lambda: least_rss(x, y, threads=2))
    race.against(
        "ours on one thread", lambda: least_rss(x, y, threads=1), agree=close(0), target=1.7
    )


def ames():
    """Its columns, which of them make one term, and the formula's table."""
    table = pd.read_csv(outside("ames.csv"), keep_default_na=False)
    table["Sale_Price"] = np.log(table["Sale_Price"])
    terms = [
        pd.get_dummies(table[[name]], drop_first=True, dtype=float)
        for name in table
        if name != "Sale_Price"
    ]
    groups = np.repeat(np.arange(len(terms)), [term.shape[1] for term in terms])
    return pd.concat(terms, axis=1).to_numpy(float), table["Sale_Price"].to_numpy(), groups, table


@pytest.mark.parametrize("name", ["AR 500", "equicorrelated 300", "riboflavin", "ames"])
def test_in_the_time_that_abess_takes(figure, name):
    from abess import LinearRegression

    groups, makers = (
        None,
        {"AR 500": lambda: problems.autoregressive(500), "riboflavin": problems.riboflavin},
    )
    if name == "ames":
        x, y, groups, table = ames()
    else:
        x, y = makers.get(name, lambda: problems.equicorrelated(300))()
    start = time.perf_counter()
    fits = [
        LinearRegression(support_size=size, group=groups, thread=2).fit(x, y)
        for size in range(1, 31)
    ]
    allowed = time.perf_counter() - start
    with warnings.catch_warnings(action="ignore"):
        chosen = [np.flatnonzero(fit.coef_) for fit in fits]
        whole = (
            chosen
            if groups is None
            else [np.flatnonzero(np.isin(groups, groups[c])) for c in chosen]
        )
        theirs = [hm.ols(x[:, columns], y) for columns in whole]
        data = (x, y) if groups is None else ("Sale_Price ~ .", table)
        start = time.perf_counter()
        found = hm.best_subsets(
            *data, max_size=max(fit.rank for fit in theirs) - 1, time_limit=0.9 * allowed
        )
        taken = time.perf_counter() - start
    ours = found.table().set_index("size").rss
    ratios = np.array([ours[fit.rank - 1] / fit.rss for fit in theirs])
    figure(
        f"our RSS over abess's at its 30 sizes, in {taken:.2f} s against {allowed:.2f} s",
        f"{ratios.min():.3f} to {ratios.max():.3f}",
    )
    assert ratios.max() <= 1 + 1e-9


def test_stepwise_at_10000x100(race):
    x, y = problems.regression(10_000, 100)
    y = x[:, :20].sum(axis=1) + np.random.default_rng(1).standard_normal(len(y))
    race.ours(lambda: hm.stepwise(x, y, criterion="aic").fit.rss)
    call = "step(lm(y ~ 1, data), scope, trace = 0)"
    setup = "data <- data.frame(x, y); scope <- formula(terms(y ~ ., data = data))"
    race.against(
        "R's step",
        lambda: run_r(call, setup=setup, answer="deviance(result)", x=x, y=y),
        agree=close(),
        target=100,
    )


frontier = pytest.mark.skipif(
    not os.environ.get("HATMATRIX_BENCH_FRONTIER"),
    reason="set HATMATRIX_BENCH_FRONTIER; it is slow",
)


@frontier
def test_every_size_of_diabetes_64(race, figure):
    x, y = problems.diabetes(64)
    race.ours(lambda: least_rss(x, y))
    theirs = lm_subsets(x, y, None, limit=PATIENCE)
    if theirs.answer is None:
        figure("ours, and lmSubsets", f"{race.seconds:.1f} s, stopped at {PATIENCE} s")
    else:
        race.against("lmSubsets", lambda: theirs, agree=same_optima)


def largest_in_a_minute(seconds_for, start, most):
    """In steps of 4 columns, passing over those that would clearly take under a minute."""
    columns, largest = start, None
    while (seconds := seconds_for(columns)) < 60:
        largest = f"{columns} ({seconds:.0f} s)"
        if columns == most or seconds > 35:
            break
        columns = min(columns + (8 if seconds < 1 else 4), most)
    return largest


@frontier
@pytest.mark.filterwarnings("ignore:The search stopped")
@pytest.mark.parametrize(
    ("family", "ours", "theirs", "most"),
    [
        ("noise", 124, 60, 500),
        ("half_true", 68, 52, 500),
        ("autoregressive", 84, 60, 500),
        ("crime", 66, 54, 99),
        ("tecator", 48, 40, 100),
    ],
)
def test_frontier(figure, family, ours, theirs, most):
    make = getattr(problems, family)

    def our_seconds(columns):
        data, start = make(columns), time.perf_counter()
        proven = hm.best_subsets(*data).proven
        return time.perf_counter() - start if proven else math.inf

    figure("columns proved at every size in a minute", largest_in_a_minute(our_seconds, ours, most))
    figure(
        "the same for lmSubsets",
        largest_in_a_minute(lambda p: lm_subsets(*make(p), None, 62).seconds, theirs, most),
    )
