"""Logit and the transformations."""

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression

import hatmatrix as hm
from bench.agreement import close
from bench.peers import run_r
from bench.problems import regression


@pytest.mark.parametrize(("rows", "columns"), [(1_000_000, 30), (50_000, 200), (300, 5)])
def test_logit_with_standard_errors(race, rows, columns):
    """The peers but statsmodels give no errors, and are asked only for six digits."""
    from glum import GeneralizedLinearRegressor

    x, score = regression(rows, columns)
    y, with_ones = 1.0 * (score > 0.5), sm.add_constant(x)
    models = {
        f"scikit-learn {solver}": LogisticRegression(
            C=np.inf, solver=solver, tol=tol, max_iter=1000
        )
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
