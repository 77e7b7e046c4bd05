"""A text file as blocks of whole records in UTF-8, which can be parsed apart from each other."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import pyarrow as pa

from hatmatrix.errors import DataError
from hatmatrix.sources.csv.options import option
from hatmatrix.sources.paths import reading, shown

BLOCK_BYTES = 4 << 20
LONGEST_RECORD = 64 << 20


def read_blocks(path: str, encoding: str) -> Iterator[tuple[bytes, bool]]:
    """Each block, with newlines for line ends, and whether it is the last.

    The last is never a short remainder, so that a footer lies wholly inside it.
    """
    chunks = _read_chunks(path, encoding)
    block = next(chunks, b"").removeprefix(codecs.BOM_UTF8)
    following = next(chunks, b"")
    for third in chunks:
        end = _last_record_end(block)
        if end:
            yield _with_newlines(block[:end]), False
        elif len(block) > LONGEST_RECORD:
            raise DataError(f"{shown(path)} is not a table: it has a line of over 64 MB")
        block, following = block[end:] + following, third
    yield _with_newlines(block + following), True


def _read_chunks(path: str, encoding: str) -> Iterator[bytes]:
    with reading(path), pa.input_stream(path) as file:
        stream = pa.transcoding_input_stream(file, encoding, "utf-8")
        try:
            while chunk := stream.read(BLOCK_BYTES):
                yield chunk
        except UnicodeError as error:
            raise encoding_error(shown(path), encoding) from error


def encoding_error(place: str, encoding: str) -> DataError:
    return DataError(
        f"{place}: the text is not {encoding.upper()}; name its encoding, as in "
        f"{option('encoding', 'cp1252')} (Excel's CSV in Western Europe and the Americas; "
        "its 'Unicode text' is 'utf-16')"
    )


def _with_newlines(block: bytes) -> bytes:
    return block.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in block else block


def _last_record_end(block: bytes) -> int:
    """Just past the last line end that is not inside quotes, or 0."""
    # A final carriage return is passed over, since its line feed may be in the next chunk.
    newline = b"\n" if b"\n" in block else b"\r"
    last = end = block.rfind(newline, 0, len(block) - 1) + 1
    if b'"' not in block:
        return last
    quotes = block.count(b'"', 0, end)
    while quotes % 2 and last - end < BLOCK_BYTES // 16:
        earlier = block.rfind(newline, 0, end - 1) + 1
        quotes -= block.count(b'"', earlier, end)
        end = earlier
    # No cell runs on for that long: the odd quote is an inch mark or the like.
    return last if quotes % 2 or not end else end


def collapse_spaces(block: bytes) -> bytes:
    """Columns lined up by spaces and tabs, with one space between cells."""
    return re.sub(rb"(?m)^ | $", b"", re.sub(rb"[ \t]{2,}|\t", b" ", block))


def records(
    lines: Sequence[str], delimiter: str, start: int = 0
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each record from line `start` on, with the number of lines up to its last."""
    text = (line + "\n" for line in islice(lines, start, None))
    if delimiter == " ":
        text = (" ".join(line.split()) + "\n" for line in text)
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=delimiter != "\t")
    try:
        for cells in reader:
            yield start + reader.line_num, cells
    except csv.Error:  # a cell past the limit of the module, most likely from an open quote
        return


def runaway_quote(lines: Sequence[str], delimiter: str, width: int) -> int | None:
    """The line of a quote that is never properly closed, or of a ditto mark closed by another."""
    start = 0
    for end, cells in records(lines, delimiter):
        if end > start + 1:
            record = [line + "\n" for line in lines[start:end]]
            try:
                next(csv.reader(record, delimiter=delimiter, strict=True))
            except csv.Error:
                return start + 1
            for cell in cells:
                if cell.startswith(("\n", delimiter)) and cell.count(delimiter) >= width - 1 > 0:
                    return start + 1
        start = end
    return start + 1 if start < len(lines) and '"' in lines[start] else None
