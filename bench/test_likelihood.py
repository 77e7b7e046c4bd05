"""The likelihood models and the transformations."""

from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import PoissonRegressor

import hatmatrix as hm
from bench.agreement import close
from bench.peers import run_r
from bench.problems import regression
from tests.support.peers import unpenalised_logit

pytestmark = pytest.mark.filterwarnings("ignore:scipy.optimize:DeprecationWarning")  # from glum


@pytest.mark.parametrize(("rows", "columns"), [(1_000_000, 30), (50_000, 200), (300, 5)])
def test_logit_with_standard_errors(race, rows, columns):
    """The peers but statsmodels give no errors, and are asked only for six digits."""
    from glum import GeneralizedLinearRegressor

    x, score = regression(rows, columns)
    y, with_ones = 1.0 * (score > 0.5), sm.add_constant(x)
    models = {
        f"scikit-learn {solver}": unpenalised_logit(solver=solver, tol=tol, max_iter=1000)
        for solver, tol in (("lbfgs", 1e-8), ("newton-cholesky", 1e-7))
    }
    models["glum"] = GeneralizedLinearRegressor(family="binomial", alpha=0, gradient_tol=1e-7)
    target = {1_000_000: 3, 50_000: 2, 300: 1}[rows]
    race.ours(lambda: hm.logit(x, y).table().estimate[1:])
    for name, model in models.items():
        race.against(
            name, lambda model=model: model.fit(x, y).coef_, agree=close(1e-5), target=target
        )

    def peer():
        fit = sm.Logit(y, with_ones).fit(disp=0)
        return fit.params[1:], fit.bse

    race.against(
        "statsmodels",
        peer,
        agree=lambda a, b: close()(a, b[0]),
        target=10 if target == 3 else target,
    )


def counts(theta=None):
    """1,000,000 x 30, with a mean count of about 2. With a theta they are negative binomial."""
    x, random = regression(1_000_000, 30)[0], np.random.default_rng(0)
    mean = np.exp(0.5 + x @ random.normal(0, 0.1, 30))
    if theta:
        mean *= random.gamma(theta, 1 / theta, len(mean))
    return x, random.poisson(mean).astype(float)


def race_without_errors(race, models, x, y):
    """Peers that give only coefficients. Ours have ten digits or more, and theirs need seven."""
    for name, model in models.items():
        race.against(name, lambda model=model: model.fit(x, y).coef_, agree=close(1e-7), target=3)


def glum_models(family):
    from glum import GeneralizedLinearRegressor

    return {
        f"glum {solver}": GeneralizedLinearRegressor(
            family=family, alpha=0, solver=solver, gradient_tol=tol
        )
        for solver, tol in (("irls-ls", 1e-6), ("lbfgs", 1e-7))
    }


def race_statsmodels(race, model):
    def slopes_with_errors(method, tolerances):
        fit = model.fit(method=method, maxiter=200, disp=0, **tolerances)
        return fit.params[1:31], fit.bse

    for method, tolerances in (("newton", {}), ("lbfgs", {"pgtol": 1e-8, "factr": 10})):
        race.against(
            f"statsmodels {method}",
            partial(slopes_with_errors, method, tolerances),
            agree=lambda a, b: close(1e-6)(a, b[0]),
            target=3,
        )


def test_poisson_at_1000000x30(race):
    x, y = counts()
    race.ours(lambda: hm.poisson(x, y).table().estimate[1:])
    models = {
        f"scikit-learn {solver}": PoissonRegressor(alpha=0, solver=solver, tol=tol)
        for solver, tol in (("lbfgs", 1e-8), ("newton-cholesky", 1e-6))
    }
    race_without_errors(race, models | glum_models("poisson"), x, y)
    race_statsmodels(race, sm.Poisson(y, sm.add_constant(x)))


def test_negative_binomial_at_1000000x30(race):
    """Glum cannot estimate theta, and is given our estimate. Scikit-learn lacks the model."""
    x, y = counts(theta=2)
    race.ours(lambda: hm.negative_binomial(x, y).table().estimate[1:])
    theta = hm.negative_binomial(x, y).theta
    race_without_errors(race, glum_models(f"negative.binomial({1 / theta})"), x, y)
    race_statsmodels(race, sm.NegativeBinomial(y, sm.add_constant(x)))


def test_probit_at_1000000x30(race):
    """Of the peers, only statsmodels has the model."""
    x, score = regression(1_000_000, 30)
    y = 1.0 * (score > 0.5)
    race.ours(lambda: hm.probit(x, y).table().estimate[1:])
    race_statsmodels(race, sm.Probit(y, sm.add_constant(x)))


def test_box_cox_at_1000000x20(race):
    x, score = regression(1_000_000, 20)
    y, powers = (12 + score) ** 2, np.linspace(-2, 2, 41)
    race.ours(lambda: np.diff(hm.box_cox(x, y).profile(powers)))
    race.against(
        "MASS::boxcox",
        lambda: run_r(
            "boxcox(y ~ x, plotit = FALSE)", packages=["MASS"], answer="diff(result$y)", x=x, y=y
        ),
        agree=close(),
        target=20,
    )


def test_box_tidwell_at_200000x10(race):
    x, y = regression(200_000, 10)
    x[:, 0] = np.exp(x[:, 0] / 2)
    y += 5 * np.sqrt(x[:, 0])
    race.ours(lambda: hm.box_tidwell(x, y, transform="x0").powers)
    call = "boxTidwell(y, x[, 1], x[, -1])"
    race.against(
        "car::boxTidwell",
        lambda: run_r(call, packages=["car"], answer="result$result[1]", x=x, y=y),
        agree=close(1e-3),
        target=2,
    )
