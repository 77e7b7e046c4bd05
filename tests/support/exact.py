"""Least squares in exact rational arithmetic."""

from fractions import Fraction

import numpy as np


def integers(column):
    """A column as Python integers, and the power of two that divides them."""
    ratios = [float(value).as_integer_ratio() for value in column]
    unit = max(denominator for _, denominator in ratios)
    return np.array([n * (unit // d) for n, d in ratios], object), unit


def cross_products(matrix, weights=None):
    columns = [integers(column) for column in np.asarray(matrix).T]
    w, w_unit = integers(np.ones(len(matrix)) if weights is None else weights)
    return [[Fraction(int((a * w) @ b), u * v * w_unit) for b, v in columns] for a, u in columns]


def eliminate(products, pivots):
    """Gauss-Jordan steps on a copy. None if a pivot is zero."""
    rows = [list(row) for row in products]
    for k in pivots:
        if rows[k][k] == 0:
            return None
        rows[k] = [value / rows[k][k] for value in rows[k]]
        for i, row in enumerate(rows):
            if i != k and row[k]:
                rows[i] = [a - row[k] * b for a, b in zip(row, rows[k], strict=True)]
    return rows


def least_squares(x, y, weights=None):
    """The coefficients and the RSS, rounded once."""
    rows = eliminate(cross_products(np.column_stack([x, y]), weights), range(x.shape[1]))
    return np.array([float(row[-1]) for row in rows[:-1]]), float(rows[-1][-1])


def conditioned(random, rows, columns, condition):
    """A matrix whose singular values fall evenly, on a log scale, by this ratio."""
    left = np.linalg.qr(random.standard_normal((rows, columns))).Q
    right = np.linalg.qr(random.standard_normal((columns, columns))).Q
    return left * np.geomspace(1, 1 / condition, columns) @ right
