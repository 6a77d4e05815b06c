"""Subscribers whose email `digest --now` sends immediately, regardless of cadence or backoff."""

from collections.abc import Sequence

from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue

_COMPLETE_SCRIPT = """
if tonumber(redis.call('GET', KEYS[2]) or 0) == tonumber(ARGV[1]) then
  redis.call('SREM', KEYS[1], unpack(ARGV, 2))
end
"""


class FlushRequests:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._delivery_queue = WorkQueue(redis, keys.DELIVERY_QUEUE)

    async def request_flush(self) -> None:
        await self._redis.incr(keys.FLUSH_GENERATION)
        if subscriber_keys := await self._delivery_queue.list_keys():
            await self._redis.sadd(keys.FLUSH_REQUESTS, *subscriber_keys)

    async def enqueue_pending(self) -> int:
        """Make every subscriber with a pending flush request due now, and return their count."""
        subscriber_keys = [int(key) for key in await self._redis.smembers(keys.FLUSH_REQUESTS)]
        await self._delivery_queue.enqueue_keys(subscriber_keys)
        return len(subscriber_keys)

    async def get_generation(self) -> int:
        """Return a counter that each flush request increments."""
        return int(await self._redis.get(keys.FLUSH_GENERATION) or 0)

    async def filter_requested(self, subscriber_keys: Sequence[int]) -> set[int]:
        memberships = await self._redis.smismember(keys.FLUSH_REQUESTS, subscriber_keys)
        return {
            key for key, is_member in zip(subscriber_keys, memberships, strict=True) if is_member
        }

    async def mark_completed(self, subscriber_keys: Sequence[int], generation: int) -> None:
        """Remove the requests of `subscriber_keys`, unless a flush followed `generation`.

        A later flush also covers alerts that the finished delivery had not read.
        """
        if subscriber_keys:
            await self._redis.script(_COMPLETE_SCRIPT)(
                [keys.FLUSH_REQUESTS, keys.FLUSH_GENERATION], [generation, *subscriber_keys]
            )
