"""An operator's merges and splits of authors. Later harvests do not undo them."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from paperwake.gateway.entity_resolution.author_matching import AuthorMatchContext
from paperwake.gateway.entity_resolution.author_resolver import AuthorIdentifier
from paperwake.gateway.entity_resolution.identity_map import prefetch_canonical_values, resolve_key
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.proto.v1.catalogue_pb2 import Author, Record
from paperwake.proto.v1.registry_pb2 import Person
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import (
    compute_person_key,
    get_id_namespace,
    get_normalized_author_ids,
)
from paperwake.shared.records.name_normalization import get_full_name, normalize_name
from paperwake.shared.records.work_clusters import get_active_records, get_cluster_author_keys


def merge_people(transaction: CatalogueTransaction, keys: Sequence[int]) -> int:
    author_resolver = transaction.author_resolver
    target_key, *other_keys = dict.fromkeys(
        resolve_key(author_resolver.identity_map, key) for key in keys
    )
    for other_key in other_keys:
        author_resolver.merge_person(target_key, other_key)
    person = author_resolver.identity_map.get_for_update(target_key)
    person.cannot_link[:] = [
        key
        for key in person.cannot_link
        if resolve_key(author_resolver.identity_map, key) != target_key
    ]
    return target_key


def split_person(
    transaction: CatalogueTransaction, identifier_key: int, papers: dict[str, int]
) -> int:
    """Move `papers` (work keys by id) to another person, and return that person's key.

    `identifier_key` is the identifier by which the operator named the author. Identifiers that
    occur only in these papers move with them, as do the subscriptions that matched those
    identifiers.
    """
    author_resolver = transaction.author_resolver
    clusters = transaction.work_resolver.clusters
    key = resolve_key(author_resolver.identity_map, identifier_key)
    for paper_id, work_key in papers.items():
        if key not in get_cluster_author_keys(clusters[resolve_key(clusters, work_key)]):
            raise UserError(f"{paper_id!r} is not one of this author's papers.")
    prefetch_canonical_values(clusters, author_resolver.identity_map[key].works)
    split_works = {resolve_key(clusters, work_key) for work_key in papers.values()}
    other_works = {
        resolve_key(clusters, work_key) for work_key in author_resolver.identity_map[key].works
    } - split_works
    if not other_works:
        raise UserError("Those are all of this author's papers, so there is nothing to split.")
    split_ids, other_ids = _partition_identifiers(
        transaction, key, identifier_key, split_works, other_works
    )
    for work_key in split_works:
        transaction.work_resolver.get_for_update(work_key)
        for _, author in _get_author_entries(transaction, key, [work_key]):
            author.name = author.name or author.id or author.orcid
            author.pinned = True
    # A person is stored under their first identifier, so the side without it gets the new key.
    if any(compute_person_key(*identifier) == key for identifier in split_ids):
        _move_to_new_person(transaction, key, other_works, other_ids, split_works)
        return key
    return _move_to_new_person(transaction, key, split_works, split_ids, other_works)


def _get_author_entries(
    transaction: CatalogueTransaction, key: int, works: Iterable[int]
) -> list[tuple[Record, Author]]:
    return [
        (record, author)
        for work_key in works
        for record in get_active_records(transaction.work_resolver.clusters[work_key])
        for author in record.authors
        if author.person == key
    ]


def _partition_identifiers(
    transaction: CatalogueTransaction,
    key: int,
    identifier_key: int,
    split_works: set[int],
    other_works: set[int],
) -> tuple[list[AuthorIdentifier], list[AuthorIdentifier]]:
    """Return the person's identifiers that go with `split_works`, and those that stay."""

    def get_stated_ids(works: set[int]) -> set[AuthorIdentifier]:
        entries = _get_author_entries(transaction, key, works)
        return {
            id_
            for record, author in entries
            for id_ in get_normalized_author_ids(record.source, author)
        }

    other_stated_ids = get_stated_ids(other_works)
    other_namespaces = set(starmap(get_id_namespace, other_stated_ids))
    # The id that named the author stays, unless the other papers have one in its namespace.
    moved_ids = {
        identifier
        for identifier in get_stated_ids(split_works) - other_stated_ids
        if compute_person_key(*identifier) != identifier_key
        or get_id_namespace(*identifier) in other_namespaces
    }
    identifiers = [
        (identifier.source, identifier.id)
        for identifier in transaction.author_resolver.identity_map[key].identifiers
    ]
    return (
        [identifier for identifier in identifiers if identifier in moved_ids],
        [identifier for identifier in identifiers if identifier not in moved_ids],
    )


def _move_to_new_person(
    transaction: CatalogueTransaction,
    key: int,
    moved_works: set[int],
    moved_ids: list[AuthorIdentifier],
    retained_works: set[int],
) -> int:
    author_resolver = transaction.author_resolver
    person = author_resolver.identity_map.get_for_update(key)
    moved_id_keys = set(starmap(compute_person_key, moved_ids))
    for source, id_ in moved_ids:
        person.identifiers.remove(Person.Identifier(source=source, id=id_))
        author_resolver.identity_map[compute_person_key(source, id_)] = Person()
    _, first_author = _get_author_entries(transaction, key, sorted(moved_works))[0]
    new_key = author_resolver.create_person(normalize_name(get_full_name(first_author)), moved_ids)
    # Rebuild both people's match evidence, or each would keep matching the other's new papers.
    for field in "names", "works", "coauthor_hashes", "title_word_hashes":
        person.ClearField(field)
    for work_key in (*sorted(retained_works), *sorted(moved_works)):
        if work_key in moved_works:
            transaction.work_resolver.get_for_update(work_key)
        for record, author in _get_author_entries(transaction, key, [work_key]):
            author.person = new_key if work_key in moved_works else key
            author_resolver.record_authorship(
                author.person, get_full_name(author), work_key, AuthorMatchContext(record)
            )
    moved_subscribers = {
        subscription.subscriber
        for subscription in person.subscriptions
        if (subscription.identifier or subscription.subscriber) in moved_id_keys
    }
    new_person = author_resolver.identity_map.get_for_update(new_key)
    new_person.subscriptions.extend(author_resolver.remove_subscriptions(key, moved_subscribers))
    new_person.cannot_link.append(key)
    person.cannot_link.append(new_key)
    author_resolver.relinked_keys |= {key, new_key}
    return new_key
