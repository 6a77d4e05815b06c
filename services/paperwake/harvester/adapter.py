"""The interface between a source's protocol logic and the code that performs its I/O."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from paperwake.proto.v1.harvest_pb2 import HarvestCursor, PollingOptions, SourceConfig

HarvestWindow = HarvestCursor.Window


@dataclass(frozen=True)
class SourceRequest:
    path: str  # relative to `SourceConfig.url`
    params: Mapping[str, str | int]  # empty values are omitted
    headers: Mapping[str, str] = field(default_factory=dict)
    is_metered: bool = False  # whether it counts against a per-key quota, not a per-host limit


@dataclass(frozen=True)
class SourceResponse:
    status: int
    body: bytes
    headers: Mapping[str, str] = field(default_factory=dict)  # lower-case header names


class HarvestError(Exception):
    """A harvest step failed and may succeed on retry.

    `retry_after_seconds` is the delay that the source requires, or 0.
    """

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class PermanentHarvestError(HarvestError):
    """The same request will probably fail again."""


class CursorExpiredError(HarvestError):
    """The page position is invalid, so the window must restart from its first page."""


class PageTooLargeError(HarvestError):
    """The request may succeed with a smaller page size."""


class SourceAdapter(ABC):
    """The protocol of one external source.

    A harvest cycle is a list of windows, and ends when the list is empty. Methods mutate `cursor`
    in place. It is a copy, which is stored only after the gateway acknowledges the page.
    """

    media_type = "application/xml"
    request_delay_seconds = 0.0  # minimum delay between requests
    overlap_days = 2  # covers time zones and a short indexing delay
    initial_lookback_days = 30
    has_idempotent_tokens = True  # whether resending a page token returns the same page
    has_revision_window = False  # whether an incremental cycle also reads by modification date

    def __init__(self, source_config: SourceConfig, polling_options: PollingOptions) -> None:
        self.source_config = source_config
        self.polling_options = polling_options

    def start_cycle(self, cursor: HarvestCursor, today: int) -> None:
        """Add the windows of a new cycle to `cursor`. `today` is a date ordinal."""
        is_incremental = bool(cursor.cycle_start_day)
        if not is_incremental:
            cursor.min_day = min(
                self.source_config.since or today - self.initial_lookback_days, today
            )
        overlap_days = (
            self.polling_options.overlap_days
            if self.polling_options.HasField("overlap_days")
            else self.overlap_days
        )
        # Records before `min_day` were not in the first cycle, and would now be treated as new.
        first_day = max(cursor.min_day, min(cursor.cycle_start_day, today) - overlap_days)
        cursor.windows.extend(self.create_windows(first_day, today, is_incremental))
        cursor.cycle_start_day = today

    def create_windows(
        self, first_day: int, last_day: int, is_incremental: bool
    ) -> list[HarvestWindow]:
        """Return a cycle's windows for an inclusive range of date ordinals.

        `is_incremental` is True for every cycle after the first.
        """
        windows = [HarvestWindow(first_day=first_day, last_day=last_day)]
        if is_incremental and self.has_revision_window:
            windows.append(
                HarvestWindow(first_day=first_day, last_day=last_day, by_modified_date=True)
            )
        return windows

    @abstractmethod
    def build_request(self, cursor: HarvestCursor) -> SourceRequest: ...

    @abstractmethod
    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        """Advance `cursor` past `response`. Return the page to push, or b"" if there is none."""
