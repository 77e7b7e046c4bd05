"""The search against brute force, in exact arithmetic where the data are ill-conditioned."""

import _thread
import itertools
import math
import threading
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support import exact

pytestmark = pytest.mark.kernel


def correlated(seed, n, p, share=0.7):
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, p))
    x += share * random.standard_normal((n, 3)) @ random.standard_normal((3, p))
    return x, x @ (random.standard_normal(p) * random.random(p) ** 4) + random.standard_normal(n)


def every_rss(x, y, size):
    """Of all subsets of one size, in ascending order."""
    r = np.linalg.qr(np.column_stack([x - x.mean(axis=0), y - y.mean()]), mode="r")
    chosen = [(*subset, x.shape[1]) for subset in itertools.combinations(range(x.shape[1]), size)]
    return np.sort(np.linalg.qr(r.T[chosen].transpose(0, 2, 1), mode="r")[:, -1, -1] ** 2)


@pytest.mark.parametrize("seed", range(6))
def test_every_size_equals_brute_force(seed):
    x, y = correlated(seed, 30, 14, share=seed)
    table = hm.best_subsets(x, y, n_best=5).table()
    expected = np.concatenate([every_rss(x, y, size)[:5] for size in range(15)])
    assert_allclose(table.rss, expected, rtol=1e-10)
    assert table.proven.all()


@pytest.mark.parametrize(("p", "share"), [(27, 0), (34, 0.2), (36, 2), (70, 0), (70, 1)])
def test_the_ends_of_larger_problems_equal_brute_force(p, share):
    x, y = correlated(p, 400, p, share)
    most = 4 if p < 40 else 3
    small = hm.best_subsets(x, y, n_best=40, max_size=most).table()
    assert_allclose(small.rss[-40:], every_rss(x, y, most)[:40], rtol=1e-10)
    if p < 40:
        table = hm.best_subsets(x, y, n_best=40).table()
        for size in (4, p - 2):
            assert_allclose(
                table.rss[table["size"] == size], every_rss(x, y, size)[:40], rtol=1e-10
            )


def plain_branch_and_bound(x, y):
    """The least RSS of each size, pruning only by the RSS of a subtree's largest model."""
    r = np.linalg.qr(np.column_stack([x - x.mean(axis=0), y - y.mean()]), mode="r")
    best = np.full(x.shape[1] + 1, np.inf)

    def visit(r, fixed):
        tails = np.cumsum(r[::-1, -1] ** 2)[::-1]
        np.minimum(best[: len(tails)], tails, out=best[: len(tails)])
        for drop in range(len(r) - 3, fixed - 1, -1):
            if tails[-1] < best[drop + 1]:
                visit(np.linalg.qr(np.delete(r, drop, axis=1), mode="r"), drop)

    strength = np.linalg.solve(r[:-1, :-1], r[:-1, -1]) ** 2 / (
        np.linalg.inv(r[:-1, :-1]) ** 2
    ).sum(1)
    visit(np.linalg.qr(r[:, [*np.argsort(-strength), -1]], mode="r"), 0)
    return best


@pytest.mark.unsanitized
@pytest.mark.parametrize("share", [0, 0.3, 3])
def test_the_middle_sizes_equal_a_plain_branch_and_bound(share):
    x, y = correlated(3, 300, 26, share)
    assert_allclose(hm.best_subsets(x, y).table().rss, plain_branch_and_bound(x, y), rtol=1e-10)


@pytest.mark.parametrize("criterion", ["aic", "aicc", "bic", "cp", "adj_r2", "mdl", 7.5])
def test_a_criterion_is_searched_directly(criterion):
    x, y = correlated(1, 40, 11)
    every = hm.best_subsets(x, y, n_best=1000)
    assert len(every.table()) == 2**11
    found = hm.best_subsets(x, y, n_best=6, criterion=criterion)
    for rank in range(1, 7):
        assert found.best(rank=rank).terms == every.best(criterion, rank=rank).terms


def exact_rss(products, columns):
    rows = exact.eliminate(
        [[products[i][j] for j in (0, *columns, -1)] for i in (0, *columns, -1)],
        range(len(columns) + 1),
    )
    return math.inf if rows is None else float(rows[-1][-1])


@pytest.mark.parametrize("noise", [1, 1e-6])
@pytest.mark.parametrize("condition", [1e3, 1e6, 1e8, 1e10])
def test_proofs_hold_in_exact_arithmetic(condition, noise):
    random = np.random.default_rng(int(np.log10(condition)))
    x = exact.conditioned(random, 25, 8, condition)
    y = np.linalg.qr(x).Q @ random.standard_normal(8) + noise * random.standard_normal(25)
    products = exact.cross_products(np.column_stack([np.ones(25), x, y]))
    found = hm.best_subsets(x, y)
    assert found.proven
    for size, subset in enumerate(found.subsets):
        least = min(exact_rss(products, some) for some in itertools.combinations(range(1, 9), size))
        assert exact_rss(products, [1 + term for term in subset.terms]) <= least * (1 + 1e-9)


