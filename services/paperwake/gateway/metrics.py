"""System-wide Prometheus gauges.

Sources and harvesters are only counted here; the status route lists their names.
"""

import asyncio
from collections.abc import Callable

from prometheus_client import Metric
from redis.exceptions import RedisError

from paperwake.gateway.system_status import (
    Server,
    Status,
    Vitals,
    get_system_metrics,
    get_system_status,
)
from paperwake.shared.errors import TransientError
from paperwake.shared.observability.heartbeats import list_live_processes
from paperwake.shared.observability.metrics import MetricLabels, build_metric, build_process_metrics
from paperwake.shared.runtime.service_context import ServiceContext

METRICS_REDIS_TIMEOUT_SECONDS = 3


async def collect_system_gauges(
    context: ServiceContext, with_processes: bool = False
) -> list[Metric]:
    """Return the system gauges and, if `with_processes`, the metrics of every live process.

    While Redis is unavailable, `redis_up` is the only system gauge, and the process metrics may
    cover only this process.
    """
    redis = context.redis
    processes = [context.heartbeat]
    gauges = []
    try:
        async with asyncio.timeout(METRICS_REDIS_TIMEOUT_SECONDS):
            processes = await list_live_processes(redis) if with_processes else []
            gauges = _build_gauges(
                await get_system_status(redis), await get_system_metrics(redis, context.settings)
            )
    except RedisError, TimeoutError, TransientError:
        pass
    redis_up = build_metric(
        "redis_up", "Whether the gateway could read the system's state.", bool(gauges)
    )
    return [redis_up, *gauges, *build_process_metrics(processes if with_processes else [])]


def _build_gauges(status: Status, system_metrics: Vitals) -> list[Metric]:
    def sample_servers(get_value: Callable[[Server], float]) -> list[tuple[MetricLabels, float]]:
        return [
            ({"server": str(index)}, get_value(server))
            for index, server in enumerate(system_metrics.redis)
        ]

    labelled_lags = [
        ({"stream": lag.stream, "group": lag.group}, lag) for lag in system_metrics.lags
    ]
    free_bytes = system_metrics.disk_free_bytes
    return [
        build_metric("papers", "Live works.", status.papers),
        build_metric("subscribers", "Active subscribers.", status.subscribers),
        build_metric(
            "ready_processes",
            "Processes that are ready.",
            (({"service": name}, count) for name, count in status.services.items()),
        ),
        build_metric(
            "backlog",
            "Pending work items.",
            (({"stage": name}, progress.backlog) for name, progress in status.stages.items()),
        ),
        build_metric(
            "stream_lag",
            "Unread and pending entries.",
            ((labels, lag.entries) for labels, lag in labelled_lags),
        ),
        build_metric(
            "stream_position",
            "The offset up to which all entries are processed.",
            ((labels, lag.finished) for labels, lag in labelled_lags),
        ),
        build_metric("dead_letters", "Entries in the dead-letter stream.", status.dead_letters),
        build_metric(
            "awaiting_mail", "Subscribers with alerts or mail to come.", status.awaiting_mail
        ),
        build_metric(
            "outbox_mails", "Emails not yet accepted by the SMTP server.", system_metrics.outbox
        ),
        build_metric(
            "mail_held", "Whether alerts are held after a restore.", bool(status.mail_held)
        ),
        build_metric("model_version", "The live model; 0 is the bundled one.", status.model),
        build_metric(
            "model_published_timestamp_seconds",
            "When the live model was activated.",
            system_metrics.model_published,
        ),
        build_metric(
            "model_trained_timestamp_seconds", "The last training.", system_metrics.model_trained
        ),
        build_metric(
            "backup_timestamp_seconds", "The last backup; 0 for none.", system_metrics.last_backup
        ),
        build_metric(
            "silent_sources",
            "Sources that have stopped sending.",
            len(system_metrics.silent_sources),
        ),
        build_metric(
            "silent_harvesters",
            "Harvesters with no recently completed cycle.",
            sum(harvester.silent for harvester in status.harvesters),
        ),
        build_metric(
            "redis_used_bytes",
            "A primary's memory.",
            sample_servers(lambda server: server.used_bytes),
        ),
        build_metric(
            "redis_limit_bytes",
            "A primary's memory limit.",
            sample_servers(lambda server: server.limit_bytes),
        ),
        build_metric(
            "redis_file_bytes",
            "The size of a primary's append-only file.",
            sample_servers(lambda server: server.file_bytes),
        ),
        build_metric(
            "redis_can_write",
            "Whether a primary can write its append-only file.",
            sample_servers(lambda server: server.can_write),
        ),
        build_metric(
            "redis_disk_free_bytes",
            "Free space on Redis's disk.",
            [] if free_bytes is None else free_bytes,
        ),
    ]
