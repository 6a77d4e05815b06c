"""A queue key that raises or kills its worker is isolated, and no other key is dead-lettered."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

import pytest
from redis.exceptions import ConnectionError as RedisConnectionError

from paperwake.gateway.dead_letter_replay import replay_oldest_dead_letters
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.harvester.service import dispatch_harvest_runs
from paperwake.shared.messaging.dead_letters import CRASH_ERROR, list_oldest_dead_letters
from paperwake.shared.redis import keys
from paperwake.shared.redis import work_queue as queue_module
from paperwake.shared.redis.work_queue import MAX_QUEUE_KEY_ATTEMPTS, WorkQueue
from paperwake.shared.repositories.flush_requests import FlushRequests
from paperwake.shared.runtime import retry

POISON_KEY = 13
CRASHING_WORKER_SCRIPT = f"""
import asyncio, os, sys
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import connect_redis
from paperwake.shared.redis.work_queue import WorkQueue

async def main():
    redis = connect_redis(sys.argv[1])
    queue = WorkQueue(redis, keys.REBUILD_QUEUE)
    while await queue.list_keys():
        async with queue.claim_keys(64) as claimed:
            if {POISON_KEY} in claimed:
                os.kill(os.getpid(), 9)
            for key in claimed:
                await redis.sadd("processed", key)

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def _retry_immediately(monkeypatch):
    monkeypatch.setattr(queue_module, "RETRY_DELAY_SECONDS", 0)


async def drain_queue(queue, poison_keys=(), batch_size=64):
    """Process every queued key, and return those that succeeded."""
    processed = []
    async with asyncio.timeout(30):
        while await queue.list_keys():
            async with queue.claim_keys(batch_size) as claimed:
                if set(claimed) & set(poison_keys):
                    raise ValueError("cannot be processed")
                processed += claimed
    return sorted(processed)


async def expire_leases(redis, queue_name):
    for key in await redis.zrange(keys.get_leases_key(queue_name), 0, -1):
        await redis.zadd(keys.get_leases_key(queue_name), {key: 0})


async def lease_without_release(queue, count=1):
    """Lease `count` keys and never release them, like a worker that is killed."""
    return await queue._acquire_leases(os.urandom(8).hex(), count, None)


async def test_a_key_that_raises_is_isolated_recorded_once_and_replayed(redis):
    queue = WorkQueue(redis, keys.RESCORE_QUEUE)
    await queue.enqueue_keys(range(200))
    assert await drain_queue(queue, [POISON_KEY]) == [
        key for key in range(200) if key != POISON_KEY
    ]
    await queue.enqueue_keys([POISON_KEY])
    assert await drain_queue(queue, [POISON_KEY]) == []
    (dead_letter,) = await list_oldest_dead_letters(redis)
    assert (dead_letter.origin, dead_letter.work_keys) == (keys.RESCORE_QUEUE, [POISON_KEY])
    assert dead_letter.error == "ValueError: cannot be processed"

    assert await replay_oldest_dead_letters(redis) == 1
    assert await drain_queue(queue, [POISON_KEY]) == []
    assert await replay_oldest_dead_letters(redis) == 1
    assert await drain_queue(queue) == [POISON_KEY]
    assert await list_oldest_dead_letters(redis) == []
    assert not await redis.exists(keys.get_attempts_key(keys.RESCORE_QUEUE))


async def test_a_dead_lettered_key_that_is_enqueued_again_is_claimed_alone(redis):
    queue = WorkQueue(redis, keys.REBUILD_QUEUE)
    await queue.enqueue_keys([POISON_KEY])
    await drain_queue(queue, [POISON_KEY])
    await queue.enqueue_keys([1, POISON_KEY, 2])
    async with queue.claim_keys(10) as first_batch, queue.claim_keys(10) as second_batch:
        assert (first_batch, second_batch) == ([1, 2], [POISON_KEY])


async def test_a_key_that_kills_its_process_is_isolated(redis, redis_url):
    await WorkQueue(redis, keys.REBUILD_QUEUE).enqueue_keys(range(16))
    for _ in range(MAX_QUEUE_KEY_ATTEMPTS + 2):
        worker = await asyncio.create_subprocess_exec(
            sys.executable, "-c", CRASHING_WORKER_SCRIPT, redis_url
        )
        if await worker.wait() != -signal.SIGKILL:
            break
        await expire_leases(redis, keys.REBUILD_QUEUE)
    assert worker.returncode == 0
    assert set(map(int, await redis.smembers("processed"))) == set(range(16)) - {POISON_KEY}
    (dead_letter,) = await list_oldest_dead_letters(redis)
    assert (dead_letter.item_id, dead_letter.error) == (str(POISON_KEY), CRASH_ERROR)


