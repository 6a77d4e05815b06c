"""Create a backup of a running system.

The catalogue, which is most of the data, is copied without a lock. Its write lock is then held to
copy the rows revised meanwhile and all other keys; a restore applies the parts in order, so the
later copy of a row wins. Pending work is written to its next key before it is removed from the
previous one, so reading the keys in pipeline order may copy it twice, but never misses it.
"""

import re
import time
from collections.abc import AsyncIterator, Callable, Iterable
from itertools import batched, groupby
from pathlib import Path

from paperwake.cli.backups.archive import open_backup_writer
from paperwake.cli.backups.revisions import read_revised_rows
from paperwake.proto.v1.backup_pb2 import BackupHeader, BackupPart
from paperwake.shared.errors import TransientError
from paperwake.shared.messaging.streams import (
    CLASSIFIER_GROUP,
    NOTIFIER_GROUP,
    RANKER_GROUP,
    STREAM_PAYLOAD_FIELD,
    ConsumerGroup,
    get_consumer_lag,
)
from paperwake.shared.migrations.startup_checks import CURRENT_SCHEMA_VERSION, migrate_schema
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.lock import acquire_write_lock
from paperwake.shared.repositories.ingest_counters import get_wal_sequence_number

BACKUP_BATCH_SIZE = 1000
KEY_SCAN_COUNT = 10_000
# Rows of these tables are never deleted, and a row's revision is a write-ahead log sequence number.
_CATALOGUE_TABLE_PATTERN = re.compile(r"\{w\d+\}:(dossiers|people|hints|works)")
# By Redis type, for the types whose value is read with a single command.
_READ_COMMANDS: dict[str, Callable[[Redis, str], object]] = {
    "string": lambda pipeline, key_name: pipeline.get(key_name),
    "set": lambda pipeline, key_name: pipeline.smembers(key_name),
    "list": lambda pipeline, key_name: pipeline.lrange(key_name, 0, -1),
    "zset": lambda pipeline, key_name: pipeline.zrange(key_name, 0, -1, withscores=True),
}


async def create_backup(redis: Redis, path: Path) -> None:
    await migrate_schema(redis)
    header = BackupHeader(format=CURRENT_SCHEMA_VERSION, made=time.time())
    with open_backup_writer(path, header) as write_part:
        copier = _BackupCopier(redis, write_part)
        first_revision = await _find_first_unapplied_revision(redis)
        await copier.copy_catalogue()
        async with acquire_write_lock(redis, is_backup=True):
            last_revision = await get_wal_sequence_number(redis)
            await copier.copy_remainder(range(first_revision, last_revision + 1))
            if await get_wal_sequence_number(redis) != last_revision:
                raise TransientError("the catalogue changed, as this process was paused")
    await redis.set(keys.LAST_BACKUP, header.made)


async def _find_first_unapplied_revision(redis: Redis) -> int:
    sequence_number = await get_wal_sequence_number(redis)
    return (
        sequence_number
        if await redis.hexists(keys.WRITE_AHEAD_LOG, sequence_number)
        else sequence_number + 1
    )


