"""Create harvesters, and wait for their harvest cycles."""

import re
import time
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.parse import quote

from paperwake.cli.api_client.client import ApiClient
from paperwake.cli.api_client.polling import SERVICE_DOWN_TIMEOUT_SECONDS, wait_for_backlog
from paperwake.cli.output.harvest_text import format_harvester_details
from paperwake.cli.output.progress import create_progress_bars
from paperwake.shared.errors import UserError

HARVEST_STATUS_POLL_INTERVAL_SECONDS = 0.3
MAX_HARVEST_FAILURES = 5  # about 15 seconds of backoff


def build_harvester_path(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9._-]*", name):
        raise UserError(f"There is no harvester {name!r}; see `paperwake harvest list`.")
    return f"harvesters/{quote(name)}"


def post_harvester(client: ApiClient, fields: dict[str, Any]) -> Any:
    if since := fields.get("since"):
        if not re.fullmatch(r"\d{4}(-\d\d){0,2}", since):
            raise UserError("Write --since as 2024-05-09, 2024-05 or 2024.")
        fields = fields | {"since": f"{since}-01-01"[:10]}
    # Sent as strings, so that the gateway rejects "nan" like any other invalid number.
    body = {name: str(value) for name, value in fields.items() if value is not None}
    return client.post("harvesters", json=body)


def wait_for_harvest_cycles(client: ApiClient, requested_harvesters: list[Any]) -> None:
    """Wait until the requested cycles finish and their papers are in the feeds.

    `requested_harvesters` holds each harvester's status at the time of the request. Raises
    `UserError` if one is removed, stalls or has records rejected.
    """
    pending = {harvester["name"]: harvester for harvester in requested_harvesters}
    errors = []
    service_seen_at = time.monotonic()
    with create_progress_bars() as progress:
        task_id = progress.add_task("Harvesting", total=None)
        while pending:
            time.sleep(HARVEST_STATUS_POLL_INTERVAL_SECONDS)
            status = client.get("status")
            if status["services"]["harvester"]:
                service_seen_at = time.monotonic()
            elif time.monotonic() > service_seen_at + SERVICE_DOWN_TIMEOUT_SECONDS:
                raise UserError("The request is stored, but the harvester service is down.")
            harvesters_by_name = {
                harvester["name"]: harvester for harvester in status["harvesters"]
            }
            record_count = sum(
                harvesters_by_name[name]["records"]
                for name in pending
                if name in harvesters_by_name
            )
            progress.update(task_id, description=f"Harvesting: {record_count:,} records")
            for name in list(pending):
                if not (harvester := harvesters_by_name.get(name)):
                    errors.append(f"{name} was removed.")
                elif harvester["answered"] >= pending[name]["asked"]:
                    print(format_harvester_details(harvester), flush=True)
                    rejected_count = harvester["refused"] - pending[name]["refused"]
                    if rejected_count > 0:
                        errors.append(f"{name}: {rejected_count:,} record(s) were refused.")
                elif _is_stalled(harvester):
                    errors.append(
                        f"{format_harvester_details(harvester)}\n"
                        "  It keeps its cursor and tries again."
                    )
                else:
                    continue
                del pending[name]
    wait_for_backlog(client, fit=any(not harvester["passes"] for harvester in requested_harvesters))
    if errors:
        raise UserError("\n".join(errors))


def _is_stalled(harvester: Any) -> bool:
    retry_deadline = datetime.now(UTC) + timedelta(seconds=SERVICE_DOWN_TIMEOUT_SECONDS)
    return bool(harvester["failures"]) and (
        harvester["failures"] >= MAX_HARVEST_FAILURES
        or datetime.fromisoformat(harvester["due"]) > retry_deadline
    )
