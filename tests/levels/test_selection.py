"""The permutation test holds its level under the null."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from tests.support.levels import assert_level, skewed_regressors, uneven_groups


def rejects(seed, case):
    random, n = np.random.default_rng(seed), 30
    x = skewed_regressors(random, n, 23 if case == "crowded" else 5)
    errors = random.exponential(size=n) - 1
    if case == "weights":
        weights = random.lognormal(sigma=1.5, size=n)
        found = hm.best_subsets(x, 3 + errors / np.sqrt(weights), weights=weights)
    elif case == "include":
        x[:, 2:] += x[:, :1]
        found = hm.best_subsets(x, 5 * x[:, 0] - x[:, 1] + errors, include=["x0", "x1"])
    elif case == "groups":
        data = pd.DataFrame({"y": errors, "x": x[:, 0], "g": uneven_groups(random, n, 5)})
        found = hm.best_subsets("y ~ x + C(g)", data)
    else:
        found = hm.best_subsets(x, errors, criterion="bic")
    return hm.permutation_test(found, repeats=19, seed=seed).p <= 0.05


@pytest.mark.parametrize("case", ["skewed", "weights", "include", "groups", "crowded"])
def test_permutation_test(case):
    assert_level([rejects(seed, case) for seed in range(150)])
