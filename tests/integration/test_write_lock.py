import asyncio

import pytest

from paperwake.shared.errors import TransientError
from paperwake.shared.redis import lock as write_lock


async def test_a_writer_times_out_behind_a_gateway_but_not_behind_a_backup(redis, monkeypatch):
    async def acquire_lock():
        async with write_lock.acquire_write_lock(redis):
            return "acquired"

    monkeypatch.setattr(write_lock, "WRITE_LOCK_TIMEOUT_SECONDS", 0.05)
    async with write_lock.acquire_write_lock(redis):
        with pytest.raises(TransientError, match="write lock"):
            await acquire_lock()
    async with write_lock.acquire_write_lock(redis, is_backup=True):
        writer = asyncio.create_task(acquire_lock())
        await asyncio.sleep(0.5)
        assert not writer.done()
    assert await writer == "acquired"
