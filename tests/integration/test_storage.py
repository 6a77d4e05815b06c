import time

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.events_pb2 import Alert
from paperwake.proto.v1.model_pb2 import Model
from paperwake.proto.v1.state_pb2 import DigestEmail
from paperwake.shared.messaging.streams import (
    NOTIFIER_GROUP,
    get_consumer_lag,
    get_last_offset,
    publish_events,
    trim_stream,
)
from paperwake.shared.redis import keys, work_queue
from paperwake.shared.redis.rate_limit import consume_rate_limit
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.outbox import Outbox


async def test_an_older_revision_never_replaces_a_newer_one(redis):
    table = VersionedTable(redis, keys.get_work_cluster_table_key, Record)
    await table.put_if_newer(
        [VersionedRow(1, 3, Record(title="third")), VersionedRow(1, 2, Record(title="second"))]
    )
    assert (await table.get_many([1, 2])) == {1: Record(title="third")}
    assert await table.compare_and_set(
        [VersionedRow(1, 3, Record(title="raced")), VersionedRow(2, 1, Record(title="new"))]
    ) == {1}
    assert {record.title async for batch in table.scan_values() for record in batch} == {
        "third",
        "new",
    }


async def test_trimming_keeps_unread_and_pending_entries(redis):
    await publish_events(redis, keys.ALERTS, [Alert(subscriber=key) for key in range(5)])
    await redis.xreadgroup(NOTIFIER_GROUP.name, "worker", {keys.ALERTS: ">"}, count=3)
    await redis.xack(keys.ALERTS, NOTIFIER_GROUP.name, "0-1", "0-3")
    await trim_stream(redis, NOTIFIER_GROUP)
    assert [entry_id for entry_id, _ in await redis.xrange(keys.ALERTS)] == [
        b"0-2",
        b"0-3",
        b"0-4",
        b"0-5",
    ]
    assert (await get_consumer_lag(redis, NOTIFIER_GROUP)).backlog == 3
    assert await get_last_offset(redis, keys.ALERTS) == 5


async def test_queued_keys_are_deduplicated_and_leased_to_one_worker_at_a_time(redis):
    queue = work_queue.WorkQueue(redis, keys.REBUILD_QUEUE)
    await queue.enqueue_keys([1, 1, 2])
    await queue.enqueue_keys([3], time.time() + 60)
    async with queue.claim_keys(10) as first_batch:
        await queue.enqueue_keys([1])
        async with queue.claim_keys(10) as second_batch:
            assert (first_batch, second_batch) == ([1, 2], [])
    async with queue.claim_keys(10) as third_batch:
        assert third_batch == [1]
    assert await queue.list_keys() == [3]


async def test_a_key_is_requeued_when_its_worker_fails(redis, monkeypatch):
    monkeypatch.setattr(work_queue, "RETRY_DELAY_SECONDS", 0)
    queue = work_queue.WorkQueue(redis, keys.REBUILD_QUEUE)
    await queue.enqueue_keys([1])
    async with queue.claim_keys(1):
        raise RuntimeError
    assert (await queue.get_progress()).backlog == 1
    async with queue.claim_keys(1) as retried_batch:
        assert retried_batch == [1]


async def test_an_alert_is_consumed_once(redis):
    outbox = Outbox(redis)
    email = DigestEmail(id="first", works=[10, 11])
    await outbox.add_alerts([Alert(subscriber=1, works=[10, 11])], now=1)
    states = await outbox.get_states([1])
    await outbox.commit_digests(states, {1: email}, now=2)
    assert await outbox.get_unsent_emails([1, 2]) == {1: email, 2: None}
    await outbox.replace_email(1, email, None)
    await outbox.commit_digests(
        states, {1: DigestEmail(id="from a notifier that was paused", works=[10, 11])}, now=3
    )
    await outbox.add_alerts([Alert(subscriber=1, works=[11, 12])], now=4)
    assert (await outbox.get_states([1]))[1][:3] == ([12], 4, None)


async def test_only_the_active_and_the_previous_model_are_kept(redis):
    model_registry = ModelRegistry(redis)
    for _ in range(4):
        model = Model()
        await model_registry.stage_model(model, 1)
        await model_registry.activate_model(model, 1)
    assert (await model_registry.load_active_model()).version == 4
    assert sorted(await redis.keys("model:*")) == [b"model:3", b"model:4"]


async def test_an_exhausted_rate_limit_returns_the_retry_delay(redis):
    retry_delays = [await consume_rate_limit(redis, "mail", 2, 60) for _ in range(3)]
    assert retry_delays[:2] == [0, 0]
    assert 0 < retry_delays[2] <= 60
    assert not await consume_rate_limit(redis, "other", 2, 60)
