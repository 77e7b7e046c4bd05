"""Least squares and QR on plain arrays, of any layout and real type, without copying them."""

import math
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hatmatrix._native import qr as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.rows import fingerprint, product, residuals
from hatmatrix.algebra.solve import TOLERANCE, solve
from hatmatrix.algebra.triangle import Triangle, check_range, r_factor
from hatmatrix.arrays import Floats, Integers
from hatmatrix.errors import DataError, check_choice, check_number
from hatmatrix.labels import shared_index
from hatmatrix.lazy import scipy_linalg
from hatmatrix.threads import thread_count

__all__ = ["LeastSquares", "Reflection", "Rotation", "givens", "householder", "lstsq", "qr"]

# Below so many values no second thread starts, and counting the CPUs would show in the time.
_ONE_THREAD = 20_000


class LeastSquares(NamedTuple):
    """The solution `x`, the residual sum of squares of each right-hand side, and the rank."""

    x: Floats
    rss: Floats | float
    rank: int


def lstsq(a: ArrayLike, b: ArrayLike, /, *, threads: int | None = None) -> LeastSquares:
    """The x that makes ``a @ x - b`` shortest, and the shortest such x if there are several.

    Parameters
    ----------
    a : matrix
        Of any shape and rank. The rank does not depend on the units of the columns.
    b : vector or matrix
        One right-hand side, or one in each column.
    threads : int, optional
        The default is the CPUs open to the process. The result does not depend on it.

    Examples
    --------
    >>> x, rss, rank = hm.linalg.lstsq([[1, 0], [1, 1], [1, 2]], [1, 2, 4])
    >>> x.round(4), round(rss, 4), rank
    (array([0.8333, 1.5   ]), 0.1667, 2)
    """
    shared_index({"A": a, "b": b})
    a, b = _checked("A", a, (2,)), _checked("b", b, (1, 2))
    if len(a) != len(b):
        raise DataError(f"A has {len(a):,} rows, but b has {len(b):,}")
    threads = 1 if threads is None and a.size < _ONE_THREAD else thread_count(threads)
    found = _wide(a, b, threads) if len(a) < a.shape[1] else None
    if found is None:
        r, from_products, x, rss = native.solve(a, b, TOLERANCE, threads)
        if x is not None:
            return LeastSquares(x, rss, a.shape[1])
        _check_finite(r, A=a, b=b)
        responses = r.shape[1] - a.shape[1]
        triangle = Triangle(r, np.zeros(r.shape[1]), False, responses, len(a))
        triangle.from_products = from_products
        found = _careful(triangle, a, b, threads)
    x, norms, rank = found
    with np.errstate(over="ignore"):
        rss = norms * norms
    return LeastSquares(x, rss, rank) if b.ndim == 2 else LeastSquares(x[:, 0], float(rss[0]), rank)


def _careful(
    triangle: Triangle, a: NDArray[Any], b: NDArray[Any], threads: int
) -> tuple[Floats, Floats, int]:
    """Refines the solution where the rank is full, and else finds the shortest."""
    form, count = echelon(triangle, threads=threads), a.shape[1]
    if form.rank == count:
        solution = solve(triangle, Block((a,), (b,)), threads=threads)
        return solution.coef, solution.residual_norm, count
    x = np.zeros((count, triangle.responses))
    if form.rank:
        # The solutions are those of M x = c, with M the top rows. Reflections keep the digits of
        # small columns only if the large ones come first.
        top = form.r[: form.rank]
        order = np.argsort(-np.abs(top[:, :count]).max(axis=0), kind="stable")
        q, r = native.decompose(top[:, order].T, threads)
        x[order] = q @ scipy_linalg.solve_triangular(r, top[:, count:], trans="T")
    return x, form.residual_norm, form.rank


