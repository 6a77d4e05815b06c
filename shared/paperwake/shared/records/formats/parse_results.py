"""The result types of the format readers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from paperwake.shared.errors import UserError

_MAX_REASON_LENGTH = 300


@dataclass(frozen=True)
class RecordError:
    field: str
    message: str


RecordFields = dict[str, Any]
# Not yet validated. `bytes` is one JSON line in the native format, passed through unmodified.
ParsedEntry = RecordFields | bytes | RecordError
ParsedEntries = Iterator[tuple[int, ParsedEntry]]


def build_deletion_entry(identifier: str) -> RecordFields:
    return {"id": identifier, "deleted": True}


def build_service_error(service: str, message: str) -> UserError:
    reason = " ".join(message.split())[:_MAX_REASON_LENGTH].rstrip(".")
    return UserError(f"is an error reply from {service}: {reason or 'no reason given'}.")
