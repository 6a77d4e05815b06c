"""Crossref adapter: harvests works by last index date, which covers every change."""

from pydantic import BaseModel, Field

from paperwake.harvester.adapter import (
    CursorExpiredError,
    SourceAdapter,
    SourceRequest,
    SourceResponse,
)
from paperwake.harvester.pagination import (
    advance_page,
    close_window,
    format_date_ordinal,
    get_page_size,
    split_window_by_date,
)
from paperwake.harvester.response_parsing import parse_json_response
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

CROSSREF_PAGE_SIZE = 500
MAX_WINDOW_RECORDS = 20_000  # any interruption restarts the window, so windows are kept small


class CrossrefItem(BaseModel):
    doi: str = Field("", alias="DOI")


class CrossrefMessage(BaseModel):
    items: list[CrossrefItem]
    total: int = Field(alias="total-results")
    next_cursor: str | None = Field(None, alias="next-cursor")


class CrossrefPage(BaseModel):
    message: CrossrefMessage


class CrossrefAdapter(SourceAdapter):
    media_type = "application/json"
    request_delay_seconds = 1.0
    # A Crossref cursor can refer to server-side state that advances with each request. Resending it
    # after a lost page would skip that page.
    has_idempotent_tokens = False

    def build_request(self, cursor: HarvestCursor) -> SourceRequest:
        window = cursor.windows[0]
        first_date = format_date_ordinal(window.first_day)
        last_date = format_date_ordinal(window.last_day)
        date_filter = f"from-index-date:{first_date},until-index-date:{last_date}"
        return SourceRequest(
            "/works",
            {
                "filter": ",".join(filter(None, [self.source_config.filter, date_filter])),
                "query": self.source_config.query,
                "rows": get_page_size(cursor, CROSSREF_PAGE_SIZE),
                "cursor": cursor.page_position.token or "*",
                "mailto": self.polling_options.email,
            },
        )

    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        page = parse_json_response(response, CrossrefPage).message
        position = cursor.page_position
        if not position.token:
            if page.total > MAX_WINDOW_RECORDS and split_window_by_date(cursor):
                return b""
            position.total_count = page.total
        if len(page.items) >= get_page_size(cursor, CROSSREF_PAGE_SIZE) and page.next_cursor:
            advance_page(cursor, [item.doi for item in page.items], page.next_cursor)
        else:
            # An expired cursor can look like the end of the list. Reindexed records also leave the
            # window, but then `page.total` decreases too.
            expected_count = min(position.total_count, page.total or position.total_count)
            if position.offset + len(page.items) < expected_count and not page.items:
                raise CursorExpiredError("Crossref's list ended before its total")
            close_window(cursor)
        return response.body if page.items else b""
