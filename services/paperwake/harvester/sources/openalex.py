"""OpenAlex adapter: harvests by publication date, the only date filter for a free API key."""

from pydantic import BaseModel

from paperwake.harvester.adapter import HarvestError, SourceAdapter, SourceRequest, SourceResponse
from paperwake.harvester.pagination import (
    advance_page,
    close_window,
    format_date_ordinal,
    get_page_size,
)
from paperwake.harvester.response_parsing import (
    is_quota_exhausted,
    parse_header_seconds,
    parse_json_response,
)
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

OPENALEX_PAGE_SIZE = 100
_DEFAULT_QUOTA_RESET_SECONDS = 3600


class OpenAlexEntity(BaseModel):
    id: str | None = None


class OpenAlexWork(OpenAlexEntity):
    referenced_works: list[str | None] | None = None
    primary_topic: OpenAlexEntity | None = None


class OpenAlexMetadata(BaseModel):
    count: int = 0
    next_cursor: str | None = None


class OpenAlexPage(BaseModel):
    meta: OpenAlexMetadata
    results: list[OpenAlexWork]


class OpenAlexAdapter(SourceAdapter):
    media_type = "application/json"
    request_delay_seconds = 0.1
    overlap_days = 60  # works are indexed late

    def build_request(self, cursor: HarvestCursor) -> SourceRequest:
        return self.build_recent_works_request(
            cursor, self.source_config.filter, search=self.source_config.query
        )

    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        page = self.parse_page(response)
        self.advance_cursor(cursor, page)
        return response.body if page.results else b""

    def build_recent_works_request(
        self, cursor: HarvestCursor, filter_expression: str, search: str = ""
    ) -> SourceRequest:
        date_filter = f"from_publication_date:{format_date_ordinal(cursor.windows[0].first_day)}"
        return self.build_works_request(
            cursor, ",".join(filter(None, [filter_expression, date_filter])), search=search
        )

    def build_works_request(
        self, cursor: HarvestCursor, filter_expression: str, **extra_params: str | int
    ) -> SourceRequest:
        paging = {
            "cursor": cursor.page_position.token or "*",
            "per_page": str(get_page_size(cursor, OPENALEX_PAGE_SIZE)),
        }
        api_key = self.polling_options.api_key
        headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
        return SourceRequest(
            "/works",
            {"filter": filter_expression, **paging, **extra_params},
            headers,
            is_metered=True,
        )

    def parse_page(self, response: SourceResponse) -> OpenAlexPage:
        if is_quota_exhausted(response):
            reset_headers = (
                response.headers.get(name, "") for name in ("x-ratelimit-reset", "retry-after")
            )
            advice = "" if self.polling_options.api_key else "; a free key has ten times as much"
            reset_seconds = max(map(parse_header_seconds, reset_headers))
            raise HarvestError(
                f"OpenAlex's daily budget is spent{advice}",
                retry_after_seconds=reset_seconds or _DEFAULT_QUOTA_RESET_SECONDS,
            )
        return parse_json_response(response, OpenAlexPage)

    def advance_cursor(self, cursor: HarvestCursor, page: OpenAlexPage) -> None:
        if page.meta.next_cursor:
            advance_page(cursor, [work.id or "" for work in page.results], page.meta.next_cursor)
        else:
            close_window(cursor)
