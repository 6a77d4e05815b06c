"""The backup file format: a gzipped stream of length-prefixed protobuf messages."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from google.protobuf import proto
from google.protobuf.message import DecodeError

from paperwake.proto.v1.backup_pb2 import BackupHeader, BackupPart
from paperwake.shared.errors import UserError

BACKUP_MAGIC = "paperwake backup"
_SERIALIZED_MAGIC = BackupHeader(magic=BACKUP_MAGIC).SerializeToString()
_GZIP_COMPRESSION_LEVEL = 1


@contextmanager
def open_backup_writer(path: Path, header: BackupHeader) -> Iterator[Callable[[BackupPart], None]]:
    """Yield a function that appends one part. `path` is replaced atomically, with mode 0600."""
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.part")
    header.magic = BACKUP_MAGIC
    try:
        descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            with gzip.GzipFile("", "wb", _GZIP_COMPRESSION_LEVEL, file) as gzip_file:
                stream = cast(io.BytesIO, gzip_file)
                proto.serialize_length_prefixed(header, stream)
                yield lambda part: proto.serialize_length_prefixed(part, stream)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def open_backup_reader(path: Path) -> Iterator[tuple[BackupHeader, Iterator[BackupPart]]]:
    """Yield the header and an iterator over the parts. A corrupt file raises `UserError`."""
    try:
        with gzip.open(path) as gzip_file:
            stream = cast(io.BytesIO, gzip_file)
            # The first byte is the header's length prefix.
            if not gzip_file.peek(64)[1:].startswith(_SERIALIZED_MAGIC):
                raise UserError(f"{path}: is not a paperwake backup.")
            header = proto.parse_length_prefixed(BackupHeader, stream) or BackupHeader()
            yield header, iter(lambda: proto.parse_length_prefixed(BackupPart, stream), None)
    except (OSError, EOFError, zlib.error, DecodeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"{path}: is not a whole paperwake backup ({reason}).") from None
