"""A recommended paper, prepared for display in pages, email and the API."""

import calendar
from dataclasses import dataclass
from functools import cached_property

from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.ranker_pb2 import Feed, GetFeedsResponse
from paperwake.shared.email.signed_urls import get_landing_page_url
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_display_record,
    is_recommendable,
)

MAX_DISPLAYED_AUTHORS = 6
MAX_SUMMARY_LENGTH = 320
CITES_USER_PREFIX = "Cites your "


@dataclass(frozen=True)
class Recommendation:
    work: int
    record: Record
    score: float = 0
    reason: str = ""

    @cached_property
    def url(self) -> str:
        return get_landing_page_url(self.record)

    @cached_property
    def cites_user(self) -> bool:
        return self.reason.startswith(CITES_USER_PREFIX)

    @cached_property
    def byline(self) -> str:
        """Authors, venue and date, on one line."""
        record = self.record
        names = [author.name for author in record.authors if author.name]
        authors = ", ".join(names[:MAX_DISPLAYED_AUTHORS])
        if len(names) > MAX_DISPLAYED_AUTHORS:
            authors += " and others"
        return " · ".join(filter(None, [authors, record.venue, _format_date(record.published)]))

    @cached_property
    def summary(self) -> str:
        return truncate_text(self.record.abstract, MAX_SUMMARY_LENGTH)


def _format_date(published: str) -> str:
    year, month, day = (*published.split("-"), "", "")[:3]
    parts = day.lstrip("0"), calendar.month_abbr[int(month or 0)], year
    return "\N{NO-BREAK SPACE}".join(filter(None, parts))


def truncate_text(text: str, max_length: int) -> str:
    if len(text) <= max_length:
        return text
    return (text[:max_length].rpartition(" ")[0] or text[: max_length - 1]).rstrip(" ,.;:") + "…"


def build_recommendations(
    feed: Feed, response: GetFeedsResponse, source: str
) -> list[Recommendation]:
    reasons = feed.reasons or [""] * len(feed.works)
    return [
        Recommendation(
            work_key,
            get_display_record(get_active_records(response.work_clusters[work_key]), source),
            score,
            reason,
        )
        for work_key, score, reason in zip(feed.works, feed.scores, reasons, strict=True)
        if is_recommendable(response.work_clusters[work_key], source)
    ]
