"""Fixed-window rate limits that all replicas share."""

from paperwake.shared.hashed_keys import hash_to_key
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

# ARGV: the limit, and the window in ms. Returns 0, or the ms until the window ends.
_CONSUME_SCRIPT = """
local count = redis.call('INCR', KEYS[1])
if count == 1 then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
return count > tonumber(ARGV[1]) and math.max(redis.call('PTTL', KEYS[1]), 1) or 0
"""


async def consume_rate_limit(redis: Redis, name: str, limit: int, window_seconds: float) -> float:
    """Count one request against `limit` requests per `window_seconds`.

    Returns 0 if the request is allowed, and otherwise the seconds until the window ends.
    """
    arguments = [limit, round(window_seconds * 1000)]
    counter_key = keys.get_rate_limit_key(str(hash_to_key(name)))
    retry_after_ms = await redis.script(_CONSUME_SCRIPT)([counter_key], arguments)
    return int(retry_after_ms) / 1000