def _wide(a: NDArray[Any], b: NDArray[Any], threads: int) -> tuple[Floats, Floats, int] | None:
    """x = A' inv(A A') b from the triangle of A', if the rows are far from dependent."""
    rows, count = a.shape
    r = r_factor(a.T, threads)
    _check_finite(np.append(r.sum(), b), A=a, b=b)
    form = echelon(Triangle(r, np.zeros(rows), False, 0, count), threads=threads)
    in_range = ((form.row_norms > 1e-100) & (form.row_norms < 1e100)).all()
    if form.rank < rows or form.condition > 1e6 or not in_range:
        return None

    def shortest(right: Floats) -> Floats:
        weights = form.inverse @ (form.inverse.T @ right)
        return product(a.T, weights, threads)

    x = shortest(b.reshape(rows, -1).astype(float))
    x += shortest(residuals(Block((a,), (b,)), x, np.zeros(count), intercept=False))
    return x, np.zeros(x.shape[1]), rows


@overload
def qr(
    a: ArrayLike,
    /,
    mode: Literal["reduced"] = ...,
    *,
    pivoting: Literal[False] = ...,
    threads: int | None = ...,
) -> tuple[Floats, Floats]: ...
@overload
def qr(
    a: ArrayLike,
    /,
    mode: Literal["reduced"] = ...,
    *,
    pivoting: Literal[True],
    threads: int | None = ...,
) -> tuple[Floats, Floats, Integers]: ...
@overload
def qr(
    a: ArrayLike,
    /,
    mode: Literal["r"],
    *,
    pivoting: Literal[False] = ...,
    threads: int | None = ...,
) -> Floats: ...
@overload
def qr(
    a: ArrayLike, /, mode: Literal["r"], *, pivoting: Literal[True], threads: int | None = ...
) -> tuple[Floats, Integers]: ...
def qr(
    a: ArrayLike, /, mode: str = "reduced", *, pivoting: bool = False, threads: int | None = None
) -> Floats | tuple[NDArray[Any], ...]:
    """Householder's QR factorisation. No number on the diagonal of R is negative.

    Parameters
    ----------
    a : matrix
    mode : {"reduced", "r"}
        ``(Q, R)``, where Q has ``min(a.shape)`` orthonormal columns, or R alone.
    pivoting : bool
        Reorders the columns so that the diagonal falls, and returns the `order` last:
        ``a[:, order] = Q @ R``.
    threads : int, optional
        As in `lstsq`.

    Examples
    --------
    >>> hm.linalg.qr([[3, 1], [4, 3]], mode="r").round(4)
    array([[5., 3.],
           [0., 1.]])
    """
    check_choice("mode", mode, ("reduced", "r"))
    check_choice("pivoting", pivoting, (False, True))
    a = _checked("A", a, (2,))
    threads = 1 if threads is None and a.size < _ONE_THREAD else thread_count(threads)
    if pivoting:
        return _pivoted(a, mode == "reduced", threads)
    if mode == "reduced":
        q, r = native.decompose(a, threads)
    else:
        r = r_factor(a, threads)
    _check_finite(r, A=a)
    return r if mode == "r" else (q, r)


def _pivoted(a: NDArray[Any], with_q: bool, threads: int) -> tuple[NDArray[Any], ...]:
    """Q if it is wanted, R and the order of the columns, which LAPACK chooses."""
    # The order depends only on the cross-products, so a tall matrix can give way to its triangle.
    tall = len(a) > 2 * a.shape[1]
    work = r_factor(a, threads) if tall else np.array(a, float, order="F")
    _check_finite(work, A=a)
    if with_q and not tall:
        q, r, order = scipy_linalg.qr(work, overwrite_a=True, mode="economic", pivoting=True)
    else:
        r, order = scipy_linalg.qr(work, overwrite_a=True, mode="r", pivoting=True)
    order = order.astype(np.intp)
    if with_q and tall:
        return *native.decompose(a[:, order], threads), order
    check_range(r)
    r = r[: min(a.shape)]
    signs = np.where(np.diag(r) < 0, -1.0, 1.0)
    r = np.triu(r * signs[:, None])  # which leaves no negative zero below the diagonal
    return (q * signs, r, order) if with_q else (r, order)


