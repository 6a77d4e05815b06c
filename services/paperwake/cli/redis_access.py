"""Helpers for the commands that connect to Redis directly, bypassing the gateway."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable

from redis.exceptions import RedisError

from paperwake.cli.api_client.client import format_not_running_message
from paperwake.cli.local.data_directory import DataDirectory
from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.observability.heartbeats import list_live_processes
from paperwake.shared.redis.client import Redis, connect_redis
from paperwake.shared.runtime.retry import retry_transient_errors
from paperwake.shared.settings import Settings, load_settings

REDIS_RETRY_TIMEOUT_SECONDS = 5
SERVICE_READY_TIMEOUT_SECONDS = 300
SERVICE_POLL_INTERVAL_SECONDS = 0.3


def load_system_settings() -> Settings:
    """Load settings from the environment, falling back to the running local system's."""
    data_directory = DataDirectory.from_environment()
    if not os.environ.get("PAPERWAKE_REDIS_URL"):
        if os.environ.get("PAPERWAKE_URL"):
            raise UserError("This command needs Redis itself, so set PAPERWAKE_REDIS_URL.")
        if not data_directory.is_system_running():
            raise UserError(format_not_running_message(data_directory))
    return load_settings(
        data_directory.read_variables() if data_directory.is_system_running() else {}
    )


def run_with_redis[Result](
    operation: Callable[[Redis], Awaitable[Result]], url: str = ""
) -> Result:
    """Run `operation` on a new connection to `url` (default: the system's Redis).

    Transient errors are retried, so `operation` may be called more than once.
    """

    async def connect_and_run() -> Result:
        redis = connect_redis(url or load_system_settings().redis_url)
        try:
            return await retry_transient_errors(
                lambda: operation(redis), REDIS_RETRY_TIMEOUT_SECONDS
            )
        finally:
            await redis.aclose()

    try:
        return asyncio.run(connect_and_run())
    except (RedisError, TransientError) as error:
        raise UserError(f"Redis cannot be used: {str(error).rstrip('.')}.") from None


async def wait_for_services(redis: Redis, service_names: set[str]) -> None:
    """Wait until each of `service_names` has a ready process. Raises `UserError` on timeout."""
    deadline = time.monotonic() + SERVICE_READY_TIMEOUT_SECONDS
    while True:
        processes = await list_live_processes(redis)
        missing = service_names - {process.service for process in processes if process.is_ready}
        if not missing:
            return
        if time.monotonic() > deadline:
            raise UserError(
                f"After {SERVICE_READY_TIMEOUT_SECONDS} s these services are "
                f"not ready: {', '.join(sorted(missing))}. Check `paperwake status`."
            )
        await asyncio.sleep(SERVICE_POLL_INTERVAL_SECONDS)
