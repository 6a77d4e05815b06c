"""The system's status, and its metrics: lag, latency, memory, disk space and stale sources."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from paperwake.proto.v1.state_pb2 import Histogram
from paperwake.shared.email.cadence import CADENCE_NAMES
from paperwake.shared.messaging.streams import (
    CLASSIFIER_GROUP,
    NOTIFIER_GROUP,
    RANKER_GROUP,
    Progress,
    get_consumer_lag,
    get_lag_by_group,
    merge_progress,
)
from paperwake.shared.observability.heartbeats import count_ready_replicas, list_live_processes
from paperwake.shared.observability.metrics import (
    MAIL_OUTCOMES,
    RECORD_OUTCOMES,
    SECONDS_PER_DAY,
    get_cumulative_counts,
    get_quantile_bound,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis, get_memory_limit, get_server_info
from paperwake.shared.redis.disk_space import measure_disk_space
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.harvesters import HarvesterRepository, HarvestReport
from paperwake.shared.repositories.ingest_counters import (
    get_ingest_counters,
    get_wal_sequence_number,
)
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.ranker_queues import list_ranker_queues
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.training_jobs import TrainingJobQueue
from paperwake.shared.settings import Settings

STALE_SOURCE_EXPIRY_DAYS = 30  # a source that has been stale this long is no longer reported


@dataclass(frozen=True)
class Lag:
    stream: str
    group: str
    entries: int  # unread or pending
    finished: int  # the offset up to which all entries are processed


@dataclass(frozen=True)
class Latency:
    """Quantiles are in seconds, rounded up to a bucket's upper bound."""

    count: int
    median: float | None
    p95: float | None


@dataclass(frozen=True)
class Server:
    used_bytes: int
    limit_bytes: int  # `maxmemory`, or else the host's memory; 0 if Redis reports neither
    file_bytes: int
    can_write: bool


@dataclass(frozen=True)
class Vitals:
    """Timestamps are Unix times, or 0 for never. Counts run from each live process's start."""

    lags: list[Lag]
    records: dict[str, int]
    mails: dict[str, int]
    to_feed: Latency
    to_mail: dict[str, Latency]
    outbox: int
    model_published: float
    model_trained: float
    last_backup: float
    redis: list[Server]  # the primaries
    disk_free_bytes: int | None
    resident_bytes: int  # of all services
    silent_sources: dict[str, float]  # the time of the last push, by stale source


async def get_system_metrics(redis: Redis, settings: Settings) -> Vitals:
    heartbeats = await list_live_processes(redis)
    versions = await ModelRegistry(redis).get_versions()
    stale_before = time.time() - settings.silent_days * SECONDS_PER_DAY
    expired_before = stale_before - STALE_SOURCE_EXPIRY_DAYS * SECONDS_PER_DAY
    server_infos = await get_server_info(redis, "memory", "persistence")
    disk_space = measure_disk_space(settings, server_infos)
    return Vitals(
        lags=[
            Lag(stream.partition(":")[2], group, progress.backlog, int(progress.done))
            for stream in (keys.PAPERS, keys.CHANGES, keys.ALERTS)
            for group, progress in (await get_lag_by_group(redis, stream)).items()
        ],
        records={
            name: sum(heartbeat.record_counts.get(name, 0) for heartbeat in heartbeats)
            for name in RECORD_OUTCOMES
        },
        mails={
            name: sum(heartbeat.email_counts.get(name, 0) for heartbeat in heartbeats)
            for name in MAIL_OUTCOMES
        },
        to_feed=_summarize_latency(heartbeat.feed_latency for heartbeat in heartbeats),
        to_mail={
            name: _summarize_latency(
                heartbeat.email_latencies[name]
                for heartbeat in heartbeats
                if name in heartbeat.email_latencies
            )
            for name in CADENCE_NAMES.values()
        },
        outbox=await Outbox(redis).count_unsent_emails(),
        model_published=versions.published,
        model_trained=versions.trained,
        last_backup=float(await redis.get(keys.LAST_BACKUP) or 0),
        redis=list(map(_parse_server_info, server_infos)),
        disk_free_bytes=disk_space.free_bytes if disk_space else None,
        resident_bytes=sum(heartbeat.resident_bytes for heartbeat in heartbeats),
        silent_sources={
            source.decode(): float(pushed_at)
            for source, pushed_at in sorted((await redis.hgetall(keys.LAST_PUSHES)).items())
            if expired_before < float(pushed_at) < stale_before
        },
    )


