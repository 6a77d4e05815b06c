"""Retries of transient errors, and periodic background tasks."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import NoReturn

import grpc
import structlog
from redis import exceptions as redis_errors

from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.runtime.shutdown import shutdown

_TRANSIENT_GRPC_CODES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.UNAUTHENTICATED,  # retried until the operator fixes the secret
)
_TRANSIENT_REDIS_ERRORS = (
    redis_errors.ConnectionError,
    redis_errors.TimeoutError,
    redis_errors.OutOfMemoryError,
    redis_errors.ReadOnlyError,
    redis_errors.ClusterDownError,
    redis_errors.AskError,  # this and TryAgainError occur during a slot migration
    redis_errors.TryAgainError,
)
# NOGROUP occurs when the shard count changes, and UNBLOCKED when a failover interrupts a read.
_TRANSIENT_REDIS_MESSAGES = re.compile(
    "MISCONF|NOREPLICAS|BUSY Redis|when used memory|NOGROUP|UNBLOCKED"
)

MAX_TIMEOUT_MULTIPLIER = 64
MAX_BACKOFF_SECONDS = 30
_RETRY_DELAY_STEP_SECONDS = 0.05
_MAX_RETRY_DELAY_SECONDS = 1
_FIRST_LOGGED_FAILURE = 8  # so that a dependency's quick restart is not logged
_FAILURES_PER_WARNING = 30

# Applied to gRPC timeouts. It doubles with each retry after an exceeded deadline, so that work
# which needs longer than its estimate still completes.
timeout_multiplier = ContextVar("timeout_multiplier", default=1)
_last_outage_time = -math.inf  # monotonic

log = structlog.get_logger()


def is_transient_error(error: BaseException) -> bool:
    """Return whether `error` comes from an unavailable dependency, and not from the work itself."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_transient_error, error.exceptions))
    if isinstance(error, grpc.aio.AioRpcError):
        return error.code() in _TRANSIENT_GRPC_CODES
    if isinstance(error, redis_errors.AuthenticationError):
        return False
    # A script's or a pipeline's error does not always keep its class.
    has_transient_message = isinstance(error, redis_errors.ResponseError) and bool(
        _TRANSIENT_REDIS_MESSAGES.search(str(error))
    )
    return has_transient_message or isinstance(error, (*_TRANSIENT_REDIS_ERRORS, TransientError))


def is_deadline_exceeded(error: BaseException) -> bool:
    return (
        isinstance(error, grpc.aio.AioRpcError)
        and error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    )


def had_transient_error_within(seconds: float) -> bool:
    """Return whether any task of this process retried a transient error in the last `seconds`."""
    return time.monotonic() - _last_outage_time < seconds


def format_error(error: BaseException) -> str:
    message = error.details() if isinstance(error, grpc.aio.AioRpcError) else str(error)
    return f"{type(error).__name__}: {message}"


async def retry_transient_errors[Result](
    operation: Callable[[], Awaitable[Result]],
    timeout_seconds: float = math.inf,
    busy_seconds: float = 0,
) -> Result:
    """Call the idempotent `operation` until it succeeds or raises a non-transient error.

    Re-raises the last error after `timeout_seconds`, but retries at least once, however long the
    first call took. A running call is not interrupted. DEADLINE_EXCEEDED indicates a busy
    dependency, and is retried for `busy_seconds` if that is longer.

    Retries stop soon after a shutdown request. With a finite `timeout_seconds` the error is
    re-raised, because a caller awaits a response; otherwise `CancelledError` is raised.
    """
    global _last_outage_time
    failure_count = 0
    start_time = time.monotonic()
    multiplier = timeout_multiplier.get()
    while True:
        try:
            with timeout_multiplier.set(multiplier):
                return await operation()
        except Exception as error:
            if not is_transient_error(error):
                raise
            _last_outage_time = time.monotonic()
            retry_seconds = timeout_seconds
            if is_deadline_exceeded(error):
                multiplier = min(2 * multiplier, MAX_TIMEOUT_MULTIPLIER)
                retry_seconds = max(timeout_seconds, busy_seconds)
            if failure_count and time.monotonic() > start_time + retry_seconds:
                raise
            if shutdown.is_retry_timeout_expired:
                if timeout_seconds < math.inf:
                    raise
                raise asyncio.CancelledError from error
            failure_count += 1
            if failure_count % _FAILURES_PER_WARNING == _FIRST_LOGGED_FAILURE:
                log.warning("retrying an unavailable dependency", error=format_error(error))
            delay_seconds = min(_RETRY_DELAY_STEP_SECONDS * failure_count, _MAX_RETRY_DELAY_SECONDS)
            await asyncio.sleep(delay_seconds)


async def run_periodically(
    operation: Callable[[], Awaitable[object]], interval_seconds: float
) -> NoReturn:
    """Call `operation` forever: immediately if it returns True, else after `interval_seconds`.

    An unexpected error is logged and retried with backoff, because a restart would fail on the same
    stored item and interrupt the process's other tasks. A configuration error propagates.
    """
    backoff_seconds = interval_seconds
    while True:
        try:
            has_more = await retry_transient_errors(operation) is True
        except UserError, redis_errors.AuthenticationError:
            raise
        except Exception:
            log.exception("a periodic task failed", retry_seconds=backoff_seconds)
            await asyncio.sleep(backoff_seconds)
            backoff_seconds = min(2 * backoff_seconds, MAX_BACKOFF_SECONDS)
        else:
            backoff_seconds = interval_seconds
            if not has_more:
                await asyncio.sleep(interval_seconds)


@asynccontextmanager
async def run_in_background(
    operation: Callable[[], Awaitable[object]], interval_seconds: float
) -> AsyncIterator[None]:
    """Call `operation` every `interval_seconds` during the block, starting after one interval."""

    async def run_after_delay() -> None:
        await asyncio.sleep(interval_seconds)
        await run_periodically(operation, interval_seconds)

    task = asyncio.create_task(run_after_delay())
    try:
        yield
    finally:
        task.cancel()
