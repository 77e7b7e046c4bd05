"""Each family's formulas, against SciPy's distributions and against each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from hatmatrix.algebra.block import Block
from hatmatrix.models.families import GAUSSIAN, LOGIT, POISSON, PROBIT, NegativeBinomial

ETA = np.linspace(-6, 6, 1001)
Y = np.resize([0, 0.25, 1], len(ETA))


def derivative(function):
    return (function(ETA + 1e-5) - function(ETA - 1e-5)) / 2e-5


@pytest.mark.parametrize("family", [GAUSSIAN, LOGIT], ids=lambda family: family.name)
def test_the_formulas_of_a_family_agree(family):
    weights = np.resize([1.0, 3.5], len(ETA))
    block, mean, slope = Block((), (Y,), weights), family.mean(ETA), family.slope(ETA)
    variance = family.variance(mean)
    assert_allclose(family.link(mean), ETA, atol=1e-12)
    assert_allclose(slope, derivative(family.mean), atol=1e-9)
    assert_allclose(family.bend(ETA), derivative(family.slope), atol=1e-9)
    score = -derivative(lambda eta: family.deviance(Y, eta)) / 2
    assert_allclose(family.scores(block, ETA), weights * score, atol=1e-8)
    assert_allclose(family.working_weights(block, ETA), weights * slope**2 / variance)
    pearson = (Y - mean) * np.sqrt(weights / variance)
    assert_allclose(family.pearson_residuals(block, ETA), pearson, atol=1e-12)


@pytest.mark.parametrize(
    "family", [PROBIT, POISSON, NegativeBinomial(theta=1.5)], ids=lambda family: family.name
)
def test_the_terms_of_a_steep_family_agree(family):
    eta = ETA * 0.75
    block, mean, slope = Block((), (Y,)), family.mean(eta), family.slope(eta)
    assert_allclose(family.link(mean), eta, atol=1e-9)
    assert_allclose(family.slope(ETA), derivative(family.mean), atol=1e-7)
    assert_allclose(family.bend(ETA), derivative(family.slope), atol=1e-7)
    score = -derivative(lambda eta: family.deviance(Y, eta)) / 2
    assert_allclose(family.scores(block, ETA), score, atol=1e-7)
    assert_allclose(family.working_weights(block, eta), slope**2 / family.variance(mean))


def test_deviances_are_twice_the_log_likelihood_ratio():
    binomial = stats.binom.logpmf(4 * Y, 4, Y) - stats.binom.logpmf(4 * Y, 4, special.expit(ETA))
    assert_allclose(4 * LOGIT.deviance(Y, ETA), 2 * binomial, atol=1e-11)
    normal = stats.norm.logpdf(0) - stats.norm.logpdf(Y, ETA)
    assert_allclose(GAUSSIAN.deviance(Y, ETA), 2 * normal, atol=1e-12)


def test_logit_keeps_its_digits_in_the_tails():
    eta = np.array([-np.inf, -700, -40, 0, 40, np.inf, np.nan])
    assert_allclose(LOGIT.mean(eta), special.expit(eta), rtol=1e-14)
    assert_allclose(LOGIT.slope(eta), special.expit(eta) * special.expit(-eta), rtol=1e-14)
    assert_allclose(LOGIT.deviance(np.ones(1), np.array([40.0])), 2 * np.exp(-40), rtol=1e-14)


def test_a_value_does_not_depend_on_its_place():
    assert_array_equal(LOGIT.mean(ETA), [LOGIT.mean(eta) for eta in ETA])
