"""center, scale and poly: transformations that remember the data they were fitted to."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.formulas.limits import check_degree
from hatmatrix.formulas.surveys import Learner, Survey, moments


@dataclass(frozen=True, kw_only=True)
class Transform(ABC):
    """A function of one numeric column, with its options and, once it is fitted, its state."""

    # The fields that `learn` fills. They are the keys of a saved model, so must keep their names.
    STATE: ClassVar[tuple[str, ...]]

    # What follows its name in each of its columns; None where it gives one plain column.
    fields: tuple[str, ...] | None = None
    # Whether its columns sum to one, so that the first must go beside an intercept.
    spans_intercept: bool = False

    @property
    def levels(self) -> tuple[Hashable, ...] | None:
        """What its values stand for, if it gives the codes of a factor."""
        return None

    @abstractmethod
    def learn(self) -> Learner[Self]:
        """A copy that is fitted to all the values. A ValueError says why there is none."""

    @abstractmethod
    def is_fitted(self) -> bool:
        """Whether it has a state of the size that its options call for."""

    @abstractmethod
    def apply(self, name: str, values: Floats) -> NDArray[Any]: ...


@dataclass(frozen=True)
class Scale(Transform):
    """(x - center) / scale, where True asks for the mean or the standard deviation."""

    STATE = ("center", "scale")

    center: float
    scale: float
    ddof: float

    def learn(self) -> Learner[Self]:
        center, scale = self.center, self.scale
        if center is True or scale is True:
            found = yield from moments()
        if center is True:
            center = found.mean
        if scale is True:
            spread = np.hypot(found.spread, np.sqrt(found.count) * (found.mean - center))
            if not spread or found.count <= self.ddof:
                raise ValueError("the column is constant, so it has no scale")
            scale = spread / np.sqrt(found.count - self.ddof)
        return replace(self, center=float(center), scale=float(scale))

    def is_fitted(self) -> bool:
        return isinstance(self.center, float) and isinstance(self.scale, float)

    def apply(self, name: str, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return (values - self.center) / self.scale


@dataclass(frozen=True)
class Polynomial(Transform):
    """Polynomials that are orthonormal on the data, as in R, or plain powers if `raw`.

    With t = (x - origin) / unit, a the `diagonal` and b the `off_diagonal`, p[0] = `constant` and
    b[k] p[k+1] = (t - a[k]) p[k] - b[k-1] p[k-1]. One pass gives b[k] and a[k+1] (Stieltjes).
    """

    STATE = ("origin", "unit", "constant", "diagonal", "off_diagonal")

    degree: int
    raw: bool
    origin: float = 0.0
    unit: float = 1.0
    constant: float = 1.0
    diagonal: tuple[float, ...] = ()
    off_diagonal: tuple[float, ...] = ()

    def learn(self) -> Learner[Self]:
        if self.raw:
            return self
        found = yield from moments()
        unit = (found.greatest - found.least) or 1.0
        fitted = replace(self, origin=found.mean, unit=unit, constant=found.count**-0.5)
        # The mean was rounded, which matters where the origin is far from the data.
        a = (yield Survey(fitted._first_moment, np.add)) / found.count
        for degree in range(self.degree):
            fitted = replace(fitted, diagonal=(*fitted.diagonal, float(a)))
            squares, moment = yield Survey(fitted._next_sums, np.add)
            if squares < 1e-22:
                raise ValueError(
                    f"the column has only {degree + 1} distinct value(s), so the degree can be "
                    f"at most {degree}"
                )
            fitted = replace(fitted, off_diagonal=(*fitted.off_diagonal, float(np.sqrt(squares))))
            a = moment / squares
        return fitted

    def is_fitted(self) -> bool:
        return self.raw or len(self.diagonal) == len(self.off_diagonal) == self.degree

    def _first_moment(self, values: Floats) -> float:
        return float(((values - self.origin) / self.unit).sum())

    def _next_sums(self, values: Floats) -> Floats:
        """The sums of p**2 and t p**2, for the next polynomial before it is scaled."""
        t = (values - self.origin) / self.unit
        squares = np.square(self._recur(t, (*self.off_diagonal, 1.0))[-1])
        return np.array([squares.sum(), (t * squares).sum()])

    def _recur(self, t: Floats, b: tuple[float, ...]) -> Floats:
        p = np.empty((len(b) + 1, len(t)))
        p[0] = self.constant
        for k in range(len(b)):
            p[k + 1] = ((t - self.diagonal[k]) * p[k] - (b[k - 1] * p[k - 1] if k else 0)) / b[k]
        return p[1:]

    def apply(self, name: str, values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            if self.raw:
                return np.array([values**power for power in range(1, self.degree + 1)]).T
            return self._recur((values - self.origin) / self.unit, self.off_diagonal).T


def numbered_fields(first: int, count: int) -> tuple[str, ...]:
    return tuple(map(str, range(first, first + count)))


def scale(center: float = True, scale: float = True, ddof: float = 1) -> Scale:
    if not all(isinstance(option, Real) for option in (center, scale, ddof)):
        raise ValueError("center, scale and ddof must be numbers, True or False")
    return Scale(center, 1.0 if scale is False else scale, ddof)


def standardize(center: bool = True, rescale: bool = True, ddof: float = 0) -> Scale:
    return scale(center, rescale, ddof)


def center() -> Scale:
    return scale(scale=False)


def poly(degree: int = 1, raw: bool = False) -> Polynomial:
    degree = check_degree("degree", degree)
    return Polynomial(degree, raw, fields=numbered_fields(0 if raw else 1, degree))


TRANSFORMS: dict[str, Callable[..., Transform]] = {
    "center": center,
    "poly": poly,
    "scale": scale,
    "standardize": standardize,
}
