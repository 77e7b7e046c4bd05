"""Columns of NumPy, pandas, Polars and Arrow, brought to one form."""

import datetime
import sys
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.data.sources.protocol import DATE_UNIT, DURATION_UNIT, Column
from hatmatrix.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

LOGICAL = (False, True)


def instance_of(value: object, library: str, *classes: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def is_logical(labels: Sequence[Hashable] | None) -> bool:
    return bool(labels) and all(isinstance(label, bool) for label in labels or ())


def to_column(name: str, values: Any) -> Column:
    """A Series, an array or a list as a Column, without a copy where it holds plain numbers."""
    if type(values) is np.ndarray:
        return _from_numpy(name, values)
    if instance_of(values, "pandas", "Series", "Index", "Categorical"):
        return _from_pandas(name, values)
    if instance_of(values, "polars", "Series"):
        column = from_arrow(name, values.to_arrow())
        if isinstance(values.dtype, sys.modules["polars"].Enum):
            return Column(column.values, column.labels, declared=True)
        return column
    if instance_of(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(name, values)
    return _from_numpy(name, to_array(name, values))


def to_array(name: str, values: Any) -> NDArray[Any]:
    """np.asarray, except that masked values go missing and numbers are not turned into text."""
    if instance_of(values, "numpy.ma", "MaskedArray"):
        kind = float if values.dtype.kind in "iuf" else object
        return np.where(np.ma.getmaskarray(values), np.nan, values.data.astype(kind))
    if instance_of(values, "scipy.sparse", "spmatrix", "sparray"):
        raise DataError(f"{name} is a sparse matrix; pass {name}.toarray(), or use a formula")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise DataError(f"{name} has rows of different lengths") from error
    if array.dtype.kind in "US" and not isinstance(values, np.ndarray):
        return np.asarray(values, dtype=object)
    return array


def from_arrow(name: str, array: "pa.Array | pa.ChunkedArray") -> Column:
    """An Arrow column; numbers in one chunk and without nulls are not copied."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray):
        if _is_text(array.type):
            array = array.dictionary_encode()
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if types.is_floating(kind) or types.is_integer(kind):
        return _from_numpy(name, array.to_numpy(zero_copy_only=False))
    if types.is_decimal(kind) or types.is_null(kind):
        return Column(array.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if types.is_boolean(kind):
        return Column(array.cast(pa.int8()).fill_null(-1).to_numpy(), LOGICAL)
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return _from_numpy(name, array.to_numpy(zero_copy_only=False))
    if _is_text(kind):
        array = array.dictionary_encode()
    elif not types.is_dictionary(kind):
        raise DataError(f"{name} holds {kind}, which is neither numbers, text nor dates")
    codes = array.indices
    if codes.null_count or not types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    labels = tuple(array.dictionary.to_pylist())
    if array.dictionary.null_count:
        present = np.array([label is not None for label in labels] + [False])
        renumbered = np.where(present, np.cumsum(present) - 1, -1)[codes.to_numpy()]
        return Column(renumbered, tuple(label for label in labels if label is not None))
    return Column(codes.to_numpy(), labels, declared=array.type.ordered)


def _is_text(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _from_pandas(name: str, series: "pd.Series[Any]") -> Column:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(name, np.asarray(series.values))
    array: Any = getattr(series, "array", series)
    if isinstance(dtype, pd.CategoricalDtype):
        return Column(array.codes, tuple(dtype.categories.tolist()), declared=True)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return _from_numpy(name, array.tz_convert(None).to_numpy())
    if hasattr(array, "__arrow_array__") and not isinstance(
        dtype, pd.PeriodDtype | pd.IntervalDtype
    ):
        return from_arrow(name, array.__arrow_array__())
    return _from_numpy(name, np.asarray(array))


def _from_numpy(name: str, array: NDArray[Any]) -> Column:
    kind = array.dtype.kind
    if kind in "fiu":
        plain = array.dtype.isnative and (kind != "f" or array.itemsize in (4, 8))
        return Column(array if plain else array.astype(np.float64))
    if kind == "b":
        return Column(array.view(np.int8), LOGICAL)
    if kind == "M":
        days = (array - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
        return Column(days, unit=DATE_UNIT)
    if kind == "m":
        return Column(array / np.timedelta64(1, "D"), unit=DURATION_UNIT)
    if kind in "OUST":
        return _from_objects(name, array)
    raise DataError(f"{name} holds {array.dtype}, which is neither real numbers, text nor dates")


def _from_objects(name: str, array: NDArray[Any]) -> Column:
    import pandas as pd

    try:
        flat, distinct = pd.factorize(array.ravel())
    except TypeError as error:
        raise DataError(f"{name} holds lists or the like; each cell must be one value") from error
    codes, labels = flat.reshape(array.shape), distinct.tolist()
    if labels and all(isinstance(label, bool | np.bool_) for label in labels):
        return Column(np.array([*labels, -1], dtype=np.int8)[codes], LOGICAL)
    numbers = [label for label in labels if isinstance(label, Real | Decimal)]
    if len(numbers) == len(labels):
        return Column(np.array([*numbers, np.nan], dtype=np.float64)[codes])
    if numbers:
        other = next(label for label in labels if not isinstance(label, Real | Decimal))
        raise DataError(
            f"{name} mixes numbers ({numbers[0]!r}) with other values ({other!r}); replace those "
            "by numbers or NaN, or make the whole column text if it is a factor"
        )
    if all(isinstance(label, datetime.date) for label in labels):
        dates = pd.to_datetime(labels, utc=True).tz_convert(None).to_numpy()
        return Column(np.append(_from_numpy(name, dates).values, np.nan)[codes], unit=DATE_UNIT)
    return Column(codes, tuple(labels))