def _summarize_latency(histograms: Iterable[Histogram]) -> Latency:
    cumulative_counts = get_cumulative_counts(histograms)
    return Latency(
        cumulative_counts[-1],
        get_quantile_bound(0.5, cumulative_counts),
        get_quantile_bound(0.95, cumulative_counts),
    )


def _parse_server_info(server_info: dict[str, Any]) -> Server:
    aof_statuses = (
        server_info.get(f"aof_last_{operation}_status", "ok")
        for operation in ("write", "bgrewrite")
    )
    return Server(
        used_bytes=server_info["used_memory"],
        limit_bytes=get_memory_limit(server_info),
        file_bytes=server_info.get("aof_current_size", 0),
        can_write=set(aof_statuses) == {"ok"},
    )


@dataclass(frozen=True)
class Status:
    papers: int
    subscribers: int
    backlog: int
    dead_letters: int
    awaiting_mail: int  # subscribers with waiting alerts or unsent mail
    mail_error: str
    mail_held: str  # the date of a restored backup, until an operator resumes mail
    shards: int
    wanted_shards: int  # differs while resharding
    model: int
    model_summary: str
    services: dict[str, int]  # ready processes
    stages: dict[str, Progress]  # in pipeline order
    harvesters: list[HarvestReport]
    vitals: Vitals | None = None


async def get_system_status(redis: Redis) -> Status:
    # An item enters the next stage before it leaves the previous one, so this order misses none.
    sequence_number = await get_wal_sequence_number(redis)
    is_accepting = await redis.hexists(keys.WRITE_AHEAD_LOG, sequence_number)
    stages = {
        "accepting": Progress(
            int(is_accepting), done=sequence_number - is_accepting, end=sequence_number
        ),
        "classifying": await get_consumer_lag(redis, CLASSIFIER_GROUP),
        "embedding": await WorkQueue(redis, keys.EMBEDDING_QUEUE).get_progress(),
    }
    paper_count = (await get_ingest_counters(redis)).paper_count
    versions = await ModelRegistry(redis).get_versions()
    is_fit_pending = versions.is_refit_threshold_reached(paper_count) or bool(
        await TrainingJobQueue(redis).count_jobs()
    )
    ranker_queues = await list_ranker_queues(redis)
    stages |= {
        "fitting": Progress(int(is_fit_pending), done=int(not is_fit_pending), end=1),
        "ranking": await get_consumer_lag(redis, RANKER_GROUP),
        "sweeping": merge_progress(
            [await queues.full_rebuilds.get_progress() for queues in ranker_queues]
        ),
        "refilling": merge_progress(
            [await queues.rebuilds.get_progress() for queues in ranker_queues]
        ),
        "rescoring": merge_progress(
            [await queues.rescores.get_progress() for queues in ranker_queues]
        ),
        "alerting": await get_consumer_lag(redis, NOTIFIER_GROUP),
    }
    return Status(
        papers=paper_count,
        subscribers=await SubscriberRepository(redis).table.count_indexed_keys(),
        backlog=sum(stage.backlog for stage in stages.values()),
        dead_letters=await redis.xlen(keys.DEAD_LETTERS),
        awaiting_mail=(await WorkQueue(redis, keys.DELIVERY_QUEUE).get_progress()).backlog,
        mail_error=(await redis.get(keys.MAIL_ERROR) or b"").decode(),
        mail_held=(await redis.get(keys.MAIL_PAUSED) or b"").decode(),
        shards=versions.shards,
        wanted_shards=versions.wanted_shards,
        model=versions.live,
        model_summary=await ModelRegistry(redis).get_summary(),
        services=count_ready_replicas(await list_live_processes(redis), versions.shards),
        stages=stages,
        harvesters=await HarvesterRepository(redis).list_reports(),
    )
