"""Which levels of the absorbed factors lie wholly within one cluster."""

from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Integers
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.design.absorption import absorbed_key

# Levels, each with a cluster that it occurs in.
_Pairs: TypeAlias = list[tuple[Integers, Integers]]


class Nesting(NamedTuple):
    levels: Booleans  # of all the factors in turn: whether each is nested
    everywhere: bool  # whether every cluster has such a level


def nesting(design: AbsorbedDesign, key: str, clusters: int) -> Nesting:
    """For the grouping in `Block.extras[key]`. Any but the largest factor takes a pass."""
    levels, table = design.absorption.levels, design.absorption.table.matrix
    if design.same_grouping(key, absorbed_key(0)):
        in_one_group = np.asarray((table > 0).sum(axis=0)) == 1
        return Nesting(np.append(np.ones(clusters, bool), in_one_group), True)

    def summarise(block: Block) -> list[_Pairs]:
        own = (block.extras[absorbed_key(at)] for at in range(len(levels)))
        return [
            _fewer(n, [(codes, block.extras[key])]) for n, codes in zip(levels, own, strict=True)
        ]

    found = design.raw.reduce(summarise, partial(_merge, levels), in_place=True)
    low, high = np.concatenate(list(map(_extremes, levels, found)), axis=1)
    return Nesting(low == high, len(np.unique(low[low == high])) == clusters)


def _merge(levels: tuple[int, ...], a: list[_Pairs], b: list[_Pairs]) -> list[_Pairs]:
    return [
        _fewer(count, first + second) for count, first, second in zip(levels, a, b, strict=True)
    ]


def _extremes(levels: int, pairs: _Pairs) -> Integers:
    """The least and the greatest cluster of each level. The greatest is -1 if it has none."""
    low, high = np.full(levels, np.iinfo(np.intp).max), np.full(levels, -1)
    for codes, clusters in pairs:
        np.minimum.at(low, codes, clusters)
        np.maximum.at(high, codes, clusters)
    return np.array([low, high])


def _fewer(levels: int, pairs: _Pairs) -> _Pairs:
    """Pairs with the same extremes. They are cut down only once they far outnumber the levels."""
    if sum(len(codes) for codes, _ in pairs) <= 4 * levels:
        return pairs
    low, high = _extremes(levels, pairs)
    seen = np.flatnonzero(high >= 0)
    return [(seen, low[seen]), (seen, high[seen])]
