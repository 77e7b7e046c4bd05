"""Means, pairs and marginal effects of each family, against emmeans, sandwich and R's predict."""

from functools import cache, partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.reference import r_answers

R = r_answers("scales")
BIRTHS = hm.datasets.load("birthwt").astype({"race": "category", "smoke": "category"})
MODELS = {
    "ols": (hm.ols, "bwt"),
    "logit": (hm.logit, "low"),
    "probit": (hm.probit, "low"),
    "poisson": (hm.poisson, "ftv"),
    "quasi_poisson": (partial(hm.poisson, dispersion="estimate"), "ftv"),
    "negative_binomial": (hm.negative_binomial, "ftv"),
}
GRID = {"lwt": [100, 150]}
TERMS = "race * lwt + smoke"

pytestmark = [
    pytest.mark.parametrize(("covariance", "model"), [(c, model) for c in R for model in R[c]]),
    pytest.mark.parametrize("scale", ["link", "response"]),
    pytest.mark.parametrize("offset", ["in the formula", "as an array"]),
]


@cache
def fitted(model, covariance, offset):
    estimator, response = MODELS[model]
    if offset == "in the formula":
        return estimator(f"{response} ~ {TERMS} + offset(log(age))", BIRTHS, covariance=covariance)
    values = np.log(BIRTHS["age"].to_numpy())
    return estimator(f"{response} ~ {TERMS}", BIRTHS, covariance=covariance, offset=values)


def test_means_and_pairs(model, covariance, scale, offset):
    fit, expected = fitted(model, covariance, offset), R[covariance][model][scale]
    # Robust intervals have degrees of freedom of their own, which emmeans lacks.
    columns = ["estimate", "se", "lower", "upper"][: 4 if covariance == "classical" else 2]
    for name, analysis in {"means": hm.means, "pairs": hm.pairwise}.items():
        found = analysis(fit, "race", at=GRID, scale=scale)[columns]
        assert_allclose(
            found, np.array(expected[name])[:, : len(columns)], 1e-4, 1e-6, err_msg=name
        )


def test_marginal_effects(model, covariance, scale, offset):
    fit, expected = fitted(model, covariance, offset), R[covariance][model][scale]
    for name, at in {"effects": None, "effects_at": GRID}.items():
        found = hm.marginal_effects(fit, at=at, scale=scale)[["estimate", "se"]]
        assert_allclose(found, expected[name], 1e-5, err_msg=name)
