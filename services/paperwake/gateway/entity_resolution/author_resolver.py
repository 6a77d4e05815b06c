"""Resolves each author of a record to a person: by identifier, by other records, or by name."""

from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, MutableSequence, Sequence
from itertools import filterfalse, islice, starmap

from paperwake.gateway.entity_resolution.author_alignment import align_authors
from paperwake.gateway.entity_resolution.author_matching import (
    AUTO_MERGE_MARGIN,
    AuthorMatchContext,
    HomonymCounts,
    get_match_threshold,
)
from paperwake.gateway.entity_resolution.identity_map import (
    IdentityMap,
    prefetch_canonical_values,
    resolve_key,
)
from paperwake.gateway.entity_resolution.work_resolver import WorkResolver
from paperwake.proto.v1.catalogue_pb2 import Author, Record
from paperwake.proto.v1.registry_pb2 import BlockingIndex, Person
from paperwake.shared.hashed_keys import (
    PUBLIC_SOURCE,
    SYNTHETIC_ID_PREFIX,
    compute_person_key,
    get_id_namespace,
    get_normalized_author_ids,
)
from paperwake.shared.records.name_normalization import (
    NormalizedName,
    are_given_names_compatible,
    compute_name_blocking_key,
    get_full_name,
    matches_name_variants,
    normalize_name,
)

AuthorIdentifier = tuple[str, str]  # source and id

MAX_PERSON_NAMES = 16
MAX_COAUTHOR_HASHES = 128
MAX_TITLE_WORD_HASHES = 192
MAX_HOMONYM_CANDIDATES = 64
MAX_BLOCKING_ENTRIES_READ = 1024  # the most recent entries
# Without a limit, a large collaboration would lengthen the work lists of thousands of people.
MAX_LARGE_COLLABORATION_WORKS = 64


