"""Write-ahead records of the batches that replicas load, to find a row that kills the process.

A record is written before its batch is applied, and deleted afterwards. One whose lease has expired
therefore names a batch that failed.
"""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from redis.exceptions import RedisError

from paperwake.shared.messaging.dead_letters import CRASH_ERROR
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.runtime.retry import run_in_background

LOAD_LEASE_DURATION_MS = 3000
LOAD_ATTEMPT_RETENTION_SECONDS = 86_400
CLEANUP_TIMEOUT_SECONDS = 1
_RENEWALS_PER_LEASE = 4
_LEASE_POLL_INTERVAL_SECONDS = 0.1


class FailedBatch(NamedTuple):
    table: str
    row_keys: Sequence[int]
    error: str


class LoadAttempts:
    """Shared by the replicas of one service and shard that load one model version."""

    def __init__(self, redis: Redis, service: str, shard_number: int, model_version: int) -> None:
        self._redis = redis
        self._records_key = keys.get_attempts_key(
            f"{keys.CHANGES}:{service}:{shard_number}:{model_version}"
        )

    async def read_failed_batches(self) -> list[FailedBatch]:
        """Return the recorded batches whose lease has expired.

        Waits up to one lease, to distinguish a process that has just crashed from one that is still
        loading.
        """
        records = await self._redis.hgetall(self._records_key)
        lease_keys = [self._get_lease_key(token.decode()) for token in records]
        deadline = time.monotonic() + LOAD_LEASE_DURATION_MS / 1000
        while lease_keys and await self._redis.exists(*lease_keys) and time.monotonic() < deadline:
            await asyncio.sleep(_LEASE_POLL_INTERVAL_SECONDS)
        return [
            FailedBatch(*json.loads(record))
            for (token, record), lease_key in zip(records.items(), lease_keys, strict=True)
            if not await self._redis.exists(lease_key)
            and await self._redis.hexists(self._records_key, token)
        ]

    @asynccontextmanager
    async def track_batch(self, table: str, row_keys: Sequence[int]) -> AsyncIterator[None]:
        """Leave a record of the batch if the process dies inside the block."""
        token = uuid.uuid4().hex
        lease_key = self._get_lease_key(token)
        try:
            await self._redis.set(lease_key, "", px=LOAD_LEASE_DURATION_MS)
            await self._write_record(token, FailedBatch(table, row_keys, CRASH_ERROR))
            async with run_in_background(
                lambda: self._redis.set(lease_key, "", px=LOAD_LEASE_DURATION_MS),
                LOAD_LEASE_DURATION_MS / (1000 * _RENEWALS_PER_LEASE),
            ):
                yield
        finally:
            with suppress(RedisError, TimeoutError):  # a stale record only splits its batch
                async with asyncio.timeout(CLEANUP_TIMEOUT_SECONDS):
                    pipeline = self._redis.pipeline().hdel(self._records_key, token)
                    await pipeline.delete(lease_key).execute()

    async def record_failure(self, batch: FailedBatch) -> None:
        await self._write_record(uuid.uuid4().hex, batch)

    async def clear_records(self) -> None:
        await self._redis.delete(self._records_key)

    async def _write_record(self, token: str, batch: FailedBatch) -> None:
        pipeline = self._redis.pipeline().hset(self._records_key, token, json.dumps(batch))
        await pipeline.expire(self._records_key, LOAD_ATTEMPT_RETENTION_SECONDS).execute()

    def _get_lease_key(self, token: str) -> str:
        return f"{keys.get_leases_key(self._records_key)}:{token}"
