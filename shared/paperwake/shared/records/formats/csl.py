"""Parses CSL-JSON items and Crossref works, which extend CSL-JSON."""

import re

from paperwake.shared.records.formats.author_parsing import parse_author, parse_group_author
from paperwake.shared.records.formats.json_accessors import (
    get_json_list,
    get_json_string,
    get_json_strings,
    get_json_value,
)
from paperwake.shared.records.formats.parse_results import ParsedEntry, RecordFields
from paperwake.shared.records.formats.record_builder import (
    RecordBuilder,
    find_accession_number,
    split_labels,
)
from paperwake.shared.records.formats.references import (
    find_arxiv_id,
    find_doi,
    parse_pmid,
    parse_reference,
)

_CSL_KEYS = ("issued", "container-title", "reference-count", "indexed", "citation-key")
_CSL_TYPES = ("article-journal", "paper-conference")
_DATE_KEYS = ("issued", "published", "published-online", "published-print", "posted", "approved")
_VERSION_RELATIONS = (
    "is-preprint-of",
    "has-preprint",
    "is-version-of",
    "has-version",
    "is-identical-to",
)
_RETRACTION_TYPES = ("retraction", "withdrawal", "removal")
_NOTICE_TYPES = (
    *_RETRACTION_TYPES,
    "correction",
    "corrigendum",
    "erratum",
    "expression_of_concern",
)


def is_csl_item(item: RecordFields) -> bool:
    if "authors" in item or isinstance(item.get("published"), str):
        return False
    if "DOI" in item and not any(key.strip().lower() == "id" for key in item):
        return True
    return (
        not item.keys().isdisjoint(_CSL_KEYS)
        or any(
            get_json_value(author, "family") or get_json_value(author, "literal")
            for author in get_json_list(item, "author")
        )
        or item.get("type") in _CSL_TYPES
    )


def parse_csl_item(item: RecordFields) -> ParsedEntry:
    title = get_json_string(item, "title")
    subtitle = get_json_string(item, "subtitle")
    note = get_json_string(item, "note")
    if title and subtitle.casefold() not in title.casefold():
        title += f" {subtitle}" if title[-1] in ":?!." else f": {subtitle}"
    pmid_match = re.search(r"\bPMID: ?(\d+)", note)  # Zotero stores non-CSL fields in the note
    doi_match = re.search(r"\bDOI: ?(\S+)", note)
    item_type = get_json_string(item, "type")
    url = get_json_string(item, "URL")
    may_be_preprint = get_json_string(item, "subtype") in ("", "preprint")
    return RecordBuilder(
        id=find_accession_number(url, note),
        title=title or get_json_string(item, "original-title"),
        abstract=get_json_string(item, "abstract"),
        dates=[_parse_date(item.get(key)) for key in _DATE_KEYS],
        authors=[_parse_contributor(author) for author in get_json_list(item, "author")],
        venue=_get_venue(item, item_type),
        references=[
            _parse_reference_item(reference) for reference in get_json_list(item, "reference")
        ],
        keywords=split_labels("; ".join(get_json_strings(item, "keyword"))),
        concepts=[
            *get_json_strings(item, "subject"),
            *get_json_strings(item, "categories"),
            get_json_string(item, "group-title"),
        ],
        doi=get_json_string(item, "DOI")
        or get_json_string(item, "doi")
        or (doi_match[1] if doi_match else ""),
        identifiers=[
            parse_pmid(get_json_string(item, "PMID") or (pmid_match[1] if pmid_match else "")),
            get_json_string(item, "id"),
            find_arxiv_id(get_json_string(item, "number")),
            *(
                _parse_related_id(relation)
                for key in _VERSION_RELATIONS
                for relation in get_json_list(item, "relation", key)
            ),
        ],
        url=get_json_string(item, "resource", "primary", "URL") or url,
        types=["erratum"]
        if _is_notice(item)
        else [
            item_type if may_be_preprint or item_type != "posted-content" else "other",
            get_json_string(item, "genre"),
        ],
        language=get_json_string(item, "language"),
        retracted=any(
            get_json_string(update, "type") in _RETRACTION_TYPES
            for update in get_json_list(item, "updated-by")
        ),
        locator=f"{get_json_string(item, 'volume')} {get_json_string(item, 'page')}",
    ).build_entry()


def _get_venue(item: RecordFields, item_type: str) -> str:
    institutions = get_json_list(item, "institution")
    return (
        get_json_string(item, "container-title")
        or (get_json_string(institutions[0], "name") if institutions else "")
        or get_json_string(item, "event", "name")
        or get_json_string(item, "event-title")
        or get_json_string(item, "event")
        or (get_json_string(item, "publisher") if item_type == "article" else "")
    )


def _is_notice(item: RecordFields) -> bool:
    """Return whether `item` corrects or retracts another DOI.

    A work that was amended in place lists its own DOI in "update-to".
    """
    own_doi = get_json_string(item, "DOI").casefold()
    return any(
        get_json_string(update, "type") in _NOTICE_TYPES
        and get_json_string(update, "DOI").casefold() != own_doi
        for update in get_json_list(item, "update-to")
    )


def _parse_date(date: object) -> str:
    parts = get_json_list(date, "date-parts")
    numbers = get_json_strings(parts[0] if parts and isinstance(parts[0], list) else parts)
    return (
        "-".join(numbers)
        or get_json_string(date, "raw")
        or get_json_string(date, "literal")
        or get_json_string(date)
    )


def _parse_contributor(contributor: object) -> RecordFields:
    if name := get_json_string(contributor, "name"):  # Crossref sets "name" only for organizations
        return parse_group_author(name)
    parts = (
        get_json_string(contributor, key)
        for key in ("dropping-particle", "non-dropping-particle", "family")
    )
    family = " ".join(filter(None, parts))
    full_name = get_json_string(contributor, "literal") or get_json_string(contributor)
    return parse_author(
        full_name,
        get_json_string(contributor, "given"),
        family,
        get_json_string(contributor, "ORCID"),
    )


def _parse_related_id(relation: object) -> str:
    identifier = get_json_string(relation, "id")
    id_type = get_json_string(relation, "id-type")
    return (
        f"{id_type}:{identifier}"
        if id_type in ("arxiv", "pmid") and ":" not in identifier
        else identifier
    )


def _parse_reference_item(reference: object) -> str:
    keys: tuple[str, ...]
    if get_json_value(reference, "article-title") or get_json_value(reference, "volume-title"):
        keys = ("author", "year", "article-title", "volume-title")
    else:
        keys = ("author", "year", "journal-title", "volume", "first-page")
    return (
        find_doi(get_json_string(reference, "DOI"))
        or parse_reference(get_json_string(reference, "unstructured"))
        or parse_reference(" ".join(get_json_string(reference, key) for key in keys))
    )
