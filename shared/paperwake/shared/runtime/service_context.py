"""The lifecycle of a service process: startup, heartbeats and shutdown."""

import asyncio
import gc
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import structlog
from redis.exceptions import AuthenticationError, RedisError

from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.errors import UserError
from paperwake.shared.messaging.streams import create_consumer_groups
from paperwake.shared.migrations.startup_checks import (
    check_redis_config,
    has_current_schema,
    migrate_schema,
)
from paperwake.shared.observability import heartbeats
from paperwake.shared.observability.metrics import MetricCollector, create_metrics_routes
from paperwake.shared.observability.tracing import flush_spans, start_tracing
from paperwake.shared.redis.client import Redis, connect_redis
from paperwake.shared.runtime.admin_server import create_probe_routes, start_admin_server
from paperwake.shared.runtime.retry import retry_transient_errors, run_periodically
from paperwake.shared.runtime.shutdown import shutdown
from paperwake.shared.settings import Settings

_GC_THRESHOLD = 50_000
_CLEANUP_TIMEOUT_SECONDS = 1

log = structlog.get_logger()


@dataclass(frozen=True)
class ServiceContext:
    settings: Settings
    port: int
    redis: Redis
    instance_id: str  # unique among running processes
    heartbeat: Heartbeat
    task_group: asyncio.TaskGroup
    # Sources of metrics in addition to the process metrics.
    metric_collectors: list[MetricCollector] = field(default_factory=list)

    def spawn_task(self, coroutine: Coroutine[Any, Any, object]) -> None:
        """Run `coroutine` as a task. If it raises, the process exits and is restarted."""
        self.task_group.create_task(coroutine)

    async def send_heartbeat(self) -> None:
        await heartbeats.write_heartbeat(self.redis, self.instance_id, self.heartbeat)

    async def mark_ready(self) -> None:
        self.heartbeat.is_ready = not shutdown
        await retry_transient_errors(self.send_heartbeat)


ServiceEntryPoint = Callable[[ServiceContext], Awaitable[None]]


def run_service(
    name: str,
    load_entry_point: Callable[[], ServiceEntryPoint],
    settings: Settings,
    port: int,
    instance_id: str = "",
) -> None:
    """Run the service `name` until SIGTERM or SIGINT.

    `load_entry_point` imports the service and returns its `start` function, which spawns its tasks.
    """
    settings.require_fields("redis_url", "secret")
    _configure_logging(name, settings)
    instance_id = instance_id or f"{name}@{socket.gethostname()}:{os.getpid()}"
    try:
        asyncio.new_event_loop().run_until_complete(
            _run_until_shutdown(name, load_entry_point, settings, port, instance_id)
        )
    except* UserError as errors:
        raise errors.exceptions[0] from None
    except* AuthenticationError:
        raise UserError("Redis refused the password in PAPERWAKE_REDIS_URL.") from None


async def _run_until_shutdown(
    name: str,
    load_entry_point: Callable[[], ServiceEntryPoint],
    settings: Settings,
    port: int,
    instance_id: str,
) -> None:
    redis = connect_redis(settings.redis_url)
    heartbeat = Heartbeat(service=name)
    main_task = asyncio.current_task()
    assert main_task is not None
    for signal_number in signal.SIGTERM, signal.SIGINT:
        asyncio.get_running_loop().add_signal_handler(signal_number, shutdown.request_shutdown)
    shutdown_task = asyncio.create_task(_cancel_after_drain(main_task, heartbeat))
    collectors: list[MetricCollector] = []
    with suppress(asyncio.CancelledError):
        if settings.ops_port:
            routes = {
                **create_probe_routes(redis, heartbeat),
                **create_metrics_routes(heartbeat, collectors),
            }
            await start_admin_server(settings.host, settings.ops_port, routes)
        # The import takes seconds, so it runs in a thread while the probes are served.
        entry_point = await asyncio.to_thread(load_entry_point)
        await asyncio.to_thread(start_tracing, name)
        gc.freeze()  # imported objects are permanent, so exclude them from garbage collection
        gc.set_threshold(_GC_THRESHOLD)
        await retry_transient_errors(lambda: check_redis_config(redis))
        await retry_transient_errors(lambda: migrate_schema(redis))
        await retry_transient_errors(lambda: create_consumer_groups(redis))
        async with asyncio.TaskGroup() as task_group:
            context = ServiceContext(
                settings, port, redis, instance_id, heartbeat, task_group, collectors
            )

            async def check_schema_and_send_heartbeat() -> None:
                if not await has_current_schema(redis):
                    log.warning("stopping, since the data is being restored or was migrated")
                    main_task.cancel()
                await context.send_heartbeat()

            context.spawn_task(
                run_periodically(
                    check_schema_and_send_heartbeat, heartbeats.HEARTBEAT_INTERVAL_SECONDS
                )
            )
            await entry_point(context)
    shutdown_task.cancel()
    with suppress(RedisError, TimeoutError):
        await asyncio.wait_for(
            heartbeats.delete_heartbeat(redis, instance_id), _CLEANUP_TIMEOUT_SECONDS
        )
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.to_thread(flush_spans), _CLEANUP_TIMEOUT_SECONDS)


async def _cancel_after_drain(main_task: asyncio.Task[None], heartbeat: Heartbeat) -> None:
    await shutdown.requested.wait()
    heartbeat.is_ready = False
    if not await shutdown.wait_until_drained():
        log.warning("stopping with work in flight, which another process will take over")
    main_task.cancel()


def _configure_logging(service: str, settings: Settings) -> None:
    structlog.contextvars.bind_contextvars(service=service)
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer()
            if settings.log_format == "json"
            else structlog.processors.LogfmtRenderer(
                key_order=["timestamp", "level", "service", "event"]
            ),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(settings.log_level),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
