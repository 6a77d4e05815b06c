"""OAI-PMH 2.0 adapter: `Identify`, then `ListRecords` from the start of the previous cycle."""

import re
from dataclasses import replace
from datetime import UTC, datetime

from lxml import etree

from paperwake.harvester.adapter import (
    CursorExpiredError,
    HarvestError,
    PermanentHarvestError,
    SourceAdapter,
    SourceRequest,
    SourceResponse,
)
from paperwake.harvester.pagination import advance_page, close_window, format_date_ordinal
from paperwake.harvester.response_parsing import (
    check_response_status,
    find_element_text,
    parse_xml_response,
)
from paperwake.proto.v1.harvest_pb2 import HarvestCursor

# XML forbids these characters, but abstracts pasted from PDFs contain them. One occurrence would
# block the cycle permanently.
_FORBIDDEN_XML_CHARACTERS = re.compile(
    rb"[\x00-\x08\x0b\x0c\x0e-\x1f]|\xef\xbf[\xbe\xbf]"
    rb"|&#(?:0*(?:[0-8]|1[124-9]|2[0-9]|3[01])|x0*(?i:[0-8bcef]|1[0-9a-f]));"
)
_NOTES_BY_DELETION_POLICY = {
    "persistent": "",
    "transient": "The repository may not report every deletion.",
    "no": "The repository does not report deletions.",
}


class OaiAdapter(SourceAdapter):
    def start_cycle(self, cursor: HarvestCursor, today: int) -> None:
        if not cursor.cycle_start_day and self.source_config.since:
            cursor.changed_since = f"{format_date_ordinal(self.source_config.since)}T00:00:00Z"
        cursor.granularity = ""
        cursor.next_since = ""
        super().start_cycle(cursor, today)

    def build_request(self, cursor: HarvestCursor) -> SourceRequest:
        if not cursor.granularity:
            return SourceRequest("", {"verb": "Identify"})
        if cursor.page_position.token:
            return SourceRequest(
                "", {"verb": "ListRecords", "resumptionToken": cursor.page_position.token}
            )
        since = cursor.changed_since
        return SourceRequest(
            "",
            {
                "verb": "ListRecords",
                "metadataPrefix": self.source_config.format,
                "set": self.source_config.filter,
                "from": since if "hh" in cursor.granularity else since[:10],
            },
        )

    def process_response(self, cursor: HarvestCursor, response: SourceResponse) -> bytes:
        response = replace(response, body=_FORBIDDEN_XML_CHARACTERS.sub(b" ", response.body))
        root = parse_xml_response(response, "OAI-PMH")
        has_no_records = _check_errors(root)
        if not has_no_records:
            check_response_status(response)
        if not cursor.granularity:
            cursor.granularity = find_element_text(root, "Identify/granularity") or "YYYY-MM-DD"
            cursor.note = _NOTES_BY_DELETION_POLICY.get(
                find_element_text(root, "Identify/deletedRecord"), _NOTES_BY_DELETION_POLICY["no"]
            )
            return b""
        if not has_no_records and root.find("{*}ListRecords") is None:
            raise HarvestError("The reply has neither records nor an error")
        cursor.next_since = cursor.next_since or _parse_response_date(root, cursor.cycle_start_day)
        records = root.findall("{*}ListRecords/{*}record")
        if token := find_element_text(root, "ListRecords/resumptionToken"):
            advance_page(
                cursor,
                [find_element_text(record, "header/identifier") for record in records],
                token,
            )
        else:
            cursor.changed_since = cursor.next_since
            close_window(cursor)
        return response.body if records else b""


def _check_errors(root: etree._Element) -> bool:
    """Return whether `root` reports `noRecordsMatch`. Raise on any other OAI-PMH error."""
    errors = {
        element.get("code"): (element.text or "").strip() for element in root.findall("{*}error")
    }
    for code, text in errors.items():
        if code != "noRecordsMatch":
            error_type = (
                CursorExpiredError if code == "badResumptionToken" else PermanentHarvestError
            )
            raise error_type(f"The repository answered {code}: {text}")
    return bool(errors)


def _parse_response_date(root: etree._Element, cycle_start_day: int) -> str:
    try:
        response_time = datetime.fromisoformat(find_element_text(root, "responseDate"))
        response_time = response_time.replace(tzinfo=response_time.tzinfo or UTC)
        return f"{response_time.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    except ValueError, OverflowError:
        return f"{format_date_ordinal(cycle_start_day - 1)}T00:00:00Z"
