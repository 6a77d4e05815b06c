import asyncio

import pytest
from redis.exceptions import ConnectionError as RedisConnectionError

from paperwake.gateway.dead_letter_replay import replay_oldest_dead_letters
from paperwake.proto.v1.events_pb2 import Alert
from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.messaging import consumer, middlewares
from paperwake.shared.messaging.dead_letters import list_oldest_dead_letters
from paperwake.shared.messaging.streams import (
    NOTIFIER_GROUP,
    STREAM_PAYLOAD_FIELD,
    get_consumer_lag,
    publish_events,
)
from paperwake.shared.redis import keys
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.settings import Settings


@pytest.fixture
def drain_stream(redis, redis_url, monkeypatch):
    """Return a function that consumes the whole alert stream and returns the dead letters."""
    monkeypatch.setattr(middlewares, "RECLAIM_MIN_IDLE_MS", 400)

    async def run_consumers(handle_alerts, worker_count=1, **consumer_options):
        async with asyncio.timeout(30), asyncio.TaskGroup() as task_group:
            context = ServiceContext(
                Settings(redis_url=redis_url), 0, redis, "test", Heartbeat(), task_group
            )
            consumer_tasks = [
                task_group.create_task(
                    consumer.StreamConsumer(
                        context, NOTIFIER_GROUP, Alert, handle_alerts, 8, **consumer_options
                    ).consume_stream()
                )
                for _ in range(worker_count)
            ]
            while (await get_consumer_lag(redis, NOTIFIER_GROUP)).backlog:
                await asyncio.sleep(0.05)
            for task in consumer_tasks:
                task.cancel()
        return [fields for _, fields in await redis.xrange(keys.DEAD_LETTERS)]

    return run_consumers


async def publish_alerts(redis, count):
    await publish_events(redis, keys.ALERTS, [Alert(subscriber=key) for key in range(count)])


def create_recording_handler(handled_keys):
    async def handle_alerts(alerts):
        handled_keys.extend(alert.subscriber for alert in alerts)

    return handle_alerts


async def test_a_failing_entry_is_dead_lettered_and_the_rest_of_its_batch_is_handled(
    redis, drain_stream
):
    handled_keys = set()

    async def handle_alerts(alerts):
        if Alert(subscriber=3) in alerts:
            raise ValueError("cannot be handled")
        handled_keys.update(alert.subscriber for alert in alerts)

    await publish_alerts(redis, 6)
    await redis.xadd(keys.ALERTS, {STREAM_PAYLOAD_FIELD: b"\xff not protobuf"}, id="0-*")
    dead_letters = await drain_stream(handle_alerts)
    assert handled_keys == {0, 1, 2, 4, 5}
    assert [dead_letter[b"body"] for dead_letter in dead_letters] == [
        Alert(subscriber=3).SerializeToString(),
        b"\xff not protobuf",
    ]
    assert b"cannot be handled" in dead_letters[0][b"error"]


async def test_a_transient_error_dead_letters_nothing(redis, drain_stream):
    handled_keys = []
    remaining_failures = iter(range(2 * middlewares.MAX_ENTRY_ATTEMPTS))

    async def handle_alerts(alerts):
        if next(remaining_failures, None) is not None:
            raise RedisConnectionError
        await create_recording_handler(handled_keys)(alerts)

    await publish_alerts(redis, 1)
    assert await drain_stream(handle_alerts) == []
    assert handled_keys == [0]


async def test_the_entries_of_a_crashed_worker_are_reclaimed(redis, drain_stream):
    handled_keys = []
    await publish_alerts(redis, 20)
    await redis.xreadgroup(NOTIFIER_GROUP.name, "dead", {keys.ALERTS: ">"}, count=12)
    assert await drain_stream(create_recording_handler(handled_keys)) == []
    assert sorted(handled_keys) == list(range(20))


async def test_a_slow_worker_keeps_its_entries(redis, drain_stream):
    handled_keys = []

    async def handle_alerts(alerts):
        await create_recording_handler(handled_keys)(alerts)
        await asyncio.sleep(2.5)

    await publish_alerts(redis, 3)
    await drain_stream(handle_alerts, worker_count=2)
    assert handled_keys == [0, 1, 2]


async def test_an_entry_that_repeatedly_crashes_its_worker_is_dead_lettered(redis, drain_stream):
    handled_keys = []
    await publish_alerts(redis, 2)
    await redis.xreadgroup(NOTIFIER_GROUP.name, "dead", {keys.ALERTS: ">"})
    await redis.xclaim(keys.ALERTS, NOTIFIER_GROUP.name, "dead", 0, ["0-1", "0-2"], retrycount=9)
    await redis.hset(keys.ATTEMPTS, "notifier:0-1", middlewares.MAX_ENTRY_ATTEMPTS)
    dead_letters = await drain_stream(create_recording_handler(handled_keys))
    assert [dead_letter[b"id"] for dead_letter in dead_letters] == [b"0-1"]
    assert handled_keys == [1]


async def test_a_replayed_dead_letter_is_handled(redis, drain_stream):
    async def raise_error(alerts):
        raise ValueError("temporary failure")

    handled_keys = []
    await publish_alerts(redis, 1)
    await drain_stream(raise_error)
    assert await list_oldest_dead_letters(redis) == [
        ("entry", keys.ALERTS, "0-1", "ValueError: temporary failure", b"")
    ]
    assert await replay_oldest_dead_letters(redis) == 1
    assert await drain_stream(create_recording_handler(handled_keys)) == []
    assert handled_keys == [0]


async def test_a_dead_letter_of_an_earlier_release_is_listed_and_replayed(redis, drain_stream):
    handled_keys = []
    alert = Alert(subscriber=7, works=[9])
    fields = {"stream": keys.ALERTS, "id": "0-4", "error": "x", "body": alert.SerializeToString()}
    await redis.xadd(keys.DEAD_LETTERS, fields)
    (dead_letter,) = await list_oldest_dead_letters(redis)
    assert (dead_letter.item_id, dead_letter.event, dead_letter.work_keys) == ("0-4", alert, [9])
    assert await replay_oldest_dead_letters(redis) == 1
    assert await drain_stream(create_recording_handler(handled_keys)) == []
    assert handled_keys == [7]


async def test_a_consumer_lingers_to_handle_a_burst_as_one_batch(redis, drain_stream, monkeypatch):
    monkeypatch.setattr(middlewares, "LINGER_MIN_BATCH_SIZE", 2)
    batch_sizes = []
    remaining_counts = iter([3])

    async def handle_alerts(alerts):
        batch_sizes.append(len(alerts))

    async def publish_remaining_alerts():
        count = next(remaining_counts, 0)
        await publish_alerts(redis, count)
        return bool(count)

    await publish_alerts(redis, 2)
    assert await drain_stream(handle_alerts, is_more_expected=publish_remaining_alerts) == []
    assert batch_sizes == [5]
