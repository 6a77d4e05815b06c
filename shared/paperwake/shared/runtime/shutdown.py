"""Graceful shutdown: the process accepts no new work, and drains the work in flight."""

import asyncio
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

SHUTDOWN_TIMEOUT_SECONDS = 20
SHUTDOWN_RETRY_TIMEOUT_SECONDS = 1  # after this, retried work is left to another process
_DRAIN_POLL_INTERVAL_SECONDS = 0.02


class ShutdownState:
    """Truthy once a shutdown has been requested."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self._requested_at = math.inf
        self._in_flight_count = 0

    def __bool__(self) -> bool:
        return self.requested.is_set()

    def request_shutdown(self) -> None:
        self._requested_at = min(self._requested_at, time.monotonic())
        self.requested.set()

    @property
    def is_retry_timeout_expired(self) -> bool:
        return time.monotonic() > self._requested_at + SHUTDOWN_RETRY_TIMEOUT_SECONDS

    @contextmanager
    def track_in_flight(self) -> Iterator[None]:
        """Delay shutdown until the block exits, for at most `SHUTDOWN_TIMEOUT_SECONDS`."""
        self._in_flight_count += 1
        try:
            yield
        finally:
            self._in_flight_count -= 1

    async def wait_until_drained(self) -> bool:
        """Wait until no work is in flight. Return False if the shutdown timeout expires first."""
        while (
            self._in_flight_count
            and time.monotonic() < self._requested_at + SHUTDOWN_TIMEOUT_SECONDS
        ):
            await asyncio.sleep(_DRAIN_POLL_INTERVAL_SECONDS)
        return not self._in_flight_count


shutdown = ShutdownState()  # process-wide, like the signal that triggers it
