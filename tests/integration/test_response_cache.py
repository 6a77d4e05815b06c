"""A response that was computed before the rankers finished is never served afterwards."""

from itertools import count

import httpx
import pytest
from starlette.responses import JSONResponse

from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.streams import RANKER_GROUP, publish_events
from paperwake.shared.redis import keys
from paperwake.shared.repositories.ranker_queues import RankerQueues
from paperwake.shared.runtime.response_cache import add_response_cache


@pytest.fixture
async def get_response_number(redis):
    """Return a function that gives the sequence number of the response that a GET receives."""
    numbers = count(1)

    async def app(scope, receive, send):
        await JSONResponse(next(numbers))(scope, receive, send)

    async def request_feed():
        return (await client.get("/feed")).json()

    transport = httpx.ASGITransport(add_response_cache(app, redis, "/feed", "authorization"))
    async with httpx.AsyncClient(transport=transport, base_url="http://test") as client:
        yield request_feed


async def test_a_response_is_cached_only_after_the_change_is_ranked(redis, get_response_number):
    await publish_events(redis, keys.CHANGES, [Change()])
    assert await get_response_number() == 1
    await redis.xreadgroup(RANKER_GROUP.name, "ranker", {keys.CHANGES: ">"})
    assert await get_response_number() == 2
    await redis.xack(keys.CHANGES, RANKER_GROUP.name, "0-1")
    assert [await get_response_number(), await get_response_number()] == [3, 3]


async def test_a_response_is_cached_only_after_rescoring(redis, get_response_number):
    rescores = RankerQueues(redis, 0).rescores
    await rescores.enqueue_keys([1])
    assert await get_response_number() == 1
    async with rescores.claim_keys(1):
        assert await get_response_number() == 2
    assert [await get_response_number(), await get_response_number()] == [3, 3]
