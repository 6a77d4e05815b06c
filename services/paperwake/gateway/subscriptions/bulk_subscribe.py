"""Validates and stores the subscriptions that an operator or a platform submits."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

from pydantic import BaseModel, Field

from paperwake.gateway.schemas.bulk_results import RowResult
from paperwake.gateway.subscriptions.author_links import (
    attach_subscriptions,
    link_subscriber_to_author,
)
from paperwake.gateway.subscriptions.user_lookup import ResolvedUser, UserLookup
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.proto.v1.catalogue_pb2 import (
    STANDING_ACTIVE,
    STANDING_SUSPENDED,
    STANDING_UNSUBSCRIBED,
    Cadence,
    Consent,
    Subscriber,
    SubscriberStatus,
)
from paperwake.shared.email.addresses import parse_email_address
from paperwake.shared.email.cadence import CADENCE_NAMES
from paperwake.shared.email.consent import apply_consent
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import PORTAL_SOURCE
from paperwake.shared.records.schema import ShortText
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.ingest_counters import get_wal_sequence_number
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.subscribers import is_existing_subscriber


class Enrolling(BaseModel):
    author: ShortText = Field(description="An id, an ORCID or a name.")
    email: ShortText
    cadence: ShortText = Field("", description="instant, daily (the default) or weekly.")


class SubscriptionManager:
    def __init__(self, redis: Redis, catalogue_writer: CatalogueWriter) -> None:
        self._redis = redis
        self._catalogue_writer = catalogue_writer
        self._user_lookup = UserLookup(redis)
        self._subscribers = self._user_lookup.subscribers
        self._interactions = InteractionStore(redis)
        self._matched_sequence_number = -1

    async def subscribe_authors(
        self, source: str, requests: Sequence[Enrolling], dry_run: bool, is_admin: bool
    ) -> list[RowResult]:
        if source == PORTAL_SOURCE:
            raise UserError(f"source: {source!r} is reserved for readers who sign up themselves.")
        users = await self._user_lookup.find_by_exact_id(
            source, [request.author for request in requests]
        )
        rows = [_parse_row(request, user) for request, user in zip(requests, users, strict=True)]
        stored_subscribers = await self._subscribers.table.get_many(user.key for user in users)
        consents = await self._get_consents(row for row in rows if isinstance(row, Subscriber))
        # Portal sign-ups are not disclosed to platforms, so a platform's subscription is separate.
        new_addresses = [
            row.email
            for row, user in zip(rows, users, strict=True)
            if is_admin and isinstance(row, Subscriber) and not user.subscriber
        ]
        accounts = await self._subscribers.find_by_email(*new_addresses)
        portal_address_keys = {
            account.address_key for account in accounts if account.source == PORTAL_SOURCE
        }
        histories = await self._interactions.get_many(
            user.key for user in users if not user.author_match.authors
        )
        accepted_rows: dict[int, Subscriber] = {}

        def evaluate_row(row: Subscriber, user: ResolvedUser) -> RowResult:
            previous = stored_subscribers.get(row.key, Subscriber())
            consent = consents.get(row.address_key, Consent())
            is_new_for_operator = is_admin and not user.subscriber
            if previous.left or (is_new_for_operator and consent.deleted):
                return _build_inactive_result(row, STANDING_UNSUBSCRIBED)
            if is_new_for_operator and row.address_key in portal_address_keys:
                return RowResult("signed up", "email", f"{row.email} has signed up already")
            if accepted_rows.setdefault(row.key, row).email != row.email:
                message = f"an earlier row gives {row.author!r} another address"
                return RowResult("refused", "author", message)
            predicted = Subscriber(opted_out=previous.opted_out)
            predicted.MergeFrom(row)
            apply_consent(predicted, previous, consent, time.time())
            if predicted.standing != STANDING_ACTIVE:
                return _build_inactive_result(row, predicted.standing)
            return _build_accepted_result(user, row.key in histories)

        row_results = [
            row if isinstance(row, RowResult) else evaluate_row(row, user)
            for row, user in zip(rows, users, strict=True)
        ]
        if accepted_rows and not dry_run:
            await self._store_subscribers(
                accepted_rows, {user.key: user for user in users if user.key in accepted_rows}
            )
        return row_results

    async def _get_consents(self, rows: Iterable[Subscriber]) -> dict[int, Consent]:
        """Set each row's address key, and return the stored consents by that key."""
        rows = list(rows)
        address_keys = await self._subscribers.hash_addresses(row.email for row in rows)
        for row, address_key in zip(rows, address_keys, strict=True):
            row.address_key = address_key
        return await self._subscribers.consents.get_many(address_keys)

    async def link_unmatched_subscribers(self) -> None:
        """Link each unmatched subscription to its author, if that author's papers have arrived."""
        sequence_number = await get_wal_sequence_number(self._redis)
        if sequence_number == self._matched_sequence_number or await self._redis.exists(
            keys.WRITE_AHEAD_LOG
        ):
            return
        unmatched_keys = list(map(int, await self._redis.smembers(keys.UNMATCHED_SUBSCRIBERS)))
        subscribers_by_source = defaultdict(list)
        for subscriber in (
            await self._user_lookup.subscribers.table.get_many(unmatched_keys)
        ).values():
            subscribers_by_source[subscriber.source].append(subscriber)
        for source, source_subscribers in subscribers_by_source.items():
            matches = await self._user_lookup.author_lookup.find_authors(
                source, [subscriber.author for subscriber in source_subscribers]
            )
            matched_users = {
                subscriber.key: ResolvedUser(subscriber.key, match, subscriber)
                for subscriber, match in zip(source_subscribers, matches, strict=True)
                if match.unique_author
            }
            await self._attach_subscriptions(list(matched_users.values()), relink=True)
            if resolved_keys := [
                subscriber.key
                for subscriber in source_subscribers
                if subscriber.key in matched_users or not is_existing_subscriber(subscriber)
            ]:
                await self._redis.srem(keys.UNMATCHED_SUBSCRIBERS, *resolved_keys)
        self._matched_sequence_number = sequence_number

    async def _store_subscribers(
        self, rows: dict[int, Subscriber], users: dict[int, ResolvedUser]
    ) -> None:
        authors = {
            key: user.author_match.unique_author
            for key, user in users.items()
            if user.author_match.unique_author
        }

        def apply_row(key: int, subscriber: Subscriber) -> None:
            if subscriber.left:
                return
            subscriber.MergeFrom(rows[key])
            subscriber.cadence = rows[key].cadence
            if key in authors:
                link_subscriber_to_author(subscriber, authors[key].person)

        if unmatched_keys := [key for key, user in users.items() if not user.author_match.authors]:
            await self._redis.sadd(keys.UNMATCHED_SUBSCRIBERS, *unmatched_keys)
        await self._subscribers.upsert_subscribers(rows, apply_row)
        await self._attach_subscriptions([users[key] for key in authors], relink=False)
        self._matched_sequence_number = -1

    async def _attach_subscriptions(self, users: Sequence[ResolvedUser], relink: bool) -> None:
        """Record each subscription on its author, so that it follows merges and splits."""
        if users:
            await self._catalogue_writer.run_transaction(
                lambda transaction: attach_subscriptions(transaction.author_resolver, users, relink)
            )


