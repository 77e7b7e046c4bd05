"""Options that take one grouping of the rows or several: as names, or as values for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hatmatrix.errors import DataError


def listed_groupings(option: str, given: Any, longest: int) -> list[Any]:
    """Each grouping on its own. A list of over `longest` items has a label for each row."""
    if given is None:
        return []
    groupings = [given]
    if isinstance(given, list | tuple) and len(given) <= longest and _lists_groupings(given):
        groupings = list(given)
    elif isinstance(given, np.ndarray) and given.ndim == 2 and given.shape[1] <= longest:
        groupings = list(given.T)
    elif len(getattr(given, "columns", ())) > 1:
        groupings = [given[name] for name in getattr(given, "column_names", given.columns)]
    if any(grouping is None for grouping in groupings):
        raise DataError(f"{option}= lists None; give the name of a column, or a value for each row")
    return groupings


def _lists_groupings(items: Sequence[Any]) -> bool:
    """Whether these are names and arrays, and not the label of each row."""
    if all(isinstance(item, str) for item in items):
        return len(items) <= 2 or len(set(items)) == len(items)
    return any(hasattr(item, "__len__") and not isinstance(item, str) for item in items)
