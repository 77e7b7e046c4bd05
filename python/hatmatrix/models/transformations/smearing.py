"""Many residuals as a few weighted ones, to average a smooth function over them."""

import numpy as np

from hatmatrix.arrays import Floats

_NODES = 40


def quadrature(values: Floats) -> tuple[Floats, Floats]:
    """Gauss's rule, by Lanczos steps: points and weights with the same first 80 moments."""
    unit = np.abs(values).max() or 1.0
    diagonal: list[float] = []
    scaled, beside = values / unit, [0.0]
    last, column = np.zeros(len(values)), np.full(len(values), len(values) ** -0.5)
    while len(diagonal) < _NODES:
        following = scaled * column - beside[-1] * last
        diagonal.append(np.sum(following * column))
        following -= diagonal[-1] * column
        beside.append(float(np.sqrt(np.sum(following * following))))
        if beside[-1] < 1e-10:
            break
        last, column = column, following / beside[-1]
    points, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside[1:-1], -1))
    return np.clip(points * unit, values.min(), values.max()), vectors[0] ** 2
