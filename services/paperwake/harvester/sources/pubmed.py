"""PubMed adapter: `esearch` for a date window, then `efetch` from the search history."""

from lxml import etree

from paperwake.harvester.adapter import (
    CursorExpiredError,
    HarvestError,
    PermanentHarvestError,
    SourceAdapter,
    SourceRequest,
    SourceResponse,
)
from paperwake.harvester.pagination import (
    close_window,
    format_date_ordinal,
    get_page_size,
    split_window_by_date,
    split_window_by_id,
)
from paperwake.harvester.response_parsing import (
    MAX_ERROR_BODY_BYTES,
    check_response_status,
    find_element_text,
    parse_element_count,
    parse_xml_response,
)
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

PUBMED_PAGE_SIZE = 200
PUBMED_MAX_RESULTS = 9_999  # the most that one search returns, regardless of its <Count>
MAX_PMID = 2**27
_MAX_SHORT_PAGE_RESTARTS = 2


class PubMedAdapter(SourceAdapter):
    request_delay_seconds = 0.34
    has_revision_window = True

    def build_request(self, cursor: HarvestCursor) -> SourceRequest:
        window = cursor.windows[0]
        position = cursor.page_position
        common_params = {
            "db": "pubmed",
            "retmode": "xml",
            "tool": "paperwake",
            "email": self.polling_options.email,
            "api_key": self.polling_options.api_key,
        }
        if position.token:
            history = {"WebEnv": position.token, "query_key": position.query_key}
            paging = {"retstart": position.offset, "retmax": _get_fetch_size(cursor)}
            return SourceRequest("/efetch.fcgi", {**common_params, **history, **paging})
        terms = [f"({self.source_config.query})"]
        if window.by_modified_date:  # limit to papers that an earlier cycle could have harvested
            terms.append(f'("{format_date_ordinal(cursor.min_day, "/")}"[edat] : "3000"[edat])')
        if window.last_id:
            terms.append(f"{window.first_id}:{window.last_id}[uid]")
        search = {
            "term": " AND ".join(terms),
            "datetype": "mdat" if window.by_modified_date else "edat",
            "mindate": format_date_ordinal(window.first_day, "/"),
            "maxdate": format_date_ordinal(window.last_day, "/"),
        }
        return SourceRequest(
            "/esearch.fcgi", {**common_params, **search, "usehistory": "y", "retmax": 0}
        )

    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        # Rate limits and invalid API keys are reported as JSON.
        if response.body.lstrip().startswith(b"{"):
            check_response_status(response)
            text = response.body[:MAX_ERROR_BODY_BYTES].decode(errors="replace")
            raise HarvestError(f"PubMed answered {text}")
        position = cursor.page_position
        root_tags = ("PubmedArticleSet", "eFetchResult") if position.token else ("eSearchResult",)
        root = parse_xml_response(response, *root_tags)
        check_response_status(response)
        if root.find("ERROR") is not None:
            error_type = CursorExpiredError if position.token else HarvestError
            raise error_type(f"PubMed answered: {find_element_text(root, 'ERROR')}")
        if not position.token:
            _process_search_result(cursor, root)
            return b""
        expected_count = _get_fetch_size(cursor)
        received_count = len(root.findall("*"))
        # A new search fixes a short page, unless PubMed counts a record that it cannot return.
        if received_count < expected_count and (
            cursor.restart_count < _MAX_SHORT_PAGE_RESTARTS or not received_count
        ):
            raise CursorExpiredError(f"PubMed sent {received_count} of {expected_count} records")
        if received_count < expected_count:
            day = format_date_ordinal(cursor.cycle_start_day)
            cursor.note = f"PubMed withheld {expected_count - received_count} record(s) on {day}."
        position.offset += expected_count
        if position.offset >= position.total_count:
            close_window(cursor)
        return response.body


def _get_fetch_size(cursor: HarvestCursor) -> int:
    return min(
        get_page_size(cursor, PUBMED_PAGE_SIZE),
        cursor.page_position.total_count - cursor.page_position.offset,
    )


def _process_search_result(cursor: HarvestCursor, root: etree._Element) -> None:
    if unknown_field := find_element_text(root, "ErrorList/FieldNotFound"):
        raise PermanentHarvestError(f"PubMed has no search field [{unknown_field}]")
    window = cursor.windows[0]
    position = cursor.page_position
    result_count = parse_element_count(root, "Count")
    if not result_count:
        close_window(cursor)
    elif result_count <= PUBMED_MAX_RESULTS:
        position.token = find_element_text(root, "WebEnv")
        position.query_key = find_element_text(root, "QueryKey")
        position.total_count = result_count
        if not (position.token and position.query_key):
            raise HarvestError("PubMed kept no history of the search")
    elif not split_window_by_date(cursor):
        if window.last_id and window.last_id - window.first_id < PUBMED_MAX_RESULTS:
            day = format_date_ordinal(window.first_day)
            raise PermanentHarvestError(f"{result_count:,} records on {day}; narrow the search")
        split_window_by_id(cursor, MAX_PMID)
