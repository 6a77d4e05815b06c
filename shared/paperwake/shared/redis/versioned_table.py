"""A table of protobuf values in bucketed Redis hashes, with a revision check on each write."""

import struct
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from google.protobuf.message import Message

from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

_HSCAN_COUNT = 2048
_REVISION_PREFIX = struct.Struct("<Q")
# KEYS: the hash, its secondary indexes, and optionally a stream for events.
# ARGV: the mode ('newer' or 'next'), then for each row its key, its value, one membership digit for
# each index, and its event. Returns the keys of the rejected rows.
_WRITE_SCRIPT = """
local rejected = {}
for i = 2, #ARGV, 4 do
  local key, value, memberships, event = ARGV[i], ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  local old = redis.call('HGET', KEYS[1], key)
  local step = struct.unpack('<I8', value) - (old and struct.unpack('<I8', old) or 0)
  local allowed = step == 1 or (ARGV[1] == 'newer' and step >= 0)
  if allowed then
    redis.call('HSET', KEYS[1], key, value)
    for n = 1, #memberships do
      if string.sub(memberships, n, n) == '1' then
        redis.call('SADD', KEYS[1 + n], key)
      elseif old then
        redis.call('SREM', KEYS[1 + n], key)
      end
    end
    if event ~= '' then redis.call('XADD', KEYS[#KEYS], '*', 'event', event) end
  else
    rejected[#rejected + 1] = key
  end
end
return rejected
"""
DEFAULT_SECONDARY_INDEX = "flagged"


class VersionedRow[Value: Message](NamedTuple):
    key: int
    revision: int
    value: Value


