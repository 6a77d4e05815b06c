import asyncio

import pytest

from paperwake.gateway import write_ahead_log
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.proto.v1.events_pb2 import WorkChanged
from paperwake.shared.errors import TransientError
from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD
from paperwake.shared.redis import keys
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.works import WorkRepository
from tests.support.catalogues import make_paper, make_record, make_work_key


async def push_records(writer, *records, source="default"):
    return await writer.run_transaction(
        lambda transaction: transaction.ingest_records(
            [make_record(record, source) for record in records], False
        )
    )


async def read_alertable_keys(redis):
    events = (
        WorkChanged.FromString(fields[STREAM_PAYLOAD_FIELD])
        for _, fields in await redis.xrange(keys.PAPERS)
    )
    return [event.key for event in events if event.alertable_since]


async def test_concurrent_pushes_of_one_paper_create_one_work(redis):
    pushes = (
        push_records(
            CatalogueWriter(redis), make_paper(f"{index}", doi="10.1000/x"), source=f"s{index}"
        )
        for index in range(6)
    )
    assert sorted(await asyncio.gather(*pushes)) == [["added"], *[["joined"]] * 5]
    assert (
        (await get_ingest_counters(redis)).paper_count == len(await read_alertable_keys(redis)) == 1
    )


async def test_an_interrupted_transaction_is_replayed_by_another_gateway(redis, monkeypatch):
    async def raise_connection_error(*_):
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(write_ahead_log, "publish_events", raise_connection_error)
        with pytest.raises(ConnectionError):
            await push_records(CatalogueWriter(redis), make_paper("x", "One"))
    assert not await read_alertable_keys(redis)
    await CatalogueWriter(redis).replay_pending_records()
    assert await read_alertable_keys(redis) == [make_work_key("x")]
    assert await push_records(CatalogueWriter(redis), make_paper("x", "One")) == ["unchanged"]


async def test_a_gateway_that_lost_the_write_lock_writes_nothing(redis):
    loop = asyncio.get_running_loop()

    async def take_over_lock():
        await redis.delete(keys.WRITE_LOCK)
        await push_records(CatalogueWriter(redis), make_paper("x", "Later"))

    def ingest_and_lose_lock(transaction):
        transaction.ingest_records([make_record(make_paper("x", "Stale"))], False)
        asyncio.run_coroutine_threadsafe(take_over_lock(), loop).result()

    with pytest.raises(TransientError):
        await CatalogueWriter(redis).run_transaction(ingest_and_lose_lock)
    work_key = make_work_key("x")
    records = await WorkRepository(redis).get_merged_records([work_key])
    assert records[work_key].title == "Later"
    assert (await get_ingest_counters(redis)).paper_count == 1
