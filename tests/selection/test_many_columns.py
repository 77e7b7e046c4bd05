"""Searches that are large enough for the relaxation at the top of the column tree.

The columns fall into blocks that are orthogonal to each other, so that what they explain adds up,
and brute force within each block gives the best models of the whole.
"""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm

pytestmark = pytest.mark.kernel

ROWS, BLOCKS, WIDTH = 400, 9, 8


def blocks(seed, *, share, rest=0.1, twin_gap=None, tied=False):
    """Each block's columns and response, in a basis of its own. Two blocks are the harder."""
    random = np.random.default_rng(seed)
    made = []
    for place in range(BLOCKS):
        x = np.eye(WIDTH) + (share if place < 2 else rest) * random.standard_normal((WIDTH, WIDTH))
        if twin_gap and place < 2:
            x[:, 1] = x[:, 0] + twin_gap * x[:, 1]
        made.append((x, x @ random.uniform(1, 3, WIDTH) / 2 + random.standard_normal(WIDTH)))
    return [made[0], *made[:-1]] if tied else made


def data(made):
    """Their residuals have a sum of squares of 100."""
    random = np.random.default_rng(0)
    basis = np.linalg.qr(np.c_[np.ones(ROWS), random.standard_normal((ROWS, BLOCKS * WIDTH + 1))]).Q
    spans = np.split(basis[:, 1:-1], BLOCKS, axis=1)
    x = np.hstack([span @ block for span, (block, _) in zip(spans, made, strict=True)])
    return x, basis[:, 1:] @ np.concatenate([*(y for _, y in made), [10]])


def least_rss(made, n_best, include=()):
    """By size, in ascending order. `include` is among the columns of the first block."""
    best = {0: [100.0]}
    for x, y in made:
        sums = {}
        for kept in map(np.array, itertools.product([False, True], repeat=WIDTH)):
            if kept[list(include)].all():
                q = np.linalg.qr(x[:, kept]).Q
                rss = np.sum((y - q @ (q.T @ y)) ** 2)
                for size, values in best.items():
                    sums.setdefault(size + kept.sum(), []).extend(rss + value for value in values)
        best, include = {size: sorted(sums[size])[:n_best] for size in sorted(sums)}, ()
    return best


CASES = {
    "mild": {"share": 0.1},
    "correlated": {"share": 0.22},
    "near twins": {"share": 0.1, "twin_gap": 1e-4},
    "twins past inverting": {"share": 0.1, "twin_gap": 1e-7},
    "ties": {"share": 0.1, "tied": True},
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("n_best", [1, 4])
def test_every_size_equals_brute_force(case, n_best):
    made = blocks(n_best, **CASES[case])
    table = hm.best_subsets(*data(made), n_best=n_best, time_limit=None).table()
    assert table.proven.all()
    assert_allclose(table.rss, np.concatenate([*least_rss(made, n_best).values()]), rtol=1e-8)


@pytest.mark.parametrize("include", [(), (2, 5)])
def test_bic_equals_brute_force(include):
    made = blocks(2, share=0.3, rest=0.2)
    ranked = sorted(
        (ROWS * np.log(rss) + size * np.log(ROWS), rss)
        for size, values in least_rss(made, 30, include).items()
        for rss in values
    )
    names = [f"x{j}" for j in include]
    found = hm.best_subsets(*data(made), criterion="bic", n_best=30, include=names, time_limit=None)
    assert found.proven
    assert_allclose([s.loss for s in found.subsets], [rss for _, rss in ranked[:30]], rtol=1e-10)


def test_the_answer_is_the_same_on_any_number_of_threads():
    x, y = data(blocks(3, share=0.1, tied=True))
    one, many = (hm.best_subsets(x, y, n_best=2, threads=n, time_limit=None) for n in (1, 4))
    assert one.table().equals(many.table())
