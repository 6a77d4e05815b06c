"""Finds the pipeline stage that a paper has reached."""

from collections.abc import Sequence, Set
from typing import Literal

from google.protobuf.message import Message

from paperwake.proto.v1.events_pb2 import Alert, Change
from paperwake.shared.messaging.dead_letters import (
    DEAD_LETTER_BATCH_SIZE,
    WORKS_TABLE,
    DeadLetter,
    list_oldest_dead_letters,
)
from paperwake.shared.messaging.events import decode_event, get_event_work_keys
from paperwake.shared.messaging.quarantine import Quarantine
from paperwake.shared.messaging.streams import (
    CLASSIFIER_GROUP,
    NOTIFIER_GROUP,
    RANKER_GROUP,
    STREAM_PAYLOAD_FIELD,
    ConsumerGroup,
    get_consumer_lag,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.ranker_queues import list_ranker_queues
from paperwake.shared.repositories.works import open_work_table

ProcessingStage = Literal["stored", "classified", "ranked", "failed"]
DelayReason = Literal["backlog", "dead letter", "unsure"]

MAX_SCANNED_EVENTS = 2000  # if a backlog is longer, the paper is assumed to be in it


async def get_processing_stage(redis: Redis, work_key: int, revision: int) -> ProcessingStage:
    """Return the stage that `revision` of the work `work_key` has reached.

    An item enters the next stage before it leaves the previous one, so reading the stages in
    pipeline order cannot miss it.
    """
    pending_events = await _read_pending_events(redis, CLASSIFIER_GROUP)
    is_queued = len(pending_events) == MAX_SCANNED_EVENTS or await redis.exists(
        keys.WRITE_AHEAD_LOG
    )
    classified_row = (await open_work_table(redis).get_rows([work_key])).get(work_key)
    if any(work_key in get_event_work_keys(event) for event in pending_events):
        return "stored"
    if not classified_row or classified_row.revision < revision:
        dead_letters = () if is_queued else await list_oldest_dead_letters(redis)
        return (
            "failed"
            if any(work_key in dead_letter.work_keys for dead_letter in dead_letters)
            else "stored"
        )
    pending_events = await _read_pending_events(redis, RANKER_GROUP)
    is_pending = len(pending_events) == MAX_SCANNED_EVENTS or any(
        work_key in get_event_work_keys(event) for event in pending_events
    )
    pending_rescores = [
        await queues.rescores.get_pending([work_key]) for queues in await list_ranker_queues(redis)
    ]
    if is_pending or any(pending_rescores):
        return "classified"
    _, quarantined_keys = await Quarantine(redis, WORKS_TABLE).partition_values(
        [classified_row.value]
    )
    dead_letters = await list_oldest_dead_letters(redis)
    is_unranked = any(
        _is_ranking_failure(dead_letter, work_key, classified_row.revision)
        for dead_letter in dead_letters
    )
    return "failed" if quarantined_keys or is_unranked else "ranked"


def _is_ranking_failure(dead_letter: DeadLetter, work_key: int, revision: int) -> bool:
    """Return whether `dead_letter` records a failure to rank `revision` of `work_key`."""
    if dead_letter.origin == keys.CHANGES:
        change = dead_letter.event
        is_current = isinstance(change, Change) and change.work.work.revision >= revision
        return is_current and work_key in dead_letter.work_keys
    return dead_letter.origin.startswith(keys.RESCORE_QUEUE) and work_key in dead_letter.work_keys


async def find_delay_reason(
    redis: Redis, alias_keys: Set[int], subscriber_key: int
) -> DelayReason | None:
    """Return what delays an alert to `subscriber_key` about the work with `alias_keys`, if any."""

    def is_relevant(event: Message, work_keys: Sequence[int]) -> bool:
        is_for_other_subscriber = isinstance(event, Alert) and event.subscriber != subscriber_key
        return not is_for_other_subscriber and not alias_keys.isdisjoint(work_keys)

    is_scan_incomplete = await redis.exists(keys.WRITE_AHEAD_LOG)
    for group in CLASSIFIER_GROUP, RANKER_GROUP, NOTIFIER_GROUP:
        pending_events = await _read_pending_events(redis, group)
        if any(is_relevant(event, get_event_work_keys(event)) for event in pending_events):
            return "backlog"
        is_scan_incomplete |= len(pending_events) == MAX_SCANNED_EVENTS
    if any(
        is_relevant(dead_letter.event, dead_letter.work_keys)
        for dead_letter in await list_oldest_dead_letters(redis)
    ):
        return "dead letter"
    if is_scan_incomplete or await redis.xlen(keys.DEAD_LETTERS) > DEAD_LETTER_BATCH_SIZE:
        return "unsure"
    return None


async def _read_pending_events(redis: Redis, group: ConsumerGroup) -> list[Message]:
    processed_offset = int((await get_consumer_lag(redis, group)).done)
    entries = await redis.xrange(group.stream, f"(0-{processed_offset}", count=MAX_SCANNED_EVENTS)
    return [
        decode_event(group.stream, fields.get(STREAM_PAYLOAD_FIELD, b"")) for _, fields in entries
    ]
