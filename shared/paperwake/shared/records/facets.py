"""Facets: 31-bit hashes of the attributes that papers are filtered, followed and muted by."""

import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import starmap

from paperwake.proto.v1.catalogue_pb2 import Record, Subscriber
from paperwake.shared.hashed_keys import (
    PUBLIC_SOURCE,
    compute_person_key,
    get_id_namespace,
    get_normalized_author_ids,
)
from paperwake.shared.recommender.text.tokenization import hash_bigram, hash_word, tokenize_text
from paperwake.shared.records.identifiers import parse_orcid
from paperwake.shared.records.name_normalization import get_full_name, normalize_name

MAX_PHRASE_WORDS = 3
FACET_WILDCARD = "*"  # matches every paper that has a value for the facet kind
_FACET_MASK = 2**31 - 1
_OWN_ORCID_WEIGHT = 100  # outweighs the negative weights of name facets


def hash_facet(kind: str, name: str) -> int:
    return zlib.crc32(f"{kind}\0{name.casefold()}".encode()) & _FACET_MASK


def get_withheld_facet(source: str = FACET_WILDCARD) -> int:
    """Return the facet of papers that `source` (default: any source) withholds from its users."""
    return hash_facet("withheld by", source)


def extract_facets(records: Sequence[Record]) -> set[int]:
    facets: set[int] = set()
    for record in records:
        facets.update(
            _get_publication_facets(record.source, record.venue, record.type, record.language[:2])
        )
        for text in record.title, *record.keywords, *record.concepts:
            facets.update(_hash_phrases(text))
        for author in record.authors:
            author_ids = get_normalized_author_ids(record.source, author)
            facets.update(_get_authorship_facets(author.person, get_full_name(author), author_ids))
    return facets


@lru_cache(maxsize=2**12)
def _get_publication_facets(
    source: str, venue: str, work_type: str, language: str
) -> tuple[int, ...]:
    facets = [hash_facet("source", source), get_venue_facet(venue)]
    for kind, name in ("type", work_type), ("language", language):
        if name:
            facets += [hash_facet(kind, name), hash_facet(kind, FACET_WILDCARD)]
    return tuple(facets)


@lru_cache(maxsize=2**14)
def _get_authorship_facets(
    person_key: int, name: str, author_ids: tuple[tuple[str, str], ...]
) -> tuple[int, ...]:
    normalized_name = normalize_name(name)
    namespaces = ("", *starmap(get_id_namespace, author_ids))
    name_facets = (
        _hash_name_facet(normalized_name.first_given_name, normalized_name.family, namespace)
        for namespace in namespaces
    )
    # Include the keys of the author's source ids, which stay valid when people are merged.
    return *name_facets, *get_author_facets([person_key, *starmap(compute_person_key, author_ids)])


def get_author_facets(person_keys: Iterable[int]) -> list[int]:
    return [key & _FACET_MASK for key in person_keys]


def get_venue_facet(name: str) -> int:
    """Return the facet of venue `name` without its year or edition, or 0 if no word remains."""
    words = [word for word in tokenize_text(name) if word.isalnum() and not word[0].isdigit()]
    return hash_facet("venue", " ".join(words)) if words else 0


def get_keyword_facet(phrase: str) -> int:
    """Return the facet of `phrase`, or 0 unless it has 1 to `MAX_PHRASE_WORDS` content words."""
    words = _hash_words(phrase)
    return _hash_phrases(phrase)[-1] if 0 < len(words) <= MAX_PHRASE_WORDS else 0


def get_name_facet(name: str) -> int:
    normalized_name = normalize_name(name)
    return (
        _hash_name_facet(normalized_name.first_given_name, normalized_name.family, "")
        if normalized_name.family
        else 0
    )


def get_own_name_facet_weights(subscriber: Subscriber) -> dict[int, int]:
    """Return facet weights whose sum is positive for a paper that `subscriber` may have written.

    A matching name adds 1. The same name with an id in one of the subscriber's id namespaces
    subtracts 1, because it indicates a different person. The subscriber's own ORCID outweighs both.
    """
    orcids = list(filter(None, map(parse_orcid, subscriber.spellings)))
    namespaces = {
        *subscriber.schemes,
        *(get_id_namespace(PUBLIC_SOURCE, orcid) for orcid in orcids),
    }
    names = (normalize_name(name) for name in subscriber.spellings if not parse_orcid(name))
    weights = {
        _hash_name_facet(given, normalized_name.family, namespace): -1 if namespace else 1
        for normalized_name in names
        for given in (normalized_name.first_given_name, normalized_name.first_given_name[:1])
        for namespace in ("", *namespaces)
        if normalized_name.family
    }
    return weights | dict.fromkeys(
        get_author_facets(compute_person_key(PUBLIC_SOURCE, orcid) for orcid in orcids),
        _OWN_ORCID_WEIGHT,
    )


def _hash_name_facet(given: str, family: str, namespace: str) -> int:
    return hash_facet(f"name {namespace}", f"{given} {family}")


def _hash_words(text: str) -> list[int]:
    return list(filter(None, map(hash_word, tokenize_text(text))))


def _hash_phrases(text: str) -> list[int]:
    """Return the hashes of all n-grams of up to `MAX_PHRASE_WORDS` words, shortest first."""
    words = _hash_words(text)
    ngrams = words
    phrases = words[:]
    for length in range(1, MAX_PHRASE_WORDS):
        ngrams = list(map(hash_bigram, ngrams, words[length:], strict=False))
        phrases += ngrams
    return [phrase & _FACET_MASK for phrase in phrases]
