import asyncio
from datetime import UTC, date, datetime

import pytest

from paperwake.gateway.schemas.harvesters import NewHarvester
from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.proto.v1.events_pb2 import WorkChanged
from paperwake.proto.v1.registry_pb2 import SourceRecord, WalRecord, WorkCluster
from paperwake.shared.messaging.streams import publish_events
from paperwake.shared.migrations import works as migration
from paperwake.shared.migrations.works import migrate_works
from paperwake.shared.recommender.text.feature_extraction import extract_work_features
from paperwake.shared.redis import keys
from paperwake.shared.redis.versioned_table import VersionedRow
from paperwake.shared.repositories.harvesters import HarvesterRepository
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.works import WorkRepository, open_work_table
from tests.support.catalogues import make_paper, make_record, make_work_key
from tests.support.pipeline import Pipeline
from tests.support.split_records import OWN_WORKS, READERS

ARRIVAL = datetime(2024, 6, 1, 12, tzinfo=UTC)
ARRIVAL_DAY = ARRIVAL.toordinal()


def build_record(name, **fields):
    """Return a record that cites the user, so any open alert window would trigger an alert."""
    return make_paper(f"10.1000/{name}", f"Otters, {name}", cites=[OWN_WORKS[0]["doi"]]) | fields


def build_source_record(name, source="first", date_ordinal=ARRIVAL_DAY, **fields):
    """Return a source record as format 2 stored it."""
    record = make_record(build_record(name, **fields), source)
    return SourceRecord(
        record=record, date_ordinal=date_ordinal, has_date=True, arrived_at=ARRIVAL.timestamp()
    )


def build_cluster(*source_records):
    return WorkCluster(source_records=source_records, alertable_since=ARRIVAL.timestamp())


def build_work(work_key, cluster):
    """Return the work by format 2's rules: any retraction deletes it; the earliest date wins."""
    if any(source_record.record.retracted for source_record in cluster.source_records):
        return Work(key=work_key, revision=1, deleted=True)
    work = extract_work_features(work_key, 1, cluster)
    work.date_ordinal = min(source_record.date_ordinal for source_record in cluster.source_records)
    work.is_ancillary = False
    return work


STORED_RECORDS = {
    "plain": [build_source_record("plain")],
    "corrected": [build_source_record("corrected", date_ordinal=date(2017, 1, 8).toordinal())],
    "future": [build_source_record("future", published="2099")],
    "erratum": [build_source_record("erratum", type="erratum")],
    "disputed": [
        build_source_record("disputed"),
        build_source_record("disputed", "second", retracted=True),
    ],
    "retracted": [
        build_source_record("retracted"),
        build_source_record("retracted", "crossref", retracted=True),
    ],
}


async def store_format_2(redis):
    clusters = {
        make_work_key(f"10.1000/{name}"): build_cluster(*source_records)
        for name, source_records in STORED_RECORDS.items()
    }
    await WorkRepository(redis).table.put_if_newer(
        [VersionedRow(work_key, 1, cluster) for work_key, cluster in clusters.items()]
    )
    await open_work_table(redis).put_if_newer(
        [
            VersionedRow(work_key, 1, build_work(work_key, cluster))
            for work_key, cluster in clusters.items()
        ]
    )
    pending_key = make_work_key("10.1000/pending")
    wal_record = WalRecord(
        sequence_number=2,
        work_clusters={
            pending_key: build_cluster(build_source_record("pending", published="2099"))
        },
        work_events=[WorkChanged(key=pending_key)],
    )
    await redis.hset(keys.WRITE_AHEAD_LOG, 2, wal_record.SerializeToString())
    await redis.hset(keys.INGEST_COUNTERS, mapping={"number": 2, "papers": 5})
    harvester = NewHarvester(kind="crossref", query="otters", source="crossref")
    await HarvesterRepository(redis).upsert_harvester(
        "crossref", harvester.to_source_config(), harvester.to_polling_options()
    )


async def migrate_concurrently(redis, _monkeypatch):
    await asyncio.gather(*(migrate_works(redis) for _ in range(3)))


async def migrate_after_a_crash(redis, monkeypatch):
    async def crash_on_events(_redis, _stream, events):
        if events:
            raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(migration, "publish_events", crash_on_events)
        with pytest.raises(ConnectionError):
            await migrate_works(redis)
    await migrate_works(redis)


@pytest.mark.parametrize("migrate", [migrate_concurrently, migrate_after_a_crash])
async def test_stored_works_follow_the_new_rules_and_never_alert(redis, monkeypatch, migrate):
    await store_format_2(redis)
    await migrate(redis, monkeypatch)
    assert (await get_ingest_counters(redis)).paper_count == 6
    pipeline = Pipeline(redis)
    user = await pipeline.subscribe_author("first", READERS[0])
    await pipeline.push_records("first", OWN_WORKS[0] | {"id": "own"}, backfill=True)
    await pipeline.process_backlog()
    works = {
        name: await open_work_table(redis).get_or_default(make_work_key(f"10.1000/{name}"))
        for name in [*STORED_RECORDS, "pending"]
    }
    assert {name: work.date_ordinal for name, work in works.items() if not work.deleted} == {
        **dict.fromkeys(["plain", "corrected", "erratum", "disputed"], ARRIVAL_DAY),
        **dict.fromkeys(["future", "pending"], 0),
    }
    assert [name for name, work in works.items() if work.is_ancillary] == ["erratum"]

    stream_length = await redis.xlen(keys.PAPERS)
    await migrate_works(redis)
    assert await redis.xlen(keys.PAPERS) == stream_length

    for source in "first", "third":
        await pipeline.push_records(
            source, *(build_record(name, venue="Revised") for name in works)
        )
    await pipeline.process_backlog()
    assert pipeline.alerts == []
    await pipeline.push_records("first", build_record("new"))
    assert await pipeline.select_digest_papers() == {(user, make_work_key("10.1000/new"))}


async def test_an_alert_that_was_pending_in_format_2_is_published(redis):
    await store_format_2(redis)
    work_key = make_work_key("10.1000/plain")
    await publish_events(
        redis, keys.PAPERS, [WorkChanged(key=work_key, alertable_since=ARRIVAL.timestamp())]
    )
    await migrate_works(redis)
    pipeline = Pipeline(redis)
    user = await pipeline.subscribe_author("first", READERS[0])
    await pipeline.push_records("first", OWN_WORKS[0] | {"id": "own"}, backfill=True)
    assert await pipeline.select_digest_papers() == {(user, work_key)}
