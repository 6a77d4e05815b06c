"""What FastStream lacks for at-least-once batches: claim renewal, bisection and dead letters."""

import asyncio
import copy
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, override

import structlog
from faststream import BaseMiddleware, ContextRepo
from faststream.redis.message import RedisBatchStreamMessage

from paperwake.shared.messaging.broker import (
    StreamEntries,
    build_raw_batch,
    get_entries,
    get_payload,
)
from paperwake.shared.messaging.dead_letters import CRASH_ERROR, dead_letter_entry
from paperwake.shared.messaging.events import (
    decode_event,
    get_event_trace_contexts,
    get_event_work_keys,
)
from paperwake.shared.messaging.streams import ConsumerGroup
from paperwake.shared.observability.tracing import log_stage, trace_stage
from paperwake.shared.redis import keys
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.retry import format_error, retry_transient_errors, run_in_background
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.runtime.shutdown import shutdown

# A live worker renews its claims, so an entry that is idle this long belongs to a dead worker.
RECLAIM_MIN_IDLE_MS = 6000
RENEWALS_PER_IDLE_PERIOD = 4
MAX_ENTRY_ATTEMPTS = 4
RETRY_DELAY_SECONDS = 0.05  # multiplied by the attempt number
LINGER_MIN_BATCH_SIZE = 64
LINGER_POLL_TIMEOUT_MS = 200
BATCH_LINGER_SECONDS = 10

type BatchHandler = Callable[[RedisBatchStreamMessage], Awaitable[object]]

log = structlog.get_logger()


@dataclass(frozen=True)
class GroupMember:
    """One consumer of a consumer group."""

    context: ServiceContext
    group: ConsumerGroup
    name: str
    batch_size: int
    is_more_expected: Callable[[], Awaitable[bool]] | None
    handler_lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def claim_entries(self, entry_ids: list[bytes], min_idle_ms: int, **options: bool) -> Any:
        return await self.context.redis.xclaim(
            self.group.stream, self.group.name, self.name, min_idle_ms, entry_ids, **options
        )


class _MemberMiddleware(BaseMiddleware):
    def __init__(self, member: GroupMember, raw_batch: Any, /, *, context: ContextRepo) -> None:
        super().__init__(raw_batch, context=context)
        self._member = member
        self._redis = member.context.redis
        self._group = member.group

    def _replace_entries(
        self, batch: RedisBatchStreamMessage, entries: StreamEntries
    ) -> RedisBatchStreamMessage:
        new_batch = copy.copy(batch)
        new_batch.raw_message = build_raw_batch(self._group, entries)
        new_batch.body = b"".join(map(get_payload, entries.values()))
        return new_batch


class ClaimMiddleware(_MemberMiddleware):
    """Renews the claim on a batch while it is handled, and then acknowledges it.

    With `is_more_expected`, a large new batch first waits for the rest of its burst.
    """

    @override
    async def consume_scope(self, call_next: BatchHandler, msg: Any) -> None:
        entries = get_entries(msg)
        renewal_seconds = RECLAIM_MIN_IDLE_MS / 1000 / RENEWALS_PER_IDLE_PERIOD
        try:
            with shutdown.track_in_flight():
                async with (
                    run_in_background(partial(self._renew_claims, entries), renewal_seconds),
                    self._member.handler_lock,  # new and reclaimed batches run one at a time
                ):
                    if len(entries) >= LINGER_MIN_BATCH_SIZE:
                        await retry_transient_errors(partial(self._read_burst, entries))
                        msg = self._replace_entries(msg, entries)
                    await call_next(msg)
                await retry_transient_errors(
                    partial(self._redis.xack, self._group.stream, self._group.name, *entries)
                )
        except Exception:
            log.exception("a batch was not acknowledged, and will be reclaimed")

    async def _renew_claims(self, entries: StreamEntries) -> None:
        await self._member.claim_entries(list(entries), 0, justid=True)

    async def _read_burst(self, entries: StreamEntries) -> None:
        """Add new entries to `entries`, up to the batch size, while more are expected."""
        member = self._member
        if member.is_more_expected is None:
            return
        deadline = time.monotonic() + BATCH_LINGER_SECONDS
        while len(entries) < member.batch_size and time.monotonic() < deadline:
            is_expected = not shutdown and await member.is_more_expected()
            response = await self._redis.xreadgroup(
                self._group.name,
                member.name,
                {self._group.stream: ">"},
                count=member.batch_size - len(entries),
                block=LINGER_POLL_TIMEOUT_MS if is_expected else None,
            )
            for _stream, new_entries in response:
                entries.update(new_entries)
            if not is_expected:
                return


