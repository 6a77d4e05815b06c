"""At-least-once consumption of a stream by a consumer group, on FastStream."""

import asyncio
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial

from faststream import AckPolicy
from faststream.redis import StreamSub
from faststream.redis.prometheus import RedisPrometheusMiddleware
from google.protobuf.message import Message
from prometheus_client import CollectorRegistry, Metric

from paperwake.shared.messaging import middlewares
from paperwake.shared.messaging.broker import (
    StreamBroker,
    build_raw_batch,
    decode_batch,
    parse_batch,
)
from paperwake.shared.messaging.streams import ConsumerGroup, trim_stream
from paperwake.shared.runtime.retry import run_periodically
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.runtime.shutdown import shutdown

STREAM_POLL_TIMEOUT_MS = 1000
RECLAIM_INTERVAL_SECONDS = 2
TRIM_INTERVAL_SECONDS = 10
STREAM_RETENTION_SECONDS = 3600


class StreamConsumer[Event: Message]:
    """Calls `handle` with batches of up to `batch_size` events, and then acknowledges them.

    `handle` must be idempotent. It is retried during an outage, which counts against no entry.
    While `is_more_expected` returns True, a large batch waits for the rest of its burst.
    """

    def __init__(
        self,
        context: ServiceContext,
        group: ConsumerGroup,
        event_type: type[Event],
        handle: Callable[[list[Event]], Awaitable[None]],
        batch_size: int,
        is_more_expected: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        name = f"{context.instance_id}:{uuid.uuid4().hex[:8]}"
        self._member = middlewares.GroupMember(context, group, name, batch_size, is_more_expected)
        self._registry = CollectorRegistry()
        self._broker = StreamBroker(context.redis)
        # From the outermost to the innermost.
        self._broker.add_middleware(partial(middlewares.ClaimMiddleware, self._member))
        self._broker.add_middleware(partial(middlewares.DeadLetterMiddleware, self._member))
        self._broker.add_middleware(
            RedisPrometheusMiddleware(registry=self._registry, app_name=group.name)
        )
        self._broker.add_middleware(partial(middlewares.StageMiddleware, self._member))
        self._subscriber = self._broker.subscriber(
            stream=StreamSub(
                group.stream,
                group=group.name,
                consumer=name,
                batch=True,
                max_records=batch_size,
                polling_interval=STREAM_POLL_TIMEOUT_MS,
            ),
            parser=parse_batch,
            decoder=partial(decode_batch, event_type),
            ack_policy=AckPolicy.MANUAL,
            no_reply=True,
        )
        self._subscriber(handle)
        # The finished offset at each trim within the retention period, oldest first.
        trim_count = STREAM_RETENTION_SECONDS // TRIM_INTERVAL_SECONDS
        self._finished_offsets = deque([0] * trim_count, maxlen=trim_count)

    async def consume_stream(self) -> None:
        """Run until cancelled."""
        collectors = self._member.context.metric_collectors
        collectors.append(self._collect_metrics)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._broker.run_until_error())
                tasks.create_task(run_periodically(self._reclaim_batch, RECLAIM_INTERVAL_SECONDS))
                tasks.create_task(run_periodically(self._trim_stream, TRIM_INTERVAL_SECONDS))
        finally:
            collectors.remove(self._collect_metrics)

    async def _collect_metrics(self) -> list[Metric]:
        return list(self._registry.collect())

    async def _trim_stream(self) -> None:
        member = self._member
        offset = await trim_stream(member.context.redis, member.group, self._finished_offsets[0])
        self._finished_offsets.append(offset)

    async def _reclaim_batch(self) -> bool:
        """Handle a dead worker's entries, and return whether there were any.

        FastStream's `min_idle_time` reclaims one entry a call, which is too slow for a batch of
        thousands. Here only an entry whose workers keep dying is reclaimed alone.
        """
        member = self._member
        if shutdown or not self._subscriber.running:
            return False
        min_idle_ms = middlewares.RECLAIM_MIN_IDLE_MS
        pending = await member.context.redis.xpending_range(
            member.group.stream, member.group.name, "-", "+", member.batch_size, idle=min_idle_ms
        )
        if not pending:
            return False
        delivery_count = pending[0]["times_delivered"]
        if delivery_count >= middlewares.MAX_ENTRY_ATTEMPTS:
            pending = pending[:1]
        entry_ids = [entry["message_id"] for entry in pending]
        entries = dict(await member.claim_entries(entry_ids, min_idle_ms))
        if entries:
            raw_batch = build_raw_batch(member.group, entries)
            if len(entries) == 1:
                raw_batch["delivery_counts"] = [delivery_count]
            await self._subscriber.consume(raw_batch)
        return bool(entries)
