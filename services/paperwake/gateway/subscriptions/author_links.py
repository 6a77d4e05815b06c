"""Keeps subscribers linked to their authors as those authors are resolved, merged and split."""

from collections.abc import Mapping, Sequence
from itertools import chain

from paperwake.gateway.entity_resolution.author_resolver import AuthorResolver
from paperwake.gateway.entity_resolution.identity_map import prefetch_canonical_values, resolve_key
from paperwake.gateway.subscriptions.user_lookup import ResolvedUser
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.registry_pb2 import Person
from paperwake.shared.hashed_keys import compute_person_key, get_id_namespace
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.subscribers import SubscriberRepository, is_existing_subscriber


def link_subscriber_to_author(subscriber: Subscriber, person: Person) -> None:
    """Link by all keys of `person`: a large collaboration's papers may keep an earlier one."""
    subscriber.people[:] = [
        compute_person_key(identifier.source, identifier.id) for identifier in person.identifiers
    ]
    user_entered_names = [
        name for name in subscriber.spellings if name not in subscriber.resolved_spellings
    ]
    excluded_names = {*user_entered_names, *subscriber.removed_spellings}
    subscriber.resolved_spellings[:] = [name for name in person.names if name not in excluded_names]
    subscriber.spellings[:] = [*user_entered_names, *subscriber.resolved_spellings]
    subscriber.schemes[:] = sorted(
        {get_id_namespace(identifier.source, identifier.id) for identifier in person.identifiers}
    )


def attach_subscriptions(
    author_resolver: AuthorResolver, users: Sequence[ResolvedUser], relink: bool
) -> None:
    """Record each user's subscription on their unique author, and remove it from earlier matches.

    The subscriber rows are relinked after the transaction if `relink` is set or the author's key
    has changed.
    """
    people = author_resolver.identity_map
    matched = [
        (user, user.author_match.unique_author) for user in users if user.author_match.unique_author
    ]
    previous_keys = {user.key: user.subscriber.people[:1] for user in users if user.subscriber}
    query_keys = {
        user.key: compute_person_key(author.source, user.author_match.query)
        for user, author in matched
    }
    author_keys = (author.key for _, author in matched)
    prefetch_canonical_values(
        people, chain(author_keys, query_keys.values(), *previous_keys.values())
    )
    for user, author in matched:
        key = resolve_key(people, author.key)
        for previous_key in {
            resolve_key(people, person_key) for person_key in previous_keys.get(user.key, ())
        }:
            if previous_key != key:
                author_resolver.remove_subscriptions(previous_key, {user.key})
        if all(subscription.subscriber != user.key for subscription in people[key].subscriptions):
            query_key = query_keys[user.key]
            identifier = query_key if resolve_key(people, query_key) == key else key
            people.get_for_update(key).subscriptions.add(
                source=author.source, subscriber=user.key, identifier=identifier
            )
        if relink or key != author.key:
            people.get_for_update(key)
            author_resolver.relinked_keys.add(key)


async def relink_subscribers(redis: Redis, people: Mapping[int, Person]) -> None:
    person_by_subscriber = {
        subscription.subscriber: person
        for person in people.values()
        for subscription in person.subscriptions
    }

    def relink_subscriber(key: int, subscriber: Subscriber) -> None:
        if is_existing_subscriber(subscriber):
            link_subscriber_to_author(subscriber, person_by_subscriber[key])

    await SubscriberRepository(redis).upsert_subscribers(person_by_subscriber, relink_subscriber)
