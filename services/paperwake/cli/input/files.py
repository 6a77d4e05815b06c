"""Open and read the files named on the command line."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import (
    FILE_READ_ERRORS,
    detect_text_encoding,
    format_read_error,
    open_decompressed,
)

MAX_IN_MEMORY_FILE_BYTES = 256 * 2**20


def check_files_exist(paths: Sequence[Path]) -> None:
    """Raise `UserError` if a path is missing or a directory. Call before any side effect."""
    for path in paths:
        if not path.exists() or path.is_dir():
            raise UserError(f"{path}: {'is a directory' if path.is_dir() else 'no such file'}.")


@contextmanager
def open_input_file(path: Path) -> Iterator[io.BufferedReader]:
    """Open `path` in binary mode. Read errors become a `UserError` prefixed with `path`."""
    try:
        with path.open("rb") as file:
            yield file
    except FILE_READ_ERRORS as error:
        raise UserError(f"{path}: {format_read_error(error)}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def read_bytes(path: Path) -> bytes:
    with open_input_file(path) as file:
        return _read_decompressed(file)


def read_text(path: Path) -> str:
    """Read `path` into memory, decompressing it and detecting its text encoding."""
    with open_input_file(path) as file:
        content = _read_decompressed(file)
        try:
            return content.decode(detect_text_encoding(content)).removeprefix("\ufeff")
        except UnicodeDecodeError as error:
            line_number = content.count(b"\n", 0, error.start) + 1
            raise UserError(
                f"line {line_number} has the byte 0x{content[error.start]:02X}, which is not valid "
                f"{error.encoding.upper()} like the rest of the file."
            ) from None


def _read_decompressed(file: io.BufferedReader) -> bytes:
    content = open_decompressed(file).read(MAX_IN_MEMORY_FILE_BYTES + 1)
    if len(content) > MAX_IN_MEMORY_FILE_BYTES:
        raise UserError(f"is larger than {MAX_IN_MEMORY_FILE_BYTES >> 20} MiB.")
    return content
