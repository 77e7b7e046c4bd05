"""R's cut(): a number as a factor whose levels are intervals."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Floats
from hatmatrix.formulas.limits import check_degree
from hatmatrix.formulas.surveys import Learner, moments
from hatmatrix.formulas.transforms import Transform
from hatmatrix.formulas.unseen import UnseenError


@dataclass(frozen=True)
class Cut(Transform):
    STATE = ("breaks",)

    count: int
    # The ends of the intervals. Unless they are given, equal intervals span the data.
    breaks: tuple[float, ...]
    # Empty to name the intervals by their ends; None to give each one's number from 1.
    labels: tuple[Hashable, ...] | None
    include_lowest: bool
    right: bool
    digits: int

    def learn(self) -> Learner[Self]:
        if self.breaks:
            return self
        found = yield from moments()
        margin = (found.greatest - found.least) / 1000
        if not margin:
            raise ValueError("the column is constant")
        inner = np.linspace(found.least, found.greatest, self.count + 1)[1:-1].tolist()
        return replace(self, breaks=(found.least - margin, *inner, found.greatest + margin))

    def is_fitted(self) -> bool:
        return len(self.breaks) == self.count + 1 and list(self.breaks) == sorted(self.breaks)

    @cached_property
    def levels(self) -> tuple[Hashable, ...] | None:
        if self.labels != () or not self.breaks:
            return self.labels
        for digits in range(min(self.digits, 17), 18):
            ends = [f"{end:.{digits}g}".replace("inf", "Inf") for end in self.breaks]
            if len(set(ends)) == len(ends):
                break
        form = "({},{}]" if self.right else "[{},{})"
        names = [form.format(*pair) for pair in pairwise(ends)]
        if self.include_lowest:
            outermost = 0 if self.right else -1
            names[outermost] = f"[{names[outermost][1:-1]}]"
        return tuple(names)

    def apply(self, name: str, values: Floats) -> NDArray[Any]:
        codes = np.searchsorted(self.breaks, values, side="left" if self.right else "right") - 1
        if self.include_lowest:
            codes[values == self.breaks[0]] = 0
            codes[values == self.breaks[-1]] = self.count - 1
        if (outside := (codes < 0) | (codes >= self.count)).any():
            raise UnseenError(
                f"{name} has no interval for {values[outside][0]:g}; widen its breaks (-Inf and "
                "Inf will do), or give include.lowest=TRUE if that is one of them",
                outside,
            )
        return codes + 1 if self.labels is None else codes


def cut(
    breaks: Any,
    labels: Sequence[Hashable] | bool | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
) -> Cut:
    """`breaks` are the ends of the intervals, or how many there are."""
    if isinstance(breaks, Real):
        count, ends = check_degree("breaks", breaks, 2), []
    else:
        ends = sorted(map(float, breaks))
        count = check_degree("the number of intervals", len(ends) - 1)
        if len(set(ends)) < len(ends):
            raise ValueError("its breaks must differ")
    names: tuple[Hashable, ...] | None = None if labels is False else ()
    if labels is not None and not isinstance(labels, bool):
        names = tuple(labels)
        if not len(names) == len(set(names)) == count:
            raise ValueError(f"it needs {count} distinct labels, one for each interval")
    digits = check_degree("dig.lab", dig_lab)
    return Cut(count, tuple(ends), names, bool(include_lowest), bool(right), digits)
