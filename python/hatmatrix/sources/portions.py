"""Cutting columns up and joining them, with their digits and the order of their levels intact."""

import graphlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.arrays import Booleans
from hatmatrix.sources import exact
from hatmatrix.sources.protocol import Column


def take(column: Column, rows: slice, keep: Booleans | None) -> Column:
    """Those of the `rows` that `keep`, which is as long as they are, marks."""
    values = column.values[rows]
    if keep is not None:
        by_column = values.ndim == 2 and values.strides[0] < values.strides[1]
        values = values.T.compress(keep, axis=1).T if by_column else values.compress(keep, axis=0)
    if column.exact is None:
        return column.with_values(values)
    import pyarrow as pa

    digits = column.exact[rows] if keep is None else column.exact[rows].filter(keep)
    if pa.types.is_integer(digits.type):  # without their gaps, they need not be floats
        return exact.from_integers(digits)
    return Column(values, exact=digits)


def only_used(column: Column, keep: Booleans | None) -> Column:
    """The column as it may be pickled: no labels but those in use, and other rows blanked."""
    values, labels, digits = column.values, column.labels, column.exact
    if keep is not None:
        no_number = np.nan if values.dtype.kind == "f" else 0
        values = values.copy("K")
        values[~keep] = no_number if labels is None else -1
    if digits is not None:
        import pyarrow as pa

        # Unlike a slice, this leaves the rest of the buffer behind.
        digits = digits.take(pa.array(np.arange(len(digits)), mask=None if keep is None else ~keep))
    if labels is not None and not all(isinstance(label, bool) for label in labels):
        used = np.zeros(len(labels) + 1, dtype=bool)
        used[values] = True
        used[-1] = False
        values = np.where(used, np.cumsum(used) - 1, -1).astype(values.dtype)[values]
        labels = tuple(labels[code] for code in np.flatnonzero(used))
    return replace(column, values=values, labels=labels, exact=digits)


def joined(portions: Sequence[Column]) -> Column:
    """One column from its consecutive portions, whose labels may differ."""
    if len(portions) == 1:
        return portions[0]
    factors = [portion for portion in portions if portion.labels is not None]
    if not factors:
        return _joined_numbers(portions)
    orders = [factor.labels or () for factor in factors]
    declared = all(factor.declared for factor in factors)
    order = common_order(orders) if declared else None
    labels = order or tuple(dict.fromkeys(label for some in orders for label in some))
    positions = {label: position for position, label in enumerate(labels)}
    codes: list[NDArray[Any]] = [
        np.full(len(portion.values), -1)
        if portion.labels is None
        else np.array([*map(positions.get, portion.labels), -1])[portion.values]
        for portion in portions
    ]
    lost = any(factor.order_lost for factor in factors) or (declared and order is None)
    return Column(np.concatenate(codes), labels, order is not None, order_lost=lost)


def _joined_numbers(portions: Sequence[Column]) -> Column:
    values = np.concatenate([portion.values for portion in portions])
    unit = next((portion.unit for portion in portions if portion.unit), None)
    rounded = any(
        p.exact is not None or (p.values.dtype.kind in "iu" and exact.has_long(p.values))
        for p in portions
    )
    if values.dtype.kind != "f" or values.ndim != 1 or not rounded:
        return Column(values, unit=unit)
    import pyarrow as pa

    digits = [
        pa.array(p.values, from_pandas=True) if p.exact is None else p.exact for p in portions
    ]
    return exact.from_digits(values, pa.concat_arrays([some.cast(pa.string()) for some in digits]))


def common_order(orders: Iterable[Sequence[Hashable]]) -> tuple[Hashable, ...] | None:
    """The order that all of these keep to; None if they disagree or leave it open.

    Orders that are all sorted give the sorted order, as when each file found its own categories.
    """
    distinct: list[Any] = list(dict.fromkeys(map(tuple, orders)))
    if len(distinct) == 1:
        return tuple(distinct[0])
    try:
        if all(list(order) == sorted(order) for order in distinct):
            return tuple(sorted(set().union(*distinct)))
    except TypeError:
        pass
    steps = {step for order in distinct for step in pairwise(order)}
    graph = graphlib.TopologicalSorter(dict.fromkeys(set().union(*distinct), ()))
    for earlier, later in steps:
        graph.add(later, earlier)
    try:
        merged = tuple(graph.static_order())
    except graphlib.CycleError:
        return None
    return merged if steps.issuperset(pairwise(merged)) else None
