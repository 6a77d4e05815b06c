"""Advances a harvest cursor through windows and pages."""

import hashlib
from collections.abc import Sequence
from datetime import date

from paperwake.harvester.adapter import CursorExpiredError, HarvestWindow
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

MAX_EMPTY_PAGES = 1000


def format_date_ordinal(ordinal: int, separator: str = "-") -> str:
    return date.fromordinal(ordinal).isoformat().replace("-", separator)


def get_page_size(cursor: HarvestCursor, default_size: int) -> int:
    return max(1, default_size >> cursor.page_size_shift)


def close_window(cursor: HarvestCursor) -> None:
    del cursor.windows[0]
    cursor.ClearField("page_position")
    cursor.restart_count = 0
    cursor.page_size_shift = 0


def split_window_by_date(cursor: HarvestCursor) -> bool:
    """Split the current window into two date ranges. Return False if it spans only one day."""
    window = cursor.windows[0]
    if window.first_day >= window.last_day:
        return False
    second_half = _duplicate_current_window(cursor)
    window.last_day = (window.first_day + window.last_day) // 2
    second_half.first_day = window.last_day + 1
    return True


def split_window_by_id(cursor: HarvestCursor, max_id: int) -> None:
    """Split the current window into two id ranges. An unset range is 1 to `max_id`."""
    window = cursor.windows[0]
    window.first_id = window.first_id or 1
    window.last_id = window.last_id or max_id
    second_half = _duplicate_current_window(cursor)
    window.last_id = (window.first_id + window.last_id) // 2
    second_half.first_id = window.last_id + 1


def _duplicate_current_window(cursor: HarvestCursor) -> HarvestWindow:
    cursor.ClearField("page_position")
    cursor.windows.insert(1, cursor.windows[0])
    return cursor.windows[1]


def advance_page(cursor: HarvestCursor, record_ids: Sequence[str], token: str = "") -> None:
    """Advance `cursor` to the next page, or raise `CursorExpiredError` on a pagination loop.

    Pages are identified by `record_ids`, because some sources' tokens never change and others never
    repeat. Brent's algorithm detects a loop of any length while storing one digest.
    """
    position = cursor.page_position
    digest = hashlib.blake2b(repr(list(record_ids) or token).encode(), digest_size=16).digest()
    position.empty_page_count = 0 if record_ids else position.empty_page_count + 1
    if digest == position.cycle_detection_digest or position.empty_page_count > MAX_EMPTY_PAGES:
        raise CursorExpiredError("The source keeps sending the same pages")
    position.page_count += 1
    if position.page_count.bit_count() == 1:
        position.cycle_detection_digest = digest
    position.token = token
    position.offset += len(record_ids)
