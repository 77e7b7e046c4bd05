"""A text file as blocks of whole records in UTF-8, which can be parsed apart from each other."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from hatmatrix.data.files.options import option
from hatmatrix.data.files.paths import reading, shown
from hatmatrix.errors import DataError

BLOCK_BYTES = 4 << 20
LONGEST_RECORD = 64 << 20
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}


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
    compression = _CODECS.get(Path(path).suffix.lower())
    # Python opens the file because it, unlike Arrow, takes names that are not valid UTF-8.
    with reading(path), open(path, "rb") as file:
        stream = pa.input_stream(file, compression=compression)
        if encoding != "utf-8":
            stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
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
