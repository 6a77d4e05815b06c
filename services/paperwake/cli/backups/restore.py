"""Replace a running system's data with a backup. Its services restart."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path

from paperwake.cli.backups.archive import open_backup_reader
from paperwake.cli.backups.create import BACKUP_BATCH_SIZE, scan_key_names
from paperwake.proto.v1.backup_pb2 import BackupPart
from paperwake.shared.errors import UserError
from paperwake.shared.messaging.streams import NEXT_ENTRY_ID, STREAM_PAYLOAD_FIELD
from paperwake.shared.migrations.startup_checks import (
    RESTORE_IN_PROGRESS_MARKER,
    check_schema_version,
)
from paperwake.shared.observability.heartbeats import list_live_processes
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.ranker_queues import list_ranker_queues
from paperwake.shared.repositories.subscribers import SubscriberRepository

RESTORE_BATCH_BYTES = 8 * 2**20
PROCESS_EXIT_POLL_INTERVAL_SECONDS = 0.2


async def restore_backup(redis: Redis, path: Path, replace: bool) -> datetime:
    """Restore the backup at `path` and return its creation time. Email delivery is paused.

    Raises `UserError` if the system has papers or subscribers, unless `replace` is true or an
    earlier restore was interrupted.
    """
    # Read the whole file first, to detect corruption before any key is modified.
    with open_backup_reader(path) as (header, parts):
        check_schema_version(header.format)
        for _ in parts:
            pass
    has_data = bool(
        (await get_ingest_counters(redis)).paper_count
        or await SubscriberRepository(redis).table.count_indexed_keys()
    )
    if (
        has_data
        and not replace
        and await redis.get(keys.SCHEMA_VERSION) != RESTORE_IN_PROGRESS_MARKER
    ):
        raise UserError("This system holds data; add --replace to lose it for the backup's.")
    # Keep this system's shard count, not the backup's. It is stored so that it survives an
    # interrupted restore.
    if await redis.get(keys.SCHEMA_VERSION) != RESTORE_IN_PROGRESS_MARKER:
        await redis.set(keys.SHARDS_BEFORE_RESTORE, await ModelRegistry(redis).get_shard_count())
    shard_count = int(await redis.get(keys.SHARDS_BEFORE_RESTORE) or 1)
    await redis.set(keys.SCHEMA_VERSION, RESTORE_IN_PROGRESS_MARKER)
    while await list_live_processes(redis):  # each exits when its heartbeat reads the marker
        await asyncio.sleep(PROCESS_EXIT_POLL_INTERVAL_SECONDS)
    key_names = [
        key_name
        for key_name in await scan_key_names(redis)
        if key_name not in (keys.SCHEMA_VERSION, keys.SHARDS_BEFORE_RESTORE)
    ]
    pipeline = redis.pipeline()
    batch_bytes = 0
    for key_name in key_names:
        pipeline.delete(key_name)
    with open_backup_reader(path) as (_, parts):
        for part in parts:
            _queue_restore_commands(pipeline, part)
            batch_bytes += part.ByteSize()
            if batch_bytes > RESTORE_BATCH_BYTES or len(pipeline) > BACKUP_BATCH_SIZE:
                await pipeline.execute()
                batch_bytes = 0
    created_at = datetime.fromtimestamp(header.made, UTC)
    pipeline.hset(
        keys.VERSIONS,
        mapping={"building": 0, "attempts": 0, "shards": shard_count, "wanted_shards": shard_count},
    )
    await pipeline.set(keys.MAIL_PAUSED, f"{created_at:%Y-%m-%d %H:%M} UTC").execute()
    for ranker_queues in await list_ranker_queues(redis):
        await ranker_queues.full_rebuilds.enqueue_keys([0])  # rebuild every feed
    await WorkQueue(redis, keys.DELIVERY_QUEUE).enqueue_keys(
        await SubscriberRepository(redis).table.list_indexed_keys()
    )
    await redis.set(keys.SCHEMA_VERSION, header.format)
    return created_at


def _queue_restore_commands(pipeline: Redis, part: BackupPart) -> None:
    key = part.key
    items = list(part.items)
    match part.type if items else "":
        case "log":
            for payload in items:
                pipeline.xadd(key, {STREAM_PAYLOAD_FIELD: payload}, id=NEXT_ENTRY_ID)
        case "stream":
            pipeline.xadd(key, dict(zip(items[::2], items[1::2], strict=True)))
        case "hash":
            pipeline.hset(key, items=items)
        case "zset":
            pipeline.zadd(key, dict(zip(items, part.scores, strict=True)))
        case "set":
            pipeline.sadd(key, *items)
        case "list":
            pipeline.rpush(key, *items)
        case "string":
            pipeline.set(key, items[0])
