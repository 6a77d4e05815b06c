"""Format the system status as text."""

import time
from collections.abc import Mapping
from typing import Any

from paperwake.cli.output.harvest_text import format_harvester_summary

STATUS_LABEL_WIDTH = 15


def format_system_status(status: Any) -> str:
    stage_backlogs = {name: stage["backlog"] for name, stage in status["stages"].items()}
    services = (_format_service(name, count) for name, count in status["services"].items())
    paused_at = status["mail_held"]
    rows = {
        "Papers": f"{status['papers']:,}",
        "Subscribers": f"{status['subscribers']:,}",
        "Backlog": f"{status['backlog']:,}"
        + (f" ({_format_counts(stage_backlogs)})" if status["backlog"] else ""),
        "Awaiting mail": f"{status['awaiting_mail']:,}",
        "Mail held": f"since the backup of {paused_at} was restored" if paused_at else "",
        "Mail error": status["mail_error"],
        "Dead letters": f"{status['dead_letters']:,}",
        "Model": f"{status['model']}. {status['model_summary']}",
        **(_format_metric_rows(status["vitals"]) if status.get("vitals") else {}),
        "Services": ", ".join(services),
        "Harvesters": "\n".join(map(format_harvester_summary, status["harvesters"])),
    }
    return "\n".join(
        name.ljust(STATUS_LABEL_WIDTH) + value.replace("\n", "\n" + " " * STATUS_LABEL_WIDTH)
        for name, value in rows.items()
        if value
    )


def _format_service(name: str, replica_count: int) -> str:
    if not replica_count:
        return f"{name} DOWN"
    return name if replica_count == 1 else f"{name} ×{replica_count}"


def _format_metric_rows(metrics: Any) -> dict[str, str]:
    published_at = metrics["model_published"]
    free_bytes = metrics["disk_free_bytes"]
    stale_sources = metrics["silent_sources"].items()
    model_age = ""
    if published_at:
        model_age = (
            f"live since {_format_age(published_at)}; "
            f"last training {_format_age(metrics['model_trained'])}"
        )
    return {
        "Model age": model_age,
        "Lag": _format_counts({lag["group"]: lag["entries"] for lag in metrics["lags"]}),
        "Records": _format_counts(metrics["records"]),
        "Mails": _format_counts(metrics["mails"]),
        "Outbox": f"{metrics['outbox']:,}",
        "To feed": _format_latency(metrics["to_feed"]),
        "To mail": "\n".join(
            f"{name}: {_format_latency(latency)}"
            for name, latency in metrics["to_mail"].items()
            if latency["count"]
        ),
        "Memory": f"{_format_size(metrics['resident_bytes'])} in the services",
        "Redis": "\n".join(map(_format_redis_server, metrics["redis"])),
        "Disk": "Redis does not tell what is free"
        if free_bytes is None
        else f"{_format_size(free_bytes)} free",
        "Last backup": _format_age(metrics["last_backup"]),
        "Silent": ", ".join(
            f"{name} (last sent {_format_age(last_sent_at)})"
            for name, last_sent_at in stale_sources
        ),
    }


def _format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)


def _format_latency(latency: Any) -> str:
    quantiles = {"half": latency["median"], "95%": latency["p95"]}
    phrases = (
        f"{name} within {_format_duration(upper_bound)}"
        if upper_bound
        else f"{name} not within a week"
        for name, upper_bound in quantiles.items()
    )
    return f"{', '.join(phrases)}, of {latency['count']:,}" if latency["count"] else ""


def _format_redis_server(server: Any) -> str:
    limit = f" of {_format_size(server['limit_bytes'])}" if server["limit_bytes"] else ""
    write_error = "" if server["can_write"] else ", which it CANNOT WRITE"
    used = _format_size(server["used_bytes"])
    return f"{used}{limit}; a file of {_format_size(server['file_bytes'])}{write_error}"


def _format_size(size_bytes: int) -> str:
    return (
        f"{size_bytes / 2**30:,.1f} GiB"
        if size_bytes >= 2**30
        else f"{size_bytes / 2**20:,.0f} MiB"
    )


def _format_age(timestamp: float) -> str:
    if not timestamp:
        return "never"
    return f"{_format_duration(max(0, round(time.time() - timestamp)))} ago"


def _format_duration(seconds: float) -> str:
    for unit, unit_seconds in ("d", 86_400), ("h", 3600), ("min", 60):
        if seconds >= unit_seconds:
            return f"{seconds / unit_seconds:.0f} {unit}"
    return f"{seconds:g} s"
