"""The numerical core of mixed models, against dense matrices and finite differences."""

import pickle
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, stats

import hatmatrix as hm
from hatmatrix.algebra.block import Block
from hatmatrix.errors import DataError
from hatmatrix.models.mixed import newton, ordering, reduction
from hatmatrix.models.mixed.deviance import Deviance, Spread
from hatmatrix.models.mixed.optimum import optimise
from hatmatrix.models.mixed.profile import profile_intervals
from hatmatrix.models.mixed.reduction import RandomTerm, reduce_rows
from tests.support.reference import outside

pytestmark = pytest.mark.kernel


@dataclass
class Case:
    """Terms are (grouping, intercept, slopes). The first `fixed` columns of x are X."""

    x: np.ndarray
    y: np.ndarray
    groups: dict
    written: list
    fixed: int = 2
    intercept: bool = True
    weights: np.ndarray | None = None
    offset: np.ndarray | None = None

    def __post_init__(self):
        self.groups = {g: np.unique(v, return_inverse=True)[1] for g, v in self.groups.items()}
        self.terms = [
            RandomTerm(f"term{at}", g, self.groups[g].max() + 1, ones, slopes)
            for at, (g, ones, slopes) in enumerate(self.written)
        ]

    def block(self):
        return Block((self.x,), (self.y,), self.weights, self.offset, self.groups)

    def reduced(self, rows=None, threads=1):
        options = {"fixed": self.fixed, "intercept": self.intercept, "threads": threads}
        return reduce_rows(rows or self.block(), self.terms, **options)

    def fit(self, reml=True):
        return optimise(self.reduced(), reml=reml)

    def columns(self, intercept, places):
        return np.column_stack([np.ones((len(self.y), int(intercept))), self.x[:, list(places)]])

    def dense(self, covariances, sigma, reml):
        """The textbook formulas, on the covariance matrix of all the rows."""
        n = len(self.y)
        x = self.columns(self.intercept, range(self.fixed))
        y = self.y if self.offset is None else self.y - self.offset
        z = np.hstack([self.z(term) for term in self.terms])
        pairs = zip(self.terms, covariances, strict=True)
        g = linalg.block_diag(*(np.kron(np.eye(term.levels), own) for term, own in pairs))
        v = z @ g @ z.T + sigma**2 * np.diag(
            np.ones(n) if self.weights is None else 1 / self.weights
        )
        inverse = np.linalg.inv(v)
        cov = np.linalg.inv(x.T @ inverse @ x)
        coef = cov @ x.T @ inverse @ y
        left = y - x @ coef
        deviance = np.linalg.slogdet(v)[1] + left @ inverse @ left + n * np.log(2 * np.pi)
        if reml:
            deviance -= np.linalg.slogdet(2 * np.pi * cov)[1]
        gain = g @ z.T @ inverse
        return Dense(deviance, coef, cov, gain @ left, g - gain @ z @ g, gain @ x)

    def z(self, term):
        own = self.columns(term.intercept, term.columns)
        member = np.eye(term.levels)[self.groups[term.grouping]]
        return (member[:, :, None] * own[:, None, :]).reshape(len(own), -1)


@dataclass
class Dense:
    deviance: float
    coef: np.ndarray
    cov: np.ndarray
    modes: np.ndarray
    conditional: np.ndarray
    pull: np.ndarray


ONES = (True, ())
SHAPES = {
    "one way": [("a", *ONES)],
    "slopes": [("a", True, (0,))],
    "three effects": [("a", True, (0, 2))],
    "uncorrelated": [("a", *ONES), ("a", False, (0,))],
    "slope alone": [("a", False, (2,))],
    "nested": [("school", *ONES), ("a", *ONES)],
    "crossed": [("b", *ONES), ("a", *ONES)],
    "dense tail": [("many", *ONES), ("a", True, (0,))],
    "components": [("many in half", *ONES), ("a in half", *ONES)],
    "all": [("a", True, (0,)), ("school", *ONES), ("b", True, (2,)), ("many", *ONES)],
}


