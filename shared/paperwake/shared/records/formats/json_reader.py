"""Reads JSON Lines and JSON documents, and detects the schema of each record."""

from collections.abc import Callable, Iterator
from typing import Any

from pydantic_core import from_json

from paperwake.shared.errors import UserError
from paperwake.shared.records.formats import csl, openalex
from paperwake.shared.records.formats.input_stream import PEEK_BYTES, InputStream
from paperwake.shared.records.formats.json_accessors import get_json_list, get_json_string
from paperwake.shared.records.formats.parse_results import (
    ParsedEntries,
    ParsedEntry,
    RecordError,
    RecordFields,
    build_service_error,
)

_MAX_DEPTH = 100
_RECORD_LIST_KEYS = ("results", "items")
_JsonEvents = Iterator[tuple[str, Any]]


def read_json_records(content: InputStream) -> ParsedEntries:
    lines = [line.strip("\ufeff \t") for line in content.head_text.replace("\r", "\n").split("\n")]
    first_line, second_line, *_ = [*filter(None, lines), "", ""]
    if (first_object := _parse_object(first_line)) is not None:
        is_json_lines = bool(second_line) or _is_native_record(first_object)
    else:  # the first line may be a malformed record
        is_json_lines = not first_line or (
            first_line[0] == "{"
            and first_line[-1] != "["
            and _parse_object(second_line) is not None
        )
    if is_json_lines:
        return read_json_lines(content)
    return enumerate(
        (entry for value in _stream_values(content) for entry in _parse_entries(value)), 1
    )


def _parse_object(line: str) -> RecordFields | None:
    try:
        value = from_json(line.encode())
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def read_json_lines(content: InputStream) -> ParsedEntries:
    for line_number, line in enumerate(content.iter_lines(content.encoding), 1):
        if not (data := line.encode(errors="surrogateescape").strip()):
            continue
        try:
            value = from_json(data)
        except ValueError as error:
            reason = str(error).replace(" at line 1 column", " at column")
            yield line_number, RecordError("", f"invalid JSON: {reason}")
            continue
        try:
            for entry in [data] if _is_native_record(value) else _parse_entries(value):
                yield line_number, entry
        except UserError as error:  # an error response on one line does not affect other lines
            yield line_number, RecordError("", str(error).rstrip("."))


def _select_parser(value: RecordFields) -> Callable[[RecordFields], ParsedEntry] | None:
    if openalex.is_openalex_work(value):
        return openalex.parse_openalex_work
    return csl.parse_csl_item if csl.is_csl_item(value) else None


def _is_api_response(value: RecordFields) -> bool:
    return not value.keys().isdisjoint((*_RECORD_LIST_KEYS, "message", "error")) and not _has_id(
        value
    )


def _has_id(value: RecordFields) -> bool:
    return any(key.strip().lower() in ("id", "doi") for key in value)


def _is_native_record(value: object) -> bool:
    return isinstance(value, dict) and not _is_api_response(value) and not _select_parser(value)


def _parse_entries(value: object) -> Iterator[ParsedEntry]:
    if not isinstance(value, dict):
        yield RecordError("", "input should be an object")
    elif not _is_api_response(value):
        yield parser(value) if (parser := _select_parser(value)) else value
    else:
        _check_api_response(value)
        for key in (*_RECORD_LIST_KEYS, "message"):
            for item in get_json_list(value, key):
                yield from _parse_entries(item)


def _check_api_response(response: RecordFields) -> None:
    if response.get("error"):
        if "message" in response:
            service = "OpenAlex"
        elif "api-key" in response:
            service = "PubMed"
        else:
            service = "an API"
        raise build_service_error(
            service, f"{response['error']} {get_json_string(response, 'message')}"
        )
    message_type = get_json_string(response, "message-type")
    if get_json_string(response, "status") in ("failed", "error"):
        messages = [
            get_json_string(item, "message") or get_json_string(item)
            for item in get_json_list(response, "message")
        ]
        raise build_service_error("Crossref", f"{message_type}: {' '.join(messages)}")
    if message_type not in ("", "work", "work-list"):
        raise UserError(
            f"is a Crossref reply of the type {message_type[:50]!r}, which holds no works."
        )
    if isinstance(response.get("message"), str):
        raise build_service_error("an API", response["message"])


def _stream_values(content: InputStream) -> Iterator[object]:
    import ijson

    events = ijson.basic_parse(
        content.get_utf8_reader(), multiple_values=True, buf_size=PEEK_BYTES // 4
    )
    try:
        for event, value in events:
            if event == "start_array":
                yield from _stream_array(events)
            elif event == "start_map":
                fields: RecordFields = {}
                yield from _stream_object(events, fields, is_top_level=True)
                yield fields
            else:
                yield value
    except (ijson.JSONError, ValueError, ArithmeticError) as error:
        detail = error.args[0] if error.args else ""
        message = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
        reason = message.partition("\n")[0].rstrip(".")
        raise UserError(f"is cut off or is not JSON ({reason}); the rest is not read.") from None


def _stream_object(
    events: _JsonEvents, fields: RecordFields, is_top_level: bool
) -> Iterator[object]:
    """Read an object into `fields`, except for its record lists, whose items are yielded."""
    for event, key in events:
        if event == "end_map":
            return
        event, value = next(events)
        if (
            event == "start_array"
            and key in _RECORD_LIST_KEYS
            and key not in fields
            and not _has_id(fields)
        ):
            fields[key] = []
            yield from _stream_array(events)
        elif event == "start_map" and key == "message" and is_top_level and key not in fields:
            if fields.get("status") == "ok":
                _check_api_response(fields)  # Crossref's journal and funder lists also have "items"
            fields[key] = {}
            yield from _stream_object(events, fields[key], is_top_level=False)
        else:
            fields[key] = _build_value(event, value, events, 0)


def _stream_array(events: _JsonEvents, depth: int = 0) -> Iterator[object]:
    for event, value in events:
        if event == "end_array":
            return
        yield _build_value(event, value, events, depth)


def _build_value(event: str, value: object, events: _JsonEvents, depth: int) -> object:
    if depth > _MAX_DEPTH:
        raise ValueError("nested too deeply")
    if event == "start_array":
        return list(_stream_array(events, depth + 1))
    if event != "start_map":
        return value
    fields = {}
    for event, key in events:
        if event == "end_map":
            break
        fields[key] = _build_value(*next(events), events, depth + 1)
    return fields
