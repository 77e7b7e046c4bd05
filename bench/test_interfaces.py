"""The same work through the other ways in: imports, the command, and the estimators."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import cross_decomposition, linear_model

from bench.agreement import close
from bench.problems import regression
from hatmatrix import sklearn as ours

pytestmark = pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")


def python(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


@pytest.mark.parametrize("use", ["", "hm.ols"], ids=["alone", "with ols"])
def test_import(race, use):
    race.ours(lambda: python("-c", f"import hatmatrix as hm; {use}"))
    race.against(
        "import numpy",
        lambda: python("-c", "import numpy"),
        agree=lambda *_: None,
        target=None if use else 0.67,
    )


def test_the_command_on_a_small_file(race, tmp_path):
    x, y = regression(100, 5)
    pd.DataFrame(x, columns=list("abcde")).assign(y=y).to_csv(
        path := tmp_path / "small.csv", index=False
    )
    script = (
        "import pandas, statsmodels.formula.api as smf\n"
        f"print(smf.ols('y ~ a + b', pandas.read_csv('{path}')).fit().summary())"
    )

    def agree(first, second):
        close(1e-2)(*(float(text.partition("Intercept")[2].split()[0]) for text in (first, second)))

    race.ours(lambda: python("-m", "hatmatrix", "fit", path, "y ~ a + b"))
    race.against("a statsmodels script", lambda: python("-c", script), agree=agree, target=1)


ALPHAS = np.geomspace(0.1, 1e4, 10)
ESTIMATORS = {
    "LinearRegression": (ours.LinearRegression(), linear_model.LinearRegression()),
    "RidgeCV": (ours.RidgeCV(ALPHAS), linear_model.RidgeCV(ALPHAS)),
    "PLS": (ours.PLS(3), cross_decomposition.PLSRegression(3)),
}


@pytest.mark.parametrize(("rows", "columns"), [(150, 7), (170_000, 37), (300, 2100)])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimator_fit_and_predict(race, name, rows, columns):
    (x, y), (own, theirs) = regression(rows, columns), ESTIMATORS[name]
    race.ours(lambda: own.fit(x, y).predict(x))
    race.against(
        "scikit-learn",
        lambda: theirs.fit(x, y).predict(x),
        agree=close(1e-6),
        target=2,
    )
