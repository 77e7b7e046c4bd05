"""What `best_subsets` returns for several responses."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.naming import Names
from hatmatrix.formulas.schema import Schema
from hatmatrix.labels import as_given, index_of
from hatmatrix.lazy import pd
from hatmatrix.models.description import model_title
from hatmatrix.printing import inert
from hatmatrix.report import Report, Reportable, Section
from hatmatrix.selection.found import BestSubsets


@dataclass(frozen=True, eq=False, repr=False)
class SeveralSearches(Reportable):
    """What `best_subsets` found for several responses. ``found["y"]`` is the search for one."""

    schema: Schema
    searches: tuple[BestSubsets, ...]

    @property
    def responses(self) -> list[Any]:
        """The names of the responses."""
        return list(as_given(self.schema.responses))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.responses)

    def __getitem__(self, response: object) -> BestSubsets:
        position = Names(self.schema.responses).find(response)
        if position is None:
            raise DataError(f"{response!r} is not one of the responses {listing(self.responses)}")
        return self.searches[position]

    @property
    def n(self) -> int:
        """The number of rows used, which is the same for every response."""
        return self.searches[0].n

    @property
    def proven(self) -> bool:
        """Whether the search for every response is proven."""
        return all(found.proven for found in self.searches)

    @property
    def gap(self) -> float:
        """The largest `gap` among the responses."""
        return max(found.gap for found in self.searches)

    def table(self) -> pd.DataFrame:
        """The tables of the responses, one under another."""
        tables = [found.table() for found in self.searches]
        return inert(pd.concat(tables, keys=index_of(self.schema.responses), names=["response"]))

    def proof_note(self) -> str:
        named = zip(self.responses, self.searches, strict=True)
        unproven = {name: found for name, found in named if not found.proven}
        worst = max(unproven, key=lambda name: unproven[name].gap)
        return f"Unproven: {listing(unproven)}. For {worst}: {unproven[worst].proof_note()}"

    def _report(self) -> Report:
        parts: list[Section] = []
        for name, found in zip(self.responses, self.searches, strict=True):
            parts += [f"Response: {name}", *found.findings()]
        title = model_title("Best subsets", self.schema)
        return Report(title, [*parts, *self.searches[0].about_the_data()])
