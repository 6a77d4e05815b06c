"""Format 2 to 3: exact subscription ids, and consent by address."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence, Set
from itertools import batched

from paperwake.proto.v1.catalogue_pb2 import (
    STANDING_DELETED,
    STANDING_SUSPENDED,
    STANDING_UNSUBSCRIBED,
    Consent,
    Subscriber,
)
from paperwake.proto.v1.registry_pb2 import ApiKey, Person
from paperwake.shared.hashed_keys import (
    DEFAULT_SOURCE,
    PORTAL_SOURCE,
    PUBLIC_SOURCE,
    SYNTHETIC_ID_PREFIX,
    compute_user_key,
    hash_to_key,
    qualify_id,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.accounts import AccountManager
from paperwake.shared.repositories.author_lookup import AuthorLookup
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository

_STATUS_MERGED = 3  # format 2 merged such a row into another of its source and address
_BATCH_SIZE = 2000


async def migrate_accounts(redis: Redis) -> None:
    subscribers = SubscriberRepository(redis)
    rows = {row.key: row async for batch in subscribers.table.scan_values() for row in batch}
    histories = InteractionStore(redis).scan_values()
    history_keys = {
        history.key async for batch in histories for history in batch if history.interactions
    }
    await _create_aliases(redis, rows, history_keys)
    for row in rows.values():
        if row.standing == _STATUS_MERGED:  # its interactions were copied when it was merged
            await AccountManager(redis).erase_user(row.key)
    rows_with_email = [row for row in rows.values() if row.email and row.standing != _STATUS_MERGED]
    for batch in batched(rows_with_email, _BATCH_SIZE, strict=False):
        await _create_consents(subscribers, batch)
    for batch in batched(rows_with_email, _BATCH_SIZE, strict=False):
        await subscribers.upsert_subscribers((row.key for row in batch), _set_opted_out)
    await _record_mailed_works(redis, subscribers, rows_with_email)
    pipeline = redis.pipeline()
    for row in rows.values():  # format 2's address index, which used an unkeyed hash
        pipeline.delete(keys.get_address_index_key(hash_to_key("address", row.email.casefold())))
    await pipeline.execute()


async def _create_aliases(
    redis: Redis, rows: Mapping[int, Subscriber], history_keys: Set[int]
) -> None:
    """Keep each id mapped to its user. Format 2 keyed users by their author's first identifier."""
    active_rows = [row for row in rows.values() if row.email and row.standing != _STATUS_MERGED]
    occupied_keys = {row.key for row in active_rows}
    key_by_address = {(row.source, row.email.casefold()): row.key for row in active_rows}
    aliases: dict[int, int] = {}
    for row in rows.values():
        id_key = compute_user_key(row.source, row.author)
        if row.email and row.source != PORTAL_SOURCE and id_key not in occupied_keys:
            is_merged = row.standing == _STATUS_MERGED
            target_key = (
                key_by_address.get((row.source, row.email.casefold())) if is_merged else row.key
            )
            if target_key:
                aliases[id_key] = target_key
    # If one id of a merged author is subscribed under another id's key, that id needs a new key.
    people_by_id_key = await AuthorLookup(redis).people.get_many(aliases)
    displaced_keys = [
        row.key
        for row in active_rows
        if compute_user_key(row.source, row.author) in people_by_id_key
    ]
    for key in await AuthorLookup(redis).people.get_many(displaced_keys):
        if compute_user_key(rows[key].source, rows[key].author) != key:
            aliases[key] = hash_to_key("reader", str(key))
    self_deleted_keys = {
        row.key for row in rows.values() if row.standing == STANDING_DELETED and row.left
    }
    taken_keys = occupied_keys | history_keys
    async for id_key, key in _find_anonymous_user_ids(
        redis, history_keys - occupied_keys, self_deleted_keys
    ):
        if id_key != key and id_key not in taken_keys:
            aliases.setdefault(id_key, key)
    for pairs in batched(aliases.items(), _BATCH_SIZE, strict=False):
        await redis.hset(keys.USER_ALIASES, mapping=dict(pairs))


