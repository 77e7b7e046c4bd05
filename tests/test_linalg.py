import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm
from tests.support import exact

pytestmark = pytest.mark.kernel

SHAPES = [(1, 1), (1, 5), (5, 1), (3, 3), (7, 4), (9, 13), (100, 5), (385, 9), (70, 70), (390, 450)]
SHAPES += [(1000, 131), (20_001, 11), (801, 790), (3000, 67)]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_qr_is_orthogonal_triangular_and_exact(shape):
    a = normal(*shape)
    q, r = hm.linalg.qr(a)
    assert q.shape == (shape[0], min(shape))
    assert_allclose(q.T @ q, np.eye(min(shape)), atol=1e-14)
    assert_allclose(q @ r, a, atol=1e-12)
    assert not np.tril(r, -1).any()
    assert (np.diag(r) >= 0).all()
    assert_array_equal(hm.linalg.qr(a, mode="r"), r)


@pytest.mark.parametrize("shape", [(6, 9), (50, 9), (20_000, 9), (500, 420)], ids=str)
def test_q_stays_orthogonal_where_columns_are_zero_or_repeated(shape):
    a = normal(*shape)
    a[:, 1], a[:, 4], a[: shape[0] // 2, 6] = 0, a[:, 2], 0
    for found in (hm.linalg.qr(a), hm.linalg.qr(a, pivoting=True)):
        q, r, order = (*found, slice(None))[:3]
        assert_allclose(q.T @ q, np.eye(min(shape)), atol=1e-14)
        assert_allclose(q @ r, a[:, order], atol=1e-12)
    assert (np.diff(np.diag(r)) < 1e-12).all()
    assert_allclose(hm.linalg.qr(a, mode="r", pivoting=True)[0][:4], r[:4], atol=1e-10)


@pytest.mark.parametrize("shape", [(1, 1), (4, 9), (8, 8), (16, 8), (17, 8)], ids=str)
@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_pivoting_takes_the_longest_remainder_first(shape, dtype):
    a = np.asfortranarray(100 * normal(*shape), dtype)
    given = a.copy()
    q, r, order = hm.linalg.qr(a, pivoting=True)
    assert_array_equal(a, given)
    assert_allclose(q @ r, a[:, order], atol=1e-12)
    assert_allclose(r, hm.linalg.qr(a[:, order], mode="r"), atol=1e-11)
    assert_allclose(hm.linalg.qr(a, mode="r", pivoting=True)[0], r, atol=1e-11)
    assert all(np.linalg.norm(r[k:, k:], axis=0).argmax() == 0 for k in range(len(r)))


@pytest.mark.parametrize("rows", [3, 30])
def test_pivoting_names_a_value_that_is_not_finite(rows):
    a = normal(rows, 3)
    a[2, 1] = np.nan
    with pytest.raises(hm.DataError, match=r"A\[2, 1\] is nan"):
        hm.linalg.qr(a, pivoting=True)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("sides", [(), (3,)], ids=str)
def test_lstsq_equals_numpy(shape, sides):
    a, b = normal(*shape), normal(shape[0], *sides, seed=1)
    x, rss, rank = hm.linalg.lstsq(a, b)
    assert_allclose(x, np.linalg.lstsq(a, b)[0], atol=1e-10)
    assert_allclose(rss, ((a @ x - b) ** 2).sum(axis=0), atol=1e-18, rtol=1e-10)
    assert rank == min(shape)


@pytest.mark.parametrize(
    ("rows", "columns", "rank"), [(30, 8, 5), (8, 30, 5), (400, 150, 90), (4, 3, 0)]
)
def test_a_deficient_system_gets_the_shortest_solution(rows, columns, rank):
    a, b = normal(rows, rank) @ normal(rank, columns, seed=1), normal(rows, seed=2)
    found = hm.linalg.lstsq(a, b)
    assert found.rank == rank
    assert_allclose(found.x, np.linalg.pinv(a, rcond=1e-10) @ b, atol=1e-11)
    assert found.rss == pytest.approx(((a @ found.x - b) ** 2).sum())


def unaligned(a):
    raw = np.zeros(a.nbytes + 1, np.uint8)[1:].view(float).reshape(a.shape)
    raw[:] = a
    return raw


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 3, 1)[::2, ::3],
    "unaligned": unaligned,
    "read-only": lambda a: np.frombuffer(a.tobytes()).reshape(a.shape),
    "lists": np.ndarray.tolist,
    **{
        t: lambda a, t=t: a.astype(t)
        for t in ("f4", "f2", ">f8", "i8", "i4", "i2", "i1", "u1", "u8", "O")
    },
    **{f"{t} by column": lambda a, t=t: a.astype(t, "F") for t in ("f4", "i8", "u2", "u4")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_and_type_change_no_bit(layout):
    a = np.random.default_rng(0).integers(0, 100, (1003, 19)).astype(float)
    b = a @ np.arange(19.0) + normal(1003)
    assert_array_equal(hm.linalg.lstsq(LAYOUTS[layout](a), b).x, hm.linalg.lstsq(a, b).x)


@pytest.mark.parametrize("shape", [(70_000, 20), (900, 600), (200, 3000)], ids=str)
def test_threads_change_no_bit(shape):
    a, b = normal(*shape), normal(shape[0], seed=1)
    assert_array_equal(*(hm.linalg.lstsq(a, b, threads=threads).x for threads in (1, 5)))
    assert_array_equal(*(hm.linalg.qr(a, threads=threads)[0] for threads in (1, 5)))


@pytest.mark.parametrize("rows", [12, 300, 20_000])
@pytest.mark.parametrize("condition", [1, 1e2, 1e4, 1e7, 9e9])
@pytest.mark.parametrize("noise", [0, 1e-6, 1, 1e6])
def test_twelve_digits_of_the_exact_solution(rows, condition, noise):
    random = np.random.default_rng(rows)
    a = exact.conditioned(random, rows, 5, condition)
    error = random.standard_normal(rows)
    error -= a @ np.linalg.lstsq(a, error)[0]
    b = a @ random.standard_normal(5) + noise * error / np.sqrt(rows)
    a *= 10.0 ** random.integers(-6, 6, 5)
    truth, _ = exact.least_squares(a, b)
    assert np.linalg.norm(hm.linalg.lstsq(a, b).x - truth) <= 1e-12 * np.linalg.norm(truth)


@pytest.mark.parametrize("rows", [4, 40, 1000])
def test_units_at_the_ends_of_the_range(rows):
    a, b = normal(rows, 4), normal(rows, seed=1)
    units = np.array([1e250, 1, 1e-250, 1e40])
    found = hm.linalg.lstsq(a * units, b)
    assert found.rank == 4
    assert_allclose(found.x * units, hm.linalg.lstsq(a, b).x, rtol=1e-11)


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (np.ones((0, 2)), [], "not empty"),
        ([1, 2], [1, 2], "must be a matrix"),
        ([[1], [2]], [1, 2, 3], "2 rows, but b has 3"),
        ([["a"], ["b"]], [1, 2], "real numbers"),
        ([[1j], [2]], [1, 2], "real numbers"),
        ([[1, 2], [3]], [1, 2], "rectangular"),
        ([[1], [np.nan]], [1, 2], r"A\[1, 0\] is nan"),
        ([[1], [2]], [np.inf, 2], r"b\[0\] is inf"),
        ([[0], [0]], [np.inf, 2], r"b\[0\] is inf"),
        ([[1, 2, 3]], [np.nan], r"b\[0\] is nan"),
        ([[1, 2, -np.inf]], [1], r"A\[0, 2\] is -inf"),
        ([[1, 0], [0, np.inf]], [1, 1], r"A\[1, 1\] is inf"),
        ([[1, 0], [0, 1]], [1, np.nan], r"b\[1\] is nan"),
        (np.ma.masked_equal([[1], [2]], 2), [1, 2], "masked"),
        (np.full((9, 2), 1.7e308), np.ones(9), "too large"),
    ],
)
def test_bad_input_is_named(a, b, message):
    with pytest.raises(hm.DataError, match=message):
        hm.linalg.lstsq(a, b)
