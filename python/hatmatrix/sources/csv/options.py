"""The options that settle how a text file is read, and how messages name them."""

import codecs
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from hatmatrix.errors import DataError, check_choice, check_count
from hatmatrix.sources.paths import FileFormat, Paths, common_format, expand, shown


@dataclass(frozen=True)
class CsvFile:
    """Text files and how to read them; `csv_file` makes one and describes the fields."""

    paths: tuple[str, ...]
    names: tuple[str, ...] = ()
    delimiter: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    skip_rows: int | None = None
    skip_after_header: int = 0
    skip_footer: int | None = None
    missing_values: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()
    units: tuple[str, ...] = ()
    date_format: str | None = None


def csv_file(
    path: Paths,
    *,
    names: str | Sequence[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int | None = None,
    skip_after_header: int = 0,
    skip_footer: int | None = None,
    missing_values: str | Sequence[str] = (),
    factors: str | Sequence[str] = (),
    units: str | Sequence[str] = (),
    date_format: str | None = None,
) -> CsvFile:
    """Give options for reading a text file whose format is ambiguous.

    Pass the result to any model in place of the path. Most files need none of these options, and
    an error names the one that is needed.

    Parameters
    ----------
    path : path, glob or list of paths
        Files that end in .gz, .bz2, .zst or .lz4 are unpacked as they are read. A workbook
        (.xlsx) is read as if its first sheet with the formula's names had been saved as CSV.
    names : sequence of str
        A name for each column of a file that has no header. One string is split at its commas.
    delimiter : str, optional
        The character between cells; a space stands for any run of spaces and tabs. By default,
        the one that splits the formula's names out of the header.
    decimal : {".", ","}, optional
        The decimal mark. By default, the one that the first rows show.
    thousands : {",", ".", " ", "'"}, optional
        The mark between groups of digits.
    encoding : str
        Any text encoding that Python knows, such as "cp1252" or "utf-16".
    skip_rows : int, optional
        The number of lines above the header. By default the header is found by its names.
    skip_after_header : int
        Lines to skip just below the header, such as a row of units.
    skip_footer : int, optional
        Lines to leave out at the end, not counting blank ones. By default a row that looks like
        totals is an error; 0 says that it is an observation.
    missing_values : str or sequence of str
        More spellings of a missing value, such as "-" or "-999".
    factors : str or sequence of str
        Columns whose cells are labels, whatever they look like. The usual spellings of a
        missing value stay missing, except that "NA" is a level among codes like "EU" and "US".
    units : str or sequence of str
        Text to strip from either end of a number, such as "$", "%" or "kg". Nothing is rescaled.
    date_format : str, optional
        The `strptime` format of dates that are not ISO 8601, such as "%d/%m/%Y".

    Returns
    -------
    CsvFile
        Nothing is read until a model asks.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "sales.csv")
    ...     _ = path.write_text("area;price\\n1;1.000\\n2;2.500\\n3;3.000\\n")
    ...     fit = hm.ols("price ~ area", hm.csv_file(path, thousands="."))
    >>> round(float(fit.coef["area"]))
    1000
    """
    paths = expand(path)
    if (found := common_format(paths)) not in (FileFormat.TEXT, FileFormat.WORKBOOK):
        raise DataError(f"{shown(paths[0])} is {found.value}, and the options given are for CSV")
    check_choice("decimal", decimal, (None, ".", ","))
    check_choice("thousands", thousands, (None, ",", ".", " ", "'"))
    if decimal is not None and decimal == thousands:
        raise DataError(f"decimal and thousands are both {decimal!r}; they must differ")
    return CsvFile(
        paths,
        names=_texts("names", names.split(",") if isinstance(names, str) else names),
        delimiter=_checked_delimiter(delimiter),
        decimal=decimal or {".": ",", ",": "."}.get(thousands or ""),
        thousands=thousands,
        encoding=_checked_encoding(encoding),
        skip_rows=None if skip_rows is None else check_count("skip_rows", skip_rows, 0),
        skip_after_header=check_count("skip_after_header", skip_after_header, 0),
        skip_footer=None if skip_footer is None else check_count("skip_footer", skip_footer, 0),
        missing_values=_texts("missing_values", missing_values),
        factors=_texts("factors", factors),
        units=_texts("units", units),
        date_format=_checked_date_format(date_format),
    )


def _checked_delimiter(delimiter: object) -> str | None:
    if delimiter is None:
        return None
    if delimiter in ("tab", "\\t"):
        return "\t"
    usable = isinstance(delimiter, str) and len(delimiter) == 1 and delimiter.isascii()
    if not usable or delimiter in ('"', "\r", "\n", "\0"):
        raise DataError(f"delimiter={delimiter!r} must be one ASCII character, such as ';'")
    return str(delimiter)


def _checked_encoding(encoding: str) -> str:
    try:
        "a".encode(encoding)  # refuses codecs that are not for text, which lookup does not
    except (LookupError, TypeError) as error:
        raise DataError(
            f"encoding={encoding!r} is unknown; common ones are 'utf-8', 'cp1252' and 'utf-16'"
        ) from error
    return codecs.lookup(encoding).name


def _checked_date_format(date_format: object) -> str | None:
    if date_format is None:
        return None
    import pandas as pd

    try:
        if not isinstance(date_format, str) or "%" not in date_format:
            raise ValueError("it has no field")
        pd.to_datetime(["1"], format=date_format, errors="coerce")
    except Exception as error:  # a repeated field escapes from pandas as a regex error
        raise DataError(
            f"date_format={date_format!r} is not a format like '%d/%m/%Y': {error}"
        ) from error
    return date_format


def _texts(option: str, given: str | Sequence[str]) -> tuple[str, ...]:
    if isinstance(given, str | int | float):
        given = [str(given)]
    try:
        return tuple(str(text).strip() for text in given)
    except TypeError as error:
        raise DataError(f"{option}={given!r} must be text or a list of texts") from error


def option(name: str, value: str | int) -> str:
    """An option as a message names it, for Python and for the command."""
    flag, typed = "--" + name.replace("_", "-"), shlex.quote(str(value))
    joint = "=" if typed.startswith("-") else " "
    return f"csv_file(..., {name}={value!r}) or {flag}{joint}{typed}"
