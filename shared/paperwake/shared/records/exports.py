"""Exports records as BibTeX and RIS."""

import re
from collections.abc import Iterable

from paperwake.proto.v1.catalogue_pb2 import Author, Record
from paperwake.shared.email.signed_urls import get_landing_page_url
from paperwake.shared.records.name_parsing import split_name

_TEX_COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "{": r"\textbraceleft{}",
    "}": r"\textbraceright{}",
}
_TEX_ESCAPES = str.maketrans(_TEX_COMMANDS | {character: f"\\{character}" for character in "&%$#_"})
# Record type -> (BibTeX entry type, BibTeX field for the venue, RIS type).
_EXPORT_TYPES = {
    "article": ("article", "journal", "JOUR"),
    "conference-paper": ("inproceedings", "booktitle", "CPAPER"),
    "chapter": ("incollection", "booktitle", "CHAP"),
    "book": ("book", "publisher", "BOOK"),
    "thesis": ("phdthesis", "school", "THES"),
    "report": ("techreport", "institution", "RPRT"),
    "preprint": ("misc", "howpublished", "UNPB"),
}


def format_bibtex(records: Iterable[Record]) -> str:
    return "".join(map(_format_bibtex_entry, records))


def format_ris(records: Iterable[Record]) -> str:
    return "".join(map(_format_ris_entry, records))


def _format_bibtex_entry(record: Record) -> str:
    entry_type, venue_field, _ = _get_export_types(record)
    names = [_escape_tex(author.name) for author in record.authors if author.name]
    fields = {
        "title": _escape_tex(record.title),
        "author": " and ".join(map(_protect_bibtex_name, names)),
        venue_field: _escape_tex(record.venue),
        "year": record.published[:4],
        "doi": re.sub(r"[{}\\]", "", record.doi),
        "url": get_landing_page_url(record),
        "abstract": _escape_tex(record.abstract),
    }
    body = "".join(f"  {name} = {{{value}}},\n" for name, value in fields.items() if value)
    citation_key = re.sub(r"[^\w./:-]", "_", record.id, flags=re.ASCII)
    return f"@{entry_type}{{{citation_key},\n{body}}}\n\n"


def _protect_bibtex_name(name: str) -> str:
    """Add braces if BibTeX would split `name`, as in "Food and Drug Administration"."""
    return f"{{{name}}}" if re.search(" and |,.*,", name, re.I) else name


def _format_ris_entry(record: Record) -> str:
    fields = [
        ("TY", _get_export_types(record)[2]),
        ("TI", record.title),
        *(("AU", _format_inverted_name(author)) for author in record.authors),
        ("T2", record.venue),
        ("PY", record.published[:4]),
        ("DO", record.doi),
        ("UR", get_landing_page_url(record)),
        ("AB", record.abstract),
        *(("KW", keyword) for keyword in record.keywords),
    ]
    return "".join(f"{tag}  - {value}\r\n" for tag, value in fields if value) + "ER  - \r\n\r\n"


def _get_export_types(record: Record) -> tuple[str, str, str]:
    return (
        _EXPORT_TYPES.get(record.type) or _EXPORT_TYPES["article" if record.venue else "preprint"]
    )


def _format_inverted_name(author: Author) -> str:
    given, family = split_name(author.name)
    return f"{family}, {given}" if given and author.family != author.name else author.name


def _escape_tex(text: str) -> str:
    return text.translate(_TEX_ESCAPES)
