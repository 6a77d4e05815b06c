"""Find authors by id, ORCID or name."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from paperwake.proto.v1.registry_pb2 import BlockingIndex, Person
from paperwake.shared.hashed_keys import SYNTHETIC_ID_PREFIX, compute_person_key, qualify_id
from paperwake.shared.records.name_normalization import (
    NormalizedName,
    are_given_names_compatible,
    compute_name_blocking_key,
    matches_name_variants,
    normalize_name,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedTable

MAX_LOOKUP_CANDIDATES = 200
MAX_LISTED_AMBIGUOUS_AUTHORS = 5


@dataclass(frozen=True)
class ResolvedAuthor:
    """A person, with ids qualified relative to `source`."""

    key: int
    person: Person
    source: str

    @property
    def ids(self) -> list[str]:
        """The ids that `source` issued come first, and synthetic ids come last."""
        identifiers = sorted(
            self.person.identifiers,
            key=lambda identifier: (
                identifier.source != self.source,
                identifier.id.startswith(SYNTHETIC_ID_PREFIX),
            ),
        )
        return [
            qualify_id(identifier.source, identifier.id, self.source) for identifier in identifiers
        ]

    @property
    def name(self) -> str:
        return max(self.person.names, key=len, default="")

    def __str__(self) -> str:
        paper_count = len(self.person.works)
        return f"{self.ids[0]} ({paper_count} paper{'s' * (paper_count != 1)})"


@dataclass(frozen=True)
class AuthorLookupResult:
    """The authors who match `query`, in descending order of paper count."""

    query: str
    source: str
    authors: list[ResolvedAuthor]

    @property
    def unique_author(self) -> ResolvedAuthor | None:
        return self.authors[0] if len(self.authors) == 1 else None

    @property
    def has_papers(self) -> bool:
        return any(author.person.works for author in self.authors)

    @property
    def ambiguity_message(self) -> str:
        if len(self.authors) < 2:
            return ""
        choices = ", ".join(map(str, self.authors[:MAX_LISTED_AMBIGUOUS_AUTHORS]))
        return f"{self.query!r} could be {len(self.authors)} people; give an id, such as {choices}"


class AuthorLookup:
    def __init__(self, redis: Redis) -> None:
        self.people = VersionedTable(redis, keys.get_person_table_key, Person)
        self.blocking_indexes = VersionedTable(
            redis, keys.get_blocking_index_table_key, BlockingIndex
        )

    async def find_authors(
        self, source: str, queries: Sequence[str], allow_partial_match: bool = False
    ) -> list[AuthorLookupResult]:
        """Return one result for each of `queries`, which are ids or names.

        An id match takes precedence over a name match. Without `allow_partial_match`, a full-name
        match
        takes precedence over a match on initials.
        """
        authors_by_id_key = await self.get_authors(
            source, (compute_person_key(source, query) for query in queries)
        )
        names_by_query = {
            query: normalize_name(query)
            for query in queries
            if compute_person_key(source, query) not in authors_by_id_key
        }
        blocking_indexes = await self.blocking_indexes.get_many(
            map(compute_name_blocking_key, names_by_query.values())
        )
        candidate_keys_by_query = {
            query: _list_candidate_keys(
                name, blocking_indexes.get(compute_name_blocking_key(name), BlockingIndex())
            )
            for query, name in names_by_query.items()
        }
        candidates = await self.get_authors(
            source, chain.from_iterable(candidate_keys_by_query.values())
        )

        def select_authors(query: str) -> list[ResolvedAuthor]:
            if query not in names_by_query:
                return [authors_by_id_key[compute_person_key(source, query)]]
            name = names_by_query[query]
            authors_by_canonical_key = {
                candidates[key].key: candidates[key]
                for key in candidate_keys_by_query[query]
                if key in candidates
            }
            compatible_authors = [
                author
                for author in authors_by_canonical_key.values()
                if author.person.works and matches_name_variants(author.person.names, name)
            ]
            full_matches = [
                author for author in compatible_authors if _matches_full_name(author.person, name)
            ]
            authors = (
                compatible_authors if allow_partial_match else full_matches or compatible_authors
            )
            return sorted(authors, key=lambda author: (-len(author.person.works), author.key))

        return [AuthorLookupResult(query, source, select_authors(query)) for query in queries]

    async def get_authors(
        self, source: str, person_keys: Iterable[int]
    ) -> dict[int, ResolvedAuthor]:
        """Return the author for each of `person_keys`, which may be canonical keys or aliases."""
        people = await self.people.get_many(person_keys)
        canonical_keys = {key: person.canonical_key or key for key, person in people.items()}
        people |= await self.people.get_many(set(canonical_keys.values()) - people.keys())
        # During a merge, an alias may point to a person who is not stored yet.
        return {
            key: ResolvedAuthor(canonical_key, people[canonical_key], source)
            for key, canonical_key in canonical_keys.items()
            if canonical_key in people and people[canonical_key].identifiers
        }


def _list_candidate_keys(name: NormalizedName, blocking_index: BlockingIndex) -> list[int]:
    entries = [
        entry
        for entry in blocking_index.entries
        if are_given_names_compatible(entry.given_name, name.given)
    ]
    entries.sort(key=lambda entry: entry.given_name.partition(" ")[0] != name.first_given_name)
    return [entry.key for entry in entries[:MAX_LOOKUP_CANDIDATES]] if name.family else []


def _matches_full_name(person: Person, name: NormalizedName) -> bool:
    """A single initial is never a full name: "J. Smith" could be any compatible Smith."""
    name_variants = map(normalize_name, person.names)
    if len(name.first_given_name) > 1:
        return any(variant.first_given_name == name.first_given_name for variant in name_variants)
    return " " in name.given and name in name_variants
