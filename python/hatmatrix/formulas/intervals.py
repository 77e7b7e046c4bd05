"""R's cut(): a number as a factor whose levels are intervals."""

from collections.abc import Hashable, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.formulas.surveys import Learner, moments
from hatmatrix.formulas.transforms import check_size
from hatmatrix.formulas.unseen import UnseenError


class Cut:
    """`breaks` are the ends of the intervals, or how many equal ones span the data.

    `levels` is None for labels=FALSE, which gives each interval's number from 1.
    """

    fields: tuple[str, ...] | None = None
    spans_intercept = False

    def __init__(
        self,
        breaks: Any,
        labels: Sequence[Hashable] | bool | None = None,
        include_lowest: bool = False,
        right: bool = True,
        dig_lab: int = 3,
    ) -> None:
        self._breaks: list[float] = []
        if isinstance(breaks, Real):
            self._count = check_size("breaks", breaks, 2)
        else:
            self._breaks = sorted(map(float, breaks))
            self._count = check_size("the number of intervals", len(self._breaks) - 1)
            if len(set(self._breaks)) <= self._count:
                raise ValueError("its breaks must differ")
        self.levels: tuple[Hashable, ...] | None = None if labels is False else ()
        if labels is not None and not isinstance(labels, bool):
            self.levels = tuple(labels)
            if not len(self.levels) == len(set(self.levels)) == self._count:
                raise ValueError(f"it needs {self._count} distinct labels, one for each interval")
        self._closed, self._right = bool(include_lowest), bool(right)
        self._digits = check_size("dig.lab", dig_lab)

    def learn(self) -> Learner[None]:
        if not self._breaks:
            found = yield from moments()
            margin = (found.greatest - found.least) / 1000
            if not margin:
                raise ValueError("the column is constant")
            inner = np.linspace(found.least, found.greatest, self._count + 1)[1:-1].tolist()
            self._breaks = [found.least - margin, *inner, found.greatest + margin]
        if self.levels == ():
            self.levels = self._intervals()

    def _intervals(self) -> tuple[str, ...]:
        for digits in range(min(self._digits, 17), 18):
            ends = [f"{end:.{digits}g}".replace("inf", "Inf") for end in self._breaks]
            if len(set(ends)) == len(ends):
                break
        form = "({},{}]" if self._right else "[{},{})"
        names = [form.format(*pair) for pair in pairwise(ends)]
        if self._closed:
            outermost = 0 if self._right else -1
            names[outermost] = f"[{names[outermost][1:-1]}]"
        return tuple(names)

    def apply(self, name: str, values: Floats) -> NDArray[Any]:
        codes = np.searchsorted(self._breaks, values, side="left" if self._right else "right") - 1
        if self._closed:
            codes[values == self._breaks[0]] = 0
            codes[values == self._breaks[-1]] = self._count - 1
        if (outside := (codes < 0) | (codes >= self._count)).any():
            raise UnseenError(
                f"{name} has no interval for {values[outside][0]:g}; widen its breaks (-Inf and "
                "Inf will do), or give include.lowest=TRUE if that is one of them",
                outside,
            )
        return codes + (self.levels is None)
