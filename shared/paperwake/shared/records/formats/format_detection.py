"""Detects the format of a stream from its content, and reads its records."""

import re
from typing import IO

from paperwake.shared.errors import UserError
from paperwake.shared.records.file_input import FILE_READ_ERRORS, format_read_error
from paperwake.shared.records.formats.input_stream import InputStream
from paperwake.shared.records.formats.parse_results import ParsedEntries, build_service_error

_TEXT_FORMAT = re.compile(
    r"(?:^|(?<=\r))[ \t\ufeff]{0,20}(?:(?P<ris>TY {1,2}-)|(?P<medline>PMID- )|(?P<wos>PT [A-Z]\r?$)"
    r"|(?P<bibtex>@[A-Za-z]{2,30}\s{0,9}[{(])|(?P<json>\{ ?\"))",
    re.MULTILINE,
)
_UNKNOWN_FORMAT_MESSAGE = (
    "is not JSON, PubMed or OAI-PMH XML, an arXiv feed, MEDLINE, BibTeX or RIS, "
    "nor a table with a header row that names a title column."
)


def read_records(stream: IO[bytes], max_bytes: int | None = None) -> ParsedEntries:
    """Yield each entry with its line number, or its 1-based index in a JSON document.

    A stream-level error raises `UserError` after the preceding entries are yielded. Its message is
    worded to follow the stream's name and a colon. `max_bytes` limits the decompressed size.
    """
    try:
        yield from _read_detected_format(InputStream(stream, max_bytes))
    except FILE_READ_ERRORS as error:
        raise UserError(format_read_error(error)) from None


def _read_detected_format(content: InputStream) -> ParsedEntries:
    # Import parsers lazily: loading all of them takes longer than reading most files.
    head_text = content.head_text.lstrip()
    if head_text.startswith("<") and not re.match(
        r"<\d+>", head_text
    ):  # "<1>" is an Ovid record number
        from paperwake.shared.records.formats.xml_reader import read_xml_records

        return read_xml_records(content)
    if not head_text or re.match(r'\{|\[\s*(?:[\[\]{"\d]|null|$)', head_text):
        from paperwake.shared.records.formats.json_reader import read_json_records

        return read_json_records(content)
    if head_text.startswith("Resource not found"):
        raise build_service_error("Crossref", head_text)
    return _read_text_format(content)


def _read_text_format(content: InputStream) -> ParsedEntries:
    from paperwake.shared.records.formats import csv_reader, json_reader, medline, ris

    format_match = _TEXT_FORMAT.search(content.head_text)
    # Table cells can contain any format's marker, so a header before the marker takes precedence.
    if header := csv_reader.find_record_table_header(
        content.head_text[: format_match.start() if format_match else None]
    ):
        return csv_reader.read_table_records(content.iter_lines_with_detected_encoding(), header)
    match format_match and format_match.lastgroup:
        case "ris":
            return ris.read_ris(content.iter_lines_with_detected_encoding())
        case "medline":
            return medline.read_medline(content.iter_lines_with_detected_encoding())
        case "wos":
            return csv_reader.read_tagged_wos(content.iter_lines_with_detected_encoding())
        case "json":
            return json_reader.read_json_lines(content)
        case "bibtex":
            from paperwake.shared.records.formats.bibtex import read_bibtex

            return read_bibtex(content.iter_lines_with_detected_encoding())
    head_lines = content.head_text.split("\n")
    has_only_comments = all(line.startswith("%") for line in head_lines if line.strip())
    # EndNote tags also start with "%", but are not comments.
    if has_only_comments and not re.search(r"^%[0AT] ", content.head_text, re.MULTILINE):
        return iter(())  # an empty BibTeX library
    raise UserError(_UNKNOWN_FORMAT_MESSAGE)
