"""A decompressing byte stream whose first `PEEK_BYTES` can be inspected before it is read."""

import codecs
import io
import json
from collections.abc import Iterator
from typing import IO, Any, Protocol

from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import (
    FILE_READ_ERRORS,
    detect_text_encoding,
    open_decompressed,
)

PEEK_BYTES = 2**20
MAX_RECORD_BYTES = 16 * 2**20
RECORD_TOO_LONG_MESSAGE = f"a line or record is longer than {MAX_RECORD_BYTES >> 20} MiB."


class _NonClosingStream(io.RawIOBase):
    """Wraps `stream` so that closing the wrapper leaves it open."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class ByteReader(Protocol):
    def read(self, size: int, /) -> bytes: ...


class _Utf8Transcoder:
    """Exposes only `read`: `codecs.EncodedFile` also forwards `readinto`, which skips recoding."""

    def __init__(self, stream: Any, encoding: str) -> None:
        self._recoder = codecs.EncodedFile(stream, "utf-8", encoding)

    def read(self, size: int, /) -> bytes:
        return self._recoder.read(size // 4)  # a UTF-8 character takes up to four bytes


class InputStream(io.RawIOBase):
    """Decompressed bytes. A read error is raised only after all preceding bytes are consumed."""

    def __init__(self, stream: IO[bytes], max_bytes: int | None) -> None:
        self._stream = open_decompressed(io.BufferedReader(_NonClosingStream(stream)))
        self._max_bytes = max_bytes
        self._bytes_read = 0
        self._deferred_error: Exception | None = None
        head = bytearray()
        try:
            while len(head) < PEEK_BYTES and (data := self._read_chunk(PEEK_BYTES - len(head))):
                head += data
        except FILE_READ_ERRORS as error:
            if not head:
                raise
            self._deferred_error = error
        self._head = bytes(head)
        self._unread_head = io.BytesIO(self._head)
        self.encoding = json.detect_encoding(self._head)
        self.head_text = self._head.decode(self.encoding, "replace")

    def _read_chunk(self, size: int) -> bytes:
        if self._deferred_error:
            raise self._deferred_error
        data = self._stream.read1(size)
        self._bytes_read += len(data)
        if self._max_bytes is not None and self._bytes_read > self._max_bytes:
            raise UserError(f"is larger than {self._max_bytes >> 20} MiB when unzipped.")
        return data

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._unread_head.read(len(buffer)) or self._read_chunk(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def get_utf8_reader(self) -> ByteReader:
        """Return a reader that skips the byte order mark and transcodes UTF-16 and UTF-32."""
        if self.encoding == "utf-8-sig":
            self.read(len(codecs.BOM_UTF8))
        return self if self.encoding.startswith("utf-8") else _Utf8Transcoder(self, self.encoding)

    def iter_lines(self, encoding: str) -> Iterator[str]:
        """Yield decoded lines. Invalid bytes become surrogates, which fail only their record."""
        text_stream = io.TextIOWrapper(io.BufferedReader(self), encoding, errors="surrogateescape")
        while line := text_stream.readline(MAX_RECORD_BYTES + 1):
            if len(line) > MAX_RECORD_BYTES:
                raise UserError(RECORD_TOO_LONG_MESSAGE)
            yield line.lstrip("\ufeff")  # concatenated files can have a BOM on any line

    def iter_lines_with_detected_encoding(self) -> Iterator[str]:
        """Yield decoded lines of a format that neither fixes nor declares its encoding."""
        if self.encoding != "utf-8":
            return self.iter_lines(self.encoding)
        complete_lines = (
            self._head if len(self._head) < PEEK_BYTES else self._head.rpartition(b"\n")[0]
        )
        return self.iter_lines(detect_text_encoding(complete_lines.replace(b"\0", b"")))
