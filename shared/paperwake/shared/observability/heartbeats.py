"""Heartbeats, which record the running processes in Redis."""

import mmap
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.service_registry import SERVICE_NAMES, SHARDED_SERVICES
from paperwake.shared.sharding import add_shard_suffix

HEARTBEAT_INTERVAL_SECONDS = 2
HEARTBEAT_TIMEOUT_SECONDS = 10


async def write_heartbeat(redis: Redis, instance_id: str, heartbeat: Heartbeat) -> None:
    heartbeat.timestamp = time.time()
    heartbeat.cpu_seconds = time.process_time()
    resident_pages = int(Path("/proc/self/statm").read_bytes().split()[1])
    heartbeat.resident_bytes = resident_pages * mmap.PAGESIZE
    await redis.hset(keys.HEARTBEATS, instance_id, heartbeat.SerializeToString())


async def delete_heartbeat(redis: Redis, instance_id: str) -> None:
    await redis.hdel(keys.HEARTBEATS, instance_id)


async def list_live_processes(redis: Redis) -> list[Heartbeat]:
    """Return the heartbeats in order of instance id, and delete the expired ones."""
    heartbeats = {
        instance_id: Heartbeat.FromString(value)
        for instance_id, value in sorted((await redis.hgetall(keys.HEARTBEATS)).items())
    }
    expired_ids = {
        instance_id
        for instance_id, heartbeat in heartbeats.items()
        if heartbeat.timestamp < time.time() - HEARTBEAT_TIMEOUT_SECONDS
    }
    if expired_ids:
        await redis.hdel(keys.HEARTBEATS, *expired_ids)
    return [
        heartbeat for instance_id, heartbeat in heartbeats.items() if instance_id not in expired_ids
    ]


def count_ready_replicas(heartbeats: Iterable[Heartbeat], shard_count: int) -> dict[str, int]:
    """Return the number of ready processes for each required service and shard."""
    ready_counts = Counter(
        (heartbeat.service, heartbeat.shard) for heartbeat in heartbeats if heartbeat.is_ready
    )
    return {
        add_shard_suffix(service, shard): ready_counts[service, shard]
        for service in SERVICE_NAMES
        for shard in range(shard_count if service in SHARDED_SERVICES else 1)
    }