async def _find_anonymous_user_ids(
    redis: Redis, history_keys: Set[int], self_deleted_keys: Set[int]
) -> AsyncIterator[tuple[int, int]]:
    """Yield the hash of each id or name that identified one of these users, with the user's key.

    Neither a non-subscriber's history nor a self-deleted account's tombstone stores that id.
    """
    author_lookup = AuthorLookup(redis)
    sources = await _list_sources(redis) if history_keys or self_deleted_keys else set()
    for source in sources:
        async for batch in author_lookup.people.scan_values():
            for person in (person for person in batch if person.identifiers):
                first_identifier = person.identifiers[0]
                key = compute_user_key(
                    source, qualify_id(first_identifier.source, first_identifier.id, source)
                )
                if key in history_keys or key in self_deleted_keys:
                    user_ids = _list_user_ids(person, source, key in self_deleted_keys)
                    for match in await author_lookup.find_authors(source, user_ids):
                        if match.unique_author:  # an ambiguous name identified no user
                            yield compute_user_key(source, match.query), key


def _list_user_ids(person: Person, source: str, is_self_deleted: bool) -> list[str]:
    """Return the ids and names that may have identified `person` as a user of `source`.

    A tombstone gets every variant, so that no subscriber import restores the account. A history
    gets only the most specific.
    """
    source_ids = [identifier.id for identifier in person.identifiers if identifier.source == source]
    public_ids = [
        identifier.id for identifier in person.identifiers if identifier.source == PUBLIC_SOURCE
    ]
    if is_self_deleted:
        return [*(source_ids if len(source_ids) == 1 else []), *public_ids, *person.names]
    if source_ids:
        return source_ids if len(source_ids) == 1 else []  # merged ids may be different users
    real_ids = [
        public_id for public_id in public_ids if not public_id.startswith(SYNTHETIC_ID_PREFIX)
    ]
    return real_ids or list(person.names)


async def _list_sources(redis: Redis) -> set[str]:
    api_keys = map(ApiKey.FromString, await redis.hvals(keys.API_KEYS))
    record_sources = (name.decode() for name in await redis.hkeys(keys.SOURCES))
    return {DEFAULT_SOURCE, *record_sources, *(api_key.source for api_key in api_keys)}


async def _create_consents(subscribers: SubscriberRepository, rows: Sequence[Subscriber]) -> None:
    """Apply each subscription's unsubscription or bounce to its whole address."""
    inactive_rows = [
        row for row in rows if row.standing in (STANDING_UNSUBSCRIBED, STANDING_SUSPENDED)
    ]
    statuses_by_address = defaultdict(set)
    address_keys = await subscribers.hash_addresses(row.email for row in inactive_rows)
    for row, address_key in zip(inactive_rows, address_keys, strict=True):
        statuses_by_address[address_key].add(row.standing)

    def update_consent(address_key: int, _revision: int, consent: Consent) -> None:
        consent.unsubscribed |= STANDING_UNSUBSCRIBED in statuses_by_address[address_key]
        consent.bounced |= STANDING_SUSPENDED in statuses_by_address[address_key]

    await subscribers.consents.update_values(statuses_by_address, update_consent)


def _set_opted_out(_key: int, subscriber: Subscriber) -> None:
    """`upsert_subscribers` derives the address key, the indexes and the status."""
    if not subscriber.address_key:  # otherwise already migrated, with a derived status
        subscriber.opted_out = subscriber.standing == STANDING_UNSUBSCRIBED


async def _record_mailed_works(
    redis: Redis, subscribers: SubscriberRepository, rows: Sequence[Subscriber]
) -> None:
    """At a shared address, a work sent to one subscription may still be pending for another."""
    keys_by_address = defaultdict(list)
    address_keys = await subscribers.hash_addresses(row.email for row in rows)
    for row, address_key in zip(rows, address_keys, strict=True):
        keys_by_address[address_key].append(row.key)
    for address_key, subscriber_keys in keys_by_address.items():
        for key in subscriber_keys if len(subscriber_keys) > 1 else ():
            for email in (await Outbox(redis).get_delivery_log(key)).sent_emails:
                await MailedWorks(redis).reserve_works(
                    address_key, email, dict.fromkeys(email.works, ())
                )
