"""Poll the gateway until queued work completes, or a required service stays down."""

import time
from collections.abc import Iterator
from typing import Any

from paperwake.cli.api_client.client import ApiClient
from paperwake.cli.output.progress import create_progress_bars
from paperwake.shared.errors import UserError

STATUS_POLL_INTERVAL_SECONDS = 0.1
JOB_POLL_INTERVAL_SECONDS = 0.3
DIGEST_POLL_INTERVAL_SECONDS = 0.5
MAX_STATUS_POLL_INTERVAL_SECONDS = 0.7
POLL_BACKOFF_DIVISOR = 20  # the interval grows by the elapsed time divided by this
SERVICE_DOWN_TIMEOUT_SECONDS = 120
_NONBLOCKING_SERVICES = "portal", "harvester"  # no queued work depends on them


def wait_for_backlog(client: ApiClient, last: str = "alerting", fit: bool = False) -> None:
    """Wait for each stage up to `last` to process its current backlog, ignoring later work.

    The "fitting" stage is debounced and blocks no other stage, so it is skipped unless `fit`.
    """
    statuses = _poll_status(client)
    status = next(statuses)
    with create_progress_bars() as progress:
        for name in [name for name in status["stages"] if fit or name != "fitting"]:
            stage = status["stages"][name]
            initial_backlog = stage["backlog"]
            target_offset = stage["end"]
            total = initial_backlog if initial_backlog > 1 else None
            task_id = progress.add_task(name.capitalize(), total=total)
            while stage["backlog"] and stage["done"] < target_offset:
                progress.update(task_id, completed=max(0, initial_backlog - stage["backlog"]))
                status = next(statuses)
                stage = status["stages"][name]
            progress.remove_task(task_id)
            if name == last:
                break


def submit_and_wait_for_training_job(client: ApiClient, resource: str, body: object = None) -> str:
    """Post a job to `model/{resource}` and return its result message. Raises if it fails."""
    wait_for_backlog(client, last="embedding")
    job_id = client.post(f"model/{resource}", json=body)["request"]
    with create_progress_bars() as progress:
        progress.add_task("Fitting", total=None)
        for _ in _poll_status(client, JOB_POLL_INTERVAL_SECONDS):
            if (job := client.get(f"model/requests/{job_id}"))["state"] != "running":
                break
    if job["state"] == "failed":
        raise UserError(job["outcome"])
    return str(job["outcome"])


def wait_for_digest(client: ApiClient) -> int:
    """Send all pending alerts, and return the number of subscribers who had any."""
    total_count = int(client.post("digest")["pending"])
    pending_count = total_count
    last_progress_at = time.monotonic()
    statuses = _poll_status(client, DIGEST_POLL_INTERVAL_SECONDS)
    with create_progress_bars() as progress:
        task_id = progress.add_task("Mailing", total=total_count)
        while pending_count:
            status = next(statuses)
            previous_count = pending_count
            pending_count = client.post("digest/retry")["pending"]
            progress.update(task_id, completed=total_count - pending_count)
            if pending_count < previous_count or not status["mail_error"]:
                last_progress_at = time.monotonic()
            elif time.monotonic() > last_progress_at + SERVICE_DOWN_TIMEOUT_SECONDS:
                raise UserError(
                    f"Mail for {pending_count:,} subscriber(s) is kept, and will be tried again: "
                    f"{status['mail_error']}"
                )
    return total_count


def _poll_status(
    client: ApiClient, interval_seconds: float = STATUS_POLL_INTERVAL_SECONDS
) -> Iterator[Any]:
    """Yield the system status repeatedly. Raises `UserError` if a required service stays down."""
    started_at = time.monotonic()
    last_healthy_at = started_at
    while True:
        status = client.get("status", params={"brief": True})
        down_services = [
            name
            for name, replica_count in status["services"].items()
            if not replica_count and name not in _NONBLOCKING_SERVICES
        ]
        if not down_services:
            last_healthy_at = time.monotonic()
        elif time.monotonic() > last_healthy_at + SERVICE_DOWN_TIMEOUT_SECONDS:
            raise UserError(
                "The work is stored, but it waits for services that are down: "
                f"{', '.join(down_services)}."
            )
        yield status
        backoff_seconds = (time.monotonic() - started_at) / POLL_BACKOFF_DIVISOR
        time.sleep(min(interval_seconds + backoff_seconds, MAX_STATUS_POLL_INTERVAL_SECONDS))
