"""Parses arXiv's Atom, RSS and OAI-PMH formats."""

import re
from collections.abc import Iterator

from paperwake.shared.records.formats.author_parsing import parse_author
from paperwake.shared.records.formats.markup import convert_tex_to_text, strip_markup
from paperwake.shared.records.formats.parse_results import (
    ParsedEntry,
    RecordError,
    RecordFields,
    build_service_error,
)
from paperwake.shared.records.formats.record_builder import RecordBuilder
from paperwake.shared.records.formats.references import find_arxiv_id
from paperwake.shared.records.formats.xml_accessors import (
    XmlElement,
    find_xml_elements,
    get_xml_text,
    get_xml_texts,
)
from paperwake.shared.records.identifiers import parse_public_id

_MAX_NOTE_LENGTH = 200  # characters searched for a withdrawal notice
_MAX_AFFILIATION_DEPTH = 3
_ANNOUNCEMENT_PREFIX = re.compile(r"^arXiv:\S+\s+Announce Type: \S+\s+Abstract:")
_LEGACY_TITLE_SUFFIX = re.compile(r"\. \(arXiv:[^()]{1,80}\)$")
_WITHDRAWN = re.compile(
    r"^\W{0,9}(?:paper )?withdrawn\b|\b(?:this|the) (?:paper|article|manuscript|submission|preprint"
    r"|work) (?:has been|is|was) (?:being )?withdrawn\b(?! from (?!arxiv))",
    re.I,
)


def build_arxiv_entry(builder: RecordBuilder, comments: str) -> ParsedEntry:
    if not builder.id.startswith("arxiv:"):
        return RecordError("id", "has no arXiv id; of feeds, only arXiv's are read")
    notes = (" ".join(text.split())[:_MAX_NOTE_LENGTH] for text in (comments, builder.abstract))
    builder.retracted = builder.retracted or any(map(_WITHDRAWN.search, notes))
    builder.title = convert_tex_to_text(builder.title)
    builder.abstract = convert_tex_to_text(builder.abstract)
    builder.url = f"https://arxiv.org/abs/{builder.id.removeprefix('arxiv:')}"
    builder.venue = "arXiv"
    builder.types = ["preprint"]
    return builder.build_entry()


def check_arxiv_feed(root: XmlElement) -> None:
    if "feed error" in (title := get_xml_text(root, "channel/title")).lower():
        raise build_service_error("arXiv", f"{title}: {get_xml_text(root, 'channel/description')}")


def parse_arxiv_atom_entry(entry: XmlElement) -> Iterator[ParsedEntry]:
    if "arxiv.org/api/errors" in (raw_id := get_xml_text(entry, "id")):
        raise build_service_error("arXiv", get_xml_text(entry, "summary"))
    authors = [
        parse_author(convert_tex_to_text(name)) for name in get_xml_texts(entry, "author/name")
    ]
    builder = RecordBuilder(
        id=parse_public_id(raw_id),
        title=get_xml_text(entry, "title"),
        abstract=_ANNOUNCEMENT_PREFIX.sub("", get_xml_text(entry, "summary")),
        authors=authors or _parse_author_line(", ".join(get_xml_texts(entry, "creator"))),
        concepts=[
            category.get("term", "")
            for tag in ("primary_category", "category")
            for category in find_xml_elements(entry, tag)
        ],
        doi=get_xml_text(entry, "doi", "DOI"),
    )
    builder.dates = _get_candidate_dates(
        entry, builder.id, get_xml_text(entry, "published", "updated")
    )
    yield build_arxiv_entry(builder, get_xml_text(entry, "comment"))


def parse_arxiv_rss_item(item: XmlElement) -> Iterator[ParsedEntry]:
    builder = RecordBuilder(
        id=parse_public_id(get_xml_text(item, "guid")) or find_arxiv_id(get_xml_text(item, "link")),
        title=_LEGACY_TITLE_SUFFIX.sub("", get_xml_text(item, "title")),
        abstract=_ANNOUNCEMENT_PREFIX.sub("", get_xml_text(item, "description")),
        authors=_parse_author_line(", ".join(get_xml_texts(item, "creator"))),
        concepts=get_xml_texts(item, "category"),
        doi=get_xml_text(item, "DOI", "doi"),
    )
    builder.dates = _get_candidate_dates(item, builder.id, get_xml_text(item, "pubDate"))
    yield build_arxiv_entry(builder, "")


def parse_arxiv_oai_metadata(identifier: str, metadata: XmlElement) -> ParsedEntry:
    authors = [
        parse_author(
            "",
            convert_tex_to_text(get_xml_text(author, "forenames")),
            convert_tex_to_text(get_xml_text(author, "keyname")),
        )
        for author in find_xml_elements(metadata, "authors/author")
    ]
    version_sizes = get_xml_texts(metadata, "version/size")
    builder = RecordBuilder(
        id=parse_public_id(f"arxiv:{get_xml_text(metadata, 'id')}") or identifier,
        title=get_xml_text(metadata, "title"),
        abstract=get_xml_text(metadata, "abstract"),
        dates=get_xml_texts(metadata, "created") + get_xml_texts(metadata, "version/date"),
        authors=authors or _parse_author_line(get_xml_text(metadata, "authors")),
        concepts=get_xml_text(metadata, "categories").split(),
        doi=get_xml_text(metadata, "doi"),
        retracted=len(version_sizes) > 1
        and version_sizes[-1] == "0kb",  # a withdrawal is an empty version
    )
    return build_arxiv_entry(builder, get_xml_text(metadata, "comments"))


def _get_candidate_dates(item: XmlElement, identifier: str, stated_date: str) -> list[str]:
    """A daily feed dates a revision by its announcement, so add the month that the id encodes."""
    month_match = re.search(r"[:/](\d\d)(\d\d)", identifier)
    if month_match and (
        not stated_date or get_xml_text(item, "announce_type").startswith(("replace", "cross"))
    ):
        return [
            stated_date,
            f"{19 if month_match[1] > '90' else 20}{month_match[1]}-{month_match[2]}",
        ]
    return [stated_date]


def _parse_author_line(line: str) -> list[RecordFields]:
    line = strip_markup(convert_tex_to_text(line))
    # Remove affiliations, which nest: "A (1), B (2) ((1) Here, (2) There)".
    for _ in range(_MAX_AFFILIATION_DEPTH):
        line = re.sub(r"\([^()]*\)", "", line)
    names = re.split(r"[,;:]|\band\b", line)
    return [
        parse_author(name) for name in names if name.strip(" .") not in ("Jr", "Sr", "II", "III")
    ]
