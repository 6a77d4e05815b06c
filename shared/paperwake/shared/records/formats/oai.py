"""Parses OAI-PMH responses and Dublin Core metadata."""

import re
from collections.abc import Iterator

from paperwake.shared.errors import UserError
from paperwake.shared.records.formats import arxiv
from paperwake.shared.records.formats.author_parsing import parse_author
from paperwake.shared.records.formats.markup import convert_tex_to_text, strip_markup
from paperwake.shared.records.formats.parse_results import (
    ParsedEntry,
    RecordError,
    build_deletion_entry,
    build_service_error,
)
from paperwake.shared.records.formats.record_builder import RecordBuilder
from paperwake.shared.records.formats.references import find_doi
from paperwake.shared.records.formats.xml_accessors import (
    XmlElement,
    find_xml_elements,
    get_inner_text,
    get_local_name,
    get_xml_text,
    get_xml_texts,
)
from paperwake.shared.records.identifiers import parse_doi, parse_public_id

_OTHER_VERBS = ("Identify", "ListSets", "ListMetadataFormats", "ListIdentifiers")
_ALTERNATIVE_ID = re.compile(r"info:eu-repo/semantics/altIdentifier/(doi|pmid|arxiv)/(.+)", re.I)
_REFERENCE_ID = re.compile(r"info:eu-repo/semantics/reference/(doi|pmid|arxiv)/(.+)", re.I)


def check_oai_response(root: XmlElement) -> None:
    for error in find_xml_elements(root, "error"):
        if (code := error.get("code", "")) != "noRecordsMatch":
            raise build_service_error("an OAI-PMH repository", f"{code}: {get_inner_text(error)}")
    for verb in _OTHER_VERBS:
        if find_xml_elements(root, verb):
            raise UserError(f"is an OAI-PMH reply to {verb}; ask for ListRecords.")


def parse_oai_record(record: XmlElement) -> Iterator[ParsedEntry]:
    raw_id = get_xml_text(record, "header/identifier")
    identifier = parse_public_id(raw_id) if raw_id.lower().startswith("oai:arxiv.org:") else ""
    identifier = identifier or raw_id
    metadata = next(iter(find_xml_elements(record, "metadata/*")), None)
    if not identifier:
        yield RecordError("id", "the header has no identifier")
    elif find_xml_elements(record, "header[@status='deleted']"):
        yield build_deletion_entry(identifier)
    elif metadata is None:
        yield RecordError("", "has no metadata")
    elif get_local_name(metadata) in ("arXiv", "arXivRaw"):
        yield arxiv.parse_arxiv_oai_metadata(identifier, metadata)
    elif get_local_name(metadata) in ("dc", "qualifieddc"):
        yield _parse_dublin_core(identifier, metadata)
    else:
        metadata_format = get_local_name(metadata)
        yield RecordError(
            "", f"has <{metadata_format}> metadata; ask for oai_dc, arXiv or arXivRaw"
        )


def _parse_dublin_core(identifier: str, metadata: XmlElement) -> ParsedEntry:
    identifiers = get_xml_texts(metadata, "identifier")
    relations = get_xml_texts(metadata, "relation")
    urls = [text for text in identifiers if text.startswith(("http://", "https://"))]
    # Ignore a bare DOI in dc:relation: it may identify a cited work, a dataset or the parent book.
    public_ids = [
        *map(parse_public_id, identifiers),
        *_extract_public_ids(_ALTERNATIVE_ID, identifiers + relations),
    ]
    public_ids += [find_doi(text) for text in identifiers if text.lower().startswith("doi")]
    descriptions = get_xml_texts(metadata, "abstract") or get_xml_texts(metadata, "description")
    builder = RecordBuilder(
        id=identifier,
        title=get_xml_text(metadata, "title"),
        abstract=_select_abstract(descriptions),
        dates=_select_publication_dates(
            get_xml_texts(metadata, "issued") or get_xml_texts(metadata, "date")
        ),
        authors=[parse_author(text) for text in _get_creator_names(metadata)],
        venue=next(filter(_is_venue_name, get_xml_texts(metadata, "source")), "").partition(";")[0],
        references=_extract_public_ids(_REFERENCE_ID, relations),
        concepts=[
            part for subject in get_xml_texts(metadata, "subject") for part in subject.split(";")
        ],
        doi=next(filter(parse_doi, public_ids), ""),
        identifiers=[public_id for public_id in public_ids if not parse_doi(public_id)],
        url=min(urls, key=lambda url: url.lower().endswith(".pdf"), default=""),
        types=[
            type_name
            for type_name in get_xml_texts(metadata, "type")
            if type_name.lower() != "text"
        ],
        language=get_xml_text(metadata, "language"),
    )
    if identifier.startswith("arxiv:"):
        comments = " ".join(
            description for description in descriptions if description.startswith("Comment:")
        )
        builder.abstract = get_xml_text(metadata, "description")
        builder.authors = [
            parse_author(convert_tex_to_text(text)) for text in get_xml_texts(metadata, "creator")
        ]
        return arxiv.build_arxiv_entry(builder, comments.removeprefix("Comment:"))
    return builder.build_entry()


def _get_creator_names(metadata: XmlElement) -> list[str]:
    return [
        name
        for creator in get_xml_texts(metadata, "creator")
        for name in strip_markup(creator).split(";")
    ]


def _extract_public_ids(pattern: re.Pattern[str], values: list[str]) -> list[str]:
    matches = filter(None, map(pattern.fullmatch, values))
    return [
        parse_public_id(match[2]) or parse_public_id(f"{match[1]}:{match[2]}") for match in matches
    ]


def _is_venue_name(source: str) -> bool:
    return bool(re.match(r"(?!https?:|[ep]?-?issn|isbn|doi|urn:)[^\W\d]", source, re.I))


def _select_abstract(descriptions: list[str]) -> str:
    """Return the first description that is at least half as long as the longest.

    Shorter ones are notes such as "Peer reviewed", and later ones are translations.
    """
    max_length = max(map(len, descriptions), default=0)
    return next(
        (description for description in descriptions if len(description) * 2 >= max_length), ""
    )


def _select_publication_dates(dates: list[str]) -> list[str]:
    """Exclude embargo dates and DSpace's deposit timestamps, which alone have a time of day."""
    dates = [date for date in dates if "embargo" not in date.lower()]
    return [date for date in dates if not re.search(r"T\d\d:", date)] or dates
