"""center, scale and poly: transformations that remember the data they were fitted to."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Protocol

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_count
from hatmatrix.formulas.limits import MOST_DEGREE
from hatmatrix.formulas.surveys import Learner, Survey, moments


class Transform(Protocol):
    # The names of its columns, or None where it gives one plain column.
    fields: tuple[str, ...] | None
    # Whether its columns sum to one, so that the first must go beside an intercept.
    spans_intercept: bool

    def learn(self) -> Learner[None]:
        """Fix the state from all the values, or raise ValueError with the reason."""

    def apply(self, name: str, values: Floats) -> Floats: ...


def check_size(option: str, value: object, least: int = 1) -> int:
    size = check_count(option, value, least)
    if size > MOST_DEGREE:
        raise ValueError(f"{option}={size} is past the limit of {MOST_DEGREE:,}")
    return size


class Scale:
    """(x - center) / scale, where True asks for the mean or the standard deviation."""

    fields: tuple[str, ...] | None = None
    spans_intercept = False

    def __init__(self, center: float = True, scale: float = True, ddof: float = 1) -> None:
        if not all(isinstance(option, Real) for option in (center, scale, ddof)):
            raise ValueError("center, scale and ddof must be numbers, True or False")
        self._center, self._scale, self._ddof = center, 1.0 if scale is False else scale, ddof

    def learn(self) -> Learner[None]:
        if self._center is not True and self._scale is not True:
            return
        found = yield from moments()
        if self._center is True:
            self._center = found.mean
        if self._scale is True:
            spread = np.hypot(found.spread, np.sqrt(found.count) * (found.mean - self._center))
            if not spread or found.count <= self._ddof:
                raise ValueError("the column is constant, so it has no scale")
            self._scale = float(spread / np.sqrt(found.count - self._ddof))

    def apply(self, name: str, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return (values - self._center) / self._scale


def _center() -> Scale:
    return Scale(scale=False)


def _standardize(center: bool = True, rescale: bool = True, ddof: float = 0) -> Scale:
    return Scale(center, rescale, ddof)


class Polynomial:
    """Polynomials that are orthonormal on the data, as in R, or plain powers if `raw`.

    With t the centred and scaled variable, p[0] = 1 / sqrt(n) and
    b[k] p[k+1] = (t - a[k]) p[k] - b[k-1] p[k-1]. One pass gives b[k] and a[k+1] (Stieltjes).
    """

    spans_intercept = False

    def __init__(self, degree: int = 1, raw: bool = False) -> None:
        self._degree, self._raw = check_size("degree", degree), raw
        first = 0 if raw else 1
        self.fields: tuple[str, ...] | None = tuple(map(str, range(first, first + degree)))
        self._origin, self._unit, self._constant = 0.0, 1.0, 1.0
        self._a: list[float] = [0.0]
        self._b: list[float] = []

    def learn(self) -> Learner[None]:
        if self._raw:
            return
        found = yield from moments()
        self._origin, self._unit = found.mean, (found.greatest - found.least) or 1.0
        self._constant = found.count**-0.5
        # The mean was rounded, which matters where the origin is far from the data.
        self._a = [(yield Survey(self._first_moment, np.add)) / found.count]
        for degree in range(self._degree):
            squares, moment = yield Survey(partial(self._sums, degree), np.add)
            if squares < 1e-22:
                raise ValueError(
                    f"the column has only {degree + 1} distinct value(s), so the degree can be "
                    f"at most {degree}"
                )
            self._b.append(float(np.sqrt(squares)))
            self._a.append(float(moment / squares))

    def _first_moment(self, values: Floats) -> float:
        return float(((values - self._origin) / self._unit).sum())

    def _sums(self, degree: int, values: Floats) -> Floats:
        t = (values - self._origin) / self._unit
        squares = np.square(self._recur(t, [*self._b[:degree], 1.0])[-1])
        return np.array([squares.sum(), (t * squares).sum()])

    def _recur(self, t: Floats, b: list[float]) -> Floats:
        p = np.empty((len(b) + 1, len(t)))
        p[0] = self._constant
        for k in range(len(b)):
            p[k + 1] = ((t - self._a[k]) * p[k] - (b[k - 1] * p[k - 1] if k else 0)) / b[k]
        return p[1:]

    def apply(self, name: str, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self._raw:
                return np.array([values**power for power in range(1, self._degree + 1)]).T
            return self._recur((values - self._origin) / self._unit, self._b).T


TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "center": _center,
    "poly": Polynomial,
    "scale": Scale,
    "standardize": _standardize,
}
