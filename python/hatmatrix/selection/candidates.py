"""Which sets of a design's terms are models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Self

from hatmatrix.errors import DataError, check_flag, listing
from hatmatrix.formulas.schema import Schema


@dataclass(frozen=True)
class Structure:
    """Terms are numbered from 0, without the intercept, and take `widths` columns of X at a time.

    A model that holds term t holds `needs[t]` too (empty: no term needs another), and every model
    holds `include`.
    """

    widths: Sequence[int]
    needs: Sequence[Sequence[int]] = ()
    include: Sequence[int] = ()

    @classmethod
    def of(cls, schema: Schema, include: str | Iterable[str], hierarchy: bool) -> Self:
        """The structure of a schema's terms, under a search's options of these names."""
        check_flag("hierarchy", hierarchy)
        included = schema.term_positions(include, "include")
        if schema.formula is None:
            return cls([1] * schema.width, (), included)
        if empty := [term.name for term in schema.terms if not term.columns]:
            raise DataError(
                f"{listing(empty)} adds no column to the terms before it; put lower-order terms "
                "before the terms that contain them"
            )
        needs = _needs(schema, included, hierarchy)
        structure = cls([len(term.columns) for term in schema.terms], needs if any(needs) else ())
        return cls(structure.widths, structure.needs, structure.completed(included))

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(self.widths)]

    @cached_property
    def candidate_widths(self) -> tuple[int, ...]:
        """Of the terms that a model may hold or not."""
        included = set(self.include)
        return tuple(width for term, width in enumerate(self.widths) if term not in included)

    def columns_of(self, terms: Iterable[int]) -> list[int]:
        starts = self._starts
        return [column for term in terms for column in range(starts[term], starts[term + 1])]

    def completed(self, terms: Iterable[int]) -> list[int]:
        """These terms and all that they need, in order."""
        found, waiting = set(), list(terms)
        while waiting:
            if (term := waiting.pop()) not in found:
                found.add(term)
                waiting += self.needs[term] if self.needs else ()
        return sorted(found)


def _needs(schema: Schema, included: Sequence[int], hierarchy: bool) -> list[list[int]]:
    """The terms that each term needs. Those that its contrasts lean on are needed in any case."""
    positions = {term.name: position for position, term in enumerate(schema.terms)}
    needs = []
    for term, margins in zip(schema.terms, schema.margins, strict=True):
        leaned_on = [positions[name] for name in term.leans_on]
        for other in set(leaned_on) - {*margins, *included}:
            name = schema.terms[other].name
            raise DataError(
                f"{term.name} is coded against {name}, so alone it would depend on its baseline "
                "level; give the formula an intercept and all lower-order terms, or pass "
                f"include={name!r}"
            )
        needs.append(list(margins) if hierarchy else [m for m in margins if m in leaned_on])
    return needs
