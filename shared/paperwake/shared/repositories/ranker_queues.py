"""The work queues of one ranker shard."""

from collections.abc import Iterable

from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.sharding import add_shard_suffix, group_by_shard


class RankerQueues:
    def __init__(self, redis: Redis, shard: int) -> None:
        queue_keys = [
            add_shard_suffix(queue_key, shard)
            for queue_key in (keys.FULL_REBUILD_QUEUE, keys.REBUILD_QUEUE, keys.RESCORE_QUEUE)
        ]
        self.full_rebuilds = WorkQueue(redis, add_shard_suffix(keys.FULL_REBUILD_QUEUE, shard))
        self.rebuilds = WorkQueue(redis, add_shard_suffix(keys.REBUILD_QUEUE, shard))
        self.rescores = WorkQueue(redis, add_shard_suffix(keys.RESCORE_QUEUE, shard))
        self._redis = redis
        self._redis_keys = [*queue_keys, *map(keys.get_leases_key, queue_keys)]

    async def has_pending_keys(self) -> bool:
        return bool(await self._redis.exists(*self._redis_keys))


async def list_ranker_queues(redis: Redis) -> list[RankerQueues]:
    return [
        RankerQueues(redis, shard) for shard in range(await ModelRegistry(redis).get_shard_count())
    ]


async def enqueue_feed_rebuilds(redis: Redis, user_keys: Iterable[int]) -> None:
    """A key that is enqueued during resharding may be lost, but a full rebuild follows that."""
    shard_count = await ModelRegistry(redis).get_shard_count()
    for shard, shard_user_keys in group_by_shard(user_keys, shard_count).items():
        await RankerQueues(redis, shard).rebuilds.enqueue_keys(shard_user_keys)
