"""Columns of NumPy, pandas, Polars and Arrow, brought to one form."""

import datetime
import sys
from collections.abc import Hashable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.errors import DataError
from hatmatrix.lazy import pd
from hatmatrix.sources import exact
from hatmatrix.sources.protocol import DATE_UNIT, DURATION_UNIT, Column

if TYPE_CHECKING:
    import polars as pl
    import pyarrow as pa

LOGICAL = (False, True)
# The name of the Arrow type that pandas gives to a Period.
PERIOD = "pandas.period"


def instance_of(value: object, library: str, *classes: str) -> bool:
    """isinstance, without importing a library that the user has not."""
    module = sys.modules.get(library)
    if module is None:
        return False
    for name in classes:  # noqa: SIM110 (a generator would take twice as long)
        if isinstance(value, getattr(module, name)):
            return True
    return False


def is_logical(labels: Sequence[Hashable] | None) -> bool:
    return bool(labels) and all(isinstance(label, bool) for label in labels or ())


def to_column(name: str, values: Any) -> Column:
    """A Series, an array or a list as a Column, without a copy where it holds plain numbers."""
    if type(values) is np.ndarray:
        return _from_numpy(name, values)
    if instance_of(values, "pandas", "Series", "Index") or instance_of(
        values, "pandas.api.extensions", "ExtensionArray"
    ):
        return _from_pandas(name, values)
    if instance_of(values, "polars", "Series"):
        return _from_polars(name, values)
    if instance_of(values, "pyarrow", "Array", "ChunkedArray"):
        return from_arrow(name, values)
    array = to_array(name, values)
    if array.dtype.kind == "f" and array.ndim == 1 and exact.has_long(array):
        # One gap among long integers has turned them all into floats.
        if isinstance(values, list | tuple):
            array = np.array(values, dtype=object)
        elif instance_of(values, "numpy.ma", "MaskedArray"):
            array = np.array(values.tolist(), dtype=object)
    return _from_numpy(name, array)


def _from_polars(name: str, series: "pl.Series") -> Column:
    """A Categorical is numbered anew from its codes, which is quicker than from its text."""
    import polars as pl

    if not isinstance(series.dtype, pl.Categorical):
        return from_arrow(name, polars_to_arrow(series))
    # Its codes may be shared by every Categorical of the process, so only those that occur count.
    labels = series.unique(maintain_order=True).drop_nulls()
    used = labels.to_physical().to_numpy()
    missing = int(used.max(initial=0)) + 1
    places = np.empty(missing + 1, np.int32)
    places[used], places[missing] = np.arange(len(used)), -1
    codes = series.to_physical().cast(pl.UInt32).fill_null(missing).to_numpy()
    return Column(places.take(codes), tuple(labels.to_list()))


def polars_to_arrow(series: "pl.Series") -> "pa.Array":
    """An Enum as an ordered dictionary, a Categorical as text, and 128-bit integers as decimals."""
    import polars as pl
    import pyarrow as pa

    if isinstance(series.dtype, pl.Enum):
        labels = series.dtype.categories.to_arrow()
        return pa.DictionaryArray.from_arrays(series.to_physical().to_arrow(), labels, ordered=True)
    if isinstance(series.dtype, pl.Categorical):
        # Its dictionary may be shared by every Categorical of the process.
        series = series.cast(pl.String)
    elif str(series.dtype) in ("Int128", "UInt128"):
        return series.cast(pl.String).to_arrow().cast(pa.decimal256(39))
    return series.to_arrow()


