"""Numbers with more digits than float64 holds, which must stay apart when they serve as labels."""

from collections.abc import Hashable
from decimal import Decimal
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from hatmatrix.sources.protocol import Column

if TYPE_CHECKING:
    import pyarrow as pa

# From here on, float64 takes neighbouring integers for one.
_LONG = 2.0**53
# Decimals of up to 15 digits all have a float64 of their own.
SHORT_DIGITS = 15
_SHORT_DECIMAL = 10**SHORT_DIGITS
_GREATEST_EXACT_POWER = 22


def has_long(values: NDArray[Any]) -> bool:
    """Whether some of these floats are so large that they may be integers that were rounded."""
    if not values.size:
        return False
    return bool(
        np.fmax.reduce(values, axis=None) >= _LONG or np.fmin.reduce(values, axis=None) <= -_LONG
    )


def from_integers(array: "pa.Array") -> Column:
    values = array.to_numpy(zero_copy_only=False)
    return Column(values, exact=array if array.null_count and has_long(values) else None)


def from_digits(values: NDArray[Any], digits: "pa.Array") -> Column:
    """Floats, along with the text or the decimals that they were rounded from."""
    import pyarrow as pa

    for kind in (pa.int64(), pa.uint64()) if has_long(values) else ():
        try:
            digits[:1].cast(kind)  # a cast that fails takes long over it
            return from_integers(digits.cast(kind))
        except pa.ArrowInvalid:
            continue
    return Column(values, exact=digits)


def from_decimals(array: "pa.Array") -> Column:
    """The float nearest to each decimal. Arrow's own cast turns 0.35 into the one above it."""
    import pyarrow as pa

    kind = array.type
    if kind.bit_width == 128 and 0 <= kind.scale <= _GREATEST_EXACT_POWER and len(array):
        filled = array.fill_null(pa.scalar(Decimal(0), kind))
        words = np.frombuffer(filled.buffers()[1], np.int64, 2 * len(filled), 16 * filled.offset)
        low, high = words[::2], words[1::2]
        if ((high == low >> 63) & (low > -_SHORT_DECIMAL) & (low < _SHORT_DECIMAL)).all():
            values = low / float(10**kind.scale)
            values[array.is_null().to_numpy(zero_copy_only=False)] = np.nan
            return Column(values)
    values = array.cast(pa.string()).cast(pa.float64()).to_numpy(zero_copy_only=False)
    return from_digits(values, array)


def coded(digits: "pa.Array") -> tuple[NDArray[Any], list[Hashable]]:
    """Codes and labels for the `exact` of a column without gaps."""
    import pyarrow as pa
    import pyarrow.compute as pc

    encoded = digits.dictionary_encode()
    text = encoded.dictionary.cast(pa.string())
    rounded = text.cast(pa.float64()).to_numpy()
    labels: list[Hashable] = rounded.tolist()
    long = (pc.binary_length(text).to_numpy() > SHORT_DIGITS) | (np.abs(rounded) >= _LONG)
    for at, written in zip(np.flatnonzero(long), text.filter(long).to_pylist(), strict=True):
        labels[at] = _label(Decimal(written))
    return encoded.indices.to_numpy(), labels


def _label(number: Decimal) -> Hashable:
    """A float if that names this number and no other, as in a batch without long numbers."""
    rounded = float(number)
    if not np.isfinite(rounded):
        return rounded
    if abs(rounded) >= _LONG and number == int(number):
        return int(number)
    return rounded if Decimal(repr(rounded)) == number else number
