import random
import time

import pytest

from paperwake.notifier.telemetry import DeliveryTelemetryFactory
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.state_pb2 import DigestEmail
from paperwake.shared.messaging.streams import create_consumer_groups
from paperwake.shared.records.alert_window import WINDOW_SECONDS
from tests.support.catalogues import make_work_key
from tests.support.pipeline import Pipeline
from tests.support.split_records import (
    NEW_WORKS,
    OWN_WORKS,
    READERS,
    SOURCES,
    list_split_pushes,
    list_whole_pushes,
)

OWN_RECORD = OWN_WORKS[0] | {"id": "own"}
CITING_RECORD = NEW_WORKS[0] | {
    "id": "10.1000/citing",
    "title": "Tax law",
    "abstract": "On states.",
}


async def collect_alerts(redis, pushes, rng):
    await redis.flushall()
    await create_consumer_groups(redis)
    pipeline = Pipeline(redis)
    users = {
        await pipeline.subscribe_author(source, user): (source, user)
        for source in (*SOURCES, "portal")
        for user in READERS
    }
    for push in pushes:
        await pipeline.push_records(push.source, push.record, backfill=push.backfill)
        if rng.random() < 0.6:
            await pipeline.process_backlog()
    dois = {make_work_key(work["doi"]): work["doi"] for work in OWN_WORKS + NEW_WORKS}
    return {(*users[user], dois[work]) for user, work in await pipeline.select_digest_papers()}


async def test_alerts_do_not_depend_on_how_records_are_split_and_ordered(redis):
    expected = await collect_alerts(redis, list_whole_pushes(), random.Random(0))
    assert {(user, doi) for _, user, doi in expected} >= {
        (READERS[0], "10.1000/citing"),
        (READERS[0], "10.1000/written"),
        (READERS[1], "10.1000/distant"),
        (READERS[1], "10.1000/topical"),
        (READERS[2], "10.1000/distant"),
    }
    assert {doi for *_, doi in expected}.isdisjoint({"10.1000/old", "10.1000/notice"})
    for seed in range(8):
        actual = await collect_alerts(redis, list_split_pushes(seed), random.Random(seed))
        assert actual == expected, f"seed {seed}"


@pytest.fixture
async def pipeline(redis):
    pipeline = Pipeline(redis)
    await pipeline.push_records("first", OWN_RECORD, backfill=True)
    await pipeline.process_backlog()
    return pipeline


@pytest.mark.parametrize(("delay_seconds", "is_alerted"), [(-60, True), (60, False)])
async def test_late_references_alert_only_within_the_window(
    pipeline, monkeypatch, delay_seconds, is_alerted
):
    user = await pipeline.subscribe_author("first", READERS[0])
    first_push_at = time.time() - WINDOW_SECONDS - delay_seconds
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: first_push_at)
        await pipeline.push_records(
            "first", CITING_RECORD | {"references": [], "title": "", "abstract": ""}
        )
    await pipeline.process_backlog()
    pipeline.alerts.clear()
    await pipeline.push_records("second", CITING_RECORD, backfill=True)
    assert await pipeline.select_digest_papers() == (
        {(user, make_work_key(CITING_RECORD["id"]))} if is_alerted else set()
    )


async def test_a_revision_alerts_nobody_who_subscribed_after_the_first_push(pipeline):
    early_user = await pipeline.subscribe_author("first", READERS[0])
    await pipeline.push_records("first", CITING_RECORD | {"references": []})
    await pipeline.process_backlog()
    await pipeline.subscribe_author("second", READERS[0], since=time.time())
    await pipeline.push_records("first", CITING_RECORD)
    assert await pipeline.select_digest_papers() == {
        (early_user, make_work_key(CITING_RECORD["id"]))
    }


async def test_a_pending_alert_is_dropped_only_for_the_source_that_retracts(pipeline):
    users = [await pipeline.subscribe_author(source, READERS[0]) for source in (*SOURCES, "portal")]
    await pipeline.push_records("first", CITING_RECORD)
    await pipeline.process_backlog()
    await pipeline.push_records(
        "second", {"id": "x", "doi": CITING_RECORD["doi"], "retracted": True}
    )
    assert {user for user, _ in await pipeline.select_digest_papers()} == {users[0], users[2]}
    pipeline.alerts.clear()
    await pipeline.push_records("second", {"id": "x", "deleted": True})
    assert {user for user, _ in await pipeline.select_digest_papers()} == set(users)


async def test_only_the_push_that_opens_the_window_is_a_latency_sample(pipeline):
    await pipeline.subscribe_author("first", READERS[0])
    email = DigestEmail(works=[make_work_key(CITING_RECORD["id"])])
    for record in CITING_RECORD, CITING_RECORD | {"venue": "Revised"}:
        await pipeline.push_records("first", record)
        await pipeline.process_backlog()
        telemetry = await DeliveryTelemetryFactory(pipeline.context).create_telemetry([email])
        with telemetry.track_send(Subscriber(), email.works):
            pass
        assert sum(pipeline.heartbeat.feed_latency.bucket_counts) == 1
        assert sum(pipeline.heartbeat.email_latencies["daily"].bucket_counts) == 1
