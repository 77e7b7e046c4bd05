"""What a sandwich needs to know of each cluster, gathered a block at a time."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix.algebra.triangle import r_factor
from hatmatrix.arrays import Floats, Integers

# Parts, each with the codes of the clusters that it has, and a row of sums for each of them.
Sums: TypeAlias = list[tuple[Integers, Floats]]
_VALUES_HELD = 2**23
_MOST_GROUPS = 256


def renumbered(codes: Integers, clusters: int) -> tuple[Integers, Integers]:
    """The clusters that a block's sums are to cover, and each row's place among them."""
    if clusters <= len(codes):
        return np.arange(clusters), codes
    return np.unique(codes, return_inverse=True)


def total(clusters: int, parts: Sums) -> Floats:
    """A row of sums for every cluster."""
    if len(parts) == 1 and len(parts[0][0]) == clusters:
        return parts[0][1]
    result = np.zeros((clusters, parts[0][1].shape[1]))
    for present, sums in parts:
        result[present] += sums
    return result


def merge_sums(clusters: int, a: Sums, b: Sums) -> Sums:
    """Parts are added up only once they outgrow the total, so the cost stays linear in the rows."""
    parts = a + b
    if sum(len(present) for present, _ in parts) < 2 * clusters:
        return parts
    return [(np.arange(clusters), total(clusters, parts))]


class Members(NamedTuple):
    """Weighted rows that have the same cross-products, within each cluster, as some of the data."""

    codes: Integers
    x: Floats
    weights: Floats


def are_alike(samples: list[Members], shares: Floats) -> bool:
    """Whether a sample of the rows of X B shows no direction resting on fewer clusters than others.

    With A a cluster's cross-products, 1 / df is about sum (c'Ac)^2, which c' (sum A A) c bounds.
    The bound may pass the sum of the squared shares by 0.01, which moves a t value by about 1%.
    """
    codes, x, weights = map(np.concatenate, zip(*samples, strict=True))
    # Merging clusters only raises the sum.
    groups = (codes % _MOST_GROUPS).astype(np.uint8)
    order = np.argsort(groups, kind="stable")
    x = np.ascontiguousarray(x)[order] * np.sqrt(weights[order])[:, np.newaxis]
    products = np.array([part.T @ part for part in np.split(x, np.bincount(groups).cumsum()[:-1])])
    seen, axes = np.linalg.eigh(products.sum(axis=0))
    if seen[0] < 0.85:
        return False  # The sample missed rows that matter.
    whiten = axes / np.sqrt(seen)
    stacked = (whiten.T @ products @ whiten).reshape(-1, len(seen))
    return bool(np.linalg.eigvalsh(stacked.T @ stacked)[-1] < min(shares @ shares + 0.01, 0.6))


def merge_members(a: list[Members], b: list[Members]) -> list[Members]:
    """Parts are condensed once they are large, and have doubled since that was last done."""
    if not (a and b):
        return a or b
    sizes = [part.x.size for part in a + b]
    return a + b if sum(sizes) < max(_VALUES_HELD, 2 * sizes[0]) else [condensed(a + b)]


def condensed(parts: list[Members]) -> Members:
    """In order of cluster, each with at most one row more than it has columns that vary."""
    codes, x, weights = (
        parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    )
    order = np.argsort(codes, kind="stable")
    clusters = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    few = [_few_rows(x[rows], weights[rows]) for rows in clusters]
    counts = [len(rows) for rows, _ in few]
    kept = np.repeat(codes[[rows[0] for rows in clusters]], counts)
    return Members(kept, *map(np.concatenate, zip(*few, strict=True)))


def _few_rows(x: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Constant columns stay exactly so, which keeps a model with many dummies small."""
    varying = np.flatnonzero((x != x[0]).any(axis=0))
    count = len(varying) + 1
    if len(x) <= count:
        return x, weights
    columns = np.ones((len(x), count))
    columns[:, 1:] = x[:, varying] - x[0, varying]
    columns *= np.sqrt(weights)[:, np.newaxis]
    r = r_factor(columns)
    weight = r[0, 0] ** 2 / count
    rows = np.tile(x[0], (count, 1))
    if len(varying):
        # A reflection spreads the column of ones evenly over the rows of the triangle.
        normal = np.eye(1, count)[0] - 1 / math.sqrt(count)
        r = r - np.outer(normal, normal @ r) * (2 / (normal @ normal))
        rows[:, varying] += r[:, 1:] / math.sqrt(weight)
    return rows, np.full(count, weight)
