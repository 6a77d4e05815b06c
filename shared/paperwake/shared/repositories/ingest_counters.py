"""Counters of the records that the gateway has accepted."""

from typing import NamedTuple

from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis


class IngestCounters(NamedTuple):
    paper_count: int
    last_arrival_at: float  # Unix time


async def get_ingest_counters(redis: Redis) -> IngestCounters:
    paper_count, last_arrival_at = await redis.hmget(keys.INGEST_COUNTERS, "papers", "last-arrival")
    return IngestCounters(int(paper_count or 0), float(last_arrival_at or 0))


async def get_wal_sequence_number(redis: Redis) -> int:
    """Return the sequence number of the latest catalogue transaction; 0 before the first."""
    return int(await redis.hget(keys.INGEST_COUNTERS, "number") or 0)