@pytest.mark.parametrize("error_type", [RedisConnectionError, asyncio.CancelledError])
async def test_a_transient_error_or_a_shutdown_does_not_count_as_an_attempt(redis, error_type):
    queue = WorkQueue(redis, keys.REBUILD_QUEUE)
    await queue.enqueue_keys([1])
    for _ in range(2 * MAX_QUEUE_KEY_ATTEMPTS):
        with pytest.raises(error_type):
            async with queue.claim_keys(1):
                raise error_type
    assert await drain_queue(queue) == [1]


async def test_a_success_resets_the_attempt_count(redis):
    queue = WorkQueue(redis, keys.REBUILD_QUEUE)
    for _ in range(3):
        await queue.enqueue_keys([1])
        for _ in range(MAX_QUEUE_KEY_ATTEMPTS - 1):
            assert await lease_without_release(queue) == [1]
            await expire_leases(redis, keys.REBUILD_QUEUE)
        assert await drain_queue(queue) == [1]


async def test_crashes_while_waiting_for_a_dependency_do_not_count_as_attempts(redis, monkeypatch):
    async def call_unavailable_dependency():
        raise RedisConnectionError

    monkeypatch.setattr(queue_module, "LEASE_DURATION_SECONDS", 1)
    monkeypatch.setattr(retry, "_last_outage_time", retry._last_outage_time)  # restored afterwards
    queue = WorkQueue(redis, keys.DELIVERY_QUEUE)
    await queue.enqueue_keys([1])
    for _ in range(MAX_QUEUE_KEY_ATTEMPTS + 1):
        with suppress(RedisConnectionError):
            async with queue.claim_keys(1):
                try:
                    await retry.retry_transient_errors(call_unavailable_dependency, 0.6)
                finally:  # the lease is not released, as after a kill
                    await redis.hset(
                        keys.get_lease_owners_key(keys.DELIVERY_QUEUE), 1, "a killed worker"
                    )
        await expire_leases(redis, keys.DELIVERY_QUEUE)
    assert await drain_queue(queue) == [1]


async def test_a_key_that_runs_concurrently_with_a_crashing_key_is_not_dead_lettered(redis):
    queue = WorkQueue(redis, keys.HARVEST_QUEUE)
    await queue.enqueue_keys([1, POISON_KEY, 2])
    for _ in range(4 * MAX_QUEUE_KEY_ATTEMPTS):
        leased_keys = [key for _ in range(3) for key in await lease_without_release(queue)]
        if POISON_KEY not in leased_keys:
            for key in leased_keys:
                token = await redis.hget(keys.get_lease_owners_key(keys.HARVEST_QUEUE), key)
                await queue._complete(queue._keys, [token, key])
        await expire_leases(redis, keys.HARVEST_QUEUE)
    assert [dead_letter.item_id for dead_letter in await list_oldest_dead_letters(redis)] == [
        str(POISON_KEY)
    ]


async def test_the_harvester_survives_a_key_that_raises(redis):
    processed = []

    async def run_harvester(key):
        if key == POISON_KEY:
            raise ValueError("cannot be harvested")
        processed.append(key)

    queue = WorkQueue(redis, keys.HARVEST_QUEUE)
    await queue.enqueue_keys([POISON_KEY, 1])
    async with asyncio.timeout(30), asyncio.TaskGroup() as task_group:
        dispatcher = task_group.create_task(dispatch_harvest_runs(queue, run_harvester))
        while await queue.list_keys():
            await asyncio.sleep(0.05)
        dispatcher.cancel()
    assert processed == [1]
    assert [dead_letter.item_id for dead_letter in await list_oldest_dead_letters(redis)] == [
        str(POISON_KEY)
    ]


async def test_a_flush_does_not_wait_for_a_dead_lettered_delivery(redis):
    queue = WorkQueue(redis, keys.DELIVERY_QUEUE)
    flush_requests = FlushRequests(redis)
    await queue.enqueue_keys([POISON_KEY])
    await flush_requests.request_flush()
    assert await flush_requests.enqueue_pending() == 1
    await drain_queue(queue, [POISON_KEY])
    assert await flush_requests.enqueue_pending() == 0


async def test_a_periodic_task_survives_a_stored_item_that_raises(redis):
    attempt_count = 0

    async def replay_write_ahead_log():
        nonlocal attempt_count
        attempt_count += 1
        await CatalogueWriter(redis).replay_pending_records()

    await redis.hset(keys.WRITE_AHEAD_LOG, 1, b"\xff damaged")
    async with asyncio.timeout(30), asyncio.TaskGroup() as task_group:
        periodic_task = task_group.create_task(retry.run_periodically(replay_write_ahead_log, 0.01))
        while attempt_count < 3:
            await asyncio.sleep(0.01)
        assert not periodic_task.done()
        periodic_task.cancel()
