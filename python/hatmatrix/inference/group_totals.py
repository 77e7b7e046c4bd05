"""A sum of rows for each of many groups, over a pass, in time that is linear in both.

A block may have far fewer rows than there are groups, and then cannot afford a sum for each. So a
summary is a list of portions, which are added into one total only once they outgrow it.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.portions import merge_portions
from hatmatrix.algebra.rows import group_sums
from hatmatrix.arrays import Floats, Integers


class _Summed(NamedTuple):
    """The sums of the groups from `first` on."""

    first: int
    values: Floats


class _Unsummed(NamedTuple):
    values: Floats
    codes: Integers
    block: Block


Portions: TypeAlias = list[_Summed | _Unsummed]


@dataclass(frozen=True, eq=False)
class GroupTotals:
    """Sums a value times the row [1, x - shift], or x alone without an intercept.

    `in_turn` says that no summary is merged twice, as one may be when Dask repeats a task.
    """

    groups: int
    shift: Floats
    intercept: bool
    threads: int
    in_turn: bool

    def of_block(self, block: Block, values: Floats, codes: Integers) -> Portions:
        rows, first = Block(block.x, (), values), int(codes.min())
        span = int(codes.max()) - first + 1
        if 2 * span > len(codes):
            return [_Unsummed(values, codes, rows)]
        sums = np.zeros((span, len(self.shift)))
        self._add(_Unsummed(values, codes - first if first else codes, rows), sums)
        return [_Summed(first, sums)]

    def merge(self, a: Portions, b: Portions) -> Portions:
        head, *rest = a + b
        if self.in_turn and isinstance(head, _Summed) and len(head.values) == self.groups:
            for portion in rest:
                self._add(portion, head.values)
            return [head]
        return merge_portions(
            a,
            b,
            size=lambda portion: len(portion.values),
            join=lambda portions: _Summed(0, self.total(portions)),
            least=2 * self.groups,
        )

    def total(self, portions: Portions) -> Floats:
        """A row of sums for every group."""
        head, *rest = portions
        if not rest and isinstance(head, _Summed) and len(head.values) == self.groups:
            return head.values
        sums = np.zeros((self.groups, len(self.shift)))
        for portion in portions:
            self._add(portion, sums)
        return sums

    def _add(self, portion: _Summed | _Unsummed, sums: Floats) -> None:
        if isinstance(portion, _Summed):
            sums[portion.first :][: len(portion.values)] += portion.values
            return
        group_sums(
            portion.block,
            portion.values,
            portion.codes,
            len(sums),
            self.shift,
            intercept=self.intercept,
            threads=self.threads,
            into=sums,
        )