class VersionedTable[Value: Message]:
    """Stores `value_type` messages by integer key, in the hash `get_hash_name(key)`.

    `indexes` maps each secondary index's name to a predicate. The keys of matching values can be
    counted and listed without a scan.
    """

    def __init__(
        self,
        redis: Redis,
        get_hash_name: Callable[[int], str],
        value_type: type[Value],
        indexes: Mapping[str, Callable[[Value], bool]] | None = None,
    ) -> None:
        self._redis = redis
        self._get_hash_name = get_hash_name
        self._value_type = value_type
        self._indexes = indexes or {}
        self._write_script = redis.script(_WRITE_SCRIPT)

    async def get_rows(self, row_keys: Iterable[int]) -> dict[int, VersionedRow[Value]]:
        keys_by_hash = defaultdict(list)
        for key in set(row_keys):
            keys_by_hash[self._get_hash_name(key)].append(key)
        pipeline = self._redis.pipeline()
        for hash_name, hash_keys in keys_by_hash.items():
            pipeline.hmget(hash_name, hash_keys)
        return {
            key: self._decode_row(key, encoded_row)
            for hash_keys, values in zip(
                keys_by_hash.values(), await pipeline.execute(), strict=True
            )
            for key, encoded_row in zip(hash_keys, values, strict=True)
            if encoded_row
        }

    async def get_many(self, row_keys: Iterable[int]) -> dict[int, Value]:
        return {key: row.value for key, row in (await self.get_rows(row_keys)).items()}

    async def get_or_default(self, key: int) -> Value:
        """Return the value of `key`, or an empty message if there is none."""
        return (await self.get_many([key])).get(key) or self._value_type()

    async def scan_values(self, batch_size: int = 8192) -> AsyncIterator[list[Value]]:
        """Yield, in batches, every value that exists throughout the scan, at least once."""
        values = []
        for bucket in range(keys.BUCKET_COUNT):
            async for key, encoded_row in self._redis.hscan_iter(
                self._get_hash_name(bucket), count=_HSCAN_COUNT
            ):
                values.append(self._decode_row(int(key), encoded_row).value)
                if len(values) == batch_size:
                    yield values
                    values = []
        yield values

    async def put_if_newer(self, rows: Sequence[VersionedRow[Value]]) -> None:
        """Write each row unless a later revision is stored."""
        await self._write_rows(rows, "newer", {})

    async def compare_and_set(
        self, rows: Sequence[VersionedRow[Value]], events: Mapping[int, Message] | None = None
    ) -> set[int]:
        """Write each row whose revision is the stored revision plus 1. Return the rejected keys.

        `events[row.key]` is appended to the bucket's pending events atomically with the row.
        """
        return await self._write_rows(rows, "next", events or {})

    async def update_values(
        self, row_keys: Iterable[int], modify: Callable[[int, int, Value], None]
    ) -> dict[int, Value]:
        """Modify and store the values of `row_keys`, retrying on conflict, and return them.

        `modify` receives the key, the new revision, and the stored or an empty value, which it
        changes in place.
        """
        updated_values = {}
        pending_keys = set(row_keys)
        while pending_keys:
            stored_rows = await self.get_rows(pending_keys)
            rows = []
            for key in pending_keys:
                _, revision, updated_values[key] = stored_rows.get(
                    key, VersionedRow(key, 0, self._value_type())
                )
                modify(key, revision + 1, updated_values[key])
                rows.append(VersionedRow(key, revision + 1, updated_values[key]))
            pending_keys = await self.compare_and_set(rows)
        return updated_values

    async def scan_keys(self, bucket: int) -> list[int]:
        return [int(key) for key in await self._redis.hkeys(self._get_hash_name(bucket))]

    async def delete_rows(self, row_keys: Iterable[int]) -> None:
        pipeline = self._redis.pipeline()
        for key in row_keys:
            for index_name in self._indexes:
                pipeline.srem(
                    keys.get_secondary_index_key(self._get_hash_name(key), index_name), key
                )
            pipeline.hdel(self._get_hash_name(key), key)
        await pipeline.execute()

    async def list_indexed_keys(self, index_name: str = DEFAULT_SECONDARY_INDEX) -> list[int]:
        pipeline = self._redis.pipeline()
        for bucket in range(keys.BUCKET_COUNT):
            pipeline.smembers(keys.get_secondary_index_key(self._get_hash_name(bucket), index_name))
        return [int(key) for members in await pipeline.execute() for key in members]

    async def count_indexed_keys(self, index_name: str = DEFAULT_SECONDARY_INDEX) -> int:
        pipeline = self._redis.pipeline()
        for bucket in range(keys.BUCKET_COUNT):
            pipeline.scard(keys.get_secondary_index_key(self._get_hash_name(bucket), index_name))
        return int(sum(await pipeline.execute()))

    async def _write_rows(
        self, rows: Sequence[VersionedRow[Value]], mode: str, events: Mapping[int, Message]
    ) -> set[int]:
        arguments_by_bucket: dict[int, list[bytes | str | int]] = defaultdict(list)
        for key, revision, value in rows:
            encoded_row = _REVISION_PREFIX.pack(revision) + value.SerializeToString()
            memberships = "".join(f"{predicate(value):d}" for predicate in self._indexes.values())
            event = events[key].SerializeToString() if key in events else b""
            arguments_by_bucket[key % keys.BUCKET_COUNT] += [key, encoded_row, memberships, event]
        pipeline = self._redis.pipeline()
        for bucket, arguments in arguments_by_bucket.items():
            hash_name = self._get_hash_name(bucket)
            script_keys = [
                hash_name,
                *(
                    keys.get_secondary_index_key(hash_name, index_name)
                    for index_name in self._indexes
                ),
            ]
            script_keys += [keys.get_pending_events_key(bucket)] if events else []
            await self._write_script(script_keys, [mode, *arguments], client=pipeline)
        return {int(key) for rejected_keys in await pipeline.execute() for key in rejected_keys}

    def _decode_row(self, key: int, encoded_row: bytes) -> VersionedRow[Value]:
        value = self._value_type.FromString(encoded_row[_REVISION_PREFIX.size :])
        return VersionedRow(key, _REVISION_PREFIX.unpack_from(encoded_row)[0], value)
