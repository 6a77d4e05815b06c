"""Parses OpenAlex works."""

from paperwake.shared.records.formats.author_parsing import parse_author
from paperwake.shared.records.formats.json_accessors import (
    get_json_list,
    get_json_string,
    get_json_strings,
    get_json_value,
)
from paperwake.shared.records.formats.parse_results import ParsedEntry, RecordError, RecordFields
from paperwake.shared.records.formats.record_builder import RecordBuilder
from paperwake.shared.records.formats.references import find_arxiv_id, parse_pmid
from paperwake.shared.records.identifiers import parse_public_id, parse_public_person_id

_DISTINCTIVE_KEYS = (
    "authorships",
    "abstract_inverted_index",
    "referenced_works",
    "primary_location",
)
_AMBIGUOUS_KEYS = ("display_name", "publication_year", "publication_date", "ids")
_PLACEHOLDER_AUTHORS = ("openalex:A9999999999", "openalex:A5317838346")  # "null" and "deleted"


def is_openalex_work(work: RecordFields) -> bool:
    keys = work.keys()
    return "authors" not in keys and (
        not keys.isdisjoint(_DISTINCTIVE_KEYS)
        or (not keys.isdisjoint(_AMBIGUOUS_KEYS) and "openalex.org/" in get_json_string(work, "id"))
    )


def parse_openalex_work(work: RecordFields) -> ParsedEntry:
    raw_id = get_json_string(work, "id") or get_json_string(work, "ids", "openalex")
    identifier = parse_public_id(raw_id) or parse_public_id(f"openalex:{raw_id}")
    if raw_id and not identifier:
        return RecordError("id", f"{raw_id[:80]!r} is not an OpenAlex work")
    primary_location = work.get("primary_location") or work.get("host_venue")
    landing_urls = [
        get_json_string(location, "landing_page_url")
        for location in (primary_location, *get_json_list(work, "locations"))
    ]
    pmid = get_json_string(work, "ids", "pmid")
    work_type = get_json_string(work, "type")
    is_in_proceedings = (
        work_type == "article"
        and get_json_string(primary_location, "source", "type") == "conference"
    )
    return RecordBuilder(
        id=identifier,
        title=get_json_string(work, "title") or get_json_string(work, "display_name"),
        abstract=_reconstruct_abstract(work.get("abstract_inverted_index"))
        or get_json_string(work, "abstract"),
        dates=[
            get_json_string(work, "publication_date") or get_json_string(work, "publication_year")
        ],
        authors=[
            _parse_authorship(authorship) for authorship in get_json_list(work, "authorships")
        ],
        venue=get_json_string(primary_location, "source", "display_name")
        or get_json_string(primary_location, "display_name")
        or get_json_string(primary_location, "raw_source_name"),
        references=[parse_public_id(url) for url in get_json_strings(work, "referenced_works")],
        keywords=[
            get_json_string(keyword, "display_name") or get_json_string(keyword, "keyword")
            for keyword in get_json_list(work, "keywords")
        ],
        concepts=_get_topic_names(work),
        entities={
            "mesh": [
                get_json_string(term, "descriptor_name") for term in get_json_list(work, "mesh")
            ]
        },
        doi=get_json_string(work, "doi") or get_json_string(work, "ids", "doi"),
        identifiers=[pmid, parse_pmid(pmid), *map(find_arxiv_id, landing_urls)],
        url=landing_urls[0] or get_json_string(primary_location, "url"),
        types=[
            work_type,
            get_json_string(work, "type_crossref"),
            "conference" if is_in_proceedings else "",
        ],
        language=get_json_string(work, "language"),
        retracted=work.get("is_retracted") is True,
    ).build_entry()


def _reconstruct_abstract(inverted_index: object) -> str:
    inverted_index = get_json_value(inverted_index, "InvertedIndex") or inverted_index
    if not isinstance(inverted_index, dict):
        return ""
    words_by_position = {
        position: word
        for word in inverted_index
        for position in get_json_list(inverted_index, word)
        if type(position) is int
    }
    return " ".join(words_by_position[position] for position in sorted(words_by_position))


def _parse_authorship(authorship: object) -> RecordFields:
    author = get_json_value(authorship, "author")
    identifier = parse_public_person_id(get_json_string(author, "id"))
    return parse_author(
        get_json_string(author, "display_name") or get_json_string(authorship, "raw_author_name"),
        orcid=get_json_string(author, "orcid") or get_json_string(authorship, "raw_orcid"),
        identifier="" if identifier in _PLACEHOLDER_AUTHORS else identifier,
    )


def _get_topic_names(work: RecordFields) -> list[str]:
    """Fall back to concepts for older records, excluding ancestors, which have a score of 0."""
    topics = get_json_list(work, "topics") or get_json_list(work, "primary_topic")
    concepts = (
        concept
        for concept in get_json_list(work, "concepts")
        if get_json_value(concept, "score") != 0
    )
    return [get_json_string(topic, "display_name") for topic in topics or concepts]
