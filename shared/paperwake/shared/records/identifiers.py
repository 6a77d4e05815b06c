"""Parses source-independent identifiers (DOI, arXiv, PMID, OpenAlex, ORCID) to canonical form."""

import re
from urllib.parse import unquote

_URL_PREFIX = r"(?:https?://)?(?:www\.)?"
_OLD_ARXIV_ID = (
    r"(?:astro-ph|cond-mat|gr-qc|hep-(?:ex|lat|ph|th)|math-ph|math|nlin|nucl-(?:ex|th)|physics"
    r"|quant-ph|cs|q-bio|q-alg|alg-geom|chao-dyn|solv-int|dg-ga|patt-sol|adap-org|funct-an"
    r"|cmp-lg|mtrl-th|comp-gas|chem-ph|supr-con|atom-ph|acc-phys|plasm-ph|ao-sci|bayes-an)"
    r"(?:\.[a-z-]+)?/\d{7}"
)
_WORK_ID = re.compile(
    rf"(?:(?:{_URL_PREFIX}(?:export\.)?arxiv\.org/(?:abs|pdf)/|arxiv: ?|oai:arxiv\.org:"
    rf"|(?:{_URL_PREFIX}(?:dx\.)?doi\.org/|doi: ?)?10\.48550/arxiv\.)"
    rf"(?P<arxiv>\d{{4}}\.\d{{4,5}}|{_OLD_ARXIV_ID})|(?P<old>{_OLD_ARXIV_ID}))(?:v\d+)?(?:\.pdf)?"
    rf"|(?:(?P<resolver>{_URL_PREFIX}(?:dx\.)?doi\.org/)|doi: ?|info:doi/)?"
    r"(?P<doi>10\.\d{4,9}(?:/|%2f)\S+)"
    rf"|(?:pmid: ?|{_URL_PREFIX}(?:pubmed\.ncbi\.nlm\.nih\.gov|ncbi\.nlm\.nih\.gov/pubmed)/)"
    r"(?P<pmid>\d+)/?"
    rf"|(?:openalex:|{_URL_PREFIX}openalex\.org/(?:works/)?)(?P<openalex>w\d+)",
    re.IGNORECASE,
)
_ORCID = re.compile(
    rf"(?:{_URL_PREFIX}orcid\.org/|orcid: ?)?((?:\d{{4}}-){{3}}\d{{3}}[\dX])/?", re.I
)
_OPENALEX_AUTHOR_ID = re.compile(
    rf"(?:openalex:|{_URL_PREFIX}openalex\.org/(?:authors/)?)(a\d+)", re.I
)


def parse_public_id(text: str) -> str:
    """Return `text` as `10.1000/xyz`, `arxiv:2202.12139`, `pmid:123` or `openalex:W123`.

    Returns "" for anything else, including a bare number, which could be any source's local id.
    """
    if not text or not (match := _WORK_ID.fullmatch(text)):
        return ""
    if doi := match["doi"]:
        return (unquote(doi) if match["resolver"] or "/" not in doi else doi).lower()
    if arxiv_id := match["arxiv"] or match["old"]:
        # The subject class ("GT" in "math.GT/0309136") is not part of the id.
        return "arxiv:" + re.sub(r"\.[a-z-]+/", "/", arxiv_id.lower())
    return f"pmid:{match['pmid']}" if match["pmid"] else f"openalex:{match['openalex'].upper()}"


def parse_doi(text: str) -> str:
    identifier = parse_public_id(text)
    return identifier if identifier.startswith("10.") else ""


def parse_orcid(text: str) -> str:
    match = _ORCID.fullmatch(text)
    return match[1].upper() if match else ""


def parse_public_person_id(text: str) -> str:
    """Return `text` as an ORCID or an id such as `openalex:A123`, or "" if it is neither."""
    match = _OPENALEX_AUTHOR_ID.fullmatch(text)
    return f"openalex:{match[1].upper()}" if match else parse_orcid(text)
