"""Model versions: which one is live, and which is being built.

A version also fixes the number of shards, so that resharding is staged and activated like a model.
"""

import time
from dataclasses import dataclass, fields

from paperwake.proto.v1.events_pb2 import Change
from paperwake.proto.v1.model_pb2 import Model
from paperwake.proto.v1.signals_pb2 import ReadVersion
from paperwake.shared.errors import TransientError
from paperwake.shared.messaging.streams import (
    LUA_STREAM_FUNCTIONS,
    NEXT_ENTRY_ID,
    RANKER_GROUP,
    STREAM_PAYLOAD_FIELD,
    get_last_offset,
)
from paperwake.shared.recommender.ranking.default_model import MIN_PAPERS_TO_FIT, load_default_model
from paperwake.shared.recommender.ranking.feature_names import validate_feature_names
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

# When the shard count changes, every consumer group restarts at the slowest group's offset, so
# that no subscriber misses an entry by changing shard. Activating a copy of the live model leaves
# the rollback target unchanged. Returns the version that is no longer needed.
_ACTIVATE_MODEL_SCRIPT = (
    LUA_STREAM_FUNCTIONS
    + """
local stored = redis.call('HMGET', KEYS[1], 'live', 'previous', 'shards')
if stored[1] == ARGV[1] then return 0 end
local shards, previous, dropped = #ARGV - 6, stored[1] or 0, stored[2] or 0
if shards ~= tonumber(stored[3] or 1) then
  local min_offset = get_last_offset(KEYS[2])
  for _, group in ipairs(list_groups(KEYS[2])) do
    min_offset = math.min(min_offset, group[2])
    redis.call('XGROUP', 'DESTROY', KEYS[2], group[1])
  end
  for i = 7, #ARGV do
    redis.call('XGROUP', 'CREATE', KEYS[2], ARGV[i], string.format('0-%d', min_offset),
               'ENTRIESREAD', min_offset)  -- or Redis cannot tell an autoscaler the group's lag
  end
end
if ARGV[6] == '1' then previous, dropped = dropped, previous end
redis.call('HSET', KEYS[1], 'live', ARGV[1], 'previous', previous, 'building', 0)
redis.call('HSET', KEYS[1], 'summary', ARGV[5], 'shards', shards)
redis.call('HSET', KEYS[1], 'published', redis.call('TIME')[1])
redis.call('XADD', KEYS[2], ARGV[2], ARGV[3], ARGV[4])
return dropped
"""
)


@dataclass(frozen=True)
class Versions:
    """The Redis hash `keys.VERSIONS`. The field names are stored.

    Version 0 is the bundled default model, which is never stored.
    """

    live: int = 0
    building: int = 0
    previous: int = 0
    shards: int = 1
    building_shards: int = 1
    wanted_shards: int = 1  # the target shard count of the next version
    published: int = 0  # the Unix time at which the live version was activated
    attempts: int = 0  # the fits started since one last finished
    papers: int = 0  # the catalogue's paper count at the last fit attempt
    trained: int = 0  # the Unix time of the last training
    trained_position: int = 0  # the change log's offset at the last training

    def is_refit_threshold_reached(self, paper_count: int) -> bool:
        """Corpus statistics are fitted once there are enough papers, and again at each doubling."""
        return paper_count >= max(MIN_PAPERS_TO_FIT, 2 * self.papers)


class ModelRegistry:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._cached_model: Model | None = None
        self._validated_model: Model | None = None

    async def get_versions(self) -> Versions:
        field_names = [field.name for field in fields(Versions)]
        stored_fields = zip(
            field_names, await self._redis.hmget(keys.VERSIONS, field_names), strict=True
        )
        return Versions(**{name: int(value) for name, value in stored_fields if value})

    async def get_shard_count(self) -> int:
        return (await self.get_versions()).shards

    async def set_target_shard_count(self, shard_count: int) -> None:
        await self._redis.hset(keys.VERSIONS, "wanted_shards", shard_count)

    async def get_read_version(self) -> ReadVersion:
        offset = await get_last_offset(self._redis, keys.CHANGES, confirmed=False)
        versions = await self.get_versions()
        return ReadVersion(
            model_version=versions.live, min_offset=offset, shard_count=versions.shards
        )

    async def load_model(self, version: int) -> Model:
        """Return model `version`. Raise `UnknownFeatureError` if this release lacks a feature."""
        model = await self._read_model(version)
        if model is not self._validated_model:
            validate_feature_names(model)
            self._validated_model = model
        return model

    async def _read_model(self, version: int) -> Model:
        if not self._cached_model or version != self._cached_model.version:
            serialized = await self._redis.get(keys.get_model_key(version))
            if version and serialized is None:
                raise TransientError(f"model {version} has been replaced")
            self._cached_model = Model.FromString(serialized) if version else load_default_model()
        return self._cached_model

    async def load_active_model(self) -> Model:
        """Return the live model unvalidated, for classification and display."""
        return await self._read_model((await self.get_versions()).live)

    async def stage_model(self, model: Model, shard_count: int) -> None:
        """Assign `model.version` and store `model`, so that the replicas build its read models."""
        abandoned_version = (await self.get_versions()).building
        model.version = await self._redis.hincrby(keys.VERSIONS, "issued")
        await self._redis.set(keys.get_model_key(model.version), model.SerializeToString())
        await self._redis.hset(
            keys.VERSIONS, mapping={"building": model.version, "building_shards": shard_count}
        )
        await self._redis.delete(keys.get_model_key(abandoned_version))

    async def activate_model(self, model: Model, shard_count: int, is_copy: bool = False) -> None:
        """Make `model` live atomically. Keep the previous version, and delete the one before."""
        version = model.version
        event = Change(model=model.version).SerializeToString()
        script = self._redis.script(_ACTIVATE_MODEL_SCRIPT)
        group_names = [RANKER_GROUP.get_shard_group(shard).name for shard in range(shard_count)]
        dropped_version = int(
            await script(
                [keys.VERSIONS, keys.CHANGES],
                [
                    version,
                    NEXT_ENTRY_ID,
                    STREAM_PAYLOAD_FIELD,
                    event,
                    model.summary,
                    int(is_copy),
                    *group_names,
                ],
            )
        )
        await self._redis.delete(keys.get_model_key(dropped_version))

    async def set_attempt_count(self, attempt_count: int) -> None:
        await self._redis.hset(keys.VERSIONS, "attempts", attempt_count)

    async def record_fit(self, paper_count: int, trained: bool) -> None:
        """Record a finished fit. The first fit of any kind starts the training schedule."""
        field_values = {"papers": paper_count, "attempts": 0}
        if trained or not (await self.get_versions()).trained:
            field_values |= {
                "trained": int(time.time()),
                "trained_position": await get_last_offset(self._redis, keys.CHANGES),
            }
        await self._redis.hset(keys.VERSIONS, mapping=field_values)

    async def get_summary(self) -> str:
        summary: bytes = await self._redis.hget(keys.VERSIONS, "summary") or b""
        return summary.decode() or load_default_model().summary
