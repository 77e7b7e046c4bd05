"""The search from the small end against brute force.

A ridge that is not in the triangle has no other route, so small problems with one try every size.
Without one the route needs 160 terms, and shares the sizes below 4 with the enumeration.
"""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.selection import pieces
from hatmatrix.selection.candidates import Structure
from tests.support.cluster import Threads

pytestmark = pytest.mark.kernel


def autoregressive(seed, n, p, correlation, slopes=5, noise=1.0):
    random = np.random.default_rng(seed)
    x = random.standard_normal((n, p))
    for j in range(1, p):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    signal = x[:, random.choice(p, slopes, replace=False)] @ random.choice([-1, 1], slopes)
    return x * random.uniform(0.1, 10, p), signal + noise * random.standard_normal(n)


def run(x, y, **options):
    found = hm.best_subsets(x, y, max_size=1)
    search = replace(found.search, **{"max_size": None, "time_limit": None} | options)
    return search.run(found.measures)[0]


@pytest.fixture
def unaided(monkeypatch):
    """Runs the tree on an empty board, since the local search would leave it little to find."""

    def run_unaided(x, y, *, max_size, **options):
        structure = options.get("structure", Structure([1] * x.shape[1]))
        free = [term for term in range(len(structure.widths)) if term not in structure.include]
        piece = ([], [], [(list(structure.include), free, 1, max_size, False, [])])
        monkeypatch.setattr(
            "hatmatrix.selection.search.search_on_cluster",
            lambda search, *_: search(np.inf, 2, None, piece, 1e9)[:2],
        )
        return run(x, y, max_size=max_size, client="none is used", **options)

    return run_unaided


def penalties(x, share):
    return share * x.var(axis=0) * len(x)


def centred(x, y):
    data = np.column_stack([x, y])
    return data - data.mean(axis=0)


def rss_of(data, columns, ridge):
    below = np.column_stack([np.diag(np.sqrt(ridge[columns])), np.zeros(len(columns))])
    return np.linalg.qr(np.vstack([data[:, [*columns, -1]], below]), mode="r")[-1, -1] ** 2


def every_model(x, y, structure, ridge, count="columns"):
    """The RSS of all allowed models, by size, in ascending order."""
    data, terms = centred(x, y), range(len(structure.widths))
    columns = np.split(np.arange(x.shape[1]), np.cumsum(structure.widths)[:-1])
    by_size = {}
    for chosen in itertools.product([False, True], repeat=len(terms)):
        held = set(itertools.compress(terms, chosen))
        needed = {margin for term in held if structure.needs for margin in structure.needs[term]}
        if needed | set(structure.include) <= held:
            used = [j for term in held for j in columns[term]]
            size = len(held if count == "terms" else used)
            by_size.setdefault(size, []).append(rss_of(data, used, ridge))
    return [sorted(by_size[size]) for size in sorted(by_size)]


@pytest.mark.parametrize("share", [1e-14, 1e-6, 0.02, 1])
@pytest.mark.parametrize(("n", "correlation"), [(7, 0), (30, 0.7), (30, 1 - 1e-9)])
def test_every_size_under_a_ridge(n, correlation, share):
    x, y = autoregressive(n, n, 10, correlation)
    ridge = penalties(x, share)
    subsets = run(x, y, ridge=ridge, n_best=3)
    expected = every_model(x, y, Structure([1] * 10), ridge)
    assert_allclose([s.loss for s in subsets], [r for size in expected for r in size[:3]], 1e-6)
    assert all(subset.proven for subset in subsets)


@pytest.mark.parametrize("count", ["columns", "terms"])
@pytest.mark.parametrize("include", [(), (7,)])
def test_factors_and_hierarchy_under_a_ridge(include, count):
    x, y = autoregressive(1, 12, 16, 0.5)
    needs = [(), (), (), (0, 1), (), (), (3,), (2,), (), ()]
    structure, ridge = Structure([1, 3, 1, 3, 2, 1, 1, 2, 1, 1], needs, include), penalties(x, 0.2)
    subsets = run(x, y, structure=structure, ridge=ridge, n_best=2, count=count)
    expected = every_model(x, y, structure, ridge, count)
    assert_allclose([s.loss for s in subsets], [r for size in expected for r in size[:2]], 1e-9)


def test_a_constant_column_never_enters_and_twins_tie_under_a_ridge():
    x, y = autoregressive(2, 9, 8, 0.3)
    x[:, 2], x[:, 6] = 4, x[:, 0]
    subsets = run(x, y, ridge=penalties(x, 0.1), n_best=100)
    others = np.delete(x, 2, axis=1)
    expected = every_model(others, y, Structure([1] * 7), penalties(others, 0.1))
    assert_allclose([s.loss for s in subsets], np.concatenate(expected), 1e-9)


def least_rss(x, y, size, places, ridge=0.0):
    """The least values over all ways to add `size` columns, by sweeping the cross-products."""
    data = centred(x, y)
    products = data.T @ data + np.diag(np.append(ridge * np.ones(x.shape[1]), 0))

    def sweep(g, j, kept):
        return g[np.ix_(kept, kept)] - np.outer(g[kept, j], g[kept, j]) / g[j, j]

    def least(g, size):
        if size > 2:
            rest = (sweep(g, j, np.arange(j + 1, len(g))) for j in range(len(g) - size))
            values = np.concatenate([least(each, size - 1) for each in rest])
        else:
            d, z, between = g.diagonal()[:-1, None], g[:-1, -1:], g[:-1, :-1]
            left = d.T - between**2 / d
            left[np.tri(len(left), dtype=bool)] = np.nan
            values = (g[-1, -1] - z**2 / d - (z.T - between * z / d) ** 2 / left).ravel()
        return np.sort(np.partition(values, min(places, len(values) - 1))[:places])

    return least(products, size)