class AuthorResolver:
    def __init__(
        self,
        people: IdentityMap[Person],
        blocking_indexes: IdentityMap[BlockingIndex],
        work_resolver: WorkResolver,
    ) -> None:
        self.identity_map = people
        self._blocking_indexes = blocking_indexes
        self._work_resolver = work_resolver
        self.relinked_keys: set[int] = set()
        self.author_keys_by_work: dict[int, set[int]] = defaultdict(set)

    def prefetch_candidates(self, records: Sequence[Record]) -> None:
        authors = {
            (get_full_name(author), get_normalized_author_ids(record.source, author))
            for record in records
            for author in record.authors[:]
        }
        prefetch_canonical_values(
            self.identity_map,
            (compute_person_key(*identifier) for _, ids in authors for identifier in ids),
        )
        author_lookups = [(name, ids, self._find_person_keys(ids)) for name, ids in authors]
        unknown_authors = [
            (normalize_name(name), ids) for name, ids, keys in author_lookups if not keys
        ]
        new_names = (
            name
            for name, _, keys in author_lookups
            if not keys or name not in self.identity_map[keys[0]].names
        )
        self._blocking_indexes.prefetch_keys(
            compute_name_blocking_key(normalize_name(name)) for name in new_names
        )
        prefetch_canonical_values(
            self.identity_map,
            (
                key
                for unknown_author in unknown_authors
                for key in self._find_homonym_candidates(*unknown_author)
            ),
        )

    def resolve_authors(
        self,
        work_key: int,
        record: Record,
        previous_record: Record,
        other_records: Sequence[Record],
    ) -> None:
        """Set `person` on each author of `record`.

        `previous_record` is its previous revision, and `other_records` are the work's other
        records.
        """
        context = AuthorMatchContext(record)
        assigned_keys = set[int]()
        authors = record.authors[:]
        earlier_records = [
            earlier_record
            for earlier_record in (previous_record, *other_records)
            if earlier_record.authors
        ]
        if earlier_records:
            prefetch_canonical_values(
                self.identity_map,
                (
                    author.person
                    for earlier_record in earlier_records
                    for author in earlier_record.authors
                ),
            )
        alignments = [align_authors(record, earlier_record) for earlier_record in earlier_records]
        for author, *counterparts in zip(authors, *alignments, strict=True):
            aligned_authors = list(filter(None, counterparts))
            if pinned_keys := [
                aligned_author.person for aligned_author in aligned_authors if aligned_author.pinned
            ]:
                author.person = resolve_key(self.identity_map, pinned_keys[0])
                author.pinned = True
            else:
                aligned_keys = [
                    resolve_key(self.identity_map, aligned_author.person)
                    for aligned_author in aligned_authors
                ]
                author.person = self._resolve_author(
                    author, record.source, context, aligned_keys, assigned_keys
                )
            assigned_keys.add(author.person)
            self.record_authorship(author.person, get_full_name(author), work_key, context)
        for author in authors:  # a later author's identifiers may have merged an earlier one
            author.person = resolve_key(self.identity_map, author.person)

    def create_person(
        self, normalized_name: NormalizedName, ids: Sequence[AuthorIdentifier] = ()
    ) -> int:
        if not ids:
            # Blocking entries are append-only, so their count gives a unique id.
            sequence_number = (
                len(self._blocking_indexes[compute_name_blocking_key(normalized_name)].entries) + 1
            )
            id_prefix = SYNTHETIC_ID_PREFIX + "".join(
                f"{word}-"
                for word in (normalized_name.first_given_name, normalized_name.family)
                if word
            )
            ids = [(PUBLIC_SOURCE, f"{id_prefix}{sequence_number}")]
        key = compute_person_key(*ids[0])
        self.identity_map[key] = Person(
            identifiers=[Person.Identifier(source=ids[0][0], id=ids[0][1])]
        )
        return self._attach_identifiers(key, ids[1:])

    def record_authorship(
        self, key: int, name: str, work_key: int, context: AuthorMatchContext
    ) -> None:
        person = self.identity_map.get_for_update(key)
        self.author_keys_by_work[work_key].add(key)
        if name and name not in person.names and len(person.names) < MAX_PERSON_NAMES:
            if (normalized_name := normalize_name(name)) not in map(normalize_name, person.names):
                primary_id = person.identifiers[0]
                blocking_key = compute_name_blocking_key(normalized_name)
                self._blocking_indexes.get_for_update(blocking_key).entries.add(
                    key=key,
                    given_name=normalized_name.given,
                    id_namespace=get_id_namespace(primary_id.source, primary_id.id),
                )
            person.names.append(name)
        if not context.has_large_author_list:
            _prepend_hashes(
                context.title_word_hashes, person.title_word_hashes, MAX_TITLE_WORD_HASHES
            )
        if not context.has_large_author_list or len(person.works) < MAX_LARGE_COLLABORATION_WORKS:
            _prepend_hashes(context.coauthor_hashes, person.coauthor_hashes, MAX_COAUTHOR_HASHES)
            if work_key not in person.works[:]:
                person.works.append(work_key)

    def merge_person(self, target_key: int, merged_key: int) -> int:
        merged_person = self.identity_map[merged_key]
        person = self.identity_map.get_for_update(target_key)
        for work_key in self._resolve_work_keys(merged_person.works):
            for source_record in self._work_resolver.get_for_update(work_key).source_records:
                for author in source_record.record.authors:
                    author.person = target_key if author.person == merged_key else author.person
        person.MergeFrom(merged_person)
        person.names[:] = islice(dict.fromkeys(person.names), MAX_PERSON_NAMES)
        person.works[:] = dict.fromkeys(person.works)
        person.coauthor_hashes[:] = islice(
            dict.fromkeys(person.coauthor_hashes), MAX_COAUTHOR_HASHES
        )
        person.title_word_hashes[:] = islice(
            dict.fromkeys(person.title_word_hashes), MAX_TITLE_WORD_HASHES
        )
        for identifier in merged_person.identifiers:
            self.identity_map[compute_person_key(identifier.source, identifier.id)] = Person(
                canonical_key=target_key
            )
        if person.subscriptions:
            self.relinked_keys.add(target_key)
        return target_key

    def remove_subscriptions(
        self, key: int, subscriber_keys: Container[int]
    ) -> list[Person.Subscription]:
        """Remove and return the subscriptions of `subscriber_keys` from the person `key`."""
        subscriptions = self.identity_map.get_for_update(key).subscriptions
        removed = [
            subscription
            for subscription in subscriptions
            if subscription.subscriber in subscriber_keys
        ]
        for subscription in removed:
            subscriptions.remove(subscription)
        return removed

    def _resolve_work_keys(self, work_keys: Sequence[int]) -> set[int]:
        prefetch_canonical_values(self._work_resolver.clusters, work_keys)
        return {resolve_key(self._work_resolver.clusters, work_key) for work_key in work_keys}

    def _find_person_keys(self, ids: Sequence[AuthorIdentifier]) -> list[int]:
        keys = [
            resolve_key(self.identity_map, compute_person_key(*identifier)) for identifier in ids
        ]
        return [key for key in keys if self.identity_map[key].identifiers]

    def _resolve_author(
        self,
        author: Author,
        source: str,
        context: AuthorMatchContext,
        aligned_keys: list[int],
        assigned_keys: set[int],
    ) -> int:
        """Return the person key for `author`, creating a person if none matches.

        `aligned_keys` are the people aligned with `author` in the work's earlier records.
        `assigned_keys` are those already assigned to other authors of this record.
        """
        normalized_name = normalize_name(get_full_name(author))
        ids = get_normalized_author_ids(source, author)
        aligned_keys = [
            aligned_key
            for aligned_key in aligned_keys
            if aligned_key not in assigned_keys
            and matches_name_variants(self.identity_map[aligned_key].names, normalized_name)
        ]
        if len(ids) == 1 and not aligned_keys and (person_keys := self._find_person_keys(ids)):
            return person_keys[0]  # the common case: nothing to score or attach
        key = self._match_by_identifier(normalized_name, ids)
        key = key or next(
            (
                aligned_key
                for aligned_key in aligned_keys
                if not self._has_conflicting_id(aligned_key, ids)
            ),
            0,
        )
        key = key or self._match_by_name(normalized_name, ids, context, assigned_keys)
        key = (
            self._attach_identifiers(key, ids) if key else self.create_person(normalized_name, ids)
        )
        for other_key in aligned_keys:
            key = self._merge_if_possible(key, other_key)
        return key

    def _match_by_identifier(
        self, normalized_name: NormalizedName, ids: Sequence[AuthorIdentifier]
    ) -> int:
        """Return the person key for `ids`, or 0. A secondary ORCID needs a matching name."""
        key = next(iter(self._find_person_keys(ids[:1])), 0)
        for other_key in self._find_person_keys(ids[1:]):
            person_names = [
                normalize_name(name) for name in self.identity_map[other_key].names
            ] or [normalized_name]
            if any(
                normalized_name.family in (person_name.family, "")
                or normalized_name.first_given_name == person_name.first_given_name
                for person_name in person_names
            ):
                is_confirmed = (
                    any(
                        normalized_name.is_compatible_with(person_name)
                        for person_name in person_names
                    )
                    or not normalized_name.family
                )
                key = self._merge_if_possible(key, other_key, is_confirmed) if key else other_key
        return key

    def _match_by_name(
        self,
        normalized_name: NormalizedName,
        ids: Sequence[AuthorIdentifier],
        context: AuthorMatchContext,
        assigned_keys: set[int],
    ) -> int:
        """Return the key of the best-scoring homonym candidate, or 0 if none or ambiguous."""
        keys = {
            resolve_key(self.identity_map, key)
            for key in self._find_homonym_candidates(normalized_name, ids)
        } - assigned_keys
        if not keys:
            return 0
        entries = self._blocking_indexes[compute_name_blocking_key(normalized_name)].entries
        candidates = []
        first_given_names = {
            entry.given_name.partition(" ")[0] for entry in entries[-MAX_HOMONYM_CANDIDATES:]
        }
        homonym_counts = HomonymCounts(
            len(entries), sum(len(given_name) > 1 for given_name in first_given_names)
        )
        for key in keys:
            person = self.identity_map[key]
            threshold = get_match_threshold(normalized_name, person, homonym_counts)
            if threshold is None or self._has_conflicting_id(key, ids):
                continue
            if (score := context.compute_match_score(normalized_name, person)) >= threshold:
                candidates.append((score - threshold, len(person.works), key))
        if not candidates:
            return 0
        (margin, _, best_key), *other_candidates = sorted(candidates, reverse=True)
        for other_margin, _, other_key in other_candidates:
            if other_margin >= AUTO_MERGE_MARGIN and self._have_compatible_names(
                best_key, other_key
            ):
                best_key = self._merge_if_possible(best_key, other_key)
            elif other_margin == margin and not self._have_compatible_names(best_key, other_key):
                return 0  # a tie between incompatible names, such as Jane and John for "J."
        return best_key

    def _find_homonym_candidates(
        self, normalized_name: NormalizedName, ids: Sequence[AuthorIdentifier]
    ) -> list[int]:
        if not normalized_name.family:
            return []
        namespaces = set(starmap(get_id_namespace, ids))
        candidate_keys = (
            entry.key
            for entry in islice(
                reversed(
                    self._blocking_indexes[compute_name_blocking_key(normalized_name)].entries
                ),
                MAX_BLOCKING_ENTRIES_READ,
            )
            if entry.id_namespace not in namespaces
            and are_given_names_compatible(entry.given_name, normalized_name.given)
        )
        return list(islice(candidate_keys, MAX_HOMONYM_CANDIDATES))

    def _have_compatible_names(self, first_key: int, other_key: int) -> bool:
        names = list(map(normalize_name, self.identity_map[first_key].names))
        other_names = list(map(normalize_name, self.identity_map[other_key].names))
        return all(
            name.is_compatible_with(other_name) for name in names for other_name in other_names
        )

    def _has_conflicting_id(self, key: int, ids: Iterable[AuthorIdentifier]) -> bool:
        """Return whether the person `key` has a different id in a namespace of `ids`."""
        person_ids = _get_identifiers(self.identity_map[key])
        namespaces = set(starmap(get_id_namespace, person_ids)) - {SYNTHETIC_ID_PREFIX}
        return any(
            identifier not in person_ids and get_id_namespace(*identifier) in namespaces
            for identifier in ids
        )

    def _attach_identifiers(self, key: int, ids: Sequence[AuthorIdentifier]) -> int:
        for source, id_ in ids:
            is_second_orcid = get_id_namespace(source, id_) == "orcid" and self._has_conflicting_id(
                key, [(source, id_)]
            )
            if not self._find_person_keys([(source, id_)]) and not is_second_orcid:
                self.identity_map.get_for_update(key).identifiers.add(source=source, id=id_)
                self.identity_map[compute_person_key(source, id_)] = Person(canonical_key=key)
        return key

    def _merge_if_possible(self, first_key: int, other_key: int, is_confirmed: bool = False) -> int:
        """Merge two people unless they conflict, and return the resulting key of `first_key`.

        `is_confirmed` means that a record has both identifiers and a compatible name; of the
        identifiers, only ORCIDs can then conflict.
        """
        first_key = resolve_key(self.identity_map, first_key)
        other_key = resolve_key(self.identity_map, other_key)
        ids = _get_identifiers(self.identity_map[other_key])
        cannot_link_keys = (
            resolve_key(self.identity_map, key) for key in self.identity_map[first_key].cannot_link
        )
        if first_key == other_key or other_key in cannot_link_keys:
            return first_key
        exclusive_ids = [
            identifier
            for identifier in ids
            if not is_confirmed or get_id_namespace(*identifier) == "orcid"
        ]
        if self._has_conflicting_id(first_key, exclusive_ids):
            return first_key
        target_key, merged_key = sorted(
            (first_key, other_key), key=lambda key: -len(self.identity_map[key].works)
        )
        return self.merge_person(target_key, merged_key)


def _get_identifiers(person: Person) -> list[AuthorIdentifier]:
    return [(identifier.source, identifier.id) for identifier in person.identifiers]


def _prepend_hashes(
    new_hashes: Mapping[int, object], recent_hashes: MutableSequence[int], max_count: int
) -> None:
    older_hashes = filterfalse(new_hashes.__contains__, recent_hashes[:])
    recent_hashes[:] = [*new_hashes, *older_hashes][:max_count]
