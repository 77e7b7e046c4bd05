"""Dates in a text file: ISO 8601, or another format that the cells or the user settle."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

ISO = "ISO8601"
_TIME = r"([ T]\d{1,2}:\d\d.*)?"
_MONTH = r"(\d{1,2}|[A-Za-z]{3,9})"
DATE = (
    rf"(\d{{4}}[-/.]\d{{1,2}}[-/.]\d{{1,2}}|\d{{1,2}}[-/.]{_MONTH}[-/.](\d\d){{1,2}}"
    rf"|\d{{1,2}} [A-Za-z]{{3,9}} \d{{4}}|[A-Za-z]{{3,9}} \d{{1,2}},? \d{{4}}){_TIME}"
)
# Nobody writes the month first with points. A year of two digits is always left to the user.
_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


def parse_dates(cells: pa.Array, date_format: str) -> NDArray[np.datetime64]:
    """Times in UTC, with NaT where a cell is null or does not fit the format."""
    import pandas as pd

    # Not Arrow's strptime, which takes 31 February for a day in March.
    text = cells.to_numpy(zero_copy_only=False)
    times = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    return np.asarray(times.tz_convert(None).to_numpy())


def fitting_formats(dates: pa.Array) -> list[str]:
    """The formats that read the most of these dates; several only if they read them differently."""
    readings = {}
    for date_format in (ISO, *(day + time for day in _DAYS for time in _TIMES)):
        if not np.isnat(parse_dates(dates[:5], date_format)).all():
            readings[date_format] = parse_dates(dates, date_format)
    failures = {name: np.isnat(times).sum() for name, times in readings.items()}
    best = [name for name in readings if failures[name] == min(failures.values())]
    if all(np.array_equal(readings[name], readings[best[0]], equal_nan=True) for name in best):
        return best[:1]
    return best
