"""Reads records made of tagged lines: RIS, MEDLINE and Web of Science plain text."""

import re
from collections.abc import Callable, Iterable

from paperwake.shared.errors import UserError
from paperwake.shared.records.formats.input_stream import MAX_RECORD_BYTES, RECORD_TOO_LONG_MESSAGE
from paperwake.shared.records.formats.parse_results import ParsedEntries, ParsedEntry, RecordError


class TaggedRecord(list[tuple[str, list[str]]]):
    """A record's (tag, lines) pairs, in file order."""

    def get_values(self, *tag_names: str) -> list[str]:
        values = (" ".join(lines).strip() for tag, lines in self if tag in tag_names)
        return list(filter(None, values))

    def get_first_value(self, *tag_names: str) -> str:
        """Return the value of the first of `tag_names` that has one, or ""."""
        return next((value for tag_name in tag_names for value in self.get_values(tag_name)), "")

    def get_lines(self, tag_name: str) -> list[str]:
        return [line for tag, lines in self if tag == tag_name for line in lines]


def read_tagged_records(
    lines: Iterable[str],
    tag_pattern: re.Pattern[str],
    start_tag: str,
    end_tag: str,
    parse_record: Callable[[TaggedRecord], ParsedEntry],
) -> ParsedEntries:
    """Yield the first line number and the `parse_record` result of each record.

    A record ends at `end_tag` or at the next `start_tag`. If `end_tag` is "", it also ends at a
    blank line that is followed by a tag.
    """
    tags = TaggedRecord()
    start_line = 0
    record_size = 0
    follows_blank_line = False

    def flush_record(is_at_eof: bool = False) -> ParsedEntries:
        if any(tag == start_tag for tag, _ in tags):
            if is_at_eof and end_tag:
                message = f"is cut off: the file ends before its {end_tag} line"
                yield start_line, RecordError("", message)
            else:
                yield start_line, parse_record(tags)
        elif len(tags) > 2:  # fewer tags are exporter metadata between records
            yield start_line, RecordError("", f"has no {start_tag} line")

    for line_number, line in enumerate(lines, 1):
        if match := tag_pattern.match(line):
            tag = match[1]
            if tag in (start_tag, end_tag) or (follows_blank_line and not end_tag):
                yield from flush_record()
                tags = TaggedRecord()
                record_size = 0
            if tag != end_tag:
                if not tags:
                    start_line = line_number
                tags.append((tag, [line[match.end() :].strip()]))
        elif tags and line.strip():
            tags[-1][1].append(line.strip())
        follows_blank_line = not line.strip()
        if tags and (record_size := record_size + len(line)) > MAX_RECORD_BYTES:
            raise UserError(RECORD_TOO_LONG_MESSAGE)
    yield from flush_record(is_at_eof=True)
