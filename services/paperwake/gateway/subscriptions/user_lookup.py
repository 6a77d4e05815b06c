"""Resolves an identifier to one of a source's users.

A user is identified by the exact source and id. Author resolution, which any record can change,
supplies their papers but never selects their account.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched, chain

from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.shared.hashed_keys import compute_user_key
from paperwake.shared.records.identifiers import parse_public_person_id
from paperwake.shared.records.name_normalization import get_full_name, normalize_name
from paperwake.shared.records.work_clusters import get_active_records
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.author_lookup import AuthorLookup, AuthorLookupResult
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.works import WorkRepository

LOOKUP_BATCH_SIZE = 200
# How many of an author's most recent works are searched for the id that accompanies their name.
MAX_ID_LOOKUP_WORKS = 30


@dataclass(frozen=True)
class ResolvedUser:
    key: int
    author_match: AuthorLookupResult  # the authors that match the query
    subscriber: Subscriber | None

    @property
    def ambiguity_message(self) -> str:
        """Empty for a subscriber: a subscribed name stays unambiguous when homonyms appear."""
        return "" if self.subscriber else self.author_match.ambiguity_message

    @property
    def linked_subscriber_keys(self) -> list[int]:
        """The source's subscriptions, past or present, that were matched to the same author."""
        author = self.author_match.unique_author
        subscriptions = author.person.subscriptions if author else ()
        return [
            subscription.subscriber
            for subscription in subscriptions
            if subscription.source == self.author_match.source
        ]

    @property
    def own_ids(self) -> set[str]:
        """The ids that the source itself has for the matched author."""
        identifiers = (
            self.author_match.unique_author.person.identifiers
            if self.author_match.unique_author
            else ()
        )
        return {
            identifier.id
            for identifier in identifiers
            if identifier.source == self.author_match.source
        }

    @property
    def may_be_an_alias(self) -> bool:
        """Whether the query is a name or ORCID of an author who is subscribed under another id."""
        if self.subscriber or not self.linked_subscriber_keys or len(self.own_ids) > 1:
            return False
        query = self.author_match.query
        return bool(parse_public_person_id(query)) or query not in self.author_match.authors[0].ids


class UserLookup:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._work_repository = WorkRepository(redis)
        self.author_lookup = AuthorLookup(redis)
        self.subscribers = SubscriberRepository(redis)

    async def find_by_exact_id(self, source: str, ids: Sequence[str]) -> list[ResolvedUser]:
        """Return the user for each of `ids`, whether or not any data is stored for them."""
        matches = await self.author_lookup.find_authors(source, [id_.strip() for id_ in ids])
        user_keys = await self._get_user_keys(source, (match.query for match in matches))
        subscribers = await self.subscribers.get_existing(user_keys)
        return [
            ResolvedUser(key, match, subscribers.get(key))
            for key, match in zip(user_keys, matches, strict=True)
        ]

    async def find_users(self, source: str, queries: Sequence[str]) -> list[ResolvedUser]:
        """Like `find_by_exact_id`, but a name or ORCID may resolve to a subscribed id.

        It does if it is not subscribed itself, and the source's own records pair it with only that
        id. No route that opens, changes or erases a subscription may use this.
        """
        users = await self.find_by_exact_id(source, queries)
        indexes = [index for index, user in enumerate(users) if user.may_be_an_alias]
        for batch in batched(indexes, LOOKUP_BATCH_SIZE, strict=False):
            ids = await self._find_own_ids([users[index].author_match for index in batch])
            ids_by_index = {index: id_ for index, id_ in zip(batch, ids, strict=True) if id_}
            user_keys = await self._get_user_keys(source, ids_by_index.values())
            subscribers = await self.subscribers.get_existing(user_keys)
            for index, key in zip(ids_by_index, user_keys, strict=True):
                if key in subscribers:
                    users[index] = ResolvedUser(key, users[index].author_match, subscribers[key])
        return users

    async def find_misnamed(self, users: Sequence[ResolvedUser]) -> dict[int, Subscriber]:
        """Return, by user key, the subscription that a non-subscriber's query probably refers to.

        Two of the source's own ids are two users, even if their authors were merged.
        """
        non_subscribers = [user for user in users if not user.subscriber]
        linked_subscribers = await self.subscribers.get_existing(
            key for user in non_subscribers for key in user.linked_subscriber_keys
        )
        return {
            user.key: linked_subscribers[key]
            for user in non_subscribers
            for key in user.linked_subscriber_keys
            if key in linked_subscribers
            and not {user.author_match.query, linked_subscribers[key].author} <= user.own_ids
        }

    async def describe_missing_subscriber(self, user: ResolvedUser) -> str:
        """Return the error message for a `user` who is not a subscriber."""
        linked_subscribers = await self.subscribers.get_existing(user.linked_subscriber_keys)
        ids = " or ".join(repr(subscriber.author) for subscriber in linked_subscribers.values())
        hint = f"; give the id exactly as it was subscribed, such as {ids}" if ids else ""
        return f"{user.author_match.query!r} is not a subscriber{hint}."

    async def _get_user_keys(self, source: str, ids: Iterable[str]) -> list[int]:
        """An id's key is its hash, unless it has an alias: see `migrations.accounts`."""
        hashes = [compute_user_key(source, id_) for id_ in ids]
        aliases = await self._redis.hmget(keys.USER_ALIASES, hashes) if hashes else []
        return [int(alias or key) for alias, key in zip(aliases, hashes, strict=True)]

    async def _find_own_ids(self, matches: Sequence[AuthorLookupResult]) -> list[str]:
        """Return, by match, the unique id that the source's records pair with its query, or ""."""
        work_keys = [match.authors[0].person.works[-MAX_ID_LOOKUP_WORKS:] for match in matches]
        clusters = await self._work_repository.table.get_many(chain.from_iterable(work_keys))
        return [
            _get_stated_id(
                match, [clusters[work_key] for work_key in works if work_key in clusters]
            )
            for match, works in zip(matches, work_keys, strict=True)
        ]


def _get_stated_id(match: AuthorLookupResult, clusters: Sequence[WorkCluster]) -> str:
    public_id = parse_public_person_id(match.query)
    normalized_name = normalize_name(match.query)
    ids = {
        author.id or author.orcid
        for cluster in clusters
        for record in get_active_records(cluster)
        if record.source == match.source
        for author in record.authors
        if author.person == match.authors[0].key
        and (
            author.orcid == public_id
            if public_id
            else normalized_name.is_compatible_with(normalize_name(get_full_name(author)))
        )
    } - {""}
    return ids.pop() if len(ids) == 1 else ""
