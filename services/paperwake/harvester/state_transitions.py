"""Transitions of a harvester's stored state as a cycle starts, advances and fails."""

from dataclasses import dataclass
from datetime import UTC, datetime

from paperwake.harvester.adapter import (
    CursorExpiredError,
    HarvestError,
    PageTooLargeError,
    PermanentHarvestError,
    SourceAdapter,
)
from paperwake.proto.v1.harvest_pb2 import HarvestCursor, Harvester

MAX_HARVEST_BACKOFF_SECONDS = 3600
MAX_BACKOFF_EXPONENT = 12
MAX_PAGE_SIZE_SHIFT = 9
MAX_FAILURES_PER_TOKEN = 8  # some servers always return HTTP 500 for an expired token
MAX_HARVEST_ERROR_LENGTH = 300


@dataclass(frozen=True)
class PushResult:
    """The gateway's record counts for one page."""

    stored_count: int = 0
    rejected_count: int = 0
    last_rejection: str = ""


def start_or_resume_cycle(harvester: Harvester, adapter: SourceAdapter, now: float) -> None:
    """Start a harvest cycle at the Unix time `now`, or resume the unfinished one."""
    if not harvester.cursor.windows:
        adapter.start_cycle(harvester.cursor, datetime.fromtimestamp(now, UTC).toordinal())
        harvester.requested_count_at_cycle_start = harvester.requested_count
        harvester.record_count = 0
    elif not adapter.has_idempotent_tokens:
        harvester.cursor.ClearField("page_position")


def record_harvest_progress(
    harvester: Harvester, cursor: HarvestCursor, push_result: PushResult, now: float
) -> None:
    harvester.cursor.CopyFrom(cursor)
    harvester.record_count += push_result.stored_count
    harvester.rejected_count += push_result.rejected_count
    harvester.last_rejection = (
        _sanitize_message(push_result.last_rejection, harvester) or harvester.last_rejection
    )
    harvester.error = ""
    harvester.failed_at = 0
    harvester.failure_count = 0
    harvester.is_permanent_failure = False
    if not cursor.windows:
        harvester.cycle_count += 1
        harvester.last_success_at = now
        harvester.completed_count = harvester.requested_count_at_cycle_start
        has_pending_request = harvester.requested_count > harvester.completed_count
        harvester.due_at = (
            now if has_pending_request else now + harvester.polling_options.interval_seconds
        )


def record_harvest_failure(
    harvester: Harvester, adapter: SourceAdapter, error: HarvestError, now: float
) -> None:
    cursor = harvester.cursor
    is_permanent = isinstance(error, PermanentHarvestError)
    harvester.failure_count += 1
    is_token_suspect = (
        is_permanent
        or harvester.failure_count % MAX_FAILURES_PER_TOKEN == 0
        or not adapter.has_idempotent_tokens
    )
    # A rejection in the middle of a list usually means an expired token. If the cause is different,
    # the window's first request will be rejected too.
    if isinstance(error, CursorExpiredError) or (
        is_token_suspect and cursor.page_position.token and not error.retry_after_seconds
    ):
        cursor.ClearField("page_position")
        cursor.restart_count += 1
        is_permanent = False
    if isinstance(error, PageTooLargeError):
        cursor.page_size_shift = min(cursor.page_size_shift + 1, MAX_PAGE_SIZE_SHIFT)
    # Restarts count as failures. Otherwise a window that always fails partway would be retried
    # without backoff.
    harvester.failure_count = max(harvester.failure_count, cursor.restart_count)
    backoff_seconds = (
        MAX_HARVEST_BACKOFF_SECONDS
        if is_permanent
        else 2 ** min(harvester.failure_count - 1, MAX_BACKOFF_EXPONENT)
    )
    harvester.not_before = now + error.retry_after_seconds if error.retry_after_seconds else 0
    harvester.due_at = now + max(
        error.retry_after_seconds, min(backoff_seconds, MAX_HARVEST_BACKOFF_SECONDS)
    )
    harvester.error = _sanitize_message(str(error), harvester)
    harvester.failed_at = now
    harvester.is_permanent_failure = is_permanent


def _sanitize_message(message: str, harvester: Harvester) -> str:
    """Return `message` as one short printable line, with credentials redacted.

    Sources echo API keys in their error messages.
    """
    if api_key := harvester.polling_options.api_key:
        message = message.replace(api_key, "[key]")
    if query := harvester.source_config.url.partition("?")[2]:
        message = message.replace(query, "[query]")
    line = " ".join(
        "".join(character if character.isprintable() else " " for character in message).split()
    )
    return line if len(line) <= MAX_HARVEST_ERROR_LENGTH else f"{line[:MAX_HARVEST_ERROR_LENGTH]}…"
