"""Helpers for reading user files: gzip, text encodings and table headers."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable
from typing import NamedTuple

from paperwake.shared.errors import UserError

FILE_READ_ERRORS = (OSError, EOFError, zlib.error, UnicodeError)
CSV_DELIMITERS = ",;\t|"
MAX_LINES_BEFORE_HEADER = 20
TOO_MANY_CELLS_MESSAGE = "has more cells than the header; quote a value that holds the separator"
_GZIP_MAGIC = b"\x1f\x8b"


def format_read_error(error: Exception) -> str:
    return f"cannot be read: {getattr(error, 'strerror', None) or error}."


def open_decompressed(file: io.BufferedReader) -> io.BufferedReader | gzip.GzipFile:
    return gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_MAGIC) else file


def detect_text_encoding(content: bytes) -> str:
    """Return the encoding of `content`: UTF-8, UTF-16 or Windows-1252.

    UTF-8 with a few invalid bytes is still UTF-8, so that decoding reports those bytes. As
    Windows-1252, every other non-ASCII character in it would be corrupted without an error.
    """
    if b"\0" not in content and _is_mostly_utf8(content):
        return "utf_8"

    from charset_normalizer import from_bytes

    encodings = ["utf_16", "utf_16_le"] if b"\0" in content else ["cp1252"]
    valid_encodings = {
        match.encoding for match in from_bytes(content, cp_isolation=encodings, threshold=1)
    }
    if not valid_encodings:
        raise UserError("is not text; save it as CSV or plain text, in UTF-8.")
    return min(valid_encodings, key=lambda encoding: encoding != encodings[0])


def _is_mostly_utf8(content: bytes) -> bool:
    text = content.decode("utf-8", "ignore")
    invalid_byte_count = len(content) - len(text.encode())
    multibyte_character_count = len(text) - len(text.encode("ascii", "ignore"))
    return multibyte_character_count >= invalid_byte_count


class TableHeader(NamedTuple):
    columns: list[str]  # normalized to lower-case letters and digits
    delimiter: str
    line_number: int


def normalize_column_name(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> TableHeader | None:
    """Return the header in the first lines of `text` that satisfies `is_header`, or None.

    The delimiter is the one that splits the header into the most columns.
    """
    candidates = []
    lines = io.StringIO(text, newline="")
    for line_number in range(1, MAX_LINES_BEFORE_HEADER + 2):
        line = lines.readline(csv.field_size_limit())
        for delimiter in CSV_DELIMITERS:
            for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True):
                if is_header(columns := [normalize_column_name(cell) for cell in cells]):
                    candidates.append(TableHeader(columns, delimiter, line_number))
        # A single-column match may be a caption above the real header, so keep searching.
        if any(sum(map(bool, header.columns)) > 1 for header in candidates):
            break
    return max(candidates, key=lambda header: sum(map(bool, header.columns)), default=None)
