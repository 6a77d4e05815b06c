"""Extracts identifiers from free text, and derives keys for references that have none."""

import hashlib
import re
from urllib.parse import unquote

from paperwake.shared.records.identifiers import parse_public_id

_DOI = re.compile(r"(?<![\d.])10\.\d{4,9}/[^\s\"]{1,200}")
_ARXIV = re.compile(r"arxiv(?:\.org/abs/|[:. ] ?|: abs/)(\d{4}\.\d{4,5}|[a-z-]{2,9}/\d{7})", re.I)
_MAX_AUTHOR_LENGTH = 60  # a longer part of a reference list is not an author's name


def find_doi(text: str) -> str:
    """Return the first DOI in `text` (as an arXiv id if it is an arXiv DOI), or ""."""
    if not (match := _DOI.search(unquote(text) if "%2f" in text.lower() else text)):
        return ""
    doi = match[0].rstrip(".,;]}'")
    if doi.count(")") > doi.count("("):
        doi = doi.removesuffix(")")
    return parse_public_id(doi)


def find_arxiv_id(text: str) -> str:
    return parse_public_id(f"arxiv:{match[1]}") if (match := _ARXIV.search(text)) else ""


def parse_pmid(number: str) -> str:
    return parse_public_id(f"pmid:{number.strip()}")


def hash_normalized_text(text: str) -> str:
    normalized_text = re.sub(r"[\W_]", "", text.casefold())
    return hashlib.blake2b(normalized_text.encode(errors="replace"), digest_size=10).hexdigest()


def parse_reference(text: str) -> str:
    """Return the public id in `text`, else a hash of its words, or "" if it has too few words."""
    if public_id := parse_public_id(text.strip()) or find_doi(text) or find_arxiv_id(text):
        return public_id
    # A key for "Ibid." or "[Anonymous], 2005" would link unrelated papers.
    words = re.findall(r"[^\W_]+", re.sub(r"(?i)anonymous|no title captured", "", text))
    return f"ref:{hash_normalized_text(text)}" if len(words) > 2 else ""


def split_references(text: str) -> list[str]:
    """Parse a Web of Science or Scopus reference list, where ";" can also separate authors."""
    references = []
    pending_parts = list[str]()
    for part in re.split(r";\s", text):
        pending_parts.append(part)
        if len(part) > _MAX_AUTHOR_LENGTH or re.search(r"\d", part):
            references.append(parse_reference(", ".join(pending_parts)))
            pending_parts = []
    return [*references, parse_reference(", ".join(pending_parts))]