class DeadLetterMiddleware(_MemberMiddleware):
    """Bisects a failed batch, and dead-letters each entry that keeps failing alone."""

    @override
    async def consume_scope(self, call_next: BatchHandler, msg: Any) -> None:
        if max(msg.raw_message.get("delivery_counts", [0])) >= MAX_ENTRY_ATTEMPTS:
            await retry_transient_errors(partial(self._retry_single_entry, call_next, msg))
        else:
            await self._bisect_batch(call_next, msg)

    async def _bisect_batch(self, handle: BatchHandler, batch: RedisBatchStreamMessage) -> None:
        if await _capture_error(handle, batch) is None:
            return
        items = list(get_entries(batch).items())
        if len(items) == 1:
            await retry_transient_errors(partial(self._retry_single_entry, handle, batch))
            return
        middle = len(items) // 2
        for half in items[:middle], items[middle:]:
            await self._bisect_batch(handle, self._replace_entries(batch, dict(half)))

    async def _retry_single_entry(
        self, handle: BatchHandler, batch: RedisBatchStreamMessage
    ) -> None:
        """Count each attempt before it runs, which also catches an entry that kills its worker."""
        ((entry_id, fields),) = get_entries(batch).items()
        payload = get_payload(fields)
        counter_field = f"{self._group.name}:{entry_id.decode()}"
        work_keys = get_event_work_keys(decode_event(self._group.stream, payload))
        paper_ids = await WorkRepository(self._redis).get_paper_ids(work_keys)
        entry_log = log.bind(entry=entry_id.decode(), paper=" ".join(paper_ids.values()))
        error_text = CRASH_ERROR
        previous_attempts = int(await self._redis.hget(keys.ATTEMPTS, counter_field) or 0)
        for attempt in range(previous_attempts + 1, MAX_ENTRY_ATTEMPTS + 1):
            await retry_transient_errors(
                partial(self._redis.hset, keys.ATTEMPTS, counter_field, attempt)
            )
            error = await _capture_error(handle, batch)
            if error is None:
                await self._redis.hdel(keys.ATTEMPTS, counter_field)
                return
            error_text = format_error(error)
            if attempt == 1:
                entry_log.error("an entry failed", exc_info=error)
            await asyncio.sleep(RETRY_DELAY_SECONDS * attempt)
        await dead_letter_entry(self._redis, self._group, entry_id, payload, error_text)
        await self._redis.hdel(keys.ATTEMPTS, counter_field)
        entry_log.error("an entry went to the dead letters", error=error_text)


async def _capture_error(handle: BatchHandler, batch: RedisBatchStreamMessage) -> Exception | None:
    batch.clear_cache()  # an earlier attempt may have modified the decoded events
    try:
        await handle(batch)
    except Exception as error:
        return error
    return None


class StageMiddleware(_MemberMiddleware):
    """Traces and logs the batch's papers, and retries the handler during an outage."""

    @override
    async def consume_scope(self, call_next: BatchHandler, msg: Any) -> None:
        events = await msg.decode()
        trace_contexts = (trace for event in events for trace in get_event_trace_contexts(event))
        with trace_stage(self._group.stage, "CONSUMER", trace_contexts) as traced_papers:
            await retry_transient_errors(partial(call_next, msg))
        log_stage(self._group.stage, traced_papers)
        self._member.context.heartbeat.handled_count += len(events)