def simulated(shape, seed=0, n=240, sd=1.0, **options):
    rng = np.random.default_rng(seed)
    a, many, half = rng.integers(30, size=n), rng.integers(40, size=n), np.arange(n) % 2
    groups = {"a": a, "school": a // 4, "b": rng.integers(7, size=n), "many": many}
    groups |= {"many in half": 2 * (many % 32) + half, "a in half": 2 * a + half}
    x = rng.normal(size=(n, 3)) + np.array([2, 0, -1])
    case = Case(x, x[:, 0] + rng.normal(size=n), groups, SHAPES[shape], **options)
    for term in case.terms:
        case.y += case.z(term) @ rng.normal(scale=sd, size=term.levels * term.width)
    return case


def weighted(shape, **options):
    rng = np.random.default_rng(1)
    return simulated(
        shape, weights=rng.uniform(0.2, 5, 240), offset=rng.normal(size=240), **options
    )


def user_root(best):
    root = best.solution.root.copy()
    root[:1] -= best.reduced.triangle.shift[:-1] @ root
    return root


@pytest.mark.parametrize("reml", [True, False])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_fit_is_that_of_the_dense_formulas(shape, reml):
    case = weighted(shape, intercept=reml)
    best = case.fit(reml)
    dense = case.dense(best.covariances, best.sigma, reml)
    assert_allclose(best.deviance, dense.deviance, rtol=1e-11)
    assert_allclose(best.solution.coef[:, 0], dense.coef, rtol=1e-8)
    root = best.sigma * user_root(best)
    assert_allclose(root @ root.T, dense.cov, rtol=1e-7)
    assert_allclose(np.concatenate([m.ravel() for m in best.modes]), dense.modes, atol=1e-9)
    blocks = [own for term in best.mode_covariances for own in term]
    mask = linalg.block_diag(*map(np.ones_like, blocks))
    assert_allclose(linalg.block_diag(*blocks), dense.conditional * mask, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_derivatives_match_differences_of_the_deviance(shape):
    reduced = weighted(shape).reduced()
    deviance, slots = Deviance(reduced, reml=True), len(reduced.levels)
    rng = np.random.default_rng(2)
    root = np.tril(rng.normal(size=(slots, slots)))
    point = deviance.at(Spread(np.eye(slots), np.ones(slots)).moved(root, reduced.slots))
    a, b = reduced.pairs
    gradient = 2 * point.gradient * point.spread.sds[b] * point.scale[a]
    curvature = newton.hessian(deviance, point, observed=True, central=True)
    for direction in rng.normal(size=(3, len(a))):
        up, down = (
            deviance.at(newton.moved(deviance, point, h * direction)).value for h in (1e-4, -1e-4)
        )
        assert_allclose((up - down) / 2e-4, gradient @ direction, rtol=1e-5)
        second = (up + down - 2 * point.value) / 1e-8
        assert_allclose(second, direction @ curvature @ direction, rtol=1e-3, atol=1e-2)


def test_the_gradient_at_zero_is_the_limit_from_above():
    deviance = Deviance(simulated("crossed").reduced(), reml=True)
    at_zero, near = (deviance.at(Spread(np.eye(2), np.array([1, sd]))) for sd in (0, 1e-5))
    assert_allclose(at_zero.gradient[0], (near.value - at_zero.value) / 1e-10, rtol=1e-3)
    assert_allclose(at_zero.information, near.information, rtol=1e-6)


def unpacked(case, parameters):
    """Covariances from the entries of their Cholesky factors, and sigma."""
    covariances, rest = [], parameters
    for term in case.terms:
        root, lower = np.zeros((term.width, term.width)), np.tril_indices(term.width)
        root[lower], rest = np.split(rest, [len(lower[0])])
        covariances.append(root @ root.T)
    return covariances, rest[0]


def packed(best):
    roots = [np.linalg.cholesky(own)[np.tril_indices(len(own))] for own in best.covariances]
    return np.append(np.concatenate(roots), best.sigma)


@pytest.mark.parametrize(("shape", "reml"), [("slopes", True), ("crossed", False)])
def test_satterthwaite_df_and_the_optimum_by_dense_differences(shape, reml):
    case = simulated(shape, n=120)
    best = case.fit(reml)
    at, steps = packed(best), 1e-3 * np.eye(len(packed(best)))

    def dense(change):
        return case.dense(*unpacked(case, at + change), reml)

    def differences(function):
        return np.array([function(h) - function(-h) for h in steps]) / 2e-3

    assert_allclose(differences(lambda h: dense(h).deviance), 0, atol=1e-3)
    curvature = differences(lambda h: differences(lambda k: dense(h + k).deviance))
    slopes = differences(lambda h: dense(h).cov.diagonal())
    spread = np.einsum("ij,ij->j", slopes, np.linalg.solve(curvature / 2, slopes))
    root = user_root(best)
    changes = np.einsum("ia,jab,ib->ji", root, best.sensitivities, root)
    ours = np.square(root).sum(axis=1) ** 2 / np.square(changes).sum(axis=0)
    assert_allclose(ours, dense(0).cov.diagonal() ** 2 / spread, rtol=1e-4)

    def variances(fit):
        return np.square(fit.sigma * user_root(fit)).sum(axis=1)

    nudged = [(variances(other) - variances(best)) / 1e-6 for other in best.nudged(1e-6)]
    assert_allclose(nudged, best.sigma**2 * changes, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize("shape", ["one way", "nested", "components", "all"])
def test_the_error_of_a_prediction_has_every_covariance(shape):
    case = weighted(shape)
    best = case.fit()
    dense = case.dense(best.covariances, best.sigma, True)
    rng = np.random.default_rng(3)
    codes = {g: rng.permutation(own) for g, own in case.groups.items()}
    new = Case(case.x, case.y, codes, case.written)
    x, z = new.columns(True, range(2)), [new.z(term) for term in new.terms]
    own = [new.columns(term.intercept, term.columns) for term in new.terms]
    given = [codes[term.grouping].copy() for term in new.terms]
    given[0][:50], z[0][:50] = -1, 0
    z = np.hstack(z)
    left = x - z @ dense.pull
    expected = ((left @ dense.cov) * left).sum(axis=1) + ((z @ dense.conditional) * z).sum(axis=1)
    expected[:50] += ((own[0] @ best.covariances[0]) * own[0]).sum(axis=1)[:50]
    forms = (x - best.reduced.triangle.shift[:-1]) @ best.solution.root
    assert_allclose(best.effects.variance(forms, given, own), expected, rtol=1e-7)


@dataclass
class InPortions:
    block: Block
    size: int

    def reduce(self, summarise, merge):
        starts = range(0, len(self.block), self.size)
        return reduce(merge, (summarise(self.block.take(slice(i, i + self.size))) for i in starts))


@pytest.mark.parametrize("size", [1, 37])
@pytest.mark.parametrize("shape", ["three effects", "crossed"])
def test_portions_merge(shape, size):
    case = weighted(shape)
    whole, merged = case.fit(), optimise(case.reduced(InPortions(case.block(), size)), reml=True)
    assert_allclose(merged.deviance, whole.deviance, rtol=1e-12)
    assert_allclose(merged.covariances, whole.covariances, rtol=1e-7)


def test_a_tail_of_several_panels_on_any_number_of_threads():
    rng = np.random.default_rng(4)
    groups = {"a": rng.integers(420, size=4000), "b": rng.integers(410, size=4000)}
    y = rng.normal(size=4000) + sum(rng.normal(size=420)[own] for own in groups.values())
    case = Case(np.empty((4000, 0)), y, groups, [("a", *ONES), ("b", *ONES)], fixed=0)
    one, two = (optimise(case.reduced(threads=count), reml=True) for count in (1, 2))
    assert one.deviance == two.deviance
    z = np.hstack([np.eye(term.levels)[case.groups[term.grouping]] for term in case.terms])
    prior = np.repeat(np.ravel(one.covariances), [term.levels for term in case.terms])
    expected = np.linalg.inv(z.T @ z / one.sigma**2 + np.diag(1 / prior)).diagonal()
    assert_allclose(np.concatenate(one.mode_covariances).ravel(), expected, rtol=1e-9)


def test_ordering_a_sparse_crossing_saves_work_and_changes_no_answer(monkeypatch):
    rng = np.random.default_rng(8)
    pupil = rng.integers(2400, size=7000)
    school = rng.permutation(600)[
        (pupil + (rng.random(7000) < 0.2) * rng.integers(6, size=7000)) % 600
    ]
    y = rng.normal(size=7000) + rng.normal(size=2400)[pupil] + rng.normal(size=600)[school]
    groups = {"a": pupil, "b": school}
    case = Case(rng.normal(size=(7000, 2)), y, groups, [("a", *ONES), ("b", *ONES)])
    ordered = case.fit()
    monkeypatch.setattr(ordering, "_WORTH_ORDERING", 10**9)
    plain = case.fit()
    assert 3 * ordered.reduced.problem.operations() < plain.reduced.problem.operations()
    assert_allclose(ordered.deviance, plain.deviance, rtol=1e-12)
    assert_allclose(ordered.modes[1], plain.modes[1], atol=1e-5)
    assert_allclose(ordered.mode_covariances[1], plain.mode_covariances[1], rtol=1e-5)


def test_aliased_columns_and_a_pickle_change_nothing():
    case = simulated("slopes")
    plain = case.fit()
    case.x[:, 2], case.fixed = case.x[:, 0] - 3 * case.x[:, 1], 3
    best = pickle.loads(pickle.dumps(case.fit()))
    assert best.solution.kept.tolist() == [True, True, True, False]
    assert_allclose(best.deviance, plain.deviance, rtol=1e-12)
    assert_allclose(np.square(best.sensitivities).sum(), np.square(plain.sensitivities).sum(), 1e-5)


def test_large_means_and_odd_units_keep_the_digits():
    case = simulated("slopes")
    case.x, case.y = np.round(case.x * 1024) / 1024, np.round(case.y * 1024) / 1024
    plain = case.fit()
    case.x, case.y = (case.x + 2.0**30) * 2.0**-40, case.y + 2.0**40
    moved = case.fit()
    assert_allclose(moved.sigma, plain.sigma, rtol=1e-9)
    assert_allclose(moved.covariances[0][1, 1] * 2.0**-80, plain.covariances[0][1, 1], rtol=1e-8)


def balanced(sds, seed=0, a=8, b=6, replicates=3, nested=False):
    """A two-way layout, and the variances that its mean squares give."""
    rng = np.random.default_rng(seed)
    i, j, _ = np.indices((a, b, replicates))
    j = j + b * i * nested
    y = (
        sds[0] * rng.normal(size=a)[i]
        + sds[1] * rng.normal(size=a * b)[j]
        + rng.normal(size=i.shape)
    )
    rows = y.mean(axis=(1, 2), keepdims=True)
    columns = y.mean(axis=2, keepdims=True) - rows if nested else (y - rows).mean((0, 2))[:, None]
    df = a * (b - 1) if nested else b - 1
    error = np.square(y - rows - columns).sum() / (y.size - a - df)
    each = y.size / columns.size
    second = each * np.square(columns).sum() / df
    first = rows.var(ddof=1) - (second if nested else error) / (b * replicates)
    groups = {"a": i.ravel(), "b": j.ravel()}
    case = Case(np.empty((y.size, 0)), y.ravel(), groups, [("a", *ONES), ("b", *ONES)], fixed=0)
    return case, [first, (second - error) / each, error]


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("sds", [(2, 1), (1e4, 1), (1e4, 1e4)])
def test_balanced_layouts_equal_their_mean_squares(sds, nested):
    case, expected = balanced(sds, nested=nested)
    best = case.fit()
    tolerance = 1e-8 if sds[0] < 10 else 1e-4
    assert_allclose([*np.ravel(best.covariances), best.sigma**2], expected, rtol=tolerance)


@pytest.mark.parametrize("ratio", [0, 0.5, 1, 1.001, 1e8, 1e16])
def test_one_way_on_either_side_of_the_boundary(ratio):
    """`ratio` is that of the mean squares."""
    rng = np.random.default_rng(5)
    noise, means = rng.normal(size=(10, 4)), stats.zscore(rng.normal(size=(10, 1)), ddof=1)
    noise = stats.zscore(noise, axis=1, ddof=1)
    y = (noise + means * np.sqrt(ratio / 4)).ravel()
    best = Case(np.empty((40, 0)), y, {"a": np.arange(40) // 4}, [("a", *ONES)], fixed=0).fit()
    assert best.ranks == (ratio > 1,)
    assert_allclose(best.covariances[0], max(ratio - 1, 0) / 4, rtol=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_no_covariance_nearby_is_better_on_the_boundary(seed):
    case = simulated("three effects", seed, n=130, sd=0.1)
    best = case.fit()
    assert best.ranks[0] == np.linalg.matrix_rank(best.covariances[0]) < 3
    least = case.dense(best.covariances, best.sigma, True).deviance
    for direction in np.random.default_rng(seed).normal(size=(12, 3)):
        more = best.covariances[0] + 1e-5 * np.outer(direction, direction)
        assert case.dense([more], best.sigma, True).deviance > least - 1e-8


def test_a_false_zero_is_left():
    case = simulated("slopes")
    deviance = Deviance(case.reduced(), reml=True)
    start = deviance.at(Spread(np.eye(2), np.zeros(2)))
    found = newton.minimise(deviance, start, 1e-12, exact=False)
    assert found.converged
    assert_allclose(found.point.value, case.fit().point.value, atol=1e-9)


def test_the_profile_rises_by_the_quantile_at_each_limit():
    rng = np.random.default_rng(6)
    a, x = np.arange(72) // 6, rng.normal(size=(72, 1)) + 1
    y = 2 * rng.normal(size=12)[a] + 2 * rng.normal(size=12)[a] * x[:, 0] + rng.normal(size=72)
    case = Case(x, y, {"a": a}, [("a", True, (0,))], fixed=1)
    best = case.fit(reml=False)
    sds = np.sqrt(best.covariances[0].diagonal())
    estimates = np.array([*sds, best.covariances[0][0, 1] / sds.prod(), best.sigma])

    def deviance(others, at, value):
        first, second, correlation, sigma = np.insert(others, at, value)
        both = first * second * correlation
        return case.dense([[[first**2, both], [both, second**2]]], sigma, False).deviance

    bounds = [(0.01, None), (0.01, None), (-1, 1), (0.1, None)]
    for at, limits in enumerate(profile_intervals(best.reduced, 0.9)):
        assert limits[0] < estimates[at] < limits[1]
        for limit in limits:
            start, box = np.delete(estimates, at), bounds[:at] + bounds[at + 1 :]
            least = optimize.minimize(deviance, start, (at, limit), bounds=box).fun
            assert_allclose(least - best.deviance, stats.chi2.ppf(0.9, 1), atol=2e-4)


def test_profile_limits_reach_the_boundary():
    limits = profile_intervals(simulated("slopes", sd=0).reduced(), 0.95)
    assert limits[:3, 0].tolist() == [0, 0, -1]
    assert (limits[:, 1] > 0).all()


def refusals():
    n = 60
    rng = np.random.default_rng(7)
    a, b, x, y = np.arange(n) // 20, np.arange(n) % 10, rng.normal(size=(n, 2)), rng.normal(size=n)
    groups = {"a": a, "same": 5 - a, "b": b, "one": 0 * a, "row": np.arange(n)}
    groups["pair"] = np.minimum(np.arange(n), n - 2)
    dummies, last = np.eye(3)[a, 1:], np.eye(n)[:, -2:]
    for message, terms, own_x, own_y in [
        ("term0 has only one group", [("one", *ONES)], x, y),
        ("term1 has 60 random effects for 60 rows", [("a", *ONES), ("row", *ONES)], x, y),
        ("term1 is confounded with the fixed", [("b", *ONES), ("a", *ONES)], dummies, y),
        ("term0 and term2 cannot be told apart", [(g, *ONES) for g in ("a", "b", "same")], x, y),
        ("term0 cannot be told from the residual", [("pair", *ONES)], last, y),
        ("every variance and correlation of term0", [("b", True, (0,))], np.eye(2)[b % 2], y),
        ("a column of term0 is constant", [("b", True, (0,))], x * [0, 1] + 3, y),
        ("fit the response exactly", [("a", *ONES)], x, x[:, 0]),
        ("no residual variation", [("b", *ONES)], x, x[:, 0] + np.sin(b)),
        ("no residual variation", [("a", *ONES), ("b", *ONES)], x, np.cos(a) + np.sin(b)),
    ]:
        yield pytest.param(Case(own_x, own_y, groups, terms), message, id=message)


@pytest.mark.parametrize(("case", "message"), list(refusals()))
def test_what_the_data_cannot_identify_is_refused_by_name(case, message):
    with pytest.raises(DataError, match=message):
        case.fit()


def test_a_search_that_stops_short_is_an_error(monkeypatch):
    monkeypatch.setattr(newton, "MOST_STEPS", 1)
    with pytest.raises(DataError, match="did not converge"):
        simulated("slopes").fit()


def test_a_crossing_too_large_for_memory_is_refused(monkeypatch):
    monkeypatch.setattr(reduction, "memory_limit", lambda: 24_000)
    with pytest.raises(DataError, match="term1 has too many levels to be crossed with term0"):
        simulated("dense tail").fit()


@pytest.mark.unsanitized
def test_insteval_has_lme4s_variances():
    formula = "y ~ C(service) * C(dept) + (1 | s) + (1 | d)"
    fit = hm.mixed(formula, outside("insteval.csv"))
    found = [*np.ravel(fit.covariances), fit.sigma**2]
    assert_allclose(found, [0.105620, 0.262339, 1.384932], atol=1e-6)
    assert_allclose(fit.deviance, 237688.73, atol=0.005)


@pytest.mark.parametrize("shape", ["slopes", "nested", "crossed"])
@pytest.mark.parametrize("sd", [0.1, 1])
def test_the_shorter_search_of_large_problems_finds_the_optimum(shape, sd, monkeypatch):
    case = simulated(shape, sd=sd)
    thorough = case.fit()
    monkeypatch.setattr(reduction.Reduced, "is_cheap", False)
    best = case.fit()
    deviance = case.dense(best.covariances, best.sigma, True).deviance
    assert deviance == pytest.approx(thorough.deviance, abs=1e-6)
    assert best.ranks == thorough.ranks


def test_a_model_without_fixed_columns():
    case = simulated("one way", fixed=0, intercept=False)
    best = case.fit()
    z = case.z(case.terms[0])

    def deviance(logs):
        covariance = np.exp(logs[0]) * z @ z.T + np.exp(logs[1]) * np.eye(len(z))
        return np.linalg.slogdet(2 * np.pi * covariance)[1] + case.y @ linalg.solve(
            covariance, case.y
        )

    found = np.log([best.covariances[0].item(), best.sigma**2])
    assert deviance(found) == pytest.approx(best.deviance)
    assert all(
        deviance(found + step) > best.deviance for step in 1e-3 * np.vstack([np.eye(2), -np.eye(2)])
    )
