"""Moves a fit onto linear restrictions, in closed form.

Any coefficients are b + B u + N v, where b is the fit, B B' is inv(X'WX), and N spans the null
space. Their residual sum of squares is the fit's plus |u|^2. So restrictions that involve v are
spent on it, at no cost: they only identify. The rest read L u = d. Their shortest solution is the
restricted fit, and B times the null space of L is its B.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.arrays import Floats
from hatmatrix.inference.estimates import Estimates, row_norms
from hatmatrix.inference.hypothesis import Equations, Hypothesis
from hatmatrix.lazy import scipy_linalg


class Restricted(NamedTuple):
    estimates: Estimates  # whose root is the restricted B
    distance: float  # |u|


def restrict(unit: Estimates, equations: Equations, values: ArrayLike | None = None) -> Restricted:
    """Restrict estimates whose root is B, the one for an error variance of 1."""
    added = Hypothesis.read(equations, unit.names, values).independent(unit.restrictions)
    coordinates, rank = unit.coordinates, unit.root.shape[1]
    # Each row is one equation in (1, u, v), and `move` takes (1, u, v) to the shifted coefficients.
    system = np.column_stack(
        [
            unit.values(added.matrix) - added.values,
            coordinates.shifted_forms(added.matrix) @ unit.root,
            coordinates.unseen(added.matrix),
        ]
    )
    # An aliased coefficient is its own v until an equation is spent on it, and only then has a row.
    moving = coordinates.kept
    move = np.column_stack([np.zeros(len(moving)), unit.root[moving], -coordinates.links])
    free = np.ones(len(coordinates.aliased), bool)
    binding = np.ones(len(added), bool)
    for position in range(len(added)):
        if (involved := np.flatnonzero(system[position, 1 + rank :])).size:
            column = 1 + rank + involved[0]
            pivot = system[position] / system[position, column]
            moving = np.append(moving, coordinates.aliased[involved[0]])
            move = np.vstack([move, np.eye(1, move.shape[1], column)])
            system, move = _substitute(system, pivot, column), _substitute(move, pivot, column)
            free[involved[0]] = binding[position] = False

    count = int(binding.sum())
    rotation, triangle = np.linalg.qr(system[binding, 1 : 1 + rank].T, mode="complete")
    gaps = system[binding, 0]
    step = -scipy_linalg.solve_triangular(triangle[:count], gaps, trans="T") if count else gaps
    turned = move[:, 1 : 1 + rank] @ rotation
    change, root = np.zeros(len(unit.coef)), np.zeros((len(unit.coef), rank - count))
    change[moving], root[moving] = move[:, 0] + turned[:, :count] @ step, turned[:, count:]
    root[moving[row_norms(turned[:, count:]) < 1e-13 * row_norms(turned)]] = 0

    every = added if unit.restrictions is None else unit.restrictions + added
    coef = unit.coef + coordinates.unshifted(change)
    for row, value in zip(every.matrix, every.values, strict=True):
        if (used := np.flatnonzero(row)).size == 1:  # show x = 0 as 0, and not as 1e-17
            coef[used] = value / row[used]
    links = -move[np.argsort(moving), 1 + rank :][:, free]
    remaining = replace(coordinates, links=links, aliased=coordinates.aliased[free])
    shifted = unit.shifted_coef + change
    estimates = Estimates(
        unit.names, coef, shifted, remaining, root=root, df=unit.df, restrictions=every
    )
    return Restricted(estimates, math.hypot(*step))


def _substitute(rows: Floats, pivot: Floats, column: int) -> Floats:
    """Eliminate one unknown by the pivot equation. What cancels is made exactly zero."""
    result = rows - np.outer(rows[:, column], pivot)
    return np.where(np.abs(result) > 1e-12 * np.abs(rows), result, 0.0)
