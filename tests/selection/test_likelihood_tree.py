"""The native search for logit and Poisson, against fitting every model."""

import _thread
import itertools
import threading
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy.special import expit, xlogy

from hatmatrix._native import subsets


@dataclass
class Case:
    x: np.ndarray
    y: np.ndarray
    family: str
    widths: list
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None
    intercept: bool = True
    needs: list = field(default_factory=list)
    include: list = field(default_factory=list)
    count_terms: bool = False
    max_terms: int = 10**6

    def search(
        self,
        n_best=1,
        price=None,
        seconds=np.inf,
        threads=1,
        piece=None,
        slice=np.inf,
        most=None,
        progress=None,
    ):
        x = self.x if self.weights is None else self.x[self.weights > 0]
        data = np.column_stack([x - self.intercept * x.mean(axis=0), np.ones(len(x))])
        rounding = 1e-13 * np.append(np.linalg.norm(x, axis=0), 1)
        most = most or (len(self.widths) if self.count_terms else x.shape[1])
        return subsets.search_likelihood(
            *(self.x, self.y, self.weights, self.offset, self.family, self.intercept),
            *(np.linalg.qr(data, mode="r"), rounding, self.widths, self.needs, self.include),
            *(self.count_terms, self.max_terms, n_best, most),
            [] if price is None else list(price * np.arange(most + 1)),
            *(seconds, threads, progress, piece, slice),
        )

    def span(self, terms):
        """An orthonormal basis of the model, in the rows that have weight."""
        owner = np.repeat(np.arange(len(self.widths)), self.widths)
        x = np.column_stack(
            [np.ones((len(self.y), int(self.intercept))), self.x[:, np.isin(owner, terms)]]
        )
        x = x if self.weights is None else x[self.weights > 0]
        u, values, _ = np.linalg.svd(x / (np.linalg.norm(x, axis=0) + 1e-300), full_matrices=False)
        return u[:, values > 1e-11]

    def deviance(self, basis):
        """By damped Newton steps, which under separation approach the limit."""
        w = np.ones(len(self.y)) if self.weights is None else self.weights
        eta = np.zeros(len(w)) if self.offset is None else self.offset
        y, eta, w = self.y[w > 0], eta[w > 0], w[w > 0]

        def at(eta):
            if self.family == "poisson":
                mean = np.exp(np.minimum(eta, 200))
                return 2 * w @ (xlogy(y, y) - y * eta - y + mean), y - mean, mean
            up, down = expit(eta), expit(-eta)
            loss = y * np.logaddexp(0, -eta) + (1 - y) * np.logaddexp(0, eta)
            least = xlogy(y, y) + xlogy(1 - y, 1 - y)
            return 2 * w @ (loss + least), y * down - (1 - y) * up, up * down

        deviance, score, information = at(eta)
        for _ in range(300 if basis.size else 0):
            root = np.sqrt(w * np.maximum(information, 1e-18))
            move = basis @ np.linalg.lstsq(root[:, None] * basis, w * score / root, rcond=1e-14)[0]
            for _ in range(80):
                if (trial := at(eta + move))[0] <= deviance:
                    break
                move /= 2
            else:
                break
            fall, eta = deviance - trial[0], eta + move
            deviance, score, information = trial
            if fall < 1e-12:
                break
        return deviance

    def every_model(self):
        """The size and deviance of each allowed model, by its terms."""
        count, needs = len(self.widths), self.needs or [[]] * len(self.widths)
        models, ranks = {}, {}
        for held in range(min(count, self.max_terms) + 1):
            for terms in itertools.combinations(range(count), held):
                needed = {*self.include, *(margin for t in terms for margin in needs[t])}
                if not needed <= set(terms):
                    continue
                basis = self.span(terms)
                rank = ranks[terms] = basis.shape[1] - self.intercept
                others = (tuple(u for u in terms if u != t) for t in set(terms) - needed)
                if all(ranks[fewer] < rank for fewer in others):
                    models[terms] = (held if self.count_terms else rank, self.deviance(basis))
        return models


KINDS = [
    "plain",
    "collinear",
    "rare",
    "heavy tails",
    "dependent",
    "nearly dependent",
    "factors",
    "hierarchy",
    "grouped",
    "repeated rows",
    "empty cell",
    "separated",
    "wide",
    "no intercept",
]


