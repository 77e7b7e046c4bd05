"""The search by passes, forced on small data and held against the fit of every model."""

from collections import Counter
from functools import cache
from itertools import combinations, count

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import hatmatrix as hm
from hatmatrix._native import shared_passes
from hatmatrix.design import Design
from hatmatrix.models.families import LOGIT, POISSON
from hatmatrix.selection import passes
from hatmatrix.selection.passes import branches, branches_before_tree
from hatmatrix.selection.search import Search

pytestmark = pytest.mark.filterwarnings("ignore:.*(eparation|dispersion|aliased|depend)")
TERMS = ("a", "b", "c", "d", "g", "a:g")
KINDS = ("plain", "strong", "rare", "heavy", "dependent", "empty level", "separated")


@pytest.fixture(autouse=True)
def only_passes(monkeypatch):
    monkeypatch.setattr(passes, "FEWEST_ROWS", 0)
    monkeypatch.setattr(passes, "branches_before_tree", lambda design, rows: np.inf)


@pytest.fixture
def calls(monkeypatch):
    """Counts the passes, the splits and the calls of the native tree."""
    counts = Counter()

    def counted(owner, name):
        method = getattr(owner, name)

        def counting(*arguments, **options):
            counts[name] += 1
            return method(*arguments, **options)

        monkeypatch.setattr(owner, name, counting)

    counted(Design, "reduce")
    counted(branches.PassSearch, "_split")
    counted(Search, "_among_rows")
    return counts


@cache
def made(kind, model, n=400):
    random = np.random.default_rng(KINDS.index(kind))
    x = random.standard_t(1.5 if kind == "heavy" else 50, (n, 4)) + random.normal(size=(n, 1))
    data = pd.DataFrame(x, columns=[*"abcd"]).assign(g=random.choice([*"pqr"], n))
    data["w"], data["o"] = random.integers(1, 5, n), random.normal(size=n) / 3
    eta = (0.3 * data.a - 0.2 * data.c + 0.3 * (data.g == "q")) * (5 if kind == "strong" else 1)
    eta = np.clip(eta, -5, 4) - (3.5 if kind == "rare" else 0)
    events = random.random(n) < special.expit(eta)
    data["y"] = events.astype(int) if model == "logit" else random.poisson(np.exp(eta))
    data["hits"] = random.binomial(data.w, special.expit(eta))
    if kind == "dependent":
        data["d"] = data.a - 2 * data.c
    if kind == "empty level":
        data["g"] = np.where(data.index < 12, "p", np.where(data.g == "p", "r", data.g))
        data.loc[:11, "y"] = 0
    if kind == "separated":
        data["y"] = (data.b + data.c > 0).astype(int)
    return data


def formula_of(terms, response="y"):
    return f"{response} ~ {' + '.join(terms) or 1}"


@cache
def every_fit(kind, model, response="y", **options):
    """Of the models that keep to the hierarchy, and have no term to spare."""
    fits = {
        terms: getattr(hm, model)(formula_of(terms, response), made(kind, model), **options)
        for size in range(len(TERMS) + 1)
        for terms in combinations(TERMS, size)
        if "a:g" not in terms or {"a", "g"} <= set(terms)
    }

    def is_spare(term, terms):
        rest = tuple(other for other in terms if other != term)
        return rest in fits and fits[rest].rank == fits[terms].rank

    return {t: fit for t, fit in fits.items() if not any(is_spare(term, t) for term in t)}


def search(kind, model, response="y", **options):
    return hm.best_subsets(formula_of(TERMS, response), made(kind, model), model=model, **options)


def best_of_each_size(fits, places, size_of=lambda terms, fit: fit.rank - 1):
    ranked = sorted((size_of(terms, fit), fit.deviance) for terms, fit in fits.items())
    sizes = sorted({size for size, _ in ranked})
    return [d for size in sizes for d in [d for own, d in ranked if own == size][:places]]


