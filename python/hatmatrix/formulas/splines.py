"""Spline bases. formulaic evaluates them; their knots are fixed here, over all the blocks."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.errors import check_choice
from hatmatrix.formulas.surveys import Learner, Survey, moments, quantiles
from hatmatrix.formulas.transforms import Transform, check_size
from hatmatrix.formulas.unseen import UnseenError


class _Spline:
    fields: tuple[str, ...] | None
    spans_intercept: bool

    def __init__(
        self,
        inner: int | None,
        knots: Sequence[float] | None,
        bounds: tuple[float | None, float | None],
        extrapolation: str,
    ) -> None:
        if inner is not None and knots is not None:
            raise ValueError("give df or knots, not both")
        check_choice("extrapolation", extrapolation, ("raise", "extend", "clip", "zero"))
        self._given = np.sort(np.array([] if knots is None else knots, dtype=float).ravel())
        check_size("the number of knots", len(self._given), 0)
        self._inner = len(self._given) if inner is None else inner
        self._bounds = [None if bound is None else float(bound) for bound in bounds]
        self._extrapolation = extrapolation
        self._state: dict[str, Any] = {}

    def _learn_knots(self, *, distinct: bool) -> Learner[Floats]:
        """All the knots, from one bound to the other."""
        found = yield from moments()
        lower, upper = self._bounds
        lower = found.least if lower is None else lower
        upper = found.greatest if upper is None else upper
        inner = self._given
        if len(inner) != self._inner:
            fractions = np.linspace(0, 1, self._inner + 2)[1:-1]
            inner = yield from quantiles(fractions, (lower, upper), distinct=distinct)
        if not lower < upper or not np.all((inner >= lower) & (inner <= upper)):
            raise ValueError(f"its knots must lie in an interval, here from {lower:g} to {upper:g}")
        self._state = {"lower_bound": lower, "upper_bound": upper}
        return np.concatenate([[lower], inner, [upper]])

    def _evaluate(self, name: str, values: Floats, basis: Callable[..., Any]) -> Floats:
        lower, upper = self._state["lower_bound"], self._state["upper_bound"]
        if (
            self._extrapolation == "raise"
            and (outside := (values < lower) | (values > upper)).any()
        ):
            raise UnseenError(
                f"{name} is defined from {lower:g} to {upper:g}, not at {values[outside][0]:g}; "
                "give it wider bounds, or extrapolation='extend' or 'clip'",
                outside,
            )
        columns = basis(values, extrapolation=self._extrapolation, _state=dict(self._state))
        return np.array([np.broadcast_to(c, values.shape) for c in columns.values()], dtype=float).T


class BSpline(_Spline):
    """bs(): B-splines, with inner knots at quantiles."""

    def __init__(
        self,
        df: int | None = None,
        knots: Sequence[float] | None = None,
        degree: int = 3,
        include_intercept: bool = False,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        extrapolation: str = "raise",
    ) -> None:
        self._degree, self.spans_intercept = (
            check_size("degree", degree, 0),
            bool(include_intercept),
        )
        least = degree + self.spans_intercept
        inner = None if df is None else check_size("df", df, max(least, 1)) - least
        super().__init__(inner, knots, (lower_bound, upper_bound), extrapolation)
        self.fields = tuple(map(str, range(not include_intercept, self._inner + degree + 1)))
        if not self.fields:
            raise ValueError("it has no columns; give df or knots")

    def learn(self) -> Learner[None]:
        knots = yield from self._learn_knots(distinct=False)
        self._state["knots"] = np.pad(knots, self._degree, mode="edge").tolist()

    def apply(self, name: str, values: Floats) -> Floats:
        from formulaic.transforms import basis_spline

        basis = partial(basis_spline, degree=self._degree, include_intercept=self.spans_intercept)
        return self._evaluate(name, values, basis)


class CubicSpline(_Spline):
    """cr() and cc(): natural or cyclic cubic splines, each 1 at its own knot and 0 at the rest."""

    def __init__(
        self,
        cyclic: bool,
        df: int | None = None,
        knots: Sequence[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: str | None = None,
        extrapolation: str = "extend",
    ) -> None:
        if df is None and knots is None:
            raise ValueError("give df or knots")
        if constraints is not None:
            check_choice("constraints", constraints, ("center",))
        self._cyclic, self.spans_intercept = cyclic, constraints is None
        from_bounds = 2 - cyclic - (constraints is not None)
        inner = None if df is None else check_size("df", df, max(from_bounds, 1)) - from_bounds
        super().__init__(inner, knots, (lower_bound, upper_bound), extrapolation)
        self.fields = tuple(map(str, range(1, self._inner + from_bounds + 1)))

    def learn(self) -> Learner[None]:
        yield from self._place_knots(distinct=True)
        if not self.spans_intercept:
            sums = yield Survey(self._column_sums, np.add)
            self._state["constraints"] = sums[np.newaxis] / sums.sum()

    def _place_knots(self, *, distinct: bool) -> Learner[None]:
        knots = yield from self._learn_knots(distinct=distinct)
        if not np.all(np.diff(knots) > 0):
            raise ValueError("some of its knots coincide; lower df, or give distinct knots")
        self._state |= {"knots": knots.tolist(), "cyclic": self._cyclic, "constraints": None}

    def _column_sums(self, values: Floats) -> Floats:
        sums: Floats = self.apply("the spline", values).sum(axis=0)
        return sums

    def apply(self, name: str, values: Floats) -> Floats:
        from formulaic.transforms import natural_cubic_spline

        return self._evaluate(name, values, natural_cubic_spline)


class NaturalSpline(CubicSpline):
    """ns(): the knots, and so the fit, of R's natural splines, in the basis of cr()."""

    def __init__(self, df: int | None = None, knots: Sequence[float] | None = None) -> None:
        super().__init__(False, None if df is None else check_size("df", df) + 1, knots)
        self.fields, self.spans_intercept = tuple(map(str, range(1, self._inner + 2))), False

    def learn(self) -> Learner[None]:
        yield from self._place_knots(distinct=False)

    def apply(self, name: str, values: Floats) -> Floats:
        return super().apply(name, values)[:, 1:]


SPLINES: dict[str, Callable[..., Transform]] = {
    "bs": BSpline,
    "cc": partial(CubicSpline, True),
    "cr": partial(CubicSpline, False),
    "cs": partial(CubicSpline, False),
    "ns": NaturalSpline,
}
