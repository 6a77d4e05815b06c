"""The works that have been emailed to each address, through any of its subscriptions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from paperwake.proto.v1.state_pb2 import DigestEmail
from paperwake.shared.hashed_keys import hash_to_key
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

MAX_MAILED_WORK_KEYS = 60_000  # per address, evicting the oldest; a work has about three keys
# Counted from the last email, and longer than a paper stays recent.
MAILED_WORK_RETENTION_SECONDS = 400 * 86_400
_SECONDS_PER_HOUR = 3600

# ARGV: the email's token, MAX_MAILED_WORK_KEYS, MAILED_WORK_RETENTION_SECONDS, then one
# space-separated list of keys for each work.
_RESERVE_SCRIPT = """
local reserved, added = {}, {}
for i = 4, #ARGV do
  local is_free = true
  for key in string.gmatch(ARGV[i], '%d+') do
    local token = redis.call('ZSCORE', KEYS[1], key)
    if token and tonumber(token) ~= tonumber(ARGV[1]) then is_free = false end
  end
  if is_free then
    for key in string.gmatch(ARGV[i], '%d+') do
      if redis.call('ZADD', KEYS[1], ARGV[1], key) == 1 then added[#added + 1] = key end
    end
    reserved[#reserved + 1] = string.match(ARGV[i], '%d+')
  end
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[2] - 1)
redis.call('EXPIRE', KEYS[1], ARGV[3])
return {reserved, added}
"""


class Reservation(NamedTuple):
    address_key: int
    works: set[int]
    added_keys: list[int]  # those that no earlier attempt of the same email had reserved


class MailedWorks:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._reserve = redis.script(_RESERVE_SCRIPT)

    async def reserve_works(
        self, address_key: int, email: DigestEmail, aliases: Mapping[int, Sequence[int]]
    ) -> Reservation:
        """Reserve for `email` the works that no other email to `address_key` has reserved.

        `aliases` maps each work to its alias keys, which count as the same work. A retry of the
        same email gets the same works.
        """
        key_lists = [
            " ".join(map(str, [work, *alias_keys])) for work, alias_keys in aliases.items()
        ]
        arguments = [
            _compute_email_token(email),
            MAX_MAILED_WORK_KEYS,
            MAILED_WORK_RETENTION_SECONDS,
            *key_lists,
        ]
        reserved_works, added_keys = await self._reserve(
            [keys.get_mailed_works_key(address_key)], arguments
        )
        return Reservation(address_key, set(map(int, reserved_works)), list(map(int, added_keys)))

    async def release(self, reservation: Reservation) -> None:
        """Undo `reservation` for an email that the SMTP server certainly did not accept."""
        if reservation.added_keys:
            await self._redis.zrem(
                keys.get_mailed_works_key(reservation.address_key), *reservation.added_keys
            )

    async def exclude_mailed(
        self, candidates: Sequence[tuple[int, Sequence[int]]]
    ) -> list[list[int]]:
        """Return the unsent works of each (address key, non-empty works) pair in `candidates`."""
        pipeline = self._redis.pipeline()
        for address_key, works in candidates:
            pipeline.zmscore(keys.get_mailed_works_key(address_key), works)
        return [
            [work for work, token in zip(works, tokens, strict=True) if token is None]
            for (_, works), tokens in zip(candidates, await pipeline.execute(), strict=True)
        ]

    async def erase_address(self, address_key: int) -> None:
        await self._redis.delete(keys.get_mailed_works_key(address_key))


def _compute_email_token(email: DigestEmail) -> int:
    """Return a sorted-set score that identifies `email` and sorts by hour, in under 53 bits."""
    return int(email.created_at // _SECONDS_PER_HOUR) << 32 | hash_to_key(email.id) % 2**32
