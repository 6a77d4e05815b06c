"""Parses MEDLINE text, which PubMed exports as .nbib."""

import re
from collections.abc import Iterable

from paperwake.shared.records.formats.author_parsing import parse_author, parse_group_author
from paperwake.shared.records.formats.parse_results import (
    ParsedEntries,
    ParsedEntry,
    RecordError,
    RecordFields,
)
from paperwake.shared.records.formats.pubmed import unwrap_translated_title
from paperwake.shared.records.formats.record_builder import RecordBuilder
from paperwake.shared.records.formats.references import parse_pmid
from paperwake.shared.records.formats.tagged import TaggedRecord, read_tagged_records

_MEDLINE_TAG = re.compile(r"(?=[A-Z ]{4}-)([A-Z]{2,4}) *-")


def read_medline(lines: Iterable[str]) -> ParsedEntries:
    return read_tagged_records(lines, _MEDLINE_TAG, "PMID", "", _parse_record)


def _parse_record(tags: TaggedRecord) -> ParsedEntry:
    if not (identifier := parse_pmid(tags.get_first_value("PMID"))):
        return RecordError("id", "has no valid PMID")
    book_types = []
    if tags.get_first_value("BTI"):
        book_types = ["chapter" if tags.get_first_value("TI") else "book"]
    return RecordBuilder(
        id=identifier,
        title=unwrap_translated_title(tags.get_first_value("TI"))
        or tags.get_first_value("TT", "BTI"),
        abstract=tags.get_first_value("AB", "OAB"),
        dates=tags.get_values("CTDT") or tags.get_values("DP", "DEP"),
        authors=_parse_authors(tags),
        venue=tags.get_first_value("JT", "TA", "BTI"),
        keywords=tags.get_values("OT"),
        entities={
            "mesh": [heading.partition("/")[0] for heading in tags.get_values("MH")],
            "chemical": [
                substance.partition(" (")[2].removesuffix(")")
                for substance in tags.get_values("RN")
            ],
            "gene": tags.get_values("GS"),
        },
        doi=next(
            (
                article_id
                for article_id in tags.get_values("AID", "LID")
                if article_id.endswith("[doi]")
            ),
            "",
        ),
        url=f"https://pubmed.ncbi.nlm.nih.gov/{identifier.removeprefix('pmid:')}/",
        types=book_types or tags.get_values("PT"),
        language=tags.get_first_value("LA"),
        retracted=bool(tags.get_first_value("RIN")),
    ).build_entry()


def _parse_authors(tags: TaggedRecord) -> list[RecordFields]:
    authors: list[RecordFields] = []
    previous_tag = ""
    name = ""
    for tag, lines in tags:
        value = " ".join(lines)
        if tag == "FAU" or (tag == "AU" and previous_tag != "FAU"):
            name = value
            authors.append(parse_author(name))
        elif tag == "CN":
            authors.append(parse_group_author(value))
        elif tag == "AUID" and name and value.startswith("ORCID"):
            authors[-1] = parse_author(name, orcid=value.removeprefix("ORCID").lstrip(": "))
        if tag in ("CN", "FED", "ED", "FIR", "IR"):  # the ORCID that follows is not an author's
            name = ""
        previous_tag = tag
    return authors
