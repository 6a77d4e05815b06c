"""The distributed lock on catalogue writes.

It only prevents wasted work: each commit makes its own conflict check.
"""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from paperwake.shared.errors import TransientError
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.runtime.retry import run_in_background

WRITE_LOCK_TTL_MS = 3000
WRITE_LOCK_TIMEOUT_SECONDS = 20
BACKUP_TIMEOUT_SECONDS = 600  # gateways hold the lock almost continuously during an import
_POLL_INTERVAL_SECONDS = 0.01
_RENEWALS_PER_TTL = 6
_BACKUP_TOKEN_PREFIX = b"backup:"

# If the token ARGV[1] still owns the lock, sets its TTL to ARGV[2] ms. A TTL of 0 releases it.
RENEW_LOCK_SCRIPT = """
if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
"""


@asynccontextmanager
async def acquire_write_lock(redis: Redis, is_backup: bool = False) -> AsyncIterator[None]:
    """Hold the write lock for the duration of the block, or raise `TransientError` on timeout.

    Time spent waiting for a backup does not count towards the acquisition timeout. A backup that
    hangs or crashes stops renewing the lock, which then expires after `WRITE_LOCK_TTL_MS`.
    """
    token = (_BACKUP_TOKEN_PREFIX if is_backup else b"") + uuid.uuid4().hex.encode()
    timeout_seconds = BACKUP_TIMEOUT_SECONDS if is_backup else WRITE_LOCK_TIMEOUT_SECONDS
    deadline = time.monotonic() + timeout_seconds
    renew_lock = redis.script(RENEW_LOCK_SCRIPT)
    while owner_token := await redis.set(
        keys.WRITE_LOCK, token, nx=True, px=WRITE_LOCK_TTL_MS, get=True
    ):
        if owner_token.startswith(_BACKUP_TOKEN_PREFIX):
            deadline = time.monotonic() + timeout_seconds
        elif time.monotonic() > deadline:
            raise TransientError(f"the catalogue's write lock was not free for {timeout_seconds} s")
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    try:
        async with run_in_background(
            lambda: renew_lock([keys.WRITE_LOCK], [token, WRITE_LOCK_TTL_MS]),
            WRITE_LOCK_TTL_MS / (1000 * _RENEWALS_PER_TTL),
        ):
            yield
    finally:
        await renew_lock([keys.WRITE_LOCK], [token, 0])
