"""Seeds a catalogue from OpenAlex for one author or institution.

The first cycle harvests their works, the works that those cite, and recent papers in their topics.
Later cycles poll their works and those topics.
"""

import re
from collections import Counter
from collections.abc import Iterable, MutableSequence

from paperwake.harvester.adapter import (
    HarvestWindow,
    PermanentHarvestError,
    SourceRequest,
    SourceResponse,
)
from paperwake.harvester.pagination import close_window, get_page_size
from paperwake.harvester.sources.openalex import OPENALEX_PAGE_SIZE, OpenAlexAdapter, OpenAlexPage
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

# Multiplied by `max_works` to limit the cited works. The most cited are kept.
MAX_CITED_PER_WORK = 10


class BootstrapAdapter(OpenAlexAdapter):
    def create_windows(
        self, first_day: int, last_day: int, is_incremental: bool
    ) -> list[HarvestWindow]:
        own_works_window = HarvestWindow(
            is_own_works=True, first_day=first_day if is_incremental else 0
        )
        return [own_works_window, HarvestWindow(first_day=first_day, last_day=last_day)]

    def build_request(self, cursor: HarvestCursor) -> SourceRequest:
        window = cursor.windows[0]
        if window.is_own_works and not window.first_day:
            return self.build_works_request(
                cursor, self._build_owner_filter(), sort="publication_date:desc"
            )
        if window.is_own_works:
            return self.build_recent_works_request(cursor, self._build_owner_filter())
        if cursor.cited_work_ids:
            id_filter = "|".join(
                f"W{work_id}"
                for work_id in cursor.cited_work_ids[: get_page_size(cursor, OPENALEX_PAGE_SIZE)]
            )
            return self.build_works_request(cursor, f"ids.openalex:{id_filter}")
        return self.build_recent_works_request(
            cursor, "primary_topic.id:" + "|".join(f"T{topic_id}" for topic_id in cursor.topic_ids)
        )

    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        page = self.parse_page(response)
        window = cursor.windows[0]
        if window.is_own_works and not window.first_day:
            self._collect_references_and_topics(cursor, page)
        elif cursor.cited_work_ids:
            # Merged or deleted works are absent from the page, so remove every requested id.
            del cursor.cited_work_ids[: get_page_size(cursor, OPENALEX_PAGE_SIZE)]
        else:
            self.advance_cursor(cursor, page)
        if cursor.windows and not (
            cursor.windows[0].is_own_works or cursor.cited_work_ids or cursor.topic_ids
        ):
            close_window(cursor)
        return response.body if page.results else b""

    def _build_owner_filter(self) -> str:
        owner_id = self.source_config.query
        if owner_id.startswith("I"):
            return f"authorships.institutions.lineage:{owner_id}"
        if "-" in owner_id:
            return f"authorships.author.orcid:https://orcid.org/{owner_id}"
        return f"authorships.institutions.ror:https://ror.org/{owner_id}"

    def _collect_references_and_topics(self, cursor: HarvestCursor, page: OpenAlexPage) -> None:
        # The first page, also after a restart: reset the ids so that none is counted twice.
        if not cursor.page_position.token:
            if not page.results:
                raise PermanentHarvestError(f"OpenAlex has no works for {self.source_config.query}")
            del cursor.cited_work_ids[:]
            del cursor.topic_ids[:]
        for work in page.results:
            cursor.cited_work_ids.extend(_parse_numeric_ids(work.referenced_works or []))
            cursor.topic_ids.extend(
                _parse_numeric_ids([work.primary_topic.id] if work.primary_topic else [])
            )
        work_count = cursor.page_position.offset + len(page.results)
        if page.meta.next_cursor and work_count < self.source_config.max_works:
            self.advance_cursor(cursor, page)
            return
        close_window(cursor)
        cited_count = _keep_most_common(
            cursor.cited_work_ids, MAX_CITED_PER_WORK * self.source_config.max_works
        )
        _keep_most_common(cursor.topic_ids, self.source_config.max_topics)
        cursor.note = (
            f"It began with {work_count:,} of their {max(work_count, page.meta.count):,} works and "
            f"{len(cursor.cited_work_ids):,} of the {cited_count:,} that those cite, and follows "
            f"{len(cursor.topic_ids)} topic(s)."
        )


def _parse_numeric_ids(urls: Iterable[str | None]) -> list[int]:
    matches = (re.search(r"[WT]([0-9]{1,18})$", url or "") for url in urls)
    return [int(match[1]) for match in matches if match]


def _keep_most_common(ids: MutableSequence[int], limit: int) -> int:
    """Reduce `ids` in place to its `limit` most common values. Return the prior distinct count."""
    counts = Counter(ids)
    del ids[:]
    ids.extend(numeric_id for numeric_id, _ in counts.most_common(limit))
    return len(counts)
