"""The intervals, tests and flags of biased fits hold their levels. The docs quote the figures."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from tests.support.levels import assert_level, skewed_regressors, uneven_groups

pytestmark = pytest.mark.unsanitized


def assert_shares(shares):
    """Each sample gives shares of misses. Their means are 5%, within three standard errors."""
    shares = pd.DataFrame(shares)
    print(shares.mean().round(3).to_dict())
    assert (shares.mean() < 0.055 + 3 * shares.sem()).all()
    assert (shares.mean() > 0.015).all()


def misses(interval, truth):
    return np.mean((truth < interval.lower) | (truth > interval.upper))


def on_new_rows(fit, x, y):
    shares = {"prediction": misses(fit.predict(x, interval="prediction"), y)}
    if isinstance(fit, hm.RidgeFit):
        return shares
    far, used = fit.outliers(x, y), fit.outliers()
    shares |= {"t2": np.mean(far.t2 > far.t2_limit), "q": np.mean(far.q > far.q_limit)}
    shares |= {"new": far.outlier.mean(), "used": used.outlier.mean()}
    return shares | {"y new": far.y_outlier.mean(), "y used": used.y_outlier.mean()}


def factors(kind, random, rows):
    if kind == "groups":
        return 3 * np.eye(4)[uneven_groups(random, rows, 4, smallest=0), 1:]
    return skewed_regressors(random, rows, 3) if kind == "skewed" else random.normal(size=(rows, 3))


@pytest.mark.parametrize("kind", ["normal", "skewed", "groups"])
@pytest.mark.parametrize(("model", "components"), [(hm.pls, "cv"), (hm.pcr, 3), (hm.ridge, None)])
def test_intervals_and_flags_in_simulation(model, components, kind):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(3, 30))

    def sample(rows):
        hidden = factors(kind, random, rows)
        x = hidden @ mixing + 0.3 * random.normal(size=(rows, 30))
        return x, hidden @ [2, 1, -1] + 0.5 * random.normal(size=rows)

    if model is hm.ridge:
        assert_shares([on_new_rows(model(*sample(50)), *sample(100)) for _ in range(50)])
        return
    fits = [model(*sample(50), components=components) for _ in range(50)]
    mean = np.mean([fit.coef for fit in fits], axis=0)
    assert_shares(
        [{"jackknife": misses(f.table(), mean)} | on_new_rows(f, *sample(100)) for f in fits]
    )


@pytest.mark.parametrize(
    ("name", "response", "first", "rows"), [("gasoline", 0, 1, 45), ("tecator", 1, 3, 150)]
)
@pytest.mark.parametrize("model", [hm.pls, hm.pcr, hm.ridge])
def test_flags_on_held_out_spectra(model, name, response, first, rows):
    data, random, shares = hm.datasets.load(name).to_numpy(), np.random.default_rng(0), []
    for _ in range(30 if model is hm.pls else 20):
        used, held = np.split(random.permutation(data), [rows])
        fit = model(used[:, first:], used[:, response])
        shares.append(on_new_rows(fit, held[:, first:], held[:, response]))
    assert_shares(shares)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize(
    ("model", "columns", "options"),
    [
        (hm.ridge, 5, {}),
        (hm.ridge, 35, {}),
        (hm.ridge, 100, {}),
        (hm.pcr, 20, {}),
        (hm.pcr, 20, {"components": "t"}),
    ],
)
def test_prediction_intervals_with_independent_columns(model, columns, options):
    random, shares = np.random.default_rng(0), []
    for _ in range(60):
        x = random.normal(size=(140, columns))
        y = x @ random.normal(size=columns) + 2 * random.normal(size=140)
        interval = model(x[:40], y[:40], **options).predict(x[40:], interval="prediction")
        shares.append({"prediction": misses(interval, y[40:])})
    assert_shares(shares)


def test_the_tests_of_pcr():
    """The last column has no effect, but the leading components share out that of the others."""
    random, coefficient, component = np.random.default_rng(0), [], []
    for _ in range(200):
        x = skewed_regressors(random, 40, 4) + 3 * (uneven_groups(random, 40, 3) == 2)[:, None]
        noise = random.normal(size=40)
        fit = hm.pcr(x, x[:, :3].sum(axis=1) + noise, components=2)
        coefficient.append(fit.test([[0, 0, 0, 0, 1]]).p < 0.05)
        component.append(hm.pcr(x, noise, components=2).spectrum.p[1] < 0.05)
    assert_level(coefficient, exact=True)
    assert_level(component, exact=True)
