"""A file as lines of text, and as the bytes in UTF-8 that PyArrow is to split."""

import io
import os
import re
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from hatmatrix.errors import DataError
from hatmatrix.sources import paths
from hatmatrix.sources.csv.options import option

LONGEST_LINE = 64 << 20
_UNDECODED = re.compile("[\udc80-\udcff]")


def collapse_spaces(line: bytes) -> bytes:
    """A line whose cells are lined up by spaces and tabs, with one space between them."""
    return b" ".join(line.split())


class TextFile:
    def __init__(self, path: str, encoding: str, mentioned: Sequence[str]) -> None:
        self.path, self._mentioned = path, tuple(mentioned)
        self.is_workbook = paths.file_format(path) is paths.FileFormat.WORKBOOK
        self._encoding = "utf-8" if self.is_workbook else encoding
        self._copy: str | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_copy": None}

    def error(self, line: int, complaint: str, column: str | None = None) -> DataError:
        where = "" if column is None else f", column {column}"
        return DataError(f"{paths.shown(self.path)}, line {line}{where}: {complaint}")

    def _open_raw(self) -> pa.NativeFile:
        if self.is_workbook:
            from hatmatrix.sources.foreign import workbook_as_csv

            return pa.BufferReader(
                workbook_as_csv(self.path, paths.stamp([self.path]), self._mentioned)
            )
        return pa.input_stream(self.path, compression=paths.compression(self.path))

    def lines(self) -> Iterator[str]:
        """Each line without its end, up to an error at the first that is not in the encoding."""
        number = 1
        with (
            paths.reading(self.path),
            io.TextIOWrapper(self._open_raw(), self._encoding, "surrogateescape") as text,
        ):
            try:
                while line := text.readline(LONGEST_LINE):
                    if len(line) == LONGEST_LINE:
                        raise self.error(number, "a line of over 64 MB is no row")
                    garbled = not line.isascii() and _UNDECODED.search(line)
                    if garbled or (number == 1 and "\0" in line):
                        raise UnicodeError
                    yield line.removesuffix("\n").removeprefix("\ufeff")
                    number += 1
            except UnicodeError:
                raise self.error(
                    number,
                    f"the text is not {self._encoding.upper()}; name its "
                    f"encoding, as in {option('encoding', 'cp1252')} (Excel's CSV in Western "
                    "Europe and the Americas; its 'Unicode text' is 'utf-16')",
                ) from None

    def open(self, *, aligned: bool) -> pa.NativeFile:
        """The file in UTF-8 and, if it is `aligned` by spaces, with one between cells.

        Where that takes a change, it is made once, in a temporary copy. PyArrow can convert as it
        reads, but it calls Python from a thread of its own to do so, and a program that ends while
        that thread is reading ahead hangs.
        """
        if self._encoding == "utf-8" and not aligned:
            return self._open_raw()
        if self._copy is None:
            handle, name = tempfile.mkstemp(prefix="hatmatrix-")
            weakref.finalize(self, os.remove, name)
            with open(handle, "wb") as copy:
                for line in map(str.encode, self.lines()):
                    copy.write((collapse_spaces(line) if aligned else line) + b"\n")
            self._copy = name
        return pa.OSFile(self._copy)
