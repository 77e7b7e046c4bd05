"""Which rows of Dask collections belong together.

Each run of a shuffle, as in a merge, leaves the rows in another order, and Dask runs it once for
each collection. So columns that belong together are put into one frame before anything runs.
"""

import re
from collections.abc import Mapping
from typing import Any

from hatmatrix.errors import DataError
from hatmatrix.sources.columns import instance_of
from hatmatrix.sources.protocol import key_name

RUN_ONCE = "first run the query once: .collect() in Polars, .persist() in Dask"
_SHUFFLE = re.compile(r"diskshuffle|p2pshuffle|shuffle.p2p|hash.?join", re.IGNORECASE)


def is_dask(value: object) -> bool:
    return hasattr(type(value), "__dask_graph__")


def is_dask_frame(value: object) -> bool:
    return instance_of(value, "dask.dataframe", "DataFrame", "Series")


def shuffles(value: Any) -> frozenset[str]:
    """The names of the steps that leave the rows of a value in no fixed order."""
    if is_dask_frame(value):
        steps = {step._name for step in value.optimize(fuse=False).expr.walk()}
    elif is_dask(value):
        steps = {key[0] if isinstance(key, tuple) else key for key in value.__dask_graph__()}
    else:
        return frozenset()
    return frozenset(step for step in map(str, steps) if _SHUFFLE.search(step))


def unpaired(name: str) -> DataError:
    return DataError(
        f"{key_name(name)} cannot be paired with the other data by position, since a join or "
        f"shuffle leaves rows in no fixed order. Make it a column of the same frame, or {RUN_ONCE}"
    )


def in_memory(name: str, value: Any) -> Any:
    """A Dask collection as the pandas object or array that it stands for; anything else as is."""
    if not is_dask(value):
        return value
    if shuffles(value):
        raise unpaired(name)
    return value.compute()


def with_columns(frame: Any, columns: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A frame with those of the columns that Dask can align with it, and the others."""
    aligned = {
        key: column if column.ndim == 1 else column[column.columns[0]]
        for key, column in columns.items()
        if is_dask_frame(column)
        and (column.ndim == 1 or len(column.columns) == 1)
        and _aligns(frame, column)
    }
    others = {key: column for key, column in columns.items() if key not in aligned}
    for key, column in others.items():
        # Persisted apart, each may come from its own run of a merge, which numbers rows anew.
        apart = is_dask_frame(column) and _is_persisted(column)
        if apart and not column.index.compute().is_unique:
            raise DataError(
                f"{key_name(key)} was persisted apart from the other data, and its row labels "
                "repeat, so the rows may not match; persist one frame, and take the columns from "
                "that"
            )
    return (frame.assign(**aligned) if aligned else frame), others


def _aligns(frame: Any, column: Any) -> bool:
    from dask.dataframe.dask_expr._expr import are_co_aligned

    # Dask counts two reads of one file as aligned, but may cut them into different partitions.
    if _inputs(frame) == _inputs(column) and are_co_aligned(frame.expr, column.expr):
        return True
    same_labels = frame.known_divisions and frame.divisions == column.divisions
    return bool(same_labels and not shuffles(frame) and not shuffles(column))


def _is_persisted(frame: Any) -> bool:
    return any(type(step).__name__ == "FromGraph" for step in frame.expr.walk())


def _inputs(frame: Any) -> set[str]:
    return {step._name for step in frame.expr.walk() if not step.dependencies()}