@pytest.mark.parametrize("gap", [0, 1e-9, 1e-5])
def test_duplicates_and_sums_of_columns(gap):
    random = np.random.default_rng(2)
    x = random.integers(-9, 9, (20, 8)).astype(float)
    x[:, 5], x[:, 6], x[:, 7] = x[:, 0] + gap * x[:, 5], x[:, 1] + x[:, 2], 3
    y = x[:, 0] + x[:, 6] + random.standard_normal(20)
    products = exact.cross_products(np.column_stack([np.ones(20), x, y]))
    found = hm.best_subsets(x, y)
    assert [subset.size for subset in found.subsets] == list(range(7 if gap else 6))
    for size, subset in enumerate(found.subsets):
        least = min(exact_rss(products, some) for some in itertools.combinations(range(1, 9), size))
        assert subset.loss == pytest.approx(least, rel=1e-6)


def test_more_columns_than_rows():
    x, y = correlated(4, 8, 14)
    found = hm.best_subsets(x, y)
    assert_allclose(found.table().rss, [*(every_rss(x, y, k)[0] for k in range(7)), 0], rtol=1e-6)
    assert found.table().cp.isna().all()
    with pytest.raises(hm.DataError, match="Cp needs"):
        found.best("cp")


def test_a_perfect_fit_among_hundreds_of_columns():
    x, _ = correlated(5, 40, 300)
    found = hm.best_subsets(x, x[:, 17] - x[:, 130] + x[:, 299], max_size=3)
    assert found.proven
    assert found.table().iloc[3][["terms", "rss"]].tolist() == [("x17", "x130", "x299"), 0]


def test_ties_go_to_the_earlier_columns():
    x = np.array(list(itertools.product([-1.0, 1], repeat=6)))
    table = hm.best_subsets(x, x.sum(axis=1) + x.prod(axis=1)).table()
    assert table.terms.tolist() == [tuple(f"x{j}" for j in range(size)) for size in range(7)]


@pytest.mark.parametrize("hierarchy", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_whole_terms_equal_brute_force(seed, hierarchy):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(random.normal(1, size=(60, 5)), columns=list("yxzuw")).abs()
    data["g"], data["h"] = random.choice(list("abc"), 60), random.choice(list("pqrs"), 60)
    needs = {"x:g": {"x", "g"} if hierarchy else {"x"}, "g:h": {"g", "h"}}
    needs |= {"I(z**2)": {"z"}, "x:z": {"x", "z"}} if hierarchy else {}
    terms = ["x", "z", "g", "h", "poly(u, 2)", "I(z**2)", "x:z", "x:g", "g:h"]
    options = {"weights": "w", "include": ["h"] * (seed == 1), "hierarchy": hierarchy, "n_best": 3}
    table = hm.best_subsets(f"y ~ {' + '.join(terms)}", data, **options).table()
    by_size = {}
    for chosen in itertools.product([False, True], repeat=len(terms)):
        held = list(itertools.compress(terms, chosen))
        if all(needs.get(term, set()) <= set(held) for term in held) and (seed != 1 or "h" in held):
            fit = hm.ols(" + ".join(["y ~ 1", *held]), data, weights="w")
            by_size.setdefault(fit.rank - 1, []).append(fit.rss)
    assert_allclose(
        table.rss, [rss for size in sorted(by_size) for rss in sorted(by_size[size])[:3]]
    )


def test_the_answer_is_the_same_on_any_number_of_threads():
    x, y = correlated(6, 100, 36)
    tables = [hm.best_subsets(x, y, n_best=2, threads=threads).table() for threads in (1, 2, 5)]
    assert tables[0].equals(tables[1])
    assert tables[0].equals(tables[2])


@pytest.mark.parametrize("seconds", [0, 0.002, 0.02])
def test_bounds_hold_when_time_runs_out(seconds):
    x, y = correlated(7, 80, 42, share=2)
    least = hm.best_subsets(x, y, time_limit=None).table().rss.to_numpy()
    with (
        pytest.warns(hm.HatmatrixWarning)
        if seconds == 0
        else warnings.catch_warnings(action="ignore")
    ):
        table = hm.best_subsets(x, y, time_limit=seconds).table()
    optimum = least[table["size"]]
    assert (table.rss_bound <= optimum * (1 + 1e-9)).all()
    assert_allclose(table.rss[table.proven], optimum[table.proven])


def test_an_interrupt_stops_a_search_that_would_never_end():
    x, y = correlated(8, 400, 300)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        hm.best_subsets(x, y, time_limit=None, threads=2)
