"""Parsing of the headers, statuses and bodies that all sources have in common."""

import re
from datetime import UTC
from email.utils import parsedate_to_datetime

from lxml import etree
from pydantic import BaseModel, ValidationError

from paperwake.harvester.adapter import HarvestError, PermanentHarvestError, SourceResponse

MAX_RETRY_AFTER_SECONDS = 86_400
MAX_ERROR_BODY_BYTES = 4096  # how much of a response body an error message includes
_RETRYABLE_STATUSES = (202, 408, 425, 429)  # in addition to 5xx
# Measured in OpenAlex list calls. An exhausted quota can have less than this remaining.
OPENALEX_SEARCH_COST = 10


def parse_header_seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)s?", text.strip())
    return min(float(match[1]), MAX_RETRY_AFTER_SECONDS) if match else 0


def parse_retry_after(response: SourceResponse, now: float) -> float:
    """Return the Retry-After delay in seconds from the Unix time `now`, or 0 if there is none."""
    text = response.headers.get("retry-after", "")
    try:
        retry_at = parsedate_to_datetime(text)
        retry_timestamp = retry_at.replace(tzinfo=retry_at.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return parse_header_seconds(text)
    return min(max(retry_timestamp - now, 0), MAX_RETRY_AFTER_SECONDS)


def parse_rate_limit_interval(response: SourceResponse) -> float:
    """Return the seconds between requests that Crossref's rate-limit headers require."""
    limit = parse_header_seconds(response.headers.get("x-rate-limit-limit", ""))
    return parse_header_seconds(response.headers.get("x-rate-limit-interval", "")) / max(limit, 1)


def is_quota_exhausted(response: SourceResponse) -> bool:
    remaining_quota = response.headers.get("x-ratelimit-remaining")
    return (
        response.status == 429
        and remaining_quota is not None
        and parse_header_seconds(remaining_quota) < OPENALEX_SEARCH_COST
    )


def check_response_status(response: SourceResponse) -> None:
    if response.status == 200:
        return
    is_retryable = response.status in _RETRYABLE_STATUSES or response.status >= 500
    text = re.sub(
        r"<[^<>]*>", " ", response.body[:MAX_ERROR_BODY_BYTES].decode(errors="replace")
    ).strip()
    message = f"The source answered HTTP {response.status}" + (f": {text}" if text else "")
    error_type = HarvestError if is_retryable else PermanentHarvestError
    raise error_type(message)


def parse_json_response[Model: BaseModel](
    response: SourceResponse, model_type: type[Model]
) -> Model:
    check_response_status(response)
    try:
        return model_type.model_validate_json(response.body)
    except ValidationError:
        text = response.body[:MAX_ERROR_BODY_BYTES].decode(errors="replace")
        raise HarvestError(f"The reply is not a whole list of works: {text}") from None


def parse_xml_response(response: SourceResponse, *root_tags: str) -> etree._Element:
    """Return the root element, whose tag must be in `root_tags`.

    The body is parsed for any HTTP status, because sources often report errors in it. Malformed XML
    is never recovered: a truncated page would then look like the last page.
    """
    parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True)
    try:
        root = etree.fromstring(response.body.lstrip(), parser)
    except etree.XMLSyntaxError as error:
        check_response_status(response)
        raise HarvestError(f"The reply is not well-formed XML: {error.msg}") from None
    if (name := str(root.tag).rpartition("}")[2]) not in root_tags:
        check_response_status(response)
        raise HarvestError(f"The reply is <{name}> and not <{root_tags[0]}>; check the address")
    return root


def find_element_text(element: etree._Element, path: str) -> str:
    """Return the text at `path`, ignoring namespaces, which repositories often get wrong."""
    return (element.findtext("/".join(f"{{*}}{name}" for name in path.split("/"))) or "").strip()


def parse_element_count(element: etree._Element, path: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text := find_element_text(element, path)):
        raise HarvestError(f"The reply has no <{path}>")
    return int(text)
