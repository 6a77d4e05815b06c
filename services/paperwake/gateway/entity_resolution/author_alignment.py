"""Aligns the author lists of two records of one work."""

from collections import defaultdict
from collections.abc import Callable, Hashable

from paperwake.proto.v1.catalogue_pb2 import Author, Record
from paperwake.shared.hashed_keys import get_normalized_author_ids
from paperwake.shared.records.name_normalization import get_full_name, normalize_name

MatchKeyFunction = Callable[[str, Author], Hashable]

# In descending order of reliability. Each takes the source and the author.
_MATCH_KEY_FUNCTIONS: tuple[MatchKeyFunction, ...] = (
    lambda source, author: get_normalized_author_ids(source, author)[:1],
    lambda _, author: author.orcid,
    lambda _, author: author.name and normalize_name(get_full_name(author)),
    lambda _, author: frozenset(author.name.casefold().replace(",", " ").split()),
)


def align_authors(record: Record, other: Record) -> list[Author | None]:
    """Return, for each author of `record`, the matching author of `other`, or None.

    Authors with equal match keys are paired in list order.
    """
    aligned: list[Author | None] = [None] * len(record.authors)
    unmatched = dict(enumerate(other.authors))
    for get_match_key in _MATCH_KEY_FUNCTIONS if unmatched else ():
        indexes_by_key = _group_by_match_key(unmatched, other.source, get_match_key)
        for index, author in enumerate(record.authors):
            if not aligned[index] and (
                matching_indexes := indexes_by_key.get(get_match_key(record.source, author))
            ):
                aligned[index] = unmatched.pop(matching_indexes.pop(0))
    indexes_by_key = _group_by_match_key(
        unmatched,
        other.source,
        lambda _, author: author.name and normalize_name(get_full_name(author)).blocking_key,
    )
    for index, author in enumerate(record.authors if unmatched else ()):
        normalized_name = normalize_name(get_full_name(author))
        candidates = (
            candidate
            for candidate in indexes_by_key.get(normalized_name.blocking_key, ())
            if candidate in unmatched
        )
        compatible_indexes = [
            candidate
            for candidate in candidates
            if normalized_name.is_compatible_with(
                normalize_name(get_full_name(unmatched[candidate]))
            )
        ]
        if not aligned[index] and len(compatible_indexes) == 1:
            aligned[index] = unmatched.pop(compatible_indexes[0])
    return aligned


def _group_by_match_key(
    authors: dict[int, Author], source: str, get_match_key: MatchKeyFunction
) -> dict[Hashable, list[int]]:
    indexes_by_key = defaultdict(list)
    for index, author in authors.items():
        if match_key := get_match_key(source, author):
            indexes_by_key[match_key].append(index)
    return indexes_by_key