def make(kind, family, seed, terms=7, rows=120):
    random = np.random.default_rng([seed, KINDS.index(kind)])
    widths = [1] * terms
    if kind in ("factors", "hierarchy"):
        widths = random.integers(1, 4, terms).tolist()
    rows = {"separated": 22, "wide": 6}.get(kind, rows)
    x = random.normal(size=(rows, sum(widths)))
    x += random.normal(size=(rows, 1)) * (5 if kind == "collinear" else 0.7)
    if kind == "heavy tails":
        x = random.standard_t(1.2, x.shape)
    if kind in ("factors", "repeated rows"):
        x = (x > 0.8).astype(float)
    if kind in ("dependent", "hierarchy"):
        x[:, 4], x[:, 5] = x[:, 0] - x[:, 2], 3 * x[:, 1]
    if kind == "nearly dependent":
        x[:, 4] = x[:, 0] + 1e-6 * x[:, 4]
    slopes = random.normal(size=x.shape[1]) * (random.random(x.shape[1]) < 0.6)
    eta = np.clip(x @ slopes * (2 if kind == "separated" else 0.5), -6, 4) - 3 * (kind == "rare")
    case = Case(x, np.empty(0), family, widths, intercept=kind != "no intercept")
    trials = np.ones(rows, int)
    if kind == "grouped":
        trials = random.integers(1, 30, rows)
        case.weights = trials * random.choice([0, 0.5, 1, 3], rows)
        case.offset = random.normal(size=rows)
        eta += case.offset
    drawn = (
        random.poisson(np.exp(eta))
        if family == "poisson"
        else random.binomial(trials, expit(eta)) / trials
    )
    case.y = drawn.astype(float)
    if kind == "empty cell":
        for column in (1, 3):
            x[:, column] = (case.y == 0) & (random.random(rows) < 0.15)
    if kind == "hierarchy":
        case.needs = [[], [], [], [0, 1], [1, 2], [3]] + [[]] * (terms - 6)
        case.count_terms = seed % 2 == 1
    if kind == "factors":
        case.include, case.max_terms = [2], terms - 2
    return case


def check(case, n_best, prices=(None, 2, 5), threads=1):
    truth = case.every_model()
    for price in prices:
        found, complete, _ = case.search(n_best, price, threads=threads)
        assert complete
        for terms, size, deviance, proven, bound, _ in found:
            assert (size, deviance) == pytest.approx(truth[terms], rel=1e-7, abs=1e-6)
            assert proven
            assert bound == deviance
        if price is None:
            ranked = itertools.groupby(sorted(truth.values()), key=lambda model: model[0])
            best = [model[1] for _, models in ranked for model in list(models)[:n_best]]
        else:
            best = sorted(deviance + price * size for size, deviance in truth.values())[:n_best]
        scores = [model[2] + (price or 0) * model[1] for model in found]
        assert scores == pytest.approx(best, rel=1e-7, abs=1e-6)