class _BackupCopier:
    def __init__(self, redis: Redis, write_part: Callable[[BackupPart], None]) -> None:
        self._redis = redis
        self._write_part = write_part
        self._copied_offsets: dict[str, int] = {}  # by stream
        self._copied_dead_letters: set[tuple[bytes, ...]] = set()

    async def copy_catalogue(self) -> None:
        """Copy the catalogue's tables while they change.

        The classifier may yet write a work under an older revision, which the catch-up does not
        read. Its pending input is therefore copied first, and is processed again after a restore.
        """
        await self._copy_unprocessed_entries(CLASSIFIER_GROUP)
        await self._copy_keys([keys.EMBEDDING_QUEUE, keys.get_leases_key(keys.EMBEDDING_QUEUE)])
        await self._copy_keys([keys.DEAD_LETTERS])
        key_names = await scan_key_names(self._redis)
        await self._copy_keys([key_name for key_name in key_names if _is_catalogue_table(key_name)])

    async def copy_remainder(self, new_revisions: range) -> None:
        """Copy every other key, and the catalogue's rows that have one of `new_revisions`."""
        for group in CLASSIFIER_GROUP, RANKER_GROUP, NOTIFIER_GROUP:
            await self._copy_unprocessed_entries(group)
        for pattern in keys.BACKUP_KEY_PATTERNS:
            key_names = [
                key_name
                for key_name in await scan_key_names(self._redis)
                if re.fullmatch(pattern, key_name)
            ]
            for is_catalogue, key_group in groupby(key_names, _is_catalogue_table):
                if not is_catalogue:
                    await self._copy_keys(key_group)
                elif new_revisions:
                    await self._copy_revised_rows(key_group, new_revisions.start)

    async def _copy_revised_rows(self, key_names: Iterable[str], first_revision: int) -> None:
        for key_name in key_names:
            async for part in read_revised_rows(self._redis, key_name, first_revision):
                self._write_part(part)

    async def _copy_keys(self, key_names: Iterable[str]) -> None:
        for batch in batched(key_names, BACKUP_BATCH_SIZE, strict=False):
            async for part in _read_key_parts(self._redis, list(batch)):
                if part.key == keys.DEAD_LETTERS:  # a restore appends these, so none may repeat
                    if tuple(part.items) in self._copied_dead_letters:
                        continue
                    self._copied_dead_letters.add(tuple(part.items))
                self._write_part(part)

    async def _copy_unprocessed_entries(self, group: ConsumerGroup) -> None:
        stream = group.stream
        lag = await get_consumer_lag(self._redis, group)
        start_offset = max(int(lag.done), self._copied_offsets.get(stream, 0)) + 1
        end_offset = int(lag.end)
        self._copied_offsets[stream] = end_offset
        for first_offset in range(start_offset, end_offset + 1, BACKUP_BATCH_SIZE):
            last_offset = min(first_offset + BACKUP_BATCH_SIZE - 1, end_offset)
            entries = await self._redis.xrange(stream, f"0-{first_offset}", f"0-{last_offset}")
            payloads = [fields[STREAM_PAYLOAD_FIELD] for _, fields in entries]
            self._write_part(BackupPart(key=stream, type="log", items=payloads))


def _is_catalogue_table(key_name: str) -> bool:
    return bool(_CATALOGUE_TABLE_PATTERN.fullmatch(key_name))


async def scan_key_names(redis: Redis) -> list[str]:
    """Return the sorted names of all keys that belong to paperwake."""
    key_names = {
        key_name.decode(errors="replace")
        async for key_name in redis.scan_iter(count=KEY_SCAN_COUNT)
    }
    return sorted(
        key_name for key_name in key_names if re.fullmatch(keys.ALL_KEYS_PATTERN, key_name)
    )


async def _read_key_parts(redis: Redis, key_names: list[str]) -> AsyncIterator[BackupPart]:
    """Yield one part per key, except one per HSCAN page of a hash and one per stream entry."""
    pipeline = redis.pipeline()
    for key_name in key_names:
        pipeline.type(key_name)
    type_names = [response.decode() for response in await pipeline.execute()]
    key_types = dict(zip(key_names, type_names, strict=True))
    pipelined_keys = {
        key_name: key_type for key_name, key_type in key_types.items() if key_type in _READ_COMMANDS
    }
    for key_name, key_type in pipelined_keys.items():
        _READ_COMMANDS[key_type](pipeline, key_name)
    values = await pipeline.execute()
    for (key_name, key_type), value in zip(pipelined_keys.items(), values, strict=True):
        if key_type == "zset":
            scores = dict(value)
            yield BackupPart(key=key_name, type=key_type, items=scores, scores=scores.values())
        elif value is not None:
            items = [value] if key_type == "string" else value
            yield BackupPart(key=key_name, type=key_type, items=items)
    for key_name, key_type in key_types.items():
        if key_type == "hash":
            cursor = None
            while cursor != 0:
                cursor, fields = await redis.hscan(key_name, cursor or 0, count=BACKUP_BATCH_SIZE)
                yield BackupPart(key=key_name, type=key_type, items=_flatten_fields(fields))
        elif key_type == "stream":
            for _, fields in await redis.xrange(key_name):
                yield BackupPart(key=key_name, type=key_type, items=_flatten_fields(fields))


def _flatten_fields(fields: dict[bytes, bytes]) -> list[bytes]:
    return [item for pair in fields.items() for item in pair]
