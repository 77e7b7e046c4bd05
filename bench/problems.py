"""The problems that are timed. Each gives X and y."""

import numpy as np
import pandas as pd

import hatmatrix as hm
from tests.support.reference import outside

ROWS = 1000


def regression(rows, columns, responses=None, order="C"):
    """Mildly correlated columns, all of which matter a little."""
    random = np.random.default_rng(rows + columns)
    x = random.standard_normal((rows, columns))
    x += 0.5 * random.standard_normal((rows, 1))
    several = () if responses is None else (responses,)
    y = x @ random.standard_normal((columns, *several)) / columns**0.5
    return np.asarray(x, order=order), y + random.standard_normal(y.shape)


def noise(p, seed=0):
    random = np.random.default_rng(seed)
    return random.standard_normal((ROWS, p)), random.standard_normal(ROWS)


def half_true(p, seed=0):
    x, errors = noise(p, seed)
    return x, x[:, : p // 2].sum(axis=1) + errors


def _ten_slopes(x, errors):
    signal = x[:, np.linspace(0, x.shape[1] - 1, 10).astype(int)].sum(axis=1)
    return x, signal + signal.std() * errors


def autoregressive(p, seed=0, correlation=0.8):
    x, errors = noise(p, seed)
    lags = np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return _ten_slopes(x @ np.linalg.cholesky(correlation**lags).T, errors)


def equicorrelated(p, seed=0):
    x, errors = noise(p + 1, seed)
    return _ten_slopes(x[:, 1:] + x[:, :1], errors)


def _split(table, response, columns):
    return table.drop(columns=response).to_numpy(float)[:, columns], table[response].to_numpy(float)


def crime(p, first=0):
    table = pd.read_csv(outside("communities_crime.csv")).drop(columns=["state", "county", "fold"])
    step = 2 if p <= 50 else 1
    return _split(table.dropna(axis=1), "ViolentCrimesPerPop", slice(first, first + step * p, step))


def diabetes(p, first=0):
    return _split(pd.read_csv(outside("diabetes64.csv")), "y", slice(first, first + p))


def tecator(p, response="fat"):
    table = hm.datasets.load("tecator")
    channels = table.iloc[:, 3:].to_numpy()
    return channels[:, np.arange(p) * 100 // p], table[response].to_numpy()


def riboflavin():
    parts = [pd.read_csv(outside(f"riboflavin_part{part}.csv")) for part in (1, 2)]
    return _split(pd.concat(parts, axis=1), "y", slice(None))


# By name: the data, and the criterion, or None for every size.
SUITE = {
    "noise 60": (lambda: noise(60), None),
    "half true 60": (lambda: half_true(60), None),
    "noise 80, BIC": (lambda: noise(80), "bic"),
    "AR 80, BIC": (lambda: autoregressive(80), "bic"),
    "AR 60": (lambda: autoregressive(60), None),
    "crime 50": (lambda: crime(50), None),
    "diabetes 50": (lambda: diabetes(50), None),
    "diabetes 64, BIC": (lambda: diabetes(64), "bic"),
    "tecator 50, BIC": (lambda: tecator(50), "bic"),
}
OTHERS = {
    "noise 56, seed 1": (lambda: noise(56, 1), None),
    "half true 56, seed 1": (lambda: half_true(56, 1), None),
    "AR 56, seed 1": (lambda: autoregressive(56, 1), None),
    "AR 76, BIC, seed 2": (lambda: autoregressive(76, 2), "bic"),
    "AR(0.95) 50": (lambda: autoregressive(50, 3, 0.95), None),
    "equicorrelated 56": (lambda: equicorrelated(56), None),
    "crime, the other columns": (lambda: crime(49, 1), None),
    "diabetes, last 48": (lambda: diabetes(48, 16), None),
    "tecator protein 44": (lambda: tecator(44, "protein"), None),
}
