"""Caches HTTP responses until the system's data version changes."""

import re
from collections.abc import Hashable

from cachetools import TTLCache
from redis.exceptions import RedisError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paperwake.shared.errors import TransientError
from paperwake.shared.messaging.streams import RANKER_GROUP, get_consumer_lag
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.replicated_pipeline import LUA_READ_ONLY_HEADER
from paperwake.shared.repositories.ranker_queues import list_ranker_queues

RESPONSE_CACHE_MAX_BYTES = 64 * 2**20
RESPONSE_CACHE_TTL_SECONDS = 10
_MAX_RESPONSE_CACHE_DIVISOR = 64  # one response may use less than 1/64 of the cache
_MESSAGE_OVERHEAD_BYTES = 1024

# Returns the data version. Every change to a paper, a subscriber, a rating or the model changes it.
_DATA_VERSION_SCRIPT = f"""{LUA_READ_ONLY_HEADER}
local info = redis.call('XINFO', 'STREAM', KEYS[1])
local index = 1
while info[index] ~= 'last-generated-id' do index = index + 2 end
return info[index + 1] .. ' ' .. (redis.call('HGET', KEYS[2], 'number') or '')
"""


def add_response_cache(
    app: ASGIApp, redis: Redis, path_pattern: str, credential_header: str
) -> ASGIApp:
    """Cache the responses to GET requests whose path matches the regex `path_pattern`.

    Each value of the header `credential_header` has separate cache entries.
    """
    path_regex = re.compile(path_pattern)
    read_data_version = redis.script(_DATA_VERSION_SCRIPT)
    cache: TTLCache[Hashable, list[Message]] = TTLCache(
        RESPONSE_CACHE_MAX_BYTES, RESPONSE_CACHE_TTL_SECONDS, getsizeof=_estimate_bytes
    )

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET" or not path_regex.fullmatch(scope["path"]):
            return await app(scope, receive, send)
        try:
            data_version = await read_data_version([keys.CHANGES, keys.INGEST_COUNTERS])
        except RedisError:
            return await app(scope, receive, send)  # the application reports the outage
        cache_key = (
            data_version,
            scope["path"],
            scope["query_string"],
            Headers(scope=scope).get(credential_header),
        )
        messages = cache.get(cache_key, [])
        if not messages:

            async def buffer_message(message: Message) -> None:
                messages.append(message)

            # Checked after the data version is read, and before the response is computed.
            is_cacheable = await _are_feeds_current(redis)
            await app(scope, receive, buffer_message)
            if (
                is_cacheable
                and messages[0]["status"] == 200
                and _estimate_bytes(messages)
                < RESPONSE_CACHE_MAX_BYTES // _MAX_RESPONSE_CACHE_DIVISOR
            ):
                cache[cache_key] = messages
        for message in messages:
            await send(dict(message))
        return None

    return handle_request


async def _are_feeds_current(redis: Redis) -> bool:
    """Return whether the rankers have processed every change.

    Until then, feeds change while the data version does not. A ranker enqueues its follow-up work
    before it acknowledges an entry, so checking the stream before the queues misses no work.
    """
    try:
        if (await get_consumer_lag(redis, RANKER_GROUP)).backlog:
            return False
        return not any(
            [await queue.has_pending_keys() for queue in await list_ranker_queues(redis)]
        )
    except RedisError, TransientError:
        return False


def _estimate_bytes(messages: list[Message]) -> int:
    return sum(len(message.get("body", b"")) + _MESSAGE_OVERHEAD_BYTES for message in messages)
