"""A deduplicating queue of integer keys. Each key is leased to one worker at a time.

The keys of a batch that raises, or whose worker crashes, are retried in smaller batches. A key that
fails `MAX_QUEUE_KEY_ATTEMPTS` consecutive times in a batch of one becomes a dead letter.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress

import structlog
from redis.exceptions import RedisError

from paperwake.shared.messaging.dead_letters import CRASH_ERROR, dead_letter_key
from paperwake.shared.messaging.streams import Progress
from paperwake.shared.redis import keys, work_queue_scripts
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.replicated_pipeline import LUA_READ_ONLY_HEADER
from paperwake.shared.runtime.retry import (
    format_error,
    had_transient_error_within,
    is_transient_error,
    run_in_background,
)
from paperwake.shared.runtime.shutdown import shutdown

LEASE_DURATION_SECONDS = 10
RETRY_DELAY_SECONDS = 1
MAX_QUEUE_KEY_ATTEMPTS = 5
RELEASE_TIMEOUT_SECONDS = 1
_RENEWALS_PER_LEASE = 4
# A graceful shutdown does not wait for the work of these queues.
_LONG_RUNNING_QUEUES = (keys.TRAINER_LEASE_QUEUE, keys.HARVEST_QUEUE)
# The key of this queue is only a mutex. The trainer counts the crashes of each job itself.
_QUEUES_IGNORING_CRASHES = (keys.TRAINER_LEASE_QUEUE,)

log = structlog.get_logger()

# Returns the queued and leased counts, and the first and last due times (or else ARGV[1]).
_PROGRESS_SCRIPT = f"""{LUA_READ_ONLY_HEADER}
return {{redis.call('ZCARD', KEYS[1]), redis.call('ZCARD', KEYS[2]),
        redis.call('ZRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or ARGV[1],
        redis.call('ZRANGE', KEYS[1], -1, -1, 'WITHSCORES')[2] or ARGV[1]}}
"""


class WorkQueue:
    def __init__(self, redis: Redis, name: str) -> None:
        self._redis = redis
        # The KEYS of every script: see `work_queue_scripts`.
        self._keys = [
            name,
            keys.get_leases_key(name),
            keys.get_lease_owners_key(name),
            keys.get_attempts_key(name),
        ]
        self._claim = redis.script(work_queue_scripts.CLAIM_KEYS_SCRIPT)
        self._renew = redis.script(work_queue_scripts.RENEW_LEASES_SCRIPT)
        self._complete = redis.script(work_queue_scripts.COMPLETE_KEYS_SCRIPT)
        self._release = redis.script(work_queue_scripts.RELEASE_LEASES_SCRIPT)
        self._retire = redis.script(work_queue_scripts.RETIRE_KEY_SCRIPT)
        self._read_progress = redis.script(_PROGRESS_SCRIPT)

    async def enqueue_keys(self, queue_keys: Iterable[int], due_at: float | None = None) -> None:
        """Schedule `queue_keys` for the Unix time `due_at` (default: now).

        A queued key keeps the earlier time. A leased key is processed again after its lease ends.
        """
        await self.schedule_keys(
            dict.fromkeys(queue_keys, time.time() if due_at is None else due_at)
        )

    async def schedule_keys(self, due_times: dict[int, float]) -> None:
        """Like `enqueue_keys`, with a separate Unix time for each key."""
        if due_times:
            await self._redis.zadd(self._keys[0], due_times, lt=True)

    @asynccontextmanager
    async def claim_keys(
        self, max_count: int, due_by: float | None = None
    ) -> AsyncIterator[list[int]]:
        """Lease up to `max_count` keys for the duration of the block.

        Only keys that are due by the Unix time `due_by` (default: now) are leased. An exception
        from the block is logged, counted against the keys, and suppressed. A transient error or a
        cancellation propagates, and returns the keys to the queue without counting a failure.
        """
        token = uuid.uuid4().hex
        with nullcontext() if self._keys[0] in _LONG_RUNNING_QUEUES else shutdown.track_in_flight():
            claimed_keys = [] if shutdown else await self._acquire_leases(token, max_count, due_by)
            if not claimed_keys:
                yield []
                return
            try:
                async with run_in_background(
                    lambda: self._renew_leases(token, claimed_keys),
                    LEASE_DURATION_SECONDS / _RENEWALS_PER_LEASE,
                ):
                    yield claimed_keys
            except BaseException as error:
                if not isinstance(error, Exception) or is_transient_error(error):
                    await self._abandon_leases(token, claimed_keys)
                    raise
                log.exception(
                    "a queue batch failed",
                    queue=self._keys[0],
                    size=len(claimed_keys),
                    key=claimed_keys[0],
                )
                arguments = [token, format_error(error), RETRY_DELAY_SECONDS, *claimed_keys]
                await self._release(self._keys, arguments)
            else:
                await self._complete(self._keys, [token, *claimed_keys])

    async def reset_attempts(self, queue_keys: Sequence[int]) -> None:
        """Delete the failure records of keys that are replayed, or whose work has progressed."""
        await self._redis.hdel(self._keys[3], *queue_keys)

    async def _acquire_leases(self, token: str, max_count: int, due_by: float | None) -> list[int]:
        """Lease a batch, and move the keys that have no attempts left to the dead letters."""
        name = self._keys[0]
        crash_error = "" if name in _QUEUES_IGNORING_CRASHES else CRASH_ERROR
        due_by = time.time() if due_by is None else due_by
        claimed_keys, exhausted = await self._claim(
            self._keys,
            [token, due_by, max_count, LEASE_DURATION_SECONDS, MAX_QUEUE_KEY_ATTEMPTS, crash_error],
        )
        for key, error in exhausted:
            # The streams are in another cluster slot, so the lease covers a crash between these.
            await dead_letter_key(self._redis, name, int(key), error.decode())
            await self._retire(self._keys, [token, MAX_QUEUE_KEY_ATTEMPTS, key])
            log.error(
                "a key went to the dead letters", queue=name, key=int(key), error=error.decode()
            )
        return [int(key) for key in claimed_keys]

    async def _renew_leases(self, token: str, claimed_keys: list[int]) -> None:
        # A worker may hold keys throughout an outage, and be restarted many times meanwhile.
        resets_failures = had_transient_error_within(LEASE_DURATION_SECONDS / _RENEWALS_PER_LEASE)
        await self._renew(
            self._keys, [token, LEASE_DURATION_SECONDS, int(resets_failures), *claimed_keys]
        )

    async def _abandon_leases(self, token: str, claimed_keys: list[int]) -> None:
        """Requeue `claimed_keys` now. If Redis is unavailable, the leases expire instead."""
        with suppress(RedisError, TimeoutError):
            async with asyncio.timeout(RELEASE_TIMEOUT_SECONDS):
                await self._release(self._keys, [token, "", 0, *claimed_keys])

    async def get_pending(self, queue_keys: Sequence[int]) -> set[int]:
        """Return those of `queue_keys` that are queued or leased."""
        if not queue_keys:
            return set()
        due_times = await self._redis.zmscore(self._keys[0], queue_keys)
        expiry_times = await self._redis.zmscore(self._keys[1], queue_keys)
        return {
            key
            for key, due_at, expires_at in zip(queue_keys, due_times, expiry_times, strict=True)
            if due_at is not None or expires_at is not None
        }

    async def list_keys(self) -> list[int]:
        return [int(key) for key in await self._redis.zunion(self._keys[:2])]

    async def get_progress(self) -> Progress:
        """Return the backlog, with `done` and `end` as Unix times. `done` is 0 during a lease."""
        now = time.time()
        queued_count, leased_count, first_due, last_due = await self._read_progress(
            self._keys, [now]
        )
        if not queued_count and not leased_count:
            return Progress(0, now, now)
        done_until = 0 if leased_count else float(first_due) - 0.001
        return Progress(queued_count + leased_count, done_until, max(float(last_due), now))
