"""Format 2 to 3: the stored works' dates, retractions and `ancillary` flags.

Alert windows need no write, since a source record without `first_push` closes its work's window.
Each work cluster is written back under its own revision, so it never replaces a later change.
"""

import time
from collections.abc import Mapping, Set
from copy import deepcopy

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.proto.v1.events_pb2 import WorkChanged
from paperwake.proto.v1.registry_pb2 import SourceRecord, WalRecord, WorkCluster
from paperwake.shared.messaging.streams import publish_events
from paperwake.shared.recommender.sparse.arrays import iter_chunks
from paperwake.shared.records.dates import (
    PublicationDay,
    get_utc_day,
    get_work_day,
    resolve_record_day,
    resolve_stated_day,
)
from paperwake.shared.records.facets import get_withheld_facet
from paperwake.shared.records.identifiers import parse_public_id
from paperwake.shared.records.work_clusters import (
    get_withholding_sources,
    is_ancillary_work,
    is_work_active,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedRow
from paperwake.shared.repositories.harvesters import REGISTRY_KINDS, HarvesterRepository
from paperwake.shared.repositories.ingest_counters import get_wal_sequence_number
from paperwake.shared.repositories.works import WorkRepository, open_work_table

BATCH_SIZE = 2048

_REPLACE_WAL_RECORD_SCRIPT = """
if redis.call('HEXISTS', KEYS[1], ARGV[1]) == 1 then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
end
"""
# A later sequence number means that another process has finished the migration, and set the count.
_SET_PAPER_COUNT_SCRIPT = """
if redis.call('HGET', KEYS[1], 'number') == ARGV[1] then
  redis.call('HSET', KEYS[1], 'papers', ARGV[2])
end
"""


async def migrate_works(redis: Redis) -> None:
    """Idempotent, and safe to interrupt or to run in several processes concurrently."""
    sequence_number = await get_wal_sequence_number(redis)
    harvesters = await HarvesterRepository(redis).list_harvesters()
    registry_sources = {
        harvester.source_config.source
        for harvester in harvesters
        if harvester.source_config.kind in REGISTRY_KINDS
    }
    await _migrate_pending_wal_records(redis, registry_sources)
    active_count = 0
    for bucket in range(keys.BUCKET_COUNT):
        cluster_keys = await WorkRepository(redis).table.scan_keys(bucket)
        for batch in iter_chunks(cluster_keys, BATCH_SIZE):
            clusters = await _migrate_clusters(redis, batch, registry_sources)
            await _republish_outdated_works(redis, clusters)
            active_count += sum(map(is_work_active, clusters.values()))
    await redis.script(_SET_PAPER_COUNT_SCRIPT)(
        [keys.INGEST_COUNTERS], [sequence_number, active_count]
    )


async def _migrate_pending_wal_records(redis: Redis, registry_sources: Set[str]) -> None:
    """A gateway still applies them. Their clusters are stored now, so that the scan counts them."""
    for serialized in await redis.hvals(keys.WRITE_AHEAD_LOG):
        wal_record = WalRecord.FromString(serialized)
        rows = [
            VersionedRow(
                key, wal_record.sequence_number, _migrate_cluster(cluster, registry_sources)
            )
            for key, cluster in wal_record.work_clusters.items()
        ]
        for row in rows:
            wal_record.work_clusters[row.key].CopyFrom(row.value)
        arguments = [wal_record.sequence_number, wal_record.SerializeToString()]
        await redis.script(_REPLACE_WAL_RECORD_SCRIPT)([keys.WRITE_AHEAD_LOG], arguments)
        await WorkRepository(redis).table.put_if_newer(rows)


async def _migrate_clusters(
    redis: Redis, cluster_keys: list[int], registry_sources: Set[str]
) -> dict[int, WorkCluster]:
    """Return the migrated clusters, omitting the rows that are only aliases."""
    table = WorkRepository(redis).table
    rows = [
        row for row in (await table.get_rows(cluster_keys)).values() if row.value.source_records
    ]
    clusters = {row.key: _migrate_cluster(row.value, registry_sources) for row in rows}
    await table.put_if_newer(
        [row._replace(value=clusters[row.key]) for row in rows if clusters[row.key] != row.value]
    )
    return clusters


async def _republish_outdated_works(redis: Redis, clusters: Mapping[int, WorkCluster]) -> None:
    """Have the classifier process them again. A work with no `Work` row already has an event."""
    works = await open_work_table(redis).get_many(clusters)
    events = [
        WorkChanged(key=key) for key, work in works.items() if _is_outdated(work, clusters[key])
    ]
    await publish_events(redis, keys.PAPERS, events)


def _migrate_cluster(cluster: WorkCluster, registry_sources: Set[str]) -> WorkCluster:
    if cluster.changed:  # only format 3 sets it
        return cluster
    migrated = deepcopy(cluster)
    for source_record in migrated.source_records:
        record = source_record.record
        if not record.deleted:
            source_record.date_ordinal, source_record.has_date = _resolve_stored_day(source_record)
            # Format 2 did not store who sent a record. A registry's own ids are all public.
            source_record.retracted_by_registry = (
                record.retracted
                and record.source in registry_sources
                and bool(parse_public_id(record.id))
            )
    return migrated


def _resolve_stored_day(source_record: SourceRecord) -> PublicationDay:
    """Format 2 stored the earliest day of all revisions, but not when the latest one arrived."""
    today = get_utc_day(time.time())
    if not source_record.record.published:
        return resolve_record_day(
            source_record.record,
            SourceRecord(date_ordinal=source_record.date_ordinal),
            today,
            backfill=True,
        )
    if source_record.date_ordinal == get_utc_day(source_record.arrived_at):
        day_on_arrival = resolve_stated_day(
            source_record.record.published, source_record.date_ordinal
        )
        if day_on_arrival.dated:
            return day_on_arrival
    return resolve_stated_day(source_record.record.published, today)


def _is_outdated(work: Work, cluster: WorkCluster) -> bool:
    if not is_work_active(cluster):
        return not work.deleted
    is_withheld = get_withheld_facet() in np.frombuffer(work.facets, "<i4")
    return (
        work.deleted
        or (work.date_ordinal, work.has_date) != get_work_day(cluster)
        or work.is_ancillary != is_ancillary_work(cluster)
        or is_withheld != bool(get_withholding_sources(cluster))
    )
