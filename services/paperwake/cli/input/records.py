"""Read paper records from input files in any supported format."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from paperwake.cli.input.files import check_files_exist, open_input_file
from paperwake.cli.output.progress import print_diagnostic
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.errors import UserError
from paperwake.shared.records.formats.format_detection import read_records
from paperwake.shared.records.formats.parse_results import ParsedEntries, RecordError
from paperwake.shared.records.formats.validation import convert_entry_to_record, validate_entry


def read_record_file(path: Path, source: str) -> Iterator[tuple[int, Record | RecordError]]:
    """Yield each record or validation error with its line number.

    A file-level error raises a `UserError` that names `path`.
    """
    return (
        (line_number, convert_entry_to_record(entry, source))
        for line_number, entry in _read_entries(path)
    )


def print_records(paths: Sequence[Path]) -> int:
    """Print valid records as JSON Lines and errors to standard error. Return the error count."""
    check_files_exist(paths)
    error_count = 0
    for path in paths:
        try:
            for line_number, entry in _read_entries(path):
                if isinstance(record := validate_entry(entry), RecordError):
                    print_diagnostic(f"{path}:{line_number}", record.field, record.message)
                    error_count += 1
                else:
                    line = record.model_dump_json(exclude_defaults=True)
                    sys.stdout.buffer.write(f"{line}\n".encode())
        except UserError as error:
            print_diagnostic("", "", str(error))
            error_count += 1
    return error_count


def _read_entries(path: Path) -> ParsedEntries:
    with open_input_file(path) as file:
        yield from read_records(file)
