"""What a report is made of."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from hatmatrix.lazy import pd


@dataclass(frozen=True)
class Facts:
    """Labelled values, run together on as few lines as they need."""

    values: Mapping[str, object]


# A string is a paragraph. A table's index is shown unless it is a bare row count.
Section: TypeAlias = "str | Facts | pd.DataFrame"


@dataclass(frozen=True)
class Report:
    title: str
    parts: Sequence[Section]
