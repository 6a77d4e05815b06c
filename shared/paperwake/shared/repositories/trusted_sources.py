"""The sources whose retractions apply to the users of every source."""

from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

# A script, so that the write waits for Redis's replicas.
_UPDATE_SET_SCRIPT = "redis.call(ARGV[1], KEYS[1], ARGV[2])"


async def get_trusted_sources(redis: Redis) -> set[str]:
    return {name.decode() for name in await redis.smembers(keys.TRUSTED_SOURCES)}


async def set_source_trust(redis: Redis, source: str, trusted: bool) -> None:
    command = "SADD" if trusted else "SREM"
    await redis.script(_UPDATE_SET_SCRIPT)([keys.TRUSTED_SOURCES], [command, source])
