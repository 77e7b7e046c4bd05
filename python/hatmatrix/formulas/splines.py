"""Spline bases. formulaic evaluates them; their knots are fixed here, over all the batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_choice
from hatmatrix.formulas.limits import check_degree
from hatmatrix.formulas.surveys import Learner, Survey, moments, quantiles
from hatmatrix.formulas.transforms import Transform, numbered_fields
from hatmatrix.formulas.unseen import UnseenError


@dataclass(frozen=True, kw_only=True)
class _Spline(Transform):
    # How many inner knots there are. They go at quantiles, unless they are `given`.
    inner: int
    given: tuple[float, ...]
    bounds: tuple[float | None, float | None]
    extrapolation: str
    # All of them, from one bound to the other.
    knots: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        check_choice("extrapolation", self.extrapolation, ("raise", "extend", "clip", "zero"))

    def is_fitted(self) -> bool:
        return len(self.knots) == self.inner + 2 and list(self.knots) == sorted(self.knots)

    def _with_knots(self, *, distinct: bool) -> Learner[Self]:
        found = yield from moments()
        lower, upper = self.bounds
        lower = found.least if lower is None else lower
        upper = found.greatest if upper is None else upper
        inner = np.array(self.given)
        if len(inner) != self.inner:
            fractions = np.linspace(0, 1, self.inner + 2)[1:-1]
            inner = yield from quantiles(fractions, (lower, upper), distinct=distinct)
        if not lower < upper or not np.all((inner >= lower) & (inner <= upper)):
            raise ValueError(f"its knots must lie in an interval, here from {lower:g} to {upper:g}")
        return replace(self, knots=(lower, *inner.tolist(), upper))

    def _evaluate(
        self, name: str, values: Floats, basis: Callable[..., Any], state: dict[str, Any]
    ) -> Floats:
        lower, upper = self.knots[0], self.knots[-1]
        if self.extrapolation == "raise" and (outside := (values < lower) | (values > upper)).any():
            raise UnseenError(
                f"{name} is defined from {lower:g} to {upper:g}, not at {values[outside][0]:g}; "
                "give it wider bounds, or extrapolation='extend' or 'clip'",
                outside,
            )
        state = {"lower_bound": lower, "upper_bound": upper, **state}
        columns = basis(values, extrapolation=self.extrapolation, _state=state)
        return np.array([np.broadcast_to(c, values.shape) for c in columns.values()], dtype=float).T


@dataclass(frozen=True, kw_only=True)
class BSpline(_Spline):
    STATE = ("knots",)

    degree: int

    def learn(self) -> Learner[Self]:
        return self._with_knots(distinct=False)

    def apply(self, name: str, values: Floats) -> Floats:
        from formulaic.transforms import basis_spline

        basis = partial(basis_spline, degree=self.degree, include_intercept=self.spans_intercept)
        knots = np.pad(self.knots, self.degree, mode="edge").tolist()
        return self._evaluate(name, values, basis, {"knots": knots})


@dataclass(frozen=True, kw_only=True)
class CubicSpline(_Spline):
    """Natural or cyclic cubic splines, each 1 at its own knot and 0 at the rest."""

    STATE = ("knots", "constraint")

    cyclic: bool
    centred: bool
    # R's ns() counts ties when it places the knots, and has no column for the first.
    as_in_r: bool = False
    # If `centred`: the mean of each column of the basis, to which the coefficients are orthogonal.
    constraint: tuple[float, ...] = ()

    def learn(self) -> Learner[Self]:
        fitted = yield from self._with_knots(distinct=not self.as_in_r)
        if not np.all(np.diff(fitted.knots) > 0):
            raise ValueError("some of its knots coincide; lower df, or give distinct knots")
        if not self.centred:
            return fitted
        sums = yield Survey(fitted._column_sums, np.add)
        return replace(fitted, constraint=tuple((sums / sums.sum()).tolist()))

    def is_fitted(self) -> bool:
        size = len(self.knots) - self.cyclic if self.centred else 0
        return super().is_fitted() and len(self.constraint) == size

    def _column_sums(self, values: Floats) -> Floats:
        sums: Floats = self.apply("the spline", values).sum(axis=0)
        return sums

    def apply(self, name: str, values: Floats) -> Floats:
        from formulaic.transforms import natural_cubic_spline

        constraints = np.array([self.constraint]) if self.constraint else None
        state = {"knots": list(self.knots), "cyclic": self.cyclic, "constraints": constraints}
        basis = self._evaluate(name, values, natural_cubic_spline, state)
        return basis[:, 1:] if self.as_in_r else basis


def _inner_knots(df: int | None, knots: Any, without_knots: int) -> tuple[int, tuple[float, ...]]:
    """How many there are, and those given. With none, a basis has `without_knots` columns."""
    if df is None:
        given = np.sort(np.array([] if knots is None else knots, dtype=float).ravel())
        return check_degree("the number of knots", len(given), 0), tuple(given.tolist())
    if knots is not None:
        raise ValueError("give df or knots, not both")
    return check_degree("df", df, max(without_knots, 1)) - without_knots, ()


def _bounds(*bounds: float | None) -> tuple[float | None, float | None]:
    lower, upper = (None if bound is None else float(bound) for bound in bounds)
    return lower, upper


def bs(
    df: int | None = None,
    knots: Sequence[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "raise",
) -> BSpline:
    without_knots = check_degree("degree", degree, 0) + bool(include_intercept)
    inner, given = _inner_knots(df, knots, without_knots)
    if not inner + without_knots:
        raise ValueError("it has no columns; give df or knots")
    return BSpline(
        fields=numbered_fields(0 if include_intercept else 1, inner + without_knots),
        spans_intercept=bool(include_intercept),
        inner=inner,
        given=given,
        bounds=_bounds(lower_bound, upper_bound),
        extrapolation=extrapolation,
        degree=degree,
    )


def cubic(
    cyclic: bool,
    df: int | None = None,
    knots: Sequence[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
    extrapolation: str = "extend",
) -> CubicSpline:
    if df is None and knots is None:
        raise ValueError("give df or knots")
    if centred := constraints is not None:
        check_choice("constraints", constraints, ("center",))
    without_knots = 2 - cyclic - centred
    inner, given = _inner_knots(df, knots, without_knots)
    return CubicSpline(
        fields=numbered_fields(1, inner + without_knots),
        spans_intercept=not centred,
        inner=inner,
        given=given,
        bounds=_bounds(lower_bound, upper_bound),
        extrapolation=extrapolation,
        cyclic=cyclic,
        centred=centred,
    )


def ns(df: int | None = None, knots: Sequence[float] | None = None) -> CubicSpline:
    """The knots, and so the fit, of R's natural splines, in the basis of cr()."""
    whole = cubic(False, None if df is None else check_degree("df", df) + 1, knots)
    fields = numbered_fields(1, whole.inner + 1)
    return replace(whole, fields=fields, spans_intercept=False, as_in_r=True)


SPLINES: dict[str, Callable[..., Transform]] = {
    "bs": bs,
    "cc": partial(cubic, True),
    "cr": partial(cubic, False),
    "cs": partial(cubic, False),
    "ns": ns,
}
