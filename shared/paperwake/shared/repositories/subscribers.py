"""Subscriptions, and the index from an address to the subscriptions at it."""

import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

from paperwake.proto.v1.catalogue_pb2 import STANDING_ACTIVE, STANDING_DELETED, Consent, Subscriber
from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.email.consent import apply_consent, get_subscriber_status, hash_address
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import PORTAL_SOURCE
from paperwake.shared.messaging.pending_events import publish_pending_events
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import (
    DEFAULT_SECONDARY_INDEX,
    VersionedRow,
    VersionedTable,
)
from paperwake.shared.redis.work_queue import WorkQueue

_EXISTING_INDEX = "existing"  # a secondary index
MAX_AUTHORSHIP_CLAIMS = 20_000


def is_active_subscriber(subscriber: Subscriber) -> bool:
    return subscriber.standing == STANDING_ACTIVE


def is_existing_subscriber(subscriber: Subscriber) -> bool:
    return bool(subscriber.revision) and subscriber.standing != STANDING_DELETED


def update_authorship_claims(
    subscriber: Subscriber, claimed_works: Iterable[int], disclaimed_works: Iterable[int]
) -> None:
    """Add `claimed_works` and `disclaimed_works` to `subscriber`, overriding earlier claims."""
    claimed_works = set(claimed_works)
    disclaimed_works = set(disclaimed_works)
    subscriber.claimed[:] = sorted({*subscriber.claimed, *claimed_works} - disclaimed_works)
    subscriber.disclaimed[:] = sorted({*subscriber.disclaimed, *disclaimed_works} - claimed_works)
    if max(len(subscriber.claimed), len(subscriber.disclaimed)) > MAX_AUTHORSHIP_CLAIMS:
        raise UserError(f"You can answer for at most {MAX_AUTHORSHIP_CLAIMS:,} papers.")


def generate_salt() -> int:
    return secrets.randbits(32) or 1


def _build_event(subscriber: Subscriber) -> Change:
    """Omit the address, which would outlive a deleted account in the log."""
    event = Change(subscriber=subscriber)
    event.subscriber.ClearField("email")
    event.subscriber.ClearField("address_key")
    return event