def to_array(name: str, values: Any) -> NDArray[Any]:
    """np.asarray, except that masked values go missing and numbers are not turned into text."""
    if instance_of(values, "numpy.ma", "MaskedArray"):
        mask = np.ma.getmaskarray(values)
        if values.dtype.kind in "mM":
            return np.where(mask, np.array("NaT", values.dtype), values.data)
        if not mask.any():
            return np.asarray(values.data)
        kind = {"f": values.dtype, "i": float, "u": float}.get(values.dtype.kind, object)
        return np.where(mask, np.nan, values.data.astype(kind))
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
        if not array.num_chunks:  # which PyArrow 17 cannot combine for every type
            array = pa.chunked_array([pa.nulls(0, array.type)])
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    kind, types = array.type, pa.types
    if getattr(kind, "extension_name", None) == PERIOD:
        return from_periods(array, kind.freq)
    if types.is_integer(kind):
        return exact.from_integers(array)
    if types.is_decimal(kind):
        return exact.from_decimals(array)
    timed = types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind)
    if types.is_floating(kind) or timed:
        return _from_numpy(name, array.to_numpy(zero_copy_only=False))
    if types.is_null(kind):
        return Column(array.cast(pa.float64()).to_numpy(zero_copy_only=False))
    if types.is_boolean(kind):
        return Column(array.cast(pa.int8()).fill_null(-1).to_numpy(), LOGICAL)
    if _is_text(kind):
        array = array.dictionary_encode()
    elif not types.is_dictionary(kind):
        raise DataError(f"{name} holds {kind}, which is neither numbers, text nor dates")
    codes = array.indices
    if codes.null_count or not types.is_signed_integer(codes.type):
        codes = codes.cast(pa.int32()).fill_null(-1)
    codes, labels = codes.to_numpy(), array.dictionary
    absent = labels.is_null(nan_is_null=True)
    if absent.true_count:
        present = ~absent.to_numpy(zero_copy_only=False)
        codes = np.append(np.where(present, np.cumsum(present) - 1, -1), -1)[codes]
        labels = labels.filter(present)
    return Column(codes, tuple(labels.to_pylist()), declared=declares_order(array.type))


def from_periods(array: "pa.Array | pa.ChunkedArray", frequency: str) -> Column:
    """Months, quarters and the like as a factor, as they are in pandas."""
    ordinals = array.cast("int64").fill_null(pd.NaT.value).to_numpy()
    codes, periods = pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).factorize()
    return Column(codes, tuple(periods))


def declares_order(kind: "pa.DataType") -> bool:
    """Whether this is a dictionary whose order someone chose.

    The factors of pandas and R arrive with codes of one or two bytes. Arrow's own encoding, in
    which the order is merely that of the rows, has four.
    """
    import pyarrow as pa

    return pa.types.is_dictionary(kind) and (
        kind.ordered or kind.index_type in (pa.int8(), pa.int16())
    )


def _is_text(kind: "pa.DataType") -> bool:
    import pyarrow as pa

    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _from_pandas(name: str, series: "pd.Series[Any]") -> Column:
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
        readable = array.dtype.isnative and (kind != "f" or array.itemsize in (4, 8))
        return Column(array if readable else array.astype(np.float64))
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
    try:
        flat, distinct = pd.factorize(array.ravel())
    except TypeError as error:
        raise DataError(f"{name} holds lists or the like; each cell must be one value") from error
    codes, labels = flat.reshape(array.shape), distinct.tolist()
    if labels and all(isinstance(label, bool | np.bool_) for label in labels):
        return Column(np.array([*labels, -1], dtype=np.int8)[codes], LOGICAL)
    if labels and all(isinstance(label, datetime.timedelta | np.timedelta64) for label in labels):
        return _by_code(_from_numpy(name, pd.to_timedelta(labels).to_numpy()), codes)
    numbers = [label for label in labels if isinstance(label, Real | Decimal)]
    if len(numbers) == len(labels):
        return _from_numbers(name, numbers, codes)
    if numbers:
        other = next(label for label in labels if not isinstance(label, Real | Decimal))
        raise DataError(
            f"{name} mixes numbers ({numbers[0]!r}) with other values ({other!r}); replace those "
            "by numbers or NaN, or make the whole column text if it is a factor"
        )
    if all(isinstance(label, datetime.date | np.datetime64) for label in labels):
        dates = pd.to_datetime(labels, utc=True).tz_convert(None).to_numpy()
        return _by_code(_from_numpy(name, dates), codes)
    return Column(codes, tuple(labels))


def _by_code(distinct: Column, codes: NDArray[Any]) -> Column:
    return Column(np.append(distinct.values, np.nan)[codes], unit=distinct.unit)


def _from_numbers(name: str, distinct: list[Any], codes: NDArray[Any]) -> Column:
    try:
        floats = np.array([*distinct, np.nan], dtype=np.float64)
    except OverflowError as error:
        raise DataError(
            f"{name} holds a number past 1e308; make it text if it is a label"
        ) from error
    decimals = any(isinstance(number, Decimal) for number in distinct)
    if codes.ndim != 1 or not (decimals or exact.has_long(floats)):
        return Column(floats[codes])
    import pyarrow as pa

    digits = pa.array([str(n if isinstance(n, Integral | Decimal) else float(n)) for n in distinct])
    return exact.from_digits(floats[codes], digits.take(pa.array(codes, mask=codes < 0)))
