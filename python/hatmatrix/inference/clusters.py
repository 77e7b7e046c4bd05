"""What a sandwich needs to know of each cluster, gathered a block at a time."""

import math
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import triangulate
from hatmatrix.arrays import Floats, Integers

# Portions, each with the codes of the clusters that it has, and a row of sums for each of them.
Sums: TypeAlias = list[tuple[Integers, Floats]]
_VALUES_HELD = 2**23
_MOST_GROUPS = 256


def renumbered(codes: Integers, clusters: int) -> tuple[Integers, Integers]:
    """The clusters that a block's sums are to cover, and each row's place among them."""
    if clusters <= len(codes):
        return np.arange(clusters), codes
    return np.unique(codes, return_inverse=True)


def summed(values: Floats | None, places: Integers, count: int) -> Floats:
    """A column with the sum of the values at each place. None stands for ones."""
    return np.bincount(places, values, count).astype(float)[:, np.newaxis]


def total(clusters: int, portions: Sums) -> Floats:
    """A row of sums for every cluster."""
    if len(portions) == 1 and len(portions[0][0]) == clusters:
        return portions[0][1]
    result = np.zeros((clusters, portions[0][1].shape[1]))
    for present, sums in portions:
        result[present] += sums
    return result


def merge_sums(clusters: int, a: Sums, b: Sums) -> Sums:
    """Portions are added up only once they outgrow the total, to keep the cost linear."""
    portions = a + b
    if sum(len(present) for present, _ in portions) < 2 * clusters:
        return portions
    return [(np.arange(clusters), total(clusters, portions))]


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
    products = np.array(
        [group.T @ group for group in np.split(x, np.bincount(groups).cumsum()[:-1])]
    )
    seen, axes = np.linalg.eigh(products.sum(axis=0))
    if seen[0] < 0.85:
        return False  # The sample missed rows that matter.
    whiten = axes / np.sqrt(seen)
    stacked = (whiten.T @ products @ whiten).reshape(-1, len(seen))
    return bool(np.linalg.eigvalsh(stacked.T @ stacked)[-1] < min(shares @ shares + 0.01, 0.6))


def merge_members(a: list[Members], b: list[Members]) -> list[Members]:
    """Portions are condensed once they are large, and have doubled since that was last done."""
    if not (a and b):
        return a or b
    sizes = [portion.x.size for portion in a + b]
    return a + b if sum(sizes) < max(_VALUES_HELD, 2 * sizes[0]) else [condensed(a + b)]


def condensed(portions: list[Members]) -> Members:
    """In order of cluster, each with at most one row more than it has columns that vary."""
    codes, x, weights = (
        portions[0] if len(portions) == 1 else map(np.concatenate, zip(*portions, strict=True))
    )
    # NumPy sorts narrow integers in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(codes.max())), kind="stable")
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
    columns = x if len(varying) == x.shape[1] else x[:, varying]
    triangle = triangulate(Block((columns,), (), weights), intercept=True)
    r = triangle.r
    weight = r[0, 0] ** 2 / count
    rows = np.tile(x[0], (count, 1))
    if len(varying):
        # A reflection spreads the column of ones evenly over the rows of the triangle.
        normal = np.eye(1, count)[0] - 1 / math.sqrt(count)
        r = r - np.outer(normal, normal @ r) * (2 / (normal @ normal))
        rows[:, varying] = triangle.shift[1:] + r[:, 1:] / math.sqrt(weight)
    return rows, np.full(count, weight)
