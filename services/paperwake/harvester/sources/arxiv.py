"""arXiv API adapter: harvests submissions by date, then the latest revisions."""

from paperwake.harvester.adapter import (
    CursorExpiredError,
    HarvestError,
    PermanentHarvestError,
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
from paperwake.harvester.response_parsing import (
    check_response_status,
    find_element_text,
    parse_element_count,
    parse_xml_response,
)
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

ARXIV_PAGE_SIZE = 500
ARXIV_MAX_RESULTS = 30_000


class ArxivAdapter(SourceAdapter):
    media_type = "application/atom+xml"
    request_delay_seconds = 3.0
    overlap_days = 14  # papers are dated at submission, but appear only after moderation
    has_revision_window = True

    def build_request(self, cursor: HarvestCursor) -> SourceRequest:
        window = cursor.windows[0]
        offset = cursor.page_position.offset
        # Revisions cannot be filtered by date, so they are read in descending order of update.
        first_day = cursor.min_day if window.by_modified_date else window.first_day
        start_date = format_date_ordinal(first_day, "")
        end_date = format_date_ordinal(window.last_day, "")
        date_filter = f"submittedDate:[{start_date}0000 TO {end_date}2359]"
        return SourceRequest(
            "",
            {
                "search_query": f"({self.source_config.query}) AND {date_filter}",
                "sortBy": "lastUpdatedDate" if window.by_modified_date else "submittedDate",
                "sortOrder": "descending" if window.by_modified_date else "ascending",
                "start": offset,
                "max_results": min(
                    get_page_size(cursor, ARXIV_PAGE_SIZE), ARXIV_MAX_RESULTS - offset
                ),
            },
        )

    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        feed = parse_xml_response(response, "feed")
        window = cursor.windows[0]
        position = cursor.page_position
        entries = feed.findall("{*}entry")
        record_ids = [find_element_text(entry, "id") for entry in entries]
        if record_ids and "/api/errors" in record_ids[0]:
            error_type = HarvestError if response.status >= 500 else PermanentHarvestError
            raise error_type(f"arXiv answered: {find_element_text(entries[0], 'summary')}")
        check_response_status(response)
        total_count = parse_element_count(feed, "totalResults")
        if not entries:
            if total_count and total_count <= position.offset:
                raise CursorExpiredError("arXiv's list has shrunk")
            if total_count or position.offset:  # a spurious empty page may report a total of 0
                raise HarvestError("arXiv sent an empty page before the end of its list")
            close_window(cursor)
            return b""
        if total_count > ARXIV_MAX_RESULTS and not window.by_modified_date:
            if not split_window_by_date(cursor):
                day = format_date_ordinal(window.first_day)
                raise PermanentHarvestError(f"{total_count:,} papers on {day}; narrow the search")
            return b""
        advance_page(cursor, record_ids)
        last_updated = find_element_text(entries[-1], "updated")
        is_past_window = window.by_modified_date and last_updated < format_date_ordinal(
            window.first_day
        )
        if is_past_window or position.offset >= total_count:
            close_window(cursor)
        elif position.offset >= ARXIV_MAX_RESULTS:
            day = format_date_ordinal(cursor.cycle_start_day)
            cursor.note = f"On {day}, only the latest {ARXIV_MAX_RESULTS:,} revisions were read."
            close_window(cursor)
        return response.body
