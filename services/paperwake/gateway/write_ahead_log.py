"""Commits catalogue transactions to Redis through a write-ahead log (WAL).

Gateways serialize their writes with a distributed lock. A WAL record is stored atomically, then
applied to the tables and published to the `papers` stream. If that is interrupted, the next holder
of the lock applies the record again, which is idempotent.
"""

import asyncio
import time
from collections.abc import Callable

from paperwake.gateway.entity_resolution.identity_map import IdentityMap
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.gateway.subscriptions.author_links import relink_subscribers
from paperwake.proto.v1.events_pb2 import TraceContext
from paperwake.proto.v1.registry_pb2 import BlockingIndex, Person, WalRecord, WorkCluster
from paperwake.shared.errors import TransientError
from paperwake.shared.messaging.streams import publish_events
from paperwake.shared.observability.tracing import log_stage, trace_stage
from paperwake.shared.records.work_clusters import get_log_paper_id
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.lock import acquire_write_lock
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories.author_lookup import AuthorLookup
from paperwake.shared.repositories.ingest_counters import get_wal_sequence_number
from paperwake.shared.repositories.trusted_sources import get_trusted_sources
from paperwake.shared.repositories.works import WorkRepository

TRACE_SAMPLING_WINDOW_SECONDS = 60

# Returns 0 if another gateway has committed since this one read, as after a long pause.
_COMMIT_SCRIPT = """
if tonumber(redis.call('HGET', KEYS[2], 'number') or 0) + 1 ~= tonumber(ARGV[1]) then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('HSET', KEYS[2], 'number', ARGV[1])
redis.call('HINCRBY', KEYS[2], 'papers', ARGV[3])
if ARGV[4] ~= '' then redis.call('HSET', KEYS[2], 'last-arrival', ARGV[4]) end
for i = 6, #ARGV, 2 do
  if ARGV[5] ~= '' then redis.call('HSET', KEYS[4], ARGV[i], ARGV[5]) end
  if redis.call('HINCRBY', KEYS[3], ARGV[i], ARGV[i + 1]) == 0 then
    redis.call('HDEL', KEYS[3], ARGV[i])
    redis.call('HDEL', KEYS[4], ARGV[i])
  end
end
return 1
"""


class TraceSampler:
    """Selects at most `papers_per_minute` pushed papers for logging and tracing."""

    def __init__(self, papers_per_minute: int) -> None:
        self._papers_per_minute = papers_per_minute
        self._remaining_count = 0
        self._window_end = 0.0

    def sample_papers(self, wal_record: WalRecord) -> list[TraceContext]:
        if (now := time.monotonic()) >= self._window_end:
            self._remaining_count = self._papers_per_minute
            self._window_end = now + TRACE_SAMPLING_WINDOW_SECONDS
        trace_contexts = []
        for work_event in wal_record.work_events[: self._remaining_count]:
            if paper_id := get_log_paper_id(wal_record.work_clusters.get(work_event.key)):
                work_event.trace_context.paper_id = paper_id
                trace_contexts.append(work_event.trace_context)
        self._remaining_count -= len(trace_contexts)
        return trace_contexts


