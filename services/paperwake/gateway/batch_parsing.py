"""Parses a request body into valid records and per-record validation errors."""

import io
from contextlib import suppress

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import FILE_READ_ERRORS, open_decompressed
from paperwake.shared.records.formats.format_detection import read_records
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.formats.validation import convert_entry_to_record

MAX_BATCH_RECORDS = 10_000
MAX_BATCH_DELETIONS = 100_000  # PubMed lists a day's deletions in one element
MAX_BATCH_AUTHORS = 1_000_000
MAX_DECOMPRESSED_BODY_BYTES = 128 * 2**20


def parse_record_batch(body: bytes, source: str) -> list[tuple[int, Record | RecordError]]:
    """Return (line number, record or error) pairs for `body`, in any format, plain or gzipped.

    Several records may share a line number, as in single-line XML.
    """
    batch: list[tuple[int, Record | RecordError]] = []
    deletion_count = 0
    author_count = 0
    try:
        _check_decompressed_size(body)
        for line_number, entry in read_records(io.BytesIO(body), MAX_DECOMPRESSED_BODY_BYTES):
            record = convert_entry_to_record(entry, source)
            batch.append((line_number, record))
            deletion_count += isinstance(record, Record) and record.deleted
            author_count += len(getattr(record, "authors", ()))
            if author_count > MAX_BATCH_AUTHORS:
                raise UserError(f"may name at most {MAX_BATCH_AUTHORS:,} authors in all.")
            if (
                len(batch) - deletion_count > MAX_BATCH_RECORDS
                or deletion_count > MAX_BATCH_DELETIONS
            ):
                raise UserError(
                    f"may hold at most {MAX_BATCH_RECORDS:,} records and "
                    f"{MAX_BATCH_DELETIONS:,} deletions."
                )
    except UserError as error:
        raise UserError(f"The body: {error}") from None
    return batch


def _check_decompressed_size(body: bytes) -> None:
    """Reject a decompression bomb before parsing, which is far slower than decompressing."""
    content = open_decompressed(io.BufferedReader(io.BytesIO(body)))
    with suppress(*FILE_READ_ERRORS):  # `read_records` reports these
        if content.seek(MAX_DECOMPRESSED_BODY_BYTES) and content.read(1):
            raise UserError(
                f"is larger than {MAX_DECOMPRESSED_BODY_BYTES >> 20} MiB when unzipped."
            )