class Reflection(NamedTuple):
    """I - 2 v v', for the unit `vector` v. It takes x to `value` times the first axis."""

    vector: Floats
    value: float

    @property
    def matrix(self) -> Floats:
        return np.eye(len(self.vector)) - 2 * np.outer(self.vector, self.vector)

    def apply(self, a: ArrayLike, /) -> Floats:
        """``matrix @ a``, without forming the matrix."""
        a = _checked("a", a, (1, 2))
        if len(a) != len(self.vector):
            raise DataError(f"a has {len(a):,} rows, but the reflection has {len(self.vector):,}")
        return np.asarray(a - np.multiply.outer(self.vector, 2 * (self.vector @ a)))


def householder(x: ArrayLike, /) -> Reflection:
    """The reflection that makes every entry of x zero but the first: one step of `qr`.

    Its vector lies along x + sign(x[0]) |x| e1, where nothing cancels; the sign of 0 is 1.

    Examples
    --------
    >>> step = hm.linalg.householder([3, 4])
    >>> step.value, step.matrix.round(4).tolist()
    (-5.0, [[-0.6, -0.8], [-0.8, 0.6]])
    """
    x = _checked("x", x, (1,)).astype(float)
    if not np.isfinite(x).all():
        raise DataError(f"x[{np.argmin(np.isfinite(x))}] is not a finite number")
    if not x.any():
        return Reflection(np.eye(1, len(x))[0], 0.0)
    # A power of two keeps the squares in range, and rounds nothing.
    unit = math.ldexp(0.5, math.frexp(np.abs(x).max())[1])
    vector = x / unit
    length = float(np.linalg.norm(vector)) * (-1 if x[0] < 0 else 1)
    vector[0] += length
    return Reflection(vector / np.linalg.norm(vector), -length * unit)


class Rotation(NamedTuple):
    """The cosine `c` and the sine `s` of the rotation that takes (a, b) to (`r`, 0)."""

    c: float
    s: float
    r: float

    @property
    def matrix(self) -> Floats:
        return np.array([[self.c, self.s], [-self.s, self.c]])


def givens(a: float, b: float, /) -> Rotation:
    """The rotation that makes b zero: (c, s) = (a, b) / r, with r = hypot(a, b).

    For two zeros it is the identity.

    Examples
    --------
    >>> hm.linalg.givens(3, 4)
    Rotation(c=0.6, s=0.8, r=5.0)
    """
    a, b = check_number("a", a), check_number("b", b)
    if not (largest := max(abs(a), abs(b))):
        return Rotation(1.0, 0.0, 0.0)
    scaled = math.hypot(a / largest, b / largest)
    return Rotation(a / largest / scaled, b / largest / scaled, math.hypot(a, b))


def _checked(name: str, given: ArrayLike, dimensions: tuple[int, ...]) -> NDArray[Any]:
    array = given if type(given) is np.ndarray else _as_array(name, given)
    if array.dtype.kind not in "fiub":
        array = _as_array(name, array, float)
    if array.ndim not in dimensions or not array.size:
        wanted = " or ".join("a vector" if count == 1 else "a matrix" for count in dimensions)
        raise DataError(
            f"{name} must be {wanted} that is not empty, but has the shape {array.shape}"
        )
    return array


def _as_array(name: str, given: Any, dtype: type | None = None) -> NDArray[Any]:
    if hasattr(given, "mask") and np.ma.is_masked(given):
        raise DataError(f"{name} has masked values; remove those rows, or use hm.ols")
    if hasattr(given, "toarray"):
        raise DataError(f"{name} is sparse; pass {name}.toarray()")
    if dtype is not None and given.dtype.kind != "O":
        raise DataError(f"{name} must hold real numbers, not {given.dtype}")
    try:
        return np.asarray(given, dtype)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must be a rectangular array of real numbers: {error}") from None


def _check_finite(result: Floats, **inputs: NDArray[Any]) -> None:
    """Whatever is not finite spreads to the result, so the inputs are searched only then."""
    if np.isfinite(result).all():
        return
    for name, array in inputs.items():
        if not fingerprint([array])[1]:
            place = np.unravel_index(np.argmin(np.isfinite(array)), array.shape)
            raise DataError(
                f"{name}[{', '.join(map(str, place))}] is {array[place]}; remove such rows, or "
                "use hm.ols, which drops those with NaN"
            )
    check_range(result)
