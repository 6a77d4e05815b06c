"""A replica quarantines an event or a row that it cannot apply, and its read model stays valid."""

import asyncio
import signal
import sys
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import pytest

from paperwake.gateway.dead_letter_replay import replay_oldest_dead_letters
from paperwake.gateway.processing_stage import get_processing_stage
from paperwake.proto.v1.catalogue_pb2 import VERDICT_SAVED, InteractionHistory, Subscriber, Work
from paperwake.proto.v1.events_pb2 import Change, ClassifiedWork
from paperwake.proto.v1.profiler_pb2 import SearchResponse
from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.messaging.dead_letters import CRASH_ERROR, list_oldest_dead_letters
from paperwake.shared.messaging.replica import Replica
from paperwake.shared.messaging.streams import (
    NEXT_ENTRY_ID,
    RANKER_GROUP,
    STREAM_PAYLOAD_FIELD,
    publish_events,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.works import open_work_table
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.settings import Settings

POISON_KEY = 13
ALL_KEYS = list(range(1, 21))
HEALTHY_KEYS = [key for key in ALL_KEYS if key != POISON_KEY]
CRASHING_REPLICA_SCRIPT = f"""
import asyncio, os, sys
from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.messaging.replica import Replica
from paperwake.shared.settings import Settings
from paperwake.shared.messaging import load_attempts
from paperwake.shared.redis.client import connect_redis

class CrashingReadModel:
    needs_all_interactions = True
    def apply_works(self, works):
        if any(work.key == {POISON_KEY} for work in works):
            os.kill(os.getpid(), 9)
    def warm_up(self): pass

async def main():
    load_attempts.LOAD_LEASE_DURATION_MS = 1000
    async with asyncio.TaskGroup() as task_group:
        redis = connect_redis(sys.argv[1])
        context = ServiceContext(Settings(), 0, redis, "crashing", Heartbeat(), task_group)
        replica = Replica(context, lambda model: CrashingReadModel())
        context.spawn_task(replica.maintain_read_models())
        await replica.loaded.wait()
        print("loaded", flush=True)

asyncio.run(main())
"""


class RecordingReadModel:
    """Records each key before it validates the value, so a failure leaves it half-updated."""

    needs_all_interactions = True

    def __init__(self, is_poison):
        self.is_poison = is_poison
        self.keys = set()

    def apply_works(self, values):
        for value in values:
            self.keys.add(value.key)
            if self.is_poison(self, value):
                raise ValueError("cannot be applied")

    apply_subscribers = apply_works
    apply_interactions = apply_works

    def warm_up(self):
        pass


class RpcAbortedError(Exception):
    pass


async def abort_rpc(code, details):
    raise RpcAbortedError(details)


def has_poison_key(read_model, value):
    return value.key == POISON_KEY


@asynccontextmanager
async def run_replica(redis, is_poison=has_poison_key):
    """Yield a function that returns the read model's keys at the end of the log."""

    async def get_keys():
        request = SimpleNamespace(read_version=await ModelRegistry(redis).get_read_version())
        while True:
            with suppress(RpcAbortedError):
                response = await servicer.Get(request, SimpleNamespace(abort=abort_rpc))
                return list(response.works)
            await asyncio.sleep(0.02)

    async with asyncio.timeout(60), asyncio.TaskGroup() as task_group:
        context = ServiceContext(Settings(), 0, redis, "test", Heartbeat(), task_group)
        replica = Replica(context, lambda model: RecordingReadModel(is_poison))
        servicer = replica.create_servicer(
            Get=lambda read_model, _: SearchResponse(works=sorted(read_model.keys))
        )
        replica_task = task_group.create_task(replica.maintain_read_models())
        await replica.loaded.wait()
        yield get_keys
        for task in replica_task, *replica._tasks.values():
            task.cancel()


async def publish_works(redis, work_keys, revision=1):
    works = [Work(key=key, revision=revision) for key in work_keys]
    await open_work_table(redis).put_if_newer(
        [VersionedRow(work.key, revision, work) for work in works]
    )
    changes = [Change(work=ClassifiedWork(work=work, alertable_since=5)) for work in works]
    await publish_events(redis, keys.CHANGES, changes)


async def list_dead_letters(redis):
    return [
        (dead_letter.origin, dead_letter.item_id)
        for dead_letter in await list_oldest_dead_letters(redis)
    ]


async def read_last_change(redis):
    ((_, fields),) = await redis.xrevrange(keys.CHANGES, count=1)
    return Change.FromString(fields[STREAM_PAYLOAD_FIELD])


async def test_a_failing_event_is_recorded_once_and_applied_after_a_replay(redis):
    poison_keys = {POISON_KEY}

    def is_poison(read_model, value):
        return value.key in poison_keys

    async with (
        run_replica(redis, is_poison) as get_first_keys,
        run_replica(redis, is_poison) as get_second_keys,
    ):
        await publish_works(redis, ALL_KEYS)
        assert await get_first_keys() == await get_second_keys() == HEALTHY_KEYS
        async with run_replica(redis, is_poison) as get_restarted_keys:
            assert await get_restarted_keys() == HEALTHY_KEYS
        assert await list_dead_letters(redis) == [("works", str(POISON_KEY))]
        await redis.xgroup_setid(keys.CHANGES, RANKER_GROUP.name, "$")
        assert [await get_processing_stage(redis, key, 1) for key in (1, POISON_KEY)] == [
            "ranked",
            "failed",
        ]

        await replay_oldest_dead_letters(redis)
        assert await get_first_keys() == await get_second_keys() == HEALTHY_KEYS
        assert await list_dead_letters(redis) == [("works", str(POISON_KEY))]

        poison_keys.clear()
        await replay_oldest_dead_letters(redis)
        assert await get_first_keys() == await get_second_keys() == ALL_KEYS
        assert (await read_last_change(redis)).work.alertable_since == 5
        assert await list_dead_letters(redis) == []


async def test_a_corrected_revision_needs_no_replay(redis):
    async with run_replica(redis, lambda _, work: work == Work(key=1, revision=1)) as get_keys:
        await publish_works(redis, [1, 2])
        assert await get_keys() == [2]
        await publish_works(redis, [1], revision=2)
        assert await get_keys() == [1, 2]


async def test_an_undecodable_event_is_recorded_once_and_its_row_is_loaded(redis):
    async with run_replica(redis) as get_first_keys, run_replica(redis) as get_second_keys:
        await open_work_table(redis).put_if_newer([VersionedRow(1, 1, Work(key=1, revision=1))])
        await redis.xadd(keys.CHANGES, {STREAM_PAYLOAD_FIELD: b"\xff damaged"}, id=NEXT_ENTRY_ID)
        await publish_works(redis, [2])
        assert await get_first_keys() == await get_second_keys() == [1, 2]
    assert await list_dead_letters(redis) == [(keys.CHANGES, "0-1")]


@pytest.mark.parametrize(
    ("table_name", "get_hash_name", "message_type"),
    [
        ("works", keys.get_work_table_key, Work),
        ("subscribers", keys.get_subscriber_table_key, Subscriber),
    ],
)
async def test_an_undecodable_row_is_skipped_and_loaded_after_a_replay(
    redis, table_name, get_hash_name, message_type
):
    table = VersionedTable(redis, get_hash_name, message_type)
    await table.put_if_newer(
        [VersionedRow(key, 1, message_type(key=key, revision=1)) for key in [*ALL_KEYS, 77]]
    )
    hash_name = get_hash_name(POISON_KEY)
    stored_bytes = await redis.hget(hash_name, POISON_KEY)
    await redis.hset(hash_name, POISON_KEY, stored_bytes[:8] + b"\xff damaged")
    async with run_replica(redis, lambda *_: False) as get_keys:
        assert await get_keys() == [*HEALTHY_KEYS, 77]  # 77 shares the corrupt row's bucket
        assert await list_dead_letters(redis) == [(table_name, str(POISON_KEY))]
        await redis.hset(hash_name, POISON_KEY, stored_bytes)
        await replay_oldest_dead_letters(redis)
        assert await get_keys() == [*ALL_KEYS, 77]


async def test_an_undecodable_history_is_skipped_and_loaded_after_a_replay(redis):
    saved = [InteractionHistory.Interaction(work=1, feedback_type=VERDICT_SAVED)]
    await InteractionStore(redis).record_interactions(dict.fromkeys(ALL_KEYS, saved))
    hash_name = keys.get_interaction_delta_table_key(POISON_KEY)
    stored_bytes = await redis.hget(hash_name, POISON_KEY)
    await redis.hset(hash_name, POISON_KEY, stored_bytes[:8] + b"\xff damaged")
    async with run_replica(redis, lambda *_: False) as get_keys:
        assert await get_keys() == HEALTHY_KEYS
        assert await list_dead_letters(redis) == [("interactions", str(POISON_KEY))]
        await redis.hset(hash_name, POISON_KEY, stored_bytes)
        await replay_oldest_dead_letters(redis)
        assert await get_keys() == ALL_KEYS


async def test_a_failing_delta_leaves_no_user_data_in_the_dead_letters(redis):
    delta = InteractionHistory(
        key=POISON_KEY,
        revision=2,
        is_delta=True,
        interactions=[InteractionHistory.Interaction(work=1)],
    )
    async with run_replica(redis) as get_keys:
        await publish_events(redis, keys.CHANGES, [Change(interaction_history=delta)])
        assert await get_keys() == []
    (dead_letter,) = await list_oldest_dead_letters(redis)
    assert (dead_letter.origin, dead_letter.body) == ("interactions", b"")


async def test_a_row_that_fails_only_in_a_populated_read_model_is_isolated(redis):
    def is_poison(read_model, work):
        return work.key == POISON_KEY and 1 in read_model.keys

    await publish_works(redis, ALL_KEYS)
    async with run_replica(redis, is_poison) as get_keys:
        assert await get_keys() == HEALTHY_KEYS
    assert await list_dead_letters(redis) == [("works", str(POISON_KEY))]


async def test_a_transient_failure_quarantines_nothing(redis):
    failures = iter([True])
    async with run_replica(redis, lambda *_: next(failures, False)) as get_keys:
        await publish_works(redis, ALL_KEYS)
        assert await get_keys() == ALL_KEYS
    assert await list_dead_letters(redis) == []


async def test_an_event_that_kills_the_process_is_isolated(redis, redis_url):
    async def start_replica():
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-c", CRASHING_REPLICA_SCRIPT, redis_url, stdout=asyncio.subprocess.PIPE
        )
        processes.append(process)
        return bool(await process.stdout.readline())

    processes = []
    try:
        async with asyncio.timeout(120):
            assert await start_replica()
            await publish_works(redis, ALL_KEYS)
            assert await processes[0].wait() == -signal.SIGKILL
            while not await start_replica():
                assert len(processes) < 8
    finally:
        for process in processes:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    (dead_letter,) = await list_oldest_dead_letters(redis)
    assert (dead_letter.work_keys, dead_letter.error) == ([POISON_KEY], CRASH_ERROR)
    async with run_replica(redis, lambda *_: False) as get_keys:
        assert await get_keys() == HEALTHY_KEYS
        await replay_oldest_dead_letters(redis)
        assert await get_keys() == ALL_KEYS
    assert (await read_last_change(redis)).work.alertable_since == 5