@pytest.mark.parametrize("family", ["logit", "poisson"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_best_models_are_those_of_fitting_every_one(kind, family):
    check(make(kind, family, seed=int(family == "logit")), n_best=3)


def check_against_a_full_list(case):
    """A board with room for every model cuts no branch, so it tests the bounds on larger cases."""
    everything = case.search(n_best=10**6)[0]
    for price, threads in [(None, 1), (2, 3), (6, 1)]:
        found, complete, _ = case.search(price=price, threads=threads)
        assert complete
        if price is None:
            by_size = itertools.groupby(everything, key=lambda model: model[1])
            best = [next(models)[2] for _, models in by_size]
        else:
            best = [min(model[2] + price * model[1] for model in everything)]
        scores = [model[2] + (price or 0) * model[1] for model in found]
        assert scores == pytest.approx(best, rel=1e-9, abs=1e-8)


@pytest.mark.parametrize("kind", KINDS)
def test_the_bounds_lose_no_model_of_twelve_terms(kind):
    family = ["logit", "poisson"][KINDS.index(kind) % 2]
    check_against_a_full_list(make(kind, family, seed=2, terms=12))


@pytest.mark.parametrize("family", ["logit", "poisson"])
def test_the_models_with_an_empty_cell_are_marked(family):
    found = make("empty cell", family, seed=3).search(n_best=128)[0]
    assert len(found) == 128
    assert [model[5] for model in found] == [bool({1, 3} & {*model[0]}) for model in found]


def test_complete_separation_has_no_deviance_and_the_fewest_terms_win():
    case = make("plain", "logit", seed=4)
    case.y = (case.x[:, 2] + case.x[:, 5] > 0).astype(float)
    assert case.search(price=2)[0] == [((2, 5), 2, 0, True, 0, True)]


def test_threads_and_pieces_give_the_answer_of_one_thread():
    case = make("collinear", "logit", seed=5, terms=24, rows=300)
    expected = case.search(n_best=2)[0]
    assert case.search(n_best=2, threads=4)[0] == expected
    piece = case.search(n_best=2, slice=0)[2]
    assert piece[2]
    while piece[2]:
        piece = case.search(n_best=2, piece=piece, slice=0)[2]
    assert case.search(n_best=2, piece=piece)[:2] == (expected, True)


@pytest.mark.parametrize("price", [None, 4])
def test_a_bound_under_a_time_limit_is_below_the_optimum(price):
    case = make("collinear", "logit", seed=6, terms=28, rows=300)
    best = {model[1]: model[2] + (price or 0) * model[1] for model in case.search(price=price)[0]}
    for seconds in (0, 0.002, 0.01, 0.03):
        for _, size, deviance, proven, bound, _ in case.search(price=price, seconds=seconds)[0]:
            optimum = best[size] if price is None else min(best.values()) - price * size
            assert bound <= optimum + 1e-8 <= deviance + 2e-8
            assert not proven or deviance == pytest.approx(optimum)


@pytest.mark.parametrize(("kind", "seed"), [("repeated rows", 2), ("rare", 2), ("separated", 5)])
def test_fits_on_very_few_rows_settle_at_their_limit(kind, seed):
    check(make(kind, "logit", seed, rows=15), n_best=1)
    check_against_a_full_list(make(kind, "logit", seed, terms=10, rows=20))


def test_a_fit_that_cannot_converge_is_an_error():
    case = make("plain", "poisson", seed=7)
    case.offset, case.intercept = np.linspace(0, 40_000, len(case.y)), False
    with pytest.raises(ValueError, match="did not converge"):
        case.search()


def test_the_best_one_of_many_terms():
    case = make("plain", "logit", seed=8, terms=70)
    best = min(case.deviance(case.span([t])) for t in range(70))
    assert case.search(most=1)[0][1][2:4] == (pytest.approx(best), True)


def endless():
    return make("collinear", "logit", seed=9, terms=120, rows=1000)


@pytest.mark.parametrize("threads", [1, 2])
def test_progress_is_reported_and_its_exception_stops_the_search(threads):
    reports = []

    def progress(seconds, settled, sizes):
        reports.append((seconds, settled, sizes))
        if len(reports) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        endless().search(threads=threads, progress=progress)
    assert len(reports) == 3
    assert reports == sorted(reports)
    assert all(0 < settled < sizes == 121 for _, settled, sizes in reports)


def test_an_interrupt_stops_a_search_that_would_never_end():
    case = endless()
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        case.search(threads=2)


@pytest.mark.parametrize("family", ["logit", "poisson"])
@pytest.mark.parametrize(
    "kind", ["plain", "heavy tails", "nearly dependent", "grouped", "empty cell", "no intercept"]
)
def test_the_bounds_on_a_last_term_lose_none_of_the_best_pairs(kind, family):
    case = make(kind, family, seed=10, terms=70, rows=200)
    case.needs = [[]] * 69 + [[0]]
    everything = case.search(n_best=10**6, most=2)[0]
    by_size = itertools.groupby(everything, key=lambda model: model[1])
    best = [model[2] for _, models in by_size for model in list(models)[:40]]
    assert [model[2] for model in case.search(n_best=40, most=2)[0]] == pytest.approx(best)
    assert len(everything) == 1 + 69 + 69 * 68 // 2 + 1
