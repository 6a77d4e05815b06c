"""Maps user keys to shards. A shard owns whole buckets, so resharding renames no Redis key."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

BUCKET_COUNT = 64


class Shard(NamedTuple):
    number: int
    shard_count: int

    @property
    def is_standby(self) -> bool:
        return self.number >= self.shard_count

    def owns_key(self, user_key: int) -> bool:
        return get_shard_number(user_key, self.shard_count) == self.number


def get_shard_number(user_key: int, shard_count: int) -> int:
    return user_key % BUCKET_COUNT % shard_count


def group_by_shard(user_keys: Iterable[int], shard_count: int) -> dict[int, list[int]]:
    keys_by_shard = defaultdict(list)
    for user_key in user_keys:
        keys_by_shard[get_shard_number(user_key, shard_count)].append(user_key)
    return keys_by_shard


def add_shard_suffix(name: str, shard_number: int) -> str:
    """Return the name of a shard's service, queue or consumer group. Shard 0 has no suffix."""
    return f"{name}-{shard_number}" if shard_number else name
