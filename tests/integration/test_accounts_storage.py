"""Subscribers, consents and interactions in Redis, including writers that crash."""

import asyncio
import random

import pytest

from paperwake.proto.v1.catalogue_pb2 import (
    STANDING_UNSUBSCRIBED,
    VERDICT_VIEWED,
    Consent,
    FeedbackType,
    InteractionHistory,
    Subscriber,
)
from paperwake.proto.v1.events_pb2 import Alert, Change
from paperwake.proto.v1.state_pb2 import DigestEmail
from paperwake.shared.messaging import pending_events
from paperwake.shared.messaging.pending_events import relay_pending_events
from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD
from paperwake.shared.recommender.catalogue.interactions import InteractionHistories
from paperwake.shared.redis import keys
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories import interactions
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository


class SimulatedCrashError(Exception):
    pass


async def raise_simulated_crash(*_):
    raise SimulatedCrashError


async def read_change_log(redis):
    return [
        Change.FromString(fields[STREAM_PAYLOAD_FIELD])
        for _, fields in await redis.xrange(keys.CHANGES)
    ]


async def create_subscriber(redis, key, address="ada@example.org"):
    row = Subscriber(source="default", author=str(key), email=address)
    return (
        await SubscriberRepository(redis).upsert_subscribers(
            [key], lambda _, stored: stored.MergeFrom(row)
        )
    )[key]


def build_view_interaction(work):
    return InteractionHistory.Interaction(
        work=work, feedback_type=VERDICT_VIEWED, date_ordinal=work
    )


