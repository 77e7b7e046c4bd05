"""The groupings in `cluster=`, and what the df of a sandwich need to know of each cluster."""

import math
from collections.abc import Sized
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.portions import merge_portions
from hatmatrix.algebra.triangle import triangulate
from hatmatrix.arrays import Floats, Integers, rows_by_code
from hatmatrix.errors import DataError
from hatmatrix.sources.groupings import listed_groupings

# The keys in `Block.extras` of the one or two groupings, as messages name them.
CLUSTER = "cluster"
GROUPINGS = (CLUSTER, "cluster[1]")
_VALUES_HELD = 2**23
_MOST_GROUPS = 256


class Grouped(Protocol):
    def extra_levels(self, name: str) -> Sized: ...


def cluster_extras(cluster: Any) -> dict[str, object]:
    """The groupings that `cluster=` gives, by their keys: none, one or two."""
    if cluster is None:
        return {}
    groupings = listed_groupings(CLUSTER, cluster, longest=4)
    if not 1 <= len(groupings) <= 2:
        raise DataError(f"cluster= takes one grouping or two, not {len(groupings)}")
    return dict(zip(GROUPINGS, groupings, strict=False))


def cluster_counts(design: Grouped) -> tuple[int, ...]:
    """How many clusters each grouping has."""
    counts = [len(design.extra_levels(CLUSTER))]
    with suppress(KeyError):
        counts.append(len(design.extra_levels(GROUPINGS[1])))
    return tuple(counts)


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
    """The portions of both, which are condensed once they are large."""
    return merge_portions(a, b, size=lambda each: each.x.size, join=condensed, least=_VALUES_HELD)


def condensed(portions: list[Members]) -> Members:
    """In order of cluster, each with at most one row more than it has columns that vary."""
    codes, x, weights = (
        portions[0] if len(portions) == 1 else map(np.concatenate, zip(*portions, strict=True))
    )
    clusters = dict(rows_by_code(codes))
    few = [_few_rows(x[rows], weights[rows]) for rows in clusters.values()]
    kept = np.repeat(list(clusters), [len(rows) for rows, _ in few])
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
