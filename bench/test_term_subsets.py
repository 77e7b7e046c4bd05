"""The subset search over terms of many columns."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from bench.agreement import close
from bench.conftest import timed
from tests.support.reference import outside

pytestmark = pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")

INTERACTIONS = (
    "arr_delay ~ (dep_delay + distance + air_time + C(month) + C(hour) + carrier + origin)**2"
)


def flights():
    return INTERACTIONS, pd.read_parquet(outside("flights.parquet")).dropna(subset="arr_delay")


def ames():
    return "log(Sale_Price) ~ .", pd.read_csv(outside("ames.csv"), keep_default_na=False)


def proved(problem, **options):
    found = hm.best_subsets(*problem, time_limit=None, **options)
    assert found.proven
    return found


def test_flights_interactions(race):
    """Backward elimination happens to reach the optimum."""
    problem = flights()
    race.ours(lambda: proved(problem, criterion="bic").subsets[0].loss)
    race.against(
        "our backward stepwise",
        lambda: hm.stepwise(*problem, criterion="bic", direction="backward").fit.rss,
        agree=close(),
    )


def test_two_factors_of_1000_levels(race):
    random, n = np.random.default_rng(0), 20_000
    levels = {"g": 1000, "h": 1000, "k": 10}
    data = pd.DataFrame({name: random.integers(0, count, n) for name, count in levels.items()})
    data["x"], data["z"], errors = random.standard_normal((3, n))
    effects = random.standard_normal((2, 1000))
    data["y"] = effects[0, data.g] + 0.3 * effects[1, data.h] + data.x + errors
    data = data.astype(dict.fromkeys(levels, "category"))

    def fit_every_model():
        terms = [pd.get_dummies(data[[name]], drop_first=True, dtype=float) for name in "ghkxz"]
        owners = np.repeat(np.arange(5), [term.shape[1] for term in terms])
        columns = np.column_stack([*terms, data.y])
        r = np.linalg.qr(columns - columns.mean(axis=0), mode="r")
        least = {}
        for model in range(32):
            chosen = np.flatnonzero(model >> owners & 1)
            rss = np.linalg.qr(r[:, [*chosen, -1]], mode="r")[-1, -1] ** 2
            least[len(chosen)] = min(rss, least.get(len(chosen), np.inf))
        return [least[size] for size in sorted(least)]

    race.ours(lambda: [model.loss for model in proved(("y ~ g + h + k + x + z", data)).subsets])
    race.against("NumPy, all 32 models", fit_every_model, agree=close(), target=1)


AMES = {
    "every size": {},
    "BIC": {"criterion": "bic"},
    "up to five terms": {"count": "terms", "max_size": 5},
    "BIC, up to five terms": {"count": "terms", "max_size": 5, "criterion": "bic"},
}


@pytest.mark.parametrize("name", AMES)
def test_ames(race, name):
    problem = ames()

    def least_rss(threads):
        return [model.loss for model in proved(problem, threads=threads, **AMES[name]).subsets]

    race.ours(lambda: least_rss(2))
    race.against("ours on one thread", lambda: least_rss(1), agree=close(0))


def pairs_that_cancel():
    """Columns that help only in pairs, which forward selection cannot see."""
    random, n = np.random.default_rng(0), 2000
    first, gaps = random.standard_normal((2, n, 150))
    y = gaps[:, :40].sum(axis=1) + 3 * random.standard_normal(n)
    return np.hstack([first, first + 0.05 * gaps]), y


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("make", [flights, ames, pairs_that_cancel])
def test_in_the_time_that_stepwise_takes(figure, make, direction):
    problem = make()
    path, allowed = timed(lambda: hm.stepwise(*problem, criterion="bic", direction=direction))
    found = hm.best_subsets(*problem, criterion="bic", time_limit=allowed)
    lead = path.fit.bic - found.best().bic
    figure(f"BIC points ahead, given {allowed:.2f} s", f"{lead:,.1f}")
    assert lead > -1e-6
