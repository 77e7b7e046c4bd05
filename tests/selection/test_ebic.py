import math
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm


def problem(n, p, real, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(n, p))
    return x, 2 * x[:, :real].sum(axis=1) + random.normal(size=n)


@pytest.mark.parametrize("real", [0, 3, 9])
@pytest.mark.parametrize("include", [(), (0, 8)])
def test_the_best_are_those_of_brute_force(real, include):
    # At 30 rows the penalty falls from 8 columns to 9.
    x, y = problem(30, 9, real)
    free, scores = [j for j in range(9) if j not in include], {}
    for size in range(len(free) + 1):
        for some in combinations(free, size):
            held = sorted([*some, *include])
            rss = np.linalg.lstsq(np.c_[np.ones(30), x[:, held]], y)[1][0]
            bic = 30 * (math.log(2 * math.pi * rss / 30) + 1) + (len(held) + 2) * math.log(30)
            scores[tuple(f"x{j}" for j in held)] = bic + 2 * math.log(math.comb(len(free), size))
    best, names = sorted(scores, key=scores.get)[:4], [f"x{j}" for j in include]
    table = hm.best_subsets(x, y, criterion="ebic", n_best=4, include=names).table()
    assert table.terms.tolist() == best
    assert_allclose(table.ebic, [scores[terms] for terms in best])
    assert hm.best_subsets(x, y, include=names).best("ebic").terms == best[0]


@pytest.mark.parametrize("real", [0, 2])
def test_it_does_not_interpolate(real):
    x, y = problem(20, 24, real, seed=1)
    wanted = tuple(f"x{j}" for j in range(real))
    assert hm.best_subsets(x, y, criterion="ebic").best().terms == wanted
    assert hm.stepwise(x, y, criterion="ebic").fit.terms == wanted
    sizes = [
        len(hm.stepwise(*problem(40, 300, real, s), criterion="ebic").fit.terms) for s in range(9)
    ]
    assert np.median(sizes) == real
    assert max(sizes) <= 6


@pytest.mark.parametrize("p", [30, 55])
def test_going_backward_is_not_trapped_at_the_largest_model(p):
    path = hm.stepwise(*problem(60, p, 2), criterion="ebic", direction="backward")
    assert path.fit.terms == ("x0", "x1")
    assert path.steps.ebic.iloc[-1] == pytest.approx(path.fit.bic + 2 * math.log(math.comb(p, 2)))


def test_logit_takes_it():
    x, y = problem(200, 8, 1)
    path = hm.stepwise(x, y > 0, criterion="ebic", model="logit")
    assert path.fit.terms == ("x0",)
    assert path.steps.ebic.iloc[-1] == pytest.approx(path.fit.bic + 2 * math.log(8))
