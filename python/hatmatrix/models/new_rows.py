"""The rows that a prediction is asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.formulas.nodes import floats
from hatmatrix.formulas.schema import read_by_name
from hatmatrix.labels import RowLabels, shared_index
from hatmatrix.printing import inert
from hatmatrix.sources.columns import instance_of
from hatmatrix.sources.dask_pairing import RUN_ONCE, is_dask_frame, shuffles
from hatmatrix.sources.opening import open_data

if TYPE_CHECKING:
    import pandas as pd


class NewRows:
    """Rows that a user gives, or with `new=None` those of the design."""

    def __init__(self, design: Design, new: object, offset: object = None) -> None:
        self._design, self._new = design, new
        self._block: Block | None = None
        self._complete: Booleans = np.ones(0, bool)
        if new is not None:
            _check_order(new)
            row_labels(design, new, {"offset": offset})
            x, offsets, self._complete = design.schema.encode(new, offset=offset)
            count = np.count_nonzero(self._complete)
            self._block = Block(x or (np.empty((count, 0)),), offset=offsets)

    def each(self, by_row: Callable[[Block], Floats]) -> Floats:
        """What a function gives for the rows of a block, with NaN for incomplete ones."""
        if self._block is None:
            return self._design.collect(by_row)
        found = by_row(self._block)
        if len(found) == len(self._complete):
            return found
        padded = np.full((len(self._complete), *found.shape[1:]), np.nan)
        padded[self._complete] = found
        return padded

    @property
    def index(self) -> pd.Index[Any] | None:
        labels = row_labels(self._design, self._new, {})
        return None if labels is None else inert(labels)


def numeric_column(new: Any, name: str) -> Floats:
    """A column of new rows, wherever they are kept."""
    if isinstance(new, Mapping) or instance_of(new, "pandas", "Series"):
        return np.asarray(new[name], float)
    source = open_data(new, mentioned=[name], threads=1)
    return floats(name, read_by_name(source, [name]).columns[name])


def _check_order(new: object) -> None:
    """Predictions come without their rows, so these must be in an order that can be had again."""
    if instance_of(new, "polars", "LazyFrame"):
        fixed = open_data(new, mentioned=(), threads=1).fixed_order
    else:
        fixed = not shuffles(new)
    if not fixed:
        raise DataError(f"the new rows come in no fixed order, as after a join; {RUN_ONCE}")


def row_labels(design: Design, new: Any, beside: Mapping[str, object]) -> pd.Index[Any] | None:
    """Those of new rows, or of the design's. What comes `beside` them must have no others."""
    if new is None:
        new = RowLabels(design.index)
    elif is_dask_frame(new) and shared_index(beside) is not None:
        new = RowLabels(new.index.compute())
    elif instance_of(new, "pandas", "Series"):
        variables = design.schema.variables
        # Otherwise it is one row, and its index names the columns.
        is_column = len(variables) == 1 and not set(variables) <= set(map(str, new.index))
        new = new if is_column else None
    shared_index({"the new rows": new, **beside})
    return shared_index({"the new rows": new})
