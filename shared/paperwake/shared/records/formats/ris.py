"""Parses RIS."""

import re
from collections.abc import Iterable

from paperwake.shared.records.file_input import normalize_column_name
from paperwake.shared.records.formats.author_parsing import parse_author, parse_group_author
from paperwake.shared.records.formats.field_normalization import parse_partial_date
from paperwake.shared.records.formats.parse_results import ParsedEntries, ParsedEntry
from paperwake.shared.records.formats.record_builder import RecordBuilder, find_accession_number
from paperwake.shared.records.formats.references import find_doi, parse_pmid, split_references
from paperwake.shared.records.formats.tagged import TaggedRecord, read_tagged_records
from paperwake.shared.records.identifiers import parse_doi, parse_public_id

_RIS_TAG = re.compile(r"[ \t]{0,20}([A-Z][A-Z\d])(?:  -| -(?=\s|$))")


def read_ris(lines: Iterable[str]) -> ParsedEntries:
    return read_tagged_records(lines, _RIS_TAG, "TY", "ER", _parse_record)


def _parse_record(tags: TaggedRecord) -> ParsedEntry:
    urls = [url for line in tags.get_lines("UR") + tags.get_lines("L2") for url in line.split("; ")]
    accession_number = tags.get_first_value("AN")
    database = normalize_column_name(tags.get_first_value("DB", "DP"))
    is_from_pubmed = (
        re.search("pubmed|medline|^nlm$", database) or tags.get_first_value("DP") == "NLM"
    )
    pubmed_id = parse_pmid(accession_number) if is_from_pubmed else ""
    dois = [
        *map(find_doi, tags.get_values("DO", "DI")),
        *map(parse_doi, tags.get_values("M3", "L3") + urls),
    ]
    names = tags.get_lines("AU") or tags.get_lines("A1")
    reference_notes = [
        note.removeprefix("References:")
        for note in tags.get_values("N1")
        if note.startswith("References:")
    ]
    keywords = [keyword for line in tags.get_lines("KW") for keyword in line.split(";")]
    return RecordBuilder(
        id=find_accession_number(accession_number, *urls, *tags.get_values("N1")[:1])
        or pubmed_id
        or _qualify_accession_number(accession_number, database),
        title=tags.get_first_value("TI", "T1", "CT", "BT", "ST"),
        abstract=" ".join(dict.fromkeys(tags.get_values("AB") or tags.get_values("N2"))),
        dates=_parse_dates(tags),
        # EndNote ends an organisation's name with a comma.
        authors=[
            parse_group_author(name[:-1]) if name.endswith(",") else parse_author(name)
            for line in names
            for name in line.split("; ")
        ],
        venue=tags.get_first_value("JF", "T2", "JO", "BT", "JA", "J2", "J1", "C3"),
        references=[
            reference
            for text in tags.get_lines("CR") + reference_notes
            for reference in split_references(text)
        ],
        keywords=keywords,
        doi=next(filter(None, dois), ""),
        identifiers=[
            *(public_id for public_id in map(parse_public_id, urls) if not parse_doi(public_id)),
            parse_pmid(
                tags.get_first_value("PM")
                or (tags.get_first_value("C2") if database == "scopus" else "")
            ),
        ],
        url=next(iter(urls), ""),
        types=[tags.get_first_value("TY"), *tags.get_values("M3")],
        language=tags.get_first_value("LA"),
        locator=f"{tags.get_first_value('VL')} {tags.get_first_value('SP')}",
    ).build_entry()


def _qualify_accession_number(accession_number: str, database: str) -> str:
    """Return a globally unique id for `accession_number`, or "".

    A short or unqualified number could be another database's id, or an index within the file.
    """
    if (
        not re.fullmatch(r"[\w.:/-]{6,60}", accession_number)
        or sum(map(str.isdigit, accession_number)) < 6
    ):
        return ""
    if re.match(r"[A-Za-z]", accession_number):
        return accession_number
    return f"{database[:40]}:{accession_number}" if database else ""


def _parse_dates(tags: TaggedRecord) -> list[str]:
    """Return the dates in the publication year. Some exporters put the export date in DA."""
    year = parse_partial_date(tags.get_first_value("PY", "Y1", "YR"))[:4]
    dates = [
        parse_partial_date(date) or f"{year} {date}"
        for date in tags.get_values("PY", "Y1", "YR", "DA")
    ]
    return [date for date in dates if date.startswith(year)]
