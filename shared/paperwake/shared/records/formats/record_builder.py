"""Normalizes the fields extracted from an external record into a native record."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from paperwake.shared.records.formats.field_normalization import (
    find_earliest_date,
    normalize_language_code,
    normalize_work_type,
)
from paperwake.shared.records.formats.markup import strip_markup
from paperwake.shared.records.formats.parse_results import ParsedEntry, RecordError, RecordFields
from paperwake.shared.records.formats.references import find_doi, hash_normalized_text
from paperwake.shared.records.identifiers import parse_doi, parse_public_id

_MAX_TEXT_LENGTH = 2_000
_MAX_IDENTIFIER_COUNT = 64
_ABSTRACT_HEADING = re.compile(
    r"(?:Abstract|ABSTRACT|Summary|SUMMARY)[:.]? (?=[A-Z][a-z ]|[A-Z]+:)"
)
_ABSTRACT_PLACEHOLDER = re.compile(
    r"\[?(?:no abstract(?: is)?(?: available)?|n/a|abstract)\.?\]?", re.I
)
_RETRACTED_PREFIX = re.compile(r"(?:RETRACTED|WITHDRAWN)(?: ARTICLE)?:|Retracted(?: [Aa]rticle)?:")
_ACCESSION_NUMBER = re.compile(r"\b(?:(2-s2\.0-\d+)|(?:WOS|ISI):(\w{10,20}))")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(kw_only=True)
class RecordBuilder:
    id: str = ""
    title: str = ""
    abstract: str = ""
    dates: Sequence[str] = ()
    authors: Sequence[RecordFields] = ()
    venue: str = ""
    references: Sequence[str] = ()
    keywords: Sequence[str] = ()
    concepts: Sequence[str] = ()
    entities: Mapping[str, Sequence[str]] = field(default_factory=dict)
    doi: str = ""
    identifiers: Sequence[str] = ()  # non-public ids are dropped
    url: str = ""
    types: Sequence[str] = ()
    language: str = ""
    retracted: bool = False
    locator: str = ""  # volume and pages; distinguishes anonymous papers with the same title

    def build_entry(self) -> ParsedEntry:
        title = strip_markup(self.title)
        venue = strip_markup(self.venue)[:_MAX_TEXT_LENGTH]
        primary_id = find_doi(self.doi) or parse_public_id(self.url.strip())
        public_ids = _deduplicate(
            [primary_id, *(parse_public_id(raw_id.strip()) for raw_id in self.identifiers)]
        )
        authors = list(filter(None, self.authors))
        published = find_earliest_date(self.dates)
        if not (identifier := self.id or next(iter(public_ids), "")):
            if not title:
                return RecordError("", "has neither a title nor an identifier")
            names = " ".join(author.get("family", "") for author in authors) or venue + self.locator
            identifier = f"hash:{hash_normalized_text(f'{title} {names} {published[:4]}')}"
        doi = parse_doi(primary_id)
        type_names = " ".join(self.types).lower()
        if identifier.startswith("arxiv:") and not self.id and not venue:
            self.types = ["preprint"]
        fields = {
            "id": identifier,
            "title": title,
            "abstract": _clean_abstract(self.abstract),
            "published": published,
            "authors": authors,
            "venue": venue,
            "references": _deduplicate(self.references),
            "keywords": _clean_labels(self.keywords),
            "concepts": _clean_labels(self.concepts),
            "entities": {
                entity_type: labels
                for entity_type, names in self.entities.items()
                if (labels := _clean_labels(names))
            },
            "doi": doi,
            "identifiers": [
                public_id for public_id in public_ids if public_id not in (identifier, doi)
            ][:_MAX_IDENTIFIER_COUNT],
            "url": _clean_url(self.url) or (doi and _clean_url(f"https://doi.org/{doi}")),
            "type": normalize_work_type(self.types, venue),
            "language": normalize_language_code(self.language[:40]),
            "retracted": self.retracted
            or "retracted" in type_names
            or bool(_RETRACTED_PREFIX.match(title)),
        }
        for name, value in fields.items():
            if _has_undecodable_bytes(value):
                return RecordError(name, "holds bytes that are not text; save the file as UTF-8")
        return {name: value for name, value in fields.items() if value}


def find_accession_number(*texts: str) -> str:
    """Return the Scopus or Web of Science id in `texts`, which distinguishes rows sharing a DOI."""
    match = _ACCESSION_NUMBER.search(" ".join(texts))
    return (match[1] or f"WOS:{match[2]}") if match else ""


def split_labels(text: str) -> list[str]:
    return re.split(r"[;|]" if re.search(r"[;|]", text) else ",", strip_markup(text))


def _clean_abstract(text: str) -> str:
    text = strip_markup(text)
    heading = _ABSTRACT_HEADING.match(text)
    return "" if _ABSTRACT_PLACEHOLDER.fullmatch(text) else text[heading.end() if heading else 0 :]


def _clean_url(url: str) -> str:
    url = url.strip()
    return url if url.startswith(("http://", "https://")) and len(url) <= _MAX_TEXT_LENGTH else ""


def _clean_labels(texts: Iterable[str]) -> list[str]:
    return _deduplicate(strip_markup(text).strip("* ") for text in texts)


def _deduplicate(texts: Iterable[str]) -> list[str]:
    """Return the distinct `texts` in order, dropping empty and overlong ones."""
    return [text for text in dict.fromkeys(texts) if 0 < len(text) <= _MAX_TEXT_LENGTH]


def _has_undecodable_bytes(value: object) -> bool:
    if isinstance(value, str):
        return not value.isascii() and bool(_SURROGATE.search(value))
    if isinstance(value, dict):
        return any(map(_has_undecodable_bytes, value.values()))
    return isinstance(value, list) and any(map(_has_undecodable_bytes, value))