@pytest.mark.parametrize("model", ["logit", "poisson"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spare_places", [(3, 48), (1,)], ids=["long lists", "splits"])
def test_it_finds_what_fitting_every_model_does(kind, model, spare_places, monkeypatch):
    monkeypatch.setattr(branches, "SPARE_PLACES", spare_places)
    fits = every_fit(kind, model)
    by_size, by_bic = search(kind, model, n_best=2), search(kind, model, criterion="bic", n_best=3)
    assert by_size.proven
    assert by_bic.proven
    assert_allclose(by_size.table().deviance, best_of_each_size(fits, 2), 1e-9, 1e-7)
    assert_allclose(by_bic.table().bic, sorted(fit.bic for fit in fits.values())[:3], 1e-9)
    for row in by_size.table().itertuples():
        assert row.separated == (fits[row.terms].separated_rows > 0)


def test_short_lists_do_make_it_split(monkeypatch, calls):
    monkeypatch.setattr(branches, "SPARE_PLACES", (1,))
    search("strong", "logit")
    assert calls["_split"] > 0


@pytest.mark.parametrize(
    ("model", "response", "options"),
    [
        ("logit", "hits", {"trials": "w"}),
        ("logit", "y", {"weights": "w", "offset": "o"}),
        ("poisson", "y", {"weights": "w", "offset": "o"}),
    ],
)
def test_weights_offsets_and_trials(model, response, options, monkeypatch):
    monkeypatch.setattr(branches, "SPARE_PLACES", (1,))
    fits = every_fit("strong", model, response, **options)
    found = search("strong", model, response, **options)
    assert_allclose(found.table().deviance, best_of_each_size(fits, 1), 1e-9)


def test_included_terms_and_sizes_in_terms():
    found = search("dependent", "logit", include="b", count="terms", max_size=3, n_best=2)
    fits = {t: fit for t, fit in every_fit("dependent", "logit").items() if "b" in t and len(t) < 4}
    expected = best_of_each_size(fits, 2, lambda terms, fit: len(terms))
    assert_allclose(found.table().deviance, expected, 1e-9)


@pytest.mark.filterwarnings("ignore::hatmatrix.HatmatrixWarning")
@pytest.mark.parametrize("criterion", [None, "bic"])
def test_bounds_hold_wherever_time_runs_out(criterion, monkeypatch):
    fits, unproven = every_fit("strong", "logit"), 0
    monkeypatch.setattr(branches, "SPARE_PLACES", (1,))
    monkeypatch.setattr(passes, "monotonic", lambda: 0)
    for ticks in (0, 10, 14, 18, 22, 30, 45):
        monkeypatch.setattr(branches, "monotonic", count().__next__)
        table = search("strong", "logit", criterion=criterion, time_limit=ticks).table()
        for size, row in zip(table.reset_index()["size"], table.itertuples(), strict=True):
            rivals = [fit for fit in fits.values() if criterion or fit.rank - 1 == size]
            gap = row.bic - min(fit.bic for fit in rivals)
            assert row.deviance == pytest.approx(fits[row.terms].deviance, rel=1e-9)
            assert gap <= row.deviance - row.deviance_bound + 1e-6
            unproven += not row.proven
    assert unproven


@pytest.mark.parametrize(("most_loaded", "by_tree"), [(0, False), (10_000, True)])
def test_a_hard_search_loads_a_file_only_below_the_limit(
    most_loaded, by_tree, tmp_path, monkeypatch, calls
):
    monkeypatch.setattr(passes, "branches_before_tree", branches_before_tree)
    monkeypatch.setattr(passes, "MOST_LOADED", most_loaded)
    monkeypatch.setattr(branches, "SPARE_PLACES", (1,))
    made("strong", "logit").to_csv(path := tmp_path / "rows.csv", index=False)
    found = hm.best_subsets(formula_of(TERMS), path, model="logit")
    assert_allclose(found.table().deviance, best_of_each_size(every_fit("strong", "logit"), 1))
    assert calls["_among_rows"] == by_tree


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ 0 + a"])
def test_models_with_no_terms(formula):
    data = made("plain", "poisson")
    found = hm.best_subsets(formula, data, model="poisson")
    assert found.table().deviance.iloc[0] == pytest.approx(hm.poisson(formula, data).null_deviance)


def many_rows(n=60_000, p=20):
    random = np.random.default_rng(5)
    data = pd.DataFrame(random.normal(size=(n, p)) + random.normal(size=(n, 1))).add_prefix("x")
    eta = data.to_numpy()[:, ::2] @ random.normal(0, 0.1, p // 2)
    return data.assign(y=(random.random(n) < special.expit(eta)).astype(int))


@pytest.mark.parametrize("kept_in", ["parquet", "csv", "dask"])
def test_a_few_passes_give_the_answer_of_rows_in_memory(kept_in, tmp_path, monkeypatch, calls):
    data, source = many_rows(), tmp_path / f"rows.{kept_in}"
    expected = hm.best_subsets("y ~ .", data, model="logit", criterion="bic").table()
    if kept_in == "dask":
        source = pytest.importorskip("dask.dataframe").from_pandas(data, npartitions=3)
    else:
        pa = pytest.importorskip("pyarrow")
        writer = pytest.importorskip(f"pyarrow.{kept_in}")
        (writer.write_csv if kept_in == "csv" else writer.write_table)(pa.table(data), source)
    monkeypatch.setattr("hatmatrix.design.blocks.BLOCK_VALUES", 200_000)
    monkeypatch.delattr(Design, "block")
    calls.clear()
    found = hm.best_subsets("y ~ .", source, model="logit", criterion="bic")
    assert found.proven
    assert calls["reduce"] <= 11
    assert found.table().terms.tolist() == expected.terms.tolist()
    assert_allclose(found.table().deviance, expected.deviance, 1e-11)


def test_threads_change_no_digit():
    data = many_rows(40_000, 8)
    one, three = (hm.best_subsets("y ~ .", data, model="logit", threads=t) for t in (1, 3))
    assert one.table().equals(three.table())


@pytest.mark.kernel
@pytest.mark.parametrize("family", [LOGIT, POISSON], ids=lambda family: family.name)
@pytest.mark.parametrize("n", [3, 1001])
def test_the_kernels_against_plain_sums(family, n):
    random = np.random.default_rng(n)
    x, y = random.normal(size=(n, 6)), 1.0 * random.integers(0, 2, n)
    weights, offset, coef = random.random(n) + 0.5, random.normal(size=n), random.normal(size=7) / 2
    rows = (family.key, n, True, (x,), (y,), offset, weights, np.zeros(8))
    x = np.column_stack([np.ones(n), x])

    def loss_at(b):
        return weights @ family.deviance(y, x @ b + offset) / 2

    models = [[], [0, 2, 3, 5, 6], [4], list(range(7))]
    each = shared_passes.evaluate_each(rows, models, [coef[own].tolist() for own in models], 2)
    for own, (loss, _, gradient, stack) in zip(models, each, strict=True):
        b = np.where(np.isin(range(7), own), coef, 0)
        mean = family.mean(x @ b + offset)
        information = x[:, own].T * weights * family.variance(mean) @ x[:, own]
        assert loss == pytest.approx(loss_at(b), rel=1e-12)
        assert_allclose(gradient, weights * (y - mean) @ x[:, own], 1e-10)
        assert_allclose(stack[:, :-1].T @ stack[:, :-1], information, 1e-9, 1e-12)

    # On the ellipsoid the quadratic lies below the loss, and on a small one it is close below.
    for scale, share in ((1e-3, 0.99), (0.1, 0.5), (3, 0)):
        axes = scale * np.triu(random.normal(size=(7, 7)))
        loss, _, gradient, r = shared_passes.minorant(rows, coef, axes, 0, 2)
        for direction in random.normal(size=(20, 7)):
            step = axes @ direction / np.linalg.norm(direction)
            rise = loss_at(coef + step) - loss + gradient @ step
            assert share * rise < np.square(r[:, :-1] @ step).sum() / 2 <= rise
