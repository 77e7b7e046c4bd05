"""PLS gives one answer by panels, by cross-products and by QR."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.models.biased import cross_products

pytestmark = pytest.mark.kernel


def problem(rows, columns, responses=1, noise=1.0):
    random = np.random.default_rng(rows)
    factors = random.normal(size=(rows, 14)) * np.geomspace(3, 0.3, 14)
    x = factors @ random.normal(size=(14, columns)) + noise * random.normal(size=(rows, columns))
    return x + 5, factors @ random.normal(size=(14, responses)) + random.normal(size=(rows, 1))


def textbook_slopes(x, y, count):
    left, y, weights = x - x.mean(axis=0), y - y.mean(axis=0), []
    centred = left.copy()
    for _ in range(count):
        weights.append(np.linalg.svd(left.T @ y, full_matrices=False)[0][:, 0])
        score = left @ weights[-1]
        left = left - np.outer(score, score @ left) / (score @ score)
    basis = np.transpose(weights)
    return basis @ np.linalg.lstsq(centred @ basis, y)[0]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shape", [(33, 131, 1), (33, 131, 3), (130, 4001, 1), (701, 203, 1), (4500, 37, 2)]
)
def test_each_route_is_textbook_nipals_on_any_threads(shape, order):
    x, y = problem(*shape)
    x, expected = np.asarray(x, order=order), textbook_slopes(x, y, 9)
    one, two = (hm.pls(x, y, components=9, scale=False, threads=n).coef for n in (1, 2))
    assert one.equals(two)
    assert_allclose(one.to_numpy()[1:].reshape(expected.shape), expected, atol=1e-11)


def spoilt(name):
    x, y = problem(3000, 41, 2, noise=1e-6 if name == "ill-conditioned" else 1)
    options = {}
    if name == "constant":
        x[:, 3] = 0.1
    elif name == "collinear":
        x[:, 3] = x[:, 4] - x[:, 5]
    elif name == "far":
        x += 1e6
    elif name in ("huge", "tiny"):
        x[:, 3] *= 1e170 if name == "huge" else 1e-170
    elif name == "exact":
        x[:, 5:] = x[:, :1]
        y = x[:, :2] + x[:, 2:4]
    elif name == "weighted":
        options = {"weights": np.arange(len(x)) % 5, "offset": x[:, 0]}
    elif name == "no intercept":
        options = {"intercept": False, "weights": 1 + np.arange(len(x)) % 5}
    elif name == "rare":
        x[:, 3] = np.arange(len(x)) == 7
    elif name == "wild":
        x[7, 3] = 1e12
    elif name == "scaled responses":
        y, options = y * [1, 1e3], {"scale_responses": True}
    elif name == "blocks":
        x, y = problem(60_000, 41)
        x = pd.DataFrame(x + np.linspace(0, 3, len(x))[:, None]).astype({0: np.float32})
    elif name == "table":
        x = pd.DataFrame(x.astype(np.float32))
    elif name == "nearly square":
        x, y = problem(400, 300)
    return x, y, options


TRUSTED = ["plain", "constant", "collinear", "far", "weighted", "no intercept", "table"]
TRUSTED += ["rare", "scaled responses", "blocks", "nearly square"]


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("name", [*TRUSTED, "wild", "ill-conditioned", "huge", "tiny", "exact"])
def test_cross_products_give_the_answer_of_qr_or_give_way_to_it(name, monkeypatch):
    x, y, options = spoilt(name)
    monkeypatch.setattr(cross_products, "_WORK_FOR_TRIAL", 0)
    quick = hm.pls(x, y, max_components=18, **options)
    assert (quick.design._triangle is None) == (name in TRUSTED)
    monkeypatch.setattr(cross_products, "_LEAST_WORK", np.inf)
    slow = hm.pls(x, y, max_components=18, **options)
    assert quick.components == slow.components
    for part in ("coef", "rss", "cv", "x_weights"):
        assert_allclose(getattr(quick, part), getattr(slow, part), rtol=1e-7, atol=1e-11)