class CatalogueWriter:
    def __init__(self, redis: Redis, traced_papers_per_minute: int = 0) -> None:
        self._trace_sampler = TraceSampler(traced_papers_per_minute)
        self._redis = redis
        self._local_lock = asyncio.Lock()
        self._work_clusters = WorkRepository(redis).table
        self._author_lookup = AuthorLookup(redis)
        self._commit_script = redis.script(_COMMIT_SCRIPT)

    async def run_transaction[Result](
        self, operation: Callable[[CatalogueTransaction], Result], is_push: bool = False
    ) -> Result:
        """Run `operation` in a thread under the write lock, and commit its changes atomically."""
        async with self._local_lock, acquire_write_lock(self._redis):
            # Read the sequence number first: every WAL record up to it is then visible or applied.
            sequence_number = await get_wal_sequence_number(self._redis) + 1
            await self._apply_pending_records()
            transaction = CatalogueTransaction(
                time.time(),
                _create_identity_map(self._work_clusters, WorkCluster),
                _create_identity_map(self._author_lookup.people, Person),
                _create_identity_map(self._author_lookup.blocking_indexes, BlockingIndex),
                await get_trusted_sources(self._redis),
            )
            result = await asyncio.to_thread(operation, transaction)
            wal_record = await asyncio.to_thread(transaction.build_wal_record, sequence_number)
            if wal_record.work_clusters or wal_record.people:
                trace_contexts = self._trace_sampler.sample_papers(wal_record) if is_push else []
                with trace_stage("accepted", "PRODUCER", trace_contexts):
                    _store_trace_contexts(wal_record)
                    await self._commit_record(wal_record, is_push)
                    await self._apply_record(wal_record)
                log_stage("accepted", trace_contexts)
            return result

    async def replay_pending_records(self) -> None:
        """Apply the WAL records that a crashed gateway committed but did not finish applying."""
        if await self._redis.exists(keys.WRITE_AHEAD_LOG) and not self._local_lock.locked():
            await self.run_transaction(lambda _: None)

    async def _commit_record(self, wal_record: WalRecord, is_push: bool) -> None:
        count_arguments = [
            argument for pair in wal_record.record_count_deltas.items() for argument in pair
        ]
        arrived_at = time.time() if wal_record.work_events else ""
        arguments = [
            wal_record.sequence_number,
            wal_record.SerializeToString(),
            wal_record.paper_count_delta,
            arrived_at,
        ]
        script_keys = [keys.WRITE_AHEAD_LOG, keys.INGEST_COUNTERS, keys.SOURCES, keys.LAST_PUSHES]
        if not await self._commit_script(
            script_keys, [*arguments, arrived_at if is_push else "", *count_arguments]
        ):
            raise TransientError("another gateway wrote first")

    async def _apply_pending_records(self) -> None:
        for serialized_record in await self._redis.hvals(keys.WRITE_AHEAD_LOG):
            await self._apply_record(WalRecord.FromString(serialized_record))

    async def _apply_record(self, wal_record: WalRecord) -> None:
        sequence_number = wal_record.sequence_number
        await asyncio.gather(
            self._work_clusters.put_if_newer(
                [
                    VersionedRow(key, sequence_number, cluster)
                    for key, cluster in wal_record.work_clusters.items()
                ]
            ),
            self._author_lookup.people.put_if_newer(
                [
                    VersionedRow(key, sequence_number, person)
                    for key, person in wal_record.people.items()
                ]
            ),
            self._author_lookup.blocking_indexes.put_if_newer(
                [
                    VersionedRow(key, sequence_number, blocking_index)
                    for key, blocking_index in wal_record.blocking_indexes.items()
                ]
            ),
        )
        await relink_subscribers(
            self._redis, {key: wal_record.people[key] for key in wal_record.relinked_people}
        )
        await publish_events(self._redis, keys.PAPERS, wal_record.work_events)
        await self._redis.hdel(keys.WRITE_AHEAD_LOG, sequence_number)


def _store_trace_contexts(wal_record: WalRecord) -> None:
    """Store the trace context of a push that opens an alert window, to trace its first email."""
    for work_event in wal_record.work_events:
        if work_event.alertable_since and work_event.HasField("trace_context"):
            wal_record.work_clusters[work_event.key].trace_context.CopyFrom(
                work_event.trace_context
            )


def _create_identity_map[Value: (WorkCluster, Person, BlockingIndex)](
    table: VersionedTable[Value], value_type: type[Value]
) -> IdentityMap[Value]:
    """Return an identity map over `table`. It blocks on the event loop, so use it in a thread."""
    loop = asyncio.get_running_loop()
    return IdentityMap(
        value_type,
        lambda requested_keys: asyncio.run_coroutine_threadsafe(
            table.get_many(requested_keys), loop
        ).result(),
    )