def parse_cadence(text: str) -> Cadence.ValueType:
    if text.lower() not in CADENCE_NAMES.values():
        raise UserError(f"{text!r} is not instant, daily or weekly")
    return Cadence.Value(f"CADENCE_{text.upper()}")


def _parse_row(request: Enrolling, user: ResolvedUser) -> Subscriber | RowResult:
    match = user.author_match
    if not match.query or user.ambiguity_message:
        return RowResult("refused", "author", user.ambiguity_message or "is empty")
    subscriber = Subscriber(key=user.key, source=match.source, author=match.query)
    try:
        previous = user.subscriber or subscriber
        subscriber.cadence = parse_cadence(request.cadence) if request.cadence else previous.cadence
    except UserError as error:
        return RowResult("refused", "cadence", str(error))
    try:
        subscriber.email = parse_email_address(request.email)
    except UserError as error:
        return RowResult("refused", "email", str(error))
    return subscriber


def _build_inactive_result(
    row: Subscriber, subscriber_status: SubscriberStatus.ValueType
) -> RowResult:
    """Report an inactive subscriber. An upload never overrides an unsubscribe or a bounce."""
    status = "suspended" if subscriber_status == STANDING_SUSPENDED else "unsubscribed"
    return RowResult(status, "author", f"{row.author!r} is {status}, and gets no mail")


def _build_accepted_result(user: ResolvedUser, has_interactions: bool) -> RowResult:
    match = user.author_match
    author = user.author_match.unique_author
    if not match.has_papers and not has_interactions:
        message = f"{match.query!r} has no papers yet; alerts start once one arrives"
        return RowResult("no papers", "author", message)
    return RowResult("subscribed", match=f"{author.name} {author}".strip() if author else "")
