"""Streaming readers for CSV, TSV and Web of Science plain text."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from paperwake.shared.records.file_input import (
    TOO_MANY_CELLS_MESSAGE,
    TableHeader,
    find_header,
    normalize_column_name,
)
from paperwake.shared.records.formats import csv_mapping
from paperwake.shared.records.formats.input_stream import MAX_RECORD_BYTES
from paperwake.shared.records.formats.parse_results import ParsedEntries, ParsedEntry, RecordError
from paperwake.shared.records.formats.tagged import TaggedRecord, read_tagged_records

csv.field_size_limit(MAX_RECORD_BYTES)  # a reference list can exceed the default limit

_WOS_TAG = re.compile(r"([A-Z][A-Z\d])(?: |$)")


def find_record_table_header(head_text: str) -> TableHeader | None:
    return find_header(head_text, csv_mapping.is_record_table_header)


def read_table_records(lines: Iterable[str], header: TableHeader) -> ParsedEntries:
    last_line = "\n"
    is_at_eof = False

    def track_lines() -> Iterator[str]:
        nonlocal last_line, is_at_eof
        for line in islice(lines, header.line_number, None):
            last_line = line
            yield line
        is_at_eof = True

    columns = csv_mapping.map_columns_to_fields(header.columns)
    column_count = len(header.columns)
    # Web of Science never quotes, and its titles may begin with a quotation mark.
    is_unquoted = header.delimiter == "\t" and header.columns[0] == "pt"
    reader = csv.reader(
        track_lines(),
        delimiter=header.delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_NONE if is_unquoted else csv.QUOTE_MINIMAL,
    )
    is_export = csv_mapping.is_database_export(header.columns)
    while True:
        line_number = header.line_number + reader.line_num + 1
        try:
            cells = _align_scopus_cells([cell.strip() for cell in next(reader)], header.columns)
        except StopIteration:
            return
        except csv.Error as error:
            yield line_number, RecordError("", str(error))
            continue
        end_line = header.line_number + reader.line_num
        if is_at_eof or (end_line > line_number and len(cells) != column_count):
            message = f"has an unclosed quotation mark, which runs to line {end_line}"
            yield line_number, RecordError("", message)
        elif len(cells) == 1 and column_count > 1 and cells[0]:
            # Skip a code fence. Reject a footer, which would be parsed as an id or a title.
            if not cells[0].startswith("```"):
                message = f"has one cell, but the header has {column_count}"
                yield line_number, RecordError("", message)
        elif any(cells[column_count:]):
            yield line_number, RecordError("", TOO_MANY_CELLS_MESSAGE)
        elif (
            any(cells)
            and len(cells) < column_count - 1
            and not last_line.endswith("\n")
            and is_export
        ):
            message = "is cut off: the file ends in the middle of this row"
            yield line_number, RecordError("", message)
        elif any(cells) and not _is_repeated_header(cells, header):
            yield line_number, csv_mapping.parse_table_row(columns, cells, is_export)


def _align_scopus_cells(cells: list[str], column_names: list[str]) -> list[str]:
    """Align a Scopus row, whose number of "Funding Text" cells can differ from the header's."""
    if len(cells) == len(column_names) or not cells or not cells[-1].startswith("2-s2.0-"):
        return cells
    funding_indices = [
        index for index, name in enumerate(column_names) if name.startswith("funding")
    ]
    if not funding_indices or column_names[-1] != "eid":
        return cells
    trailing_count = len(column_names) - funding_indices[-1] - 1
    padded_cells = cells[:-trailing_count] + [""] * len(column_names)
    return padded_cells[: funding_indices[-1] + 1] + cells[-trailing_count:]


def _is_repeated_header(cells: list[str], header: TableHeader) -> bool:
    """Concatenated exports repeat the header row."""
    pairs = zip(cells, header.columns, strict=False)
    return all(normalize_column_name(cell) == name for cell, name in pairs)


def read_tagged_wos(lines: Iterable[str]) -> ParsedEntries:
    """Read Web of Science plain text, whose tags are the column names of its table format."""
    return read_tagged_records(lines, _WOS_TAG, "PT", "ER", _parse_wos_record)


def _parse_wos_record(tags: TaggedRecord) -> ParsedEntry:
    cells = [("; " if tag in ("AU", "AF", "CR", "CA") else " ").join(lines) for tag, lines in tags]
    return csv_mapping.parse_table_row(
        csv_mapping.map_columns_to_fields([tag.lower() for tag, _ in tags]), cells, is_export=True
    )
