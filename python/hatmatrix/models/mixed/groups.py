"""From the bars of a formula to blocks that carry the random columns and each row's groups."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block, Pieces
from hatmatrix.arrays import Floats, Integers
from hatmatrix.design import Design
from hatmatrix.formulas.random_terms import code_columns, with_slopes
from hatmatrix.formulas.schema import INTERCEPT, FormulaSchema
from hatmatrix.formulas.syntax import brief
from hatmatrix.formulas.terms import Part
from hatmatrix.lazy import pd
from hatmatrix.models.mixed.reduction import RandomTerm
from hatmatrix.printing import inert

NEW_GROUP = -1


@dataclass(frozen=True, eq=False)
class Groups:
    """The random part of a model's formula. It holds no row.

    A grouping is one factor, or several as in a:b. For each that has several, `combinations` has
    those that occur, in order: a row for each, of the positions of its levels.
    """

    schema: FormulaSchema
    combinations: tuple[Integers, ...]

    @classmethod
    def of(cls, design: Design) -> Groups:
        """Finding the combinations takes a pass, if any grouping has several factors."""
        assert isinstance(design.schema, FormulaSchema)
        groups = cls(design.schema, ())
        if not groups._of_several:
            return groups
        coded = design.with_schema(groups.whole_schema)
        found = coded.reduce(groups._combinations_in, _merged)
        return cls(design.schema, tuple(rows[np.lexsort(rows.T[::-1])] for rows in found))

    @cached_property
    def factors(self) -> dict[str, tuple[Part, ...]]:
        """Those of each grouping, by its name."""
        return {bar.group: bar.factors for bar in self.schema.bars}

    @property
    def _of_several(self) -> list[str]:
        return [name for name, factors in self.factors.items() if len(factors) > 1]

    @cached_property
    def _combinations(self) -> dict[str, Integers]:
        return dict(zip(self._of_several, self.combinations, strict=True))

    @cached_property
    def _distinct_factors(self) -> list[Part]:
        return list(dict.fromkeys(part for parts in self.factors.values() for part in parts))

    @cached_property
    def slopes_schema(self) -> FormulaSchema:
        """Gives the fixed columns, and then those that only random terms have."""
        terms = with_slopes(self.schema.terms, self.schema.bars)
        return replace(self.schema, coded_terms=tuple(terms))

    @cached_property
    def whole_schema(self) -> FormulaSchema:
        """Gives those, and then a column of codes for each grouping factor."""
        codes = code_columns(self._distinct_factors, self.slopes_schema.width)
        return replace(self.schema, coded_terms=(*self.slopes_schema.terms, *codes))

    @cached_property
    def _column_names(self) -> list[str]:
        return [name for term in self.slopes_schema.terms for name in term.column_names()]

    @cached_property
    def terms(self) -> tuple[RandomTerm, ...]:
        """The sets of effects that may be correlated: (x || g) makes one for each column."""
        terms = []
        for bar in self.schema.bars:
            effects = [(bar.intercept, bar.slope_names)]
            if not bar.correlated:
                effects = [(True, ())] if bar.intercept else []
                effects += [(False, (name,)) for name in bar.slope_names]
            for intercept, slopes in effects:
                left = [*([] if intercept and slopes else [str(int(intercept))]), *slopes]
                name = f"({brief(' + '.join(left))} | {bar.group})"
                columns = tuple(map(self._column_names.index, slopes))
                terms.append(RandomTerm(name, bar.group, self.count(bar.group), intercept, columns))
        return tuple(terms)

    def effect_names(self, term: RandomTerm) -> list[str]:
        slopes = [self._column_names[column] for column in term.columns]
        slopes = [f"`{name}`" if name == INTERCEPT else name for name in slopes]
        return [INTERCEPT, *slopes] if term.intercept else slopes

    def count(self, grouping: str) -> int:
        """How many groups it has."""
        if grouping in self._combinations:
            return len(self._combinations[grouping])
        return len(self.factors[grouping][0].levels or ())

    def index(self, grouping: str) -> pd.Index[Any]:
        """The labels of its groups."""
        factors = self.factors[grouping]
        levels = [pd.Index(list(p.levels or ()), name=p.name, tupleize_cols=False) for p in factors]
        if grouping not in self._combinations:
            return inert(levels[0])
        places = self._combinations[grouping].T
        columns = [labels[at] for labels, at in zip(levels, places, strict=True)]
        return inert(pd.MultiIndex.from_arrays(columns))

    def design(self, fixed: Design) -> Design:
        """The same rows, in blocks that are `grouped`."""
        return fixed.with_schema(self.whole_schema).map(self.grouped, schema=self.slopes_schema)

    def grouped(self, block: Block) -> Block:
        """A block of the whole schema, with its codes turned into each grouping's, as `extras`."""
        extras = {name: self._group_of(name, self._codes(name, block)) for name in self.factors}
        return replace(block, x=_columns(block.x, 0, self.slopes_schema.width), extras=extras)

    def in_new_groups(self, block: Block) -> Block:
        """As `grouped`, for a block of the schema of slopes."""
        return replace(block, extras=dict.fromkeys(self.factors, np.full(len(block), NEW_GROUP)))

    def fixed(self, block: Block) -> Block:
        """The block with its fixed columns alone."""
        x = _columns(block.x, 0, self.schema.width)
        return replace(block, x=x or (np.empty((len(block), 0)),))

    def random_columns(self, block: Block) -> list[Floats]:
        """For each term, what its effects multiply."""
        matrices = []
        for term in self.terms:
            slopes = [_columns(block.x, at, at + 1)[0] for at in term.columns]
            matrices.append(np.hstack([np.ones((len(block), int(term.intercept))), *slopes]))
        return matrices

    def _codes(self, grouping: str, block: Block) -> list[Integers]:
        first = self.slopes_schema.width
        places = [first + self._distinct_factors.index(part) for part in self.factors[grouping]]
        return [_columns(block.x, at, at + 1)[0][:, 0].astype(np.intp) for at in places]

    def _combinations_in(self, block: Block) -> list[Integers]:
        return [
            _distinct_rows(np.column_stack(self._codes(name, block))) for name in self._of_several
        ]

    @cached_property
    def _keys(self) -> dict[str, list[Integers]]:
        """For each factor after a grouping's first: the sorted keys of the combinations so far.

        Numbering them anew at each factor keeps the keys within 64 bits.
        """
        keys: dict[str, list[Integers]] = {name: [] for name in self.factors}
        for name, rows in self._combinations.items():
            group = rows[:, 0]
            for codes in rows.T[1:]:
                distinct, group = np.unique(_key(group, codes), return_inverse=True)
                keys[name].append(distinct)
        return keys

    def _group_of(self, grouping: str, codes: Sequence[Integers]) -> Integers:
        group = codes[0]
        for known, inner in zip(self._keys[grouping], codes[1:], strict=True):
            key = _key(group, inner)
            place = np.minimum(np.searchsorted(known, key), len(known) - 1)
            group = np.where(known[place] == key, place, NEW_GROUP)
        return group


def _key(outer: Integers, inner: Integers) -> Integers:
    """One number for a pair of codes, in the pairs' order; negative if either is new."""
    return np.asarray(outer.astype(np.int64) << 32 | inner)


def _distinct_rows(codes: Integers) -> Integers:
    return np.asarray(pd.DataFrame(codes).drop_duplicates().to_numpy())


def _merged(first: list[Integers], second: list[Integers]) -> list[Integers]:
    return [_distinct_rows(np.vstack(pair)) for pair in zip(first, second, strict=True)]


def _columns(pieces: Pieces, start: int, stop: int) -> Pieces:
    """Views of these columns, as matrices."""
    kept, passed = [], 0
    for piece in pieces:
        matrix = piece[:, np.newaxis] if piece.ndim == 1 else piece
        own = matrix[:, max(start - passed, 0) : max(stop - passed, 0)]
        passed += matrix.shape[1]
        if own.shape[1]:
            kept.append(own)
    return tuple(kept)
