"""Decodes stream entries, and extracts their work keys and trace contexts."""

from collections.abc import Sequence

from google.protobuf.message import DecodeError, Message

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.proto.v1.events_pb2 import Alert, Change, ClassifiedWork, TraceContext, WorkChanged
from paperwake.shared.redis import keys

_EVENT_TYPES_BY_STREAM: dict[str, type[Message]] = {
    keys.PAPERS: WorkChanged,
    keys.CHANGES: Change,
    keys.ALERTS: Alert,
}


def decode_event(stream: str, body: bytes) -> Message:
    """Decode an entry of `stream`. Return an empty event if `body` is corrupt."""
    try:
        return _EVENT_TYPES_BY_STREAM[stream].FromString(body)
    except DecodeError:
        return _EVENT_TYPES_BY_STREAM[stream]()


def get_event_work_keys(event: Message) -> Sequence[int]:
    match event:
        case WorkChanged(key=key) | Change(work=ClassifiedWork(work=Work(key=key))) if key:
            return [key]
        case Alert():
            return event.works
    return []


def get_event_trace_contexts(event: Message) -> Sequence[TraceContext]:
    match event:
        case (
            WorkChanged(trace_context=trace_context)
            | Change(work=ClassifiedWork(trace_context=trace_context))
        ) if trace_context.paper_id:
            return [trace_context]
        case Alert():
            return event.trace_contexts
    return []
