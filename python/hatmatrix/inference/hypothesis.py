"""Linear equations H b = h0 in the coefficients, from text or from matrices."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.inference.parser import read_equations
from hatmatrix.labels import as_given, names_among, shared_index
from hatmatrix.lazy import pd
from hatmatrix.report import number

Equations: TypeAlias = "str | Sequence[str] | ArrayLike | Hypothesis"

# Equations are typed or built in float64, so a real dependence among them is exact to rounding.
_DEPENDENT = 1e-10


def spell(weights: Floats, names: Sequence[str], most: int = 12) -> str:
    """A linear form as text, such as ``Intercept - 2*a``."""
    used = np.flatnonzero(weights)
    text = ""
    for position in used[:most]:
        size = number(abs(weights[position]))
        text += " - " if weights[position] < 0 else " + "
        text += names[position] if size == "1" else f"{size}*{names[position]}"
    text = f"-{text[3:]}" if text.startswith(" -") else text[3:] or "0"
    return f"{text} + ... ({len(used) - most} more)" if len(used) > most else text


def _by_position(columns: list[object], names: Sequence[str]) -> bool:
    """Whether a table's columns are pandas' default numbers, and none is a coefficient's label."""
    return columns == list(range(len(columns))) and set(columns).isdisjoint(as_given(names))


@dataclass(frozen=True, eq=False)
class Hypothesis:
    labels: tuple[str, ...]
    matrix: Floats
    values: Floats

    @classmethod
    def read(
        cls, equations: Equations, names: Sequence[str], values: ArrayLike | None = None
    ) -> Hypothesis:
        if isinstance(equations, Hypothesis):
            return equations
        texts = [equations] if isinstance(equations, str) else equations
        if isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts):
            if values is not None:
                raise DataError("write the right-hand sides in the text, as in 'x1 = 2'")
            parsed = [equation for text in texts for equation in read_equations(str(text), names)]
            labels, weights, constants = zip(*parsed, strict=True)
            return cls(labels, np.array(weights), 0.0 - np.array(constants))
        if isinstance(equations, tuple) and len(equations) == 2 and np.ndim(equations[0]) == 2:
            equations, values = equations
        return cls._from_matrix(equations, names, values)

    @classmethod
    def _from_matrix(
        cls, given: object, names: Sequence[str], values: ArrayLike | None
    ) -> Hypothesis:
        labels = None
        if isinstance(given, pd.DataFrame):
            shared_index({"the matrix": given, "values": values})
        if isinstance(given, pd.Series | dict):
            given = pd.DataFrame([dict(given)])
        if isinstance(given, pd.DataFrame) and not _by_position(list(given.columns), names):
            places = list(map(Names(names).find, names_among(given.columns, names)))
            if unknown := [c for c, at in zip(given.columns, places, strict=True) if at is None]:
                raise DataError(f"{listing(unknown)}: not among the coefficients {listing(names)}")
            if len(set(places)) < len(places):
                raise DataError(f"the columns {listing(given.columns)} name a coefficient twice")
            if not isinstance(given.index, pd.RangeIndex):
                labels = tuple(map(str, given.index))
            given = given.set_axis(places, axis=1).reindex(columns=range(len(names)), fill_value=0)
        try:
            matrix = np.array(given, float, ndmin=2)
            right = np.array(0 if values is None else values, float).ravel()
        except (TypeError, ValueError):
            raise DataError("give equations as text, or as a matrix of numbers") from None
        if matrix.ndim != 2 or not len(matrix) or matrix.shape[1] != len(names):
            raise DataError(
                f"the matrix has shape {matrix.shape}; it needs a row for each equation and a "
                f"column for each of the {len(names)} coefficients ({listing(names)})"
            )
        if len(right) not in (1, len(matrix)):
            raise DataError(f"{len(matrix)} equations cannot take {len(right)} right-hand sides")
        if not (np.isfinite(matrix).all() and np.isfinite(right).all()):
            raise DataError("the equations hold a missing or infinite number")
        right = np.resize(right, len(matrix))
        spelled = (
            f"{spell(row, names)} = {number(value)}" if value else spell(row, names)
            for row, value in zip(matrix, right, strict=True)
        )
        return cls(labels or tuple(spelled), matrix, right)

    @classmethod
    def zeros(cls, positions: Sequence[int], names: Sequence[str]) -> Hypothesis:
        """That the coefficients at these positions are all zero."""
        matrix = np.zeros((len(positions), len(names)))
        matrix[np.arange(len(positions)), np.array(positions, np.intp)] = 1
        return cls(tuple(names[j] for j in positions), matrix, np.zeros(len(positions)))

    def __len__(self) -> int:
        return len(self.labels)

    def __str__(self) -> str:
        return listing(label if "=" in label else f"{label} = 0" for label in self.labels)

    def __add__(self, other: Hypothesis) -> Hypothesis:
        matrix = np.vstack([self.matrix, other.matrix])
        return Hypothesis(self.labels + other.labels, matrix, np.r_[self.values, other.values])

    def take(self, rows: Sequence[int]) -> Hypothesis:
        chosen = np.array(rows, np.intp)
        labels = tuple(self.labels[row] for row in rows)
        return Hypothesis(labels, self.matrix[chosen], self.values[chosen])

    def independent(self, given: Hypothesis | None = None) -> Hypothesis:
        """The equations that earlier ones and `given` do not imply. A contradiction is refused."""
        every = self if given is None else given + self
        # Balanced by its own entries, so that the units of the coefficients do not matter.
        rows = every.matrix / np.maximum(np.abs(every.matrix).max(axis=0, initial=0), 1e-300)
        lengths = np.linalg.norm(rows, axis=1)
        basis, levels = np.zeros_like(rows), np.zeros(len(rows))
        kept: list[int] = []
        for position, (row, value) in enumerate(zip(rows, every.values, strict=True)):
            found = len(kept)
            size = abs(value) + np.abs(levels[:found]) @ np.abs(basis[:found]) @ np.abs(row)
            for _ in range(2):
                shares = basis[:found] @ row
                row, value = row - shares @ basis[:found], value - shares @ levels[:found]
            length = np.linalg.norm(row)
            if length > _DEPENDENT * lengths[position]:
                basis[found], levels[found] = row / length, value / length
                kept.append(position)
            elif abs(value) > _DEPENDENT * size:
                earlier = f"the earlier {every.take(kept)}" if kept else "itself"
                raise DataError(
                    f"inconsistent equations: {every.take([position])} contradicts {earlier}"
                )
        return every.take([row for row in kept if row >= len(every) - len(self)])
