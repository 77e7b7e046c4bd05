"""The search over terms of several columns, against a fit of every model."""

import itertools
import math
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix._native import subsets as native
from hatmatrix.algebra.triangle import Triangle, r_factor
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.criteria import Measures
from hatmatrix.selection.search import Search

pytestmark = pytest.mark.kernel

KINDS = [
    "plain",
    "factors",
    "margins",
    "dependent",
    "nearly dependent",
    "few rows",
    "broad",
    "handful",
    "spare columns",
]


def measures_of(x, y, structure):
    r = r_factor(np.column_stack([np.ones(len(y)), x, y]))
    return Measures(Triangle(r, np.zeros(r.shape[1]), True, 1, len(y)), structure)


def draw(kind, seed, count=10):
    """X, y and the structure of a problem."""
    random = np.random.default_rng([seed, KINDS.index(kind)])
    widths = random.choice([1, 1, 2, 3, 5], count)
    if kind == "plain":
        widths[:] = 1
    if kind == "broad":
        widths = random.choice([1, 4, 15, 36], count - 2)
    if kind == "handful":
        widths = random.permutation([1, 1, 9, 90, 110])
    p, starts = widths.sum(), np.cumsum(widths) - widths
    n = p // 2 if kind == "few rows" else 2 * p + 10
    x = random.standard_normal((n, p))
    x += seed * random.standard_normal((n, 3)) @ random.standard_normal((3, p))
    needs = [[] for _ in widths]
    if kind in ("margins", "dependent", "broad", "spare columns"):
        needs[-3:] = [[0, 1], [1, 2], [len(widths) - 3, 2]]
    if kind in ("dependent", "nearly dependent", "broad"):
        gap = 1e-6 * (kind == "nearly dependent")
        copies = [(starts[4], [0]), (starts[1], [0]), (p - 1, [starts[2], starts[5]])]
        copies += [(starts[-2], [starts[2] - 1]), (starts[4] - 1, [])]
        for column, sources in copies:
            if sources or not gap:
                x[:, column] = x[:, sources].sum(axis=1) + gap * random.standard_normal(n)
    if kind == "spare columns":  # as where levels have no rows
        for start, width in zip(starts[::2], widths[::2], strict=True):
            x[:, start] = 1 - x[:, start + 1 : start + width].sum(axis=1)
        x[:, starts[1::4]] = 0
    slopes = random.standard_normal(p) * np.repeat(random.random(len(widths)) ** 3, widths)
    structure = Structure(widths.tolist(), needs if any(needs) else (), [2] * (seed == 1))
    return x, x @ slopes + random.standard_normal(n), structure


@cache
def every_model(kind, seed):
    """The problem's measures, and the terms, rank and RSS of each model that is allowed."""
    x, y, structure = draw(kind, seed)
    measures, count = measures_of(x, y, structure), len(structure.widths)
    x, y = x - x.mean(axis=0), y - y.mean()
    fits = {}
    for chosen in itertools.product([False, True], repeat=count):
        terms = list(itertools.compress(range(count), chosen))
        if structure.completed([*terms, *structure.include]) == terms:
            span, values, _ = np.linalg.svd(x[:, structure.columns_of(terms)], full_matrices=False)
            span = span[:, values > 1e-10]
            fits[frozenset(terms)] = span.shape[1], np.square(y - span @ (y @ span)).sum()
    return measures, [
        (terms, rank, rss)
        for terms, (rank, rss) in fits.items()
        if all(fits.get(terms - {term}, [-1])[0] < rank for term in terms)
    ]


@pytest.mark.parametrize("count", ["columns", "terms"])
@pytest.mark.parametrize(("n_best", "most"), [(1, None), (4, None), (2, 4)])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_every_size_equals_brute_force(kind, seed, n_best, most, count):
    measures, models = every_model(kind, seed)
    by_size = {}
    for terms, rank, rss in models:
        by_size.setdefault(len(terms) if count == "terms" else rank, []).append(rss)
    sizes = [size for size in sorted(by_size) if most is None or size <= most]
    expected = [(size, rss) for size in sizes for rss in sorted(by_size[size])[:n_best]]
    found, complete = Search(measures.structure, n_best, most, count=count).run(measures)
    assert complete
    assert_allclose([(model.size, model.loss) for model in found], expected, 1e-7, 1e-12)
    assert {frozenset(model.terms) for model in found} <= {terms for terms, _, _ in models}


@pytest.mark.parametrize("most", [1, 3, 5, None])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "few rows"])
def test_a_criterion_charges_for_columns_under_a_cap_on_terms(kind, seed, most):
    measures, models = every_model(kind, seed)

    def score(rank, rss):
        return measures.triangle.n * np.log(rss) + 1.5 * rank

    allowed = [score(*fit) for terms, *fit in models if most is None or len(terms) <= most]
    found, complete = Search(measures.structure, 3, most, 1.5, count="terms").run(measures)
    assert complete
    assert_allclose([score(model.size, model.loss) for model in found], sorted(allowed)[:3], 1e-7)


@pytest.mark.parametrize("count", ["columns", "terms"])
@pytest.mark.parametrize("kind", ["factors", "dependent"])
def test_the_answer_is_the_same_on_any_number_of_threads(kind, count):
    x, y, structure = draw(kind, 2, count=26)
    measures = measures_of(x, y, structure)
    one, three = (Search(structure, 2, threads=t, count=count).run(measures) for t in (1, 3))
    assert one == three


def least_aic_before_the_tree(measures):
    """Among the models that the local search finds, which a first slice of a search hands back."""
    triangle, structure = measures.triangle, measures.structure
    most = sum(structure.widths)
    penalties = 2 * np.arange(most + 1) / triangle.n
    problem = triangle.centred, triangle.rounding[1:], structure.widths, structure.needs, ()
    counting = [], False, len(structure.widths)
    request = 1, most, penalties.tolist(), True, math.inf, 1, None, None, 0
    *_, (sealed, _, _) = native.search(*problem, *counting, *request)
    return min(triangle.n * math.log(rss * measures.total) + 2 * size for _, size, rss in sealed)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("seed", range(4))
def test_the_local_search_is_no_worse_than_stepwise(seed):
    random, n = np.random.default_rng(seed), 500
    data = pd.DataFrame(random.standard_normal((n, 3)), columns=list("xzy"))
    for name, levels in {"f": 3, "g": 5, "h": 8, "k": 4}.items():
        # Rare levels leave cells empty, and so columns dependent.
        data[name] = np.minimum(random.geometric(0.5, n), levels)
    # Effects without main effects, which forward selection does not reach.
    for first, second in ("fg", "hk", "gh"):
        effects = random.standard_normal((9, 9))[data[first], data[second]]
        for margin in (first, second) * 3:
            effects -= pd.Series(effects).groupby(data[margin]).transform("mean").to_numpy()
        data["y"] += 0.7 * effects
    formula = "y ~ (x + z + C(f) + C(g) + C(h) + C(k))**2"
    found = least_aic_before_the_tree(hm.best_subsets(formula, data, time_limit=0).measures)
    for direction in ("forward", "backward"):
        fit = hm.stepwise(formula, data, criterion=2.0, direction=direction).fit
        assert found <= n * math.log(fit.rss) + 2 * (fit.rank - 1) + 1e-6