async def test_the_event_of_a_writer_that_crashed_is_published_by_the_relay(redis, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(pending_events, "publish_events", raise_simulated_crash)
        with pytest.raises(SimulatedCrashError):
            await create_subscriber(redis, 1)
        with pytest.raises(SimulatedCrashError):
            await InteractionStore(redis).record_interactions({2: [build_view_interaction(7)]})
    await relay_pending_events(redis)
    assert await read_change_log(redis) == [], (
        "the relay must skip events newer than RELAY_DELAY_SECONDS"
    )
    monkeypatch.setattr(pending_events, "RELAY_DELAY_SECONDS", -1)
    for _ in range(2):
        await relay_pending_events(redis)
    subscriber_event, interaction_event = await read_change_log(redis)
    assert (subscriber_event.subscriber.key, subscriber_event.subscriber.email) == (1, "")
    assert list(interaction_event.interaction_history.interactions) == [build_view_interaction(7)]


async def test_an_undecodable_pending_event_is_dead_lettered_and_blocks_no_other_event(redis):
    await redis.xadd(keys.get_pending_events_key(1), {"event": b"\xff"})
    await create_subscriber(redis, 1)
    assert [event.subscriber.key for event in await read_change_log(redis)] == [1]
    assert [
        await redis.xlen(name) for name in (keys.DEAD_LETTERS, keys.get_pending_events_key(1))
    ] == [1, 0]


async def test_a_write_that_changes_nothing_has_no_event(redis):
    for _ in range(2):
        await create_subscriber(redis, 1)
        await InteractionStore(redis).record_interactions({1: [build_view_interaction(7)]})
    assert len(await read_change_log(redis)) == 2


async def test_a_consent_stops_email_even_if_its_writer_crashed_before_updating_the_status(redis):
    subscribers = SubscriberRepository(redis)
    address_key = (await create_subscriber(redis, 1)).address_key
    await create_subscriber(redis, 2, "bo@example.org")
    await subscribers.consents.update_values(
        [address_key], lambda _key, _revision, consent: consent.CopyFrom(Consent(unsubscribed=True))
    )
    assert list(await subscribers.get_mailable([1, 2])) == [2]
    assert (await subscribers.table.get_or_default(1)).standing == STANDING_UNSUBSCRIBED


async def test_a_view_writes_a_few_kilobytes_however_long_the_history_is(redis):
    store = InteractionStore(redis)
    await store.record_interactions(
        {1: [build_view_interaction(2**31 + number) for number in range(5000)]}
    )
    (primary,) = await redis.primaries()
    size_before = (await primary.info("persistence"))["aof_current_size"]
    for number in range(5000, 5200):
        await store.record_interactions({1: [build_view_interaction(2**31 + number)]})
    written_bytes = (await primary.info("persistence"))["aof_current_size"] - size_before
    assert 0 < written_bytes / 200 < 5000
    assert max(event.ByteSize() for event in (await read_change_log(redis))[1:]) < 100
    assert len((await store.get_or_default(1)).interactions) == interactions.MAX_VIEWS


@pytest.mark.parametrize("seed", range(5))
async def test_a_replica_that_tails_concurrent_writers_equals_the_store(redis, monkeypatch, seed):
    monkeypatch.setattr(interactions, "MAX_DELTA_ENTRIES", 4)
    monkeypatch.setattr(interactions, "MAX_VIEWS", 3)
    store = InteractionStore(redis)
    rng = random.Random(seed)

    async def write_randomly():
        for _ in range(25):
            if rng.random() < 0.05:
                await store.erase_history(1)
            entry = InteractionHistory.Interaction(
                work=rng.randint(1, 20), feedback_type=rng.choice(FeedbackType.values())
            )
            await store.record_interactions({1: [entry]})

    await asyncio.gather(*(write_randomly() for _ in range(3)))
    late_replica = InteractionHistories()
    async for histories in store.scan_values():
        late_replica.apply_updates(histories)
    await asyncio.gather(*(write_randomly() for _ in range(3)))
    expected = {
        entry.work: entry.feedback_type for entry in (await store.get_or_default(1)).interactions
    }
    for replica in InteractionHistories(), late_replica:
        for event in await read_change_log(redis):
            replica.apply_updates([event.interaction_history])
        _, works, feedback_types = replica.get_entries([1])
        assert dict(zip(works.tolist(), feedback_types.tolist(), strict=True)) == expected


async def test_a_work_is_reserved_for_one_mail_to_an_address_under_any_of_its_keys(redis):
    first_email, second_email = (
        DigestEmail(id=name, created_at=1.8e9) for name in ("first", "second")
    )
    mailed_works = MailedWorks(redis)
    assert (await mailed_works.reserve_works(1, first_email, {10: [11]})).works == {10}
    partial_reservation = await mailed_works.reserve_works(
        1, second_email, {11: [], 12: [10], 13: []}
    )
    assert partial_reservation.works == {13}
    assert (await mailed_works.reserve_works(2, second_email, {10: []})).works == {10}
    retried_reservation = await mailed_works.reserve_works(1, first_email, {10: [11]})
    assert retried_reservation.works == {10}
    for reservation in (
        partial_reservation,
        retried_reservation,
    ):  # the first attempt may have been accepted
        await mailed_works.release(reservation)
    assert await mailed_works.exclude_mailed([(1, [10, 13])]) == [[13]]


async def test_a_snapshot_that_is_ahead_of_its_delta_accepts_writes_and_erasure(redis):
    store = InteractionStore(redis)
    await store.record_interactions({1: [build_view_interaction(7)]})
    for key in 1, 2:
        snapshot = InteractionHistory(key=key, revision=9, interactions=[build_view_interaction(7)])
        await VersionedTable(
            redis, keys.get_interaction_snapshot_table_key, InteractionHistory
        ).put_if_newer([VersionedRow(key, 9, snapshot)])
    await store.record_interactions({1: [build_view_interaction(8)]})
    await store.erase_history(2)
    histories = await store.get_many([1, 2])
    assert {key: len(history.interactions) for key, history in histories.items()} == {1: 2}


async def test_an_alert_that_is_repeated_during_digest_selection_stays_pending(redis):
    outbox = Outbox(redis)
    await outbox.add_alerts([Alert(subscriber=1, works=[10, 11])], now=1.8e9)
    states = await outbox.get_states([1])
    await outbox.add_alerts([Alert(subscriber=1, works=[11])], now=1.8e9)
    await outbox.commit_digests(states, {}, now=1.8e9)
    assert (await outbox.get_states([1]))[1].pending_works == [11]
