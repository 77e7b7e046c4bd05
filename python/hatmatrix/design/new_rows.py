"""The rows that a prediction is asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice
from hatmatrix.formulas.nodes import floats
from hatmatrix.formulas.schema import Schema, read_by_name
from hatmatrix.labels import RowLabels, shared_index
from hatmatrix.printing import inert
from hatmatrix.sources.columns import instance_of
from hatmatrix.sources.dask_pairing import RUN_ONCE, is_dask_frame, shuffles
from hatmatrix.sources.opening import open_data
from hatmatrix.sources.protocol import Batch

if TYPE_CHECKING:
    import pandas as pd


class NewRows:
    """Rows that a user gives, or one `Batch`, coded as the model's own rows were.

    `offset` is needed if, and only if, the model was given its offset as an array. With
    `unseen="nan"`, a row with a level or a value that the model cannot code counts as incomplete.
    """

    def __init__(
        self,
        schema: Schema,
        new: object,
        *,
        offset: object = None,
        weights: object = None,
        unseen: str = "raise",
    ) -> None:
        check_choice("unseen", unseen, ("raise", "nan"))
        _check_order(new)
        self._new, self._weights = new, weights
        self._labels = _row_labels(schema, new, {"offset": offset, "weights": weights})
        x, offsets, self.complete = schema.encode(new, offset=offset, unseen=unseen)
        count = np.count_nonzero(self.complete)
        # The complete rows alone.
        self.block = Block(x or (np.empty((count, 0)),), offset=offsets)

    def __len__(self) -> int:
        return len(self.complete)

    def collect(self, by_row: Callable[[Block], Floats]) -> Floats:
        """What a function gives for the rows of a block, with NaN for incomplete ones."""
        found = by_row(self.block)
        if len(found) == len(self):
            return found
        padded = np.full((len(self), *found.shape[1:]), np.nan)
        padded[self.complete] = found
        return padded

    @property
    def index(self) -> pd.Index[Any] | None:
        """The labels of the rows, if they have any."""
        return None if self._labels is None else inert(self._labels)

    def weights(self) -> Floats:
        """The weight of each row, complete or not; 1 if none were given."""
        given: Any = 1 if self._weights is None else self._weights
        count = len(self)
        try:
            if isinstance(given, str):
                given = _numeric_column(self._new, given)
            if np.shape(given) == (count, 1):
                given = np.ravel(given)
            values = np.broadcast_to(np.asarray(given, float), count)
        except (DataError, LookupError, TypeError, ValueError):
            raise DataError(
                f"weights= must be a number, a numeric column of the new table or {count:,} values"
            ) from None
        if ((values <= 0) | np.isinf(values)).any():
            raise DataError("the weights of new rows must be positive and finite")
        return values


def _numeric_column(new: Any, name: str) -> Floats:
    if isinstance(new, Mapping) or instance_of(new, "pandas", "Series"):
        return np.asarray(new[name], float)
    if not isinstance(new, Batch):
        new = read_by_name(open_data(new, mentioned=[name], threads=1), [name])
    return floats(name, new.columns[name])


def _check_order(new: object) -> None:
    """Predictions come without their rows, so these must be in an order that can be had again."""
    if instance_of(new, "polars", "LazyFrame"):
        fixed = open_data(new, mentioned=(), threads=1).fixed_order
    else:
        fixed = not shuffles(new)
    if not fixed:
        raise DataError(f"the new rows come in no fixed order, as after a join; {RUN_ONCE}")


def _row_labels(schema: Schema, new: Any, beside: Mapping[str, object]) -> pd.Index[Any] | None:
    """The labels of new rows. What comes `beside` them must have no others."""
    labelled = new
    if is_dask_frame(new) and shared_index(beside) is not None:
        labelled = RowLabels(new.index.compute())
    elif instance_of(new, "pandas", "Series"):
        variables = schema.variables
        # Otherwise it is one row, and its index names the columns.
        is_column = len(variables) == 1 and not set(variables) <= set(map(str, new.index))
        new = labelled = new if is_column else None
    shared_index({"the new rows": labelled, **beside})
    return shared_index({"the new rows": new})
