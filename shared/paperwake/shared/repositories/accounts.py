"""Unsubscribe, suspend, resume and erase accounts.

The owner of an address, verified by an emailed link, acts on every subscription at the address. A
session that a platform opened acts on one subscription. Each operation stores the address's consent
first and is idempotent, so an interrupted operation sends no email and can be retried.
"""

from collections.abc import Iterable

from paperwake.proto.v1.catalogue_pb2 import STANDING_ACTIVE, STANDING_DELETED, Consent, Subscriber
from paperwake.shared.email.consent import get_address_status
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.studies import StudyRepository
from paperwake.shared.repositories.subscribers import (
    SubscriberRepository,
    is_active_subscriber,
    is_existing_subscriber,
)


class AccountManager:
    def __init__(self, redis: Redis) -> None:
        self._subscribers = SubscriberRepository(redis)
        self._consents = self._subscribers.consents
        self._interactions = InteractionStore(redis)
        self._study_responses = StudyRepository(redis).responses
        self._outbox = Outbox(redis)
        self._mailed_works = MailedWorks(redis)

    async def unsubscribe_address(self, address_key: int) -> None:
        """Stop all email to `address_key`, including that of subscriptions created later."""

        def set_unsubscribed(_key: int, _revision: int, consent: Consent) -> None:
            consent.unsubscribed = True
            del consent.resumed_subscribers[:]

        await self._consents.update_values([address_key], set_unsubscribed)
        subscribers = await self._subscribers.find_by_address_keys([address_key])
        await self._subscribers.update_settings_batch(
            (subscriber.key for subscriber in subscribers), _set_opted_out
        )

    async def unsubscribe_subscriber(self, subscriber: Subscriber) -> None:
        """Stop email to `subscriber`, and to later subscriptions of its source and address."""

        def add_source(_key: int, _revision: int, consent: Consent) -> None:
            if subscriber.source not in consent.opted_out_sources:
                consent.opted_out_sources.append(subscriber.source)

        await self._consents.update_values([subscriber.address_key], add_source)
        await self._subscribers.update_settings(subscriber.key, _set_opted_out)

    async def suspend_addresses(self, address_keys: Iterable[int]) -> int:
        """Record bounces, and return the number of active subscriptions that they stopped."""
        consents = await self._consents.update_values(
            address_keys, lambda _key, _revision, consent: setattr(consent, "bounced", True)
        )
        subscribers = await self._subscribers.find_by_address_keys(consents)
        await self._subscribers.refresh_statuses(subscriber.key for subscriber in subscribers)
        return sum(map(is_active_subscriber, subscribers))

    async def resume_subscription(self, subscriber: Subscriber, owns_address: bool) -> bool:
        """Resume email to `subscriber`. Return False if that requires `owns_address`."""
        stored_consent = await self._consents.get_or_default(subscriber.address_key)
        if (
            not owns_address
            and get_address_status(subscriber.key, stored_consent) != STANDING_ACTIVE
        ):
            return False

        def restore_consent(_key: int, _revision: int, consent: Consent) -> None:
            if subscriber.source in consent.opted_out_sources:
                consent.opted_out_sources.remove(subscriber.source)
            if owns_address:
                consent.bounced = False
                consent.deleted = False
                if consent.unsubscribed and subscriber.key not in consent.resumed_subscribers:
                    consent.resumed_subscribers.append(subscriber.key)

        def clear_opt_out(stored_subscriber: Subscriber) -> None:
            if stored_subscriber.key == subscriber.key:
                stored_subscriber.opted_out = False
                stored_subscriber.mail.ClearField("paused_until")

        if stored_consent.ListFields():
            await self._consents.update_values([subscriber.address_key], restore_consent)
        subscribers = await self._subscribers.find_by_address_keys([subscriber.address_key])
        subscriber_keys = (subscription.key for subscription in subscribers)
        await self._subscribers.update_settings_batch(subscriber_keys, clear_opt_out)
        return True

    async def delete_address(self, address_key: int) -> None:
        """Erase every subscription at an address, on its owner's request."""
        await self._consents.update_values(
            [address_key],
            lambda _key, _revision, consent: consent.CopyFrom(
                Consent(unsubscribed=True, deleted=True)
            ),
        )
        # The portal account goes last, so that its session can repeat an interrupted deletion.
        for subscriber in reversed(await self._subscribers.find_by_address_keys([address_key])):
            await self.erase_user(subscriber.key, is_self_deleted=True)

    async def delete_subscription(self, subscriber: Subscriber) -> None:
        """Erase `subscriber`, on the user's request."""
        await self.unsubscribe_subscriber(subscriber)
        await self.erase_user(subscriber.key, is_self_deleted=True)

    async def erase_user(self, user_key: int, is_self_deleted: bool = False) -> None:
        """Erase a user, subscribed or not. Only the key, a revision and any consent remain."""
        await self._interactions.erase_history(user_key)
        await self._study_responses.delete_rows([user_key])
        # Discard now, since sending may be paused. The notifier discards again, since it may be
        # writing to the outbox concurrently.
        await self._outbox.discard_pending(user_key, include_history=True)
        subscriber = await self._subscribers.table.get_or_default(user_key)
        if not is_existing_subscriber(subscriber):
            return
        tombstone = Subscriber(standing=STANDING_DELETED, left=is_self_deleted)
        await self._subscribers.update_settings(user_key, lambda stored: stored.CopyFrom(tombstone))
        if not await self._subscribers.find_by_address_keys([subscriber.address_key]):
            await self._mailed_works.erase_address(subscriber.address_key)


def _set_opted_out(subscriber: Subscriber) -> None:
    subscriber.opted_out = True