@pytest.mark.parametrize("correlation", [0, 0.8])
def test_far_more_columns_than_rows_under_a_ridge(correlation):
    x, y = autoregressive(3, 70, 250, correlation)
    ridge = penalties(x, 0.5)
    subsets = run(x, y, ridge=ridge, max_size=3, n_best=20)
    assert_allclose([s.loss for s in subsets[-20:]], least_rss(x, y, 3, 20, ridge), 1e-9)


@pytest.mark.parametrize(("correlation", "slopes", "gap"), [(0.7, 6, 1), (0.3, 1, 1e-3)])
def test_size_four_of_160_columns(unaided, correlation, slopes, gap):
    x, y = autoregressive(4, 600, 160, correlation, slopes)
    x[:, 9] = x[:, 90] + gap * x[:, 9]
    expected = least_rss(x, y, 4, 10)
    for search in (run, unaided):
        assert_allclose([s.loss for s in search(x, y, max_size=4, n_best=10)[-10:]], expected, 1e-8)


@pytest.mark.parametrize("include", [(), (3, 50)])
def test_factors_and_hierarchy_among_170_terms(unaided, include):
    x, y = autoregressive(5, 700, 180, 0.5)
    y += x[:, :12] @ (0.5 / x[:, :12].std(axis=0))
    structure = Structure([2] * 10 + [1] * 160, [(), (0,), (20,), *[()] * 167], include)
    most = 3 + 3 * bool(include)
    subsets = unaided(x, y, structure=structure, max_size=most, n_best=5)
    data = centred(x, y)
    products = data.T @ data
    fixed = [6, 7, 60] if include else []
    columns = [[2 * t, 2 * t + 1] if t < 10 else [t + 10] for t in range(170)]
    plain = [t + 10 for t in range(10, 170) if t not in include]
    # With room for three columns, term 1 cannot come with its margin, and term 2 only with its.
    pairs = [[*columns[t], j] for t in range(10) if t not in (1, 2, *include) for j in plain]
    added = np.array([*itertools.combinations(plain, 3), *pairs, [4, 5, 30]])
    products -= products[:, fixed] @ np.linalg.solve(products[fixed][:, fixed], products[fixed])
    z = products[added, -1]
    slopes = np.linalg.solve(products[added[:, :, None], added[:, None, :]], z[..., None])[..., 0]
    expected = np.sort(products[-1, -1] - (z * slopes).sum(axis=1))[:5]
    assert_allclose([s.loss for s in subsets[-5:]], expected, 1e-9)


def test_twins_tie_and_never_come_together(unaided):
    x, y = autoregressive(9, 2000, 600, 0.5, slopes=8)
    plain = run(x, y, max_size=8, n_best=4)
    best = plain[-4].terms
    twinned = np.column_stack([x, x[:, best[0]], -2 * x[:, best[1]]])
    subsets = unaided(twinned, y, max_size=8, n_best=5)
    assert_allclose([s.loss for s in subsets[-5:]], [*[plain[-4].loss] * 4, plain[-3].loss], 1e-9)
    pairs = itertools.product((best[0], 600), (best[1], 601))
    assert {s.terms for s in subsets[-5:-1]} == {tuple(sorted(two + best[2:])) for two in pairs}


def test_ties_among_orthogonal_columns_go_to_the_earlier():
    signs = np.ones((1, 1))
    for _ in range(8):
        signs = np.kron(signs, [[1, 1], [1, -1]])
    x = signs[:, 1:201]
    subsets = run(x, x[:, :12].sum(axis=1) + signs[:, -1], max_size=6)
    assert [subset.terms for subset in subsets] == [tuple(range(size)) for size in range(7)]


@pytest.mark.parametrize("criterion", ["bic", "ebic"])
def test_a_criterion_picks_from_the_best_of_each_size(criterion):
    x, y = autoregressive(6, 2000, 170, 0.3)
    every = hm.best_subsets(x, y, max_size=10, n_best=3)
    found = hm.best_subsets(x, y, criterion=criterion, n_best=3)
    assert found.proven
    for rank in (1, 2, 3):
        assert found.best(rank=rank).terms == every.best(criterion, rank=rank).terms


@pytest.mark.parametrize("share", [None, 0.3])
def test_threads_and_pieces_give_one_answer(monkeypatch, share):
    monkeypatch.setattr(pieces, "SHORTEST_SLICE", 1e-5)
    monkeypatch.setattr(pieces, "LONGEST_SLICE", 1e-5)
    x, y = autoregressive(7, 500, 200, 0.7, slopes=8)
    options = {"max_size": 7, "n_best": 2, "ridge": share and penalties(x, share)}
    alone = run(x, y, threads=1, **options)
    assert run(x, y, threads=3, **options) == alone
    assert run(x, y, threads=1, client=Threads(), **options) == alone


@pytest.mark.parametrize("seconds", [0, 0.003, 0.03])
@pytest.mark.parametrize("share", [None, 0.1])
def test_bounds_hold_when_time_runs_out(share, seconds):
    x, y = autoregressive(8, 600, 200, 0.7, slopes=9)
    options = {"max_size": 9, "ridge": share and penalties(x, share)}
    least = run(x, y, **options)
    for subset in run(x, y, time_limit=seconds, **options):
        assert subset.bound <= least[subset.size].loss * (1 + 1e-9)
        assert not subset.proven or subset.loss == pytest.approx(least[subset.size].loss, rel=1e-9)