class SubscriberRepository:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.table = VersionedTable(
            redis,
            keys.get_subscriber_table_key,
            Subscriber,
            {
                DEFAULT_SECONDARY_INDEX: is_active_subscriber,
                _EXISTING_INDEX: is_existing_subscriber,
            },
        )
        self.consents = VersionedTable(redis, keys.get_consent_table_key, Consent)

    async def get_active(self, subscriber_keys: Iterable[int]) -> dict[int, Subscriber]:
        return {
            key: subscriber
            for key, subscriber in (await self.table.get_many(subscriber_keys)).items()
            if is_active_subscriber(subscriber)
        }

    async def get_existing(self, subscriber_keys: Iterable[int]) -> dict[int, Subscriber]:
        """Return the subscribers who have a feed, whether or not mail goes to them."""
        stored_subscribers = await self.table.get_many(subscriber_keys)
        return {
            key: subscriber
            for key, subscriber in stored_subscribers.items()
            if is_existing_subscriber(subscriber)
        }

    async def list_existing_keys(self) -> list[int]:
        return await self.table.list_indexed_keys(_EXISTING_INDEX)

    async def count_existing(self) -> int:
        return await self.table.count_indexed_keys(_EXISTING_INDEX)

    async def get_mailable(self, subscriber_keys: Iterable[int]) -> dict[int, Subscriber]:
        """Return the active subscribers whose address consents right now.

        A consent is stored before the statuses that derive from it. This repairs any status that a
        crash or a concurrent subscription left stale.
        """
        subscribers = await self.get_active(subscriber_keys)
        consents = await self.consents.get_many(
            subscriber.address_key for subscriber in subscribers.values()
        )
        stale_keys = {
            key
            for key, subscriber in subscribers.items()
            if get_subscriber_status(subscriber, consents.get(subscriber.address_key, Consent()))
            != STANDING_ACTIVE
        }
        await self.refresh_statuses(stale_keys)
        return {key: subscriber for key, subscriber in subscribers.items() if key not in stale_keys}

    async def hash_addresses(self, addresses: Iterable[str]) -> list[int]:
        """Return each address's key. The hash key is stored, so it outlasts PAPERWAKE_SECRET."""
        while not (hash_key := await self._redis.get(keys.ADDRESS_HASH_KEY)):
            await self._redis.set(keys.ADDRESS_HASH_KEY, secrets.token_bytes(32), nx=True)
        return [hash_address(address, hash_key) for address in addresses]

    async def find_by_email(self, *addresses: str) -> list[Subscriber]:
        return await self.find_by_address_keys(await self.hash_addresses(addresses))

    async def find_by_address_keys(self, address_keys: Iterable[int]) -> list[Subscriber]:
        """Return the subscriptions at these addresses: portal accounts first, then the oldest."""
        address_keys = set(address_keys)
        pipeline = self._redis.pipeline()
        for address_key in address_keys:
            pipeline.smembers(keys.get_address_index_key(address_key))
        indexed_keys = (int(key) for members in await pipeline.execute() for key in members)
        subscribers = (await self.get_existing(indexed_keys)).values()
        return sorted(
            (subscriber for subscriber in subscribers if subscriber.address_key in address_keys),
            key=lambda subscriber: (
                subscriber.source != PORTAL_SOURCE,
                subscriber.since,
                subscriber.key,
            ),
        )

    async def upsert_subscribers(
        self, subscriber_keys: Iterable[int], edit: Callable[[int, Subscriber], object]
    ) -> dict[int, Subscriber]:
        """Apply `edit` to each subscriber, and retry on a write conflict.

        `edit` gets the key and the stored row, or an empty one. A row that it leaves without an
        address is a tombstone. An edit that changes nothing writes nothing.
        """
        results: dict[int, Subscriber] = {}
        remaining_keys = set(subscriber_keys)
        while remaining_keys:
            stored_subscribers = await self.table.get_many(remaining_keys)
            previous = {key: stored_subscribers.get(key, Subscriber()) for key in remaining_keys}
            edited = deepcopy(previous)
            for key, subscriber in edited.items():
                edit(key, subscriber)
            await self._derive_fields(edited, previous)
            await self._index_addresses(edited.values())
            changed_subscribers = [
                subscriber for key, subscriber in edited.items() if subscriber != previous[key]
            ]
            remaining_keys = await self._write_subscribers(changed_subscribers, previous)
            results |= edited
        await publish_pending_events(self._redis, results)
        return results

    async def update_settings(self, key: int, edit: Callable[[Subscriber], object]) -> Subscriber:
        """Apply `edit` to one subscriber, with effect on their next feed and email."""
        return (await self.update_settings_batch([key], edit))[key]

    async def update_settings_batch(
        self, subscriber_keys: Iterable[int], edit: Callable[[Subscriber], object]
    ) -> dict[int, Subscriber]:
        """Apply `edit` to the subscribers that exist, and reschedule their email."""
        changed_subscribers = await self.upsert_subscribers(
            subscriber_keys,
            lambda _, subscriber: is_existing_subscriber(subscriber) and edit(subscriber),
        )
        await WorkQueue(self._redis, keys.DELIVERY_QUEUE).enqueue_keys(changed_subscribers)
        return changed_subscribers

    async def refresh_statuses(self, subscriber_keys: Iterable[int]) -> None:
        await self.update_settings_batch(subscriber_keys, lambda _: None)

    async def _derive_fields(
        self, edited: dict[int, Subscriber], previous: dict[int, Subscriber]
    ) -> None:
        subscribers_with_email = {
            key: subscriber for key, subscriber in edited.items() if subscriber.email
        }
        address_keys = await self.hash_addresses(
            subscriber.email for subscriber in subscribers_with_email.values()
        )
        consents = await self.consents.get_many(address_keys)
        for key, subscriber in edited.items():
            if subscriber.ListFields():
                subscriber.key = key
                subscriber.revision = previous[key].revision
        for (key, subscriber), address_key in zip(
            subscribers_with_email.items(), address_keys, strict=True
        ):
            subscriber.address_key = address_key
            subscriber.salt = subscriber.salt or generate_salt()
            subscriber.feed_salt = subscriber.feed_salt or generate_salt()
            consent = consents.get(address_key, Consent())
            apply_consent(subscriber, previous[key], consent, time.time())

    async def _write_subscribers(
        self, subscribers: Sequence[Subscriber], previous: dict[int, Subscriber]
    ) -> set[int]:
        """Store each row with its event, and return the keys that another writer changed first."""
        for subscriber in subscribers:
            subscriber.revision += 1
        conflicting_keys = await self.table.compare_and_set(
            [
                VersionedRow(subscriber.key, subscriber.revision, subscriber)
                for subscriber in subscribers
            ],
            {subscriber.key: _build_event(subscriber) for subscriber in subscribers},
        )
        moved_keys = {
            subscriber.key
            for subscriber in subscribers
            if subscriber.address_key != previous[subscriber.key].address_key
        }
        pipeline = self._redis.pipeline()
        for key in moved_keys - conflicting_keys:
            if previous[key].address_key:
                pipeline.srem(keys.get_address_index_key(previous[key].address_key), key)
        await pipeline.execute()
        # Another writer's removal may have been reordered with this writer's addition.
        await self._index_addresses((await self.table.get_many(moved_keys)).values())
        return conflicting_keys

    async def _index_addresses(self, subscribers: Iterable[Subscriber]) -> None:
        """Add `subscribers` to the address index.

        A key is indexed before its row is written, so reads verify each entry against the row.
        """
        pipeline = self._redis.pipeline()
        for subscriber in subscribers:
            if subscriber.address_key:
                pipeline.sadd(keys.get_address_index_key(subscriber.address_key), subscriber.key)
        await pipeline.execute()
