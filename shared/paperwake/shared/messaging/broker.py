"""A FastStream broker on paperwake's Redis client, and batches of protobuf stream entries."""

import asyncio
from functools import partial
from typing import Any, override

from faststream.redis import RedisBroker
from faststream.redis.configs.state import ConnectionState
from faststream.redis.message import BatchStreamMessage, RedisBatchStreamMessage
from google.protobuf.message import Message

from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD, ConsumerGroup
from paperwake.shared.redis.client import Redis
from paperwake.shared.runtime.retry import retry_transient_errors
from paperwake.shared.runtime.shutdown import shutdown

type StreamEntries = dict[bytes, dict[bytes, bytes]]  # each entry's fields, by entry id


class _SubscriberClient:
    """The commands of a FastStream group subscriber, sent through the replication barrier."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.read_errors = asyncio.Queue[Exception]()

    async def ping(self) -> bool:
        """Report success: `xreadgroup` retries during an outage, so a subscriber can start."""
        return True

    async def xgroup_create(self, **_options: object) -> None:
        """Create nothing: FastStream would start a missing group at the end of its stream.

        Groups are created, at the right offset, by the startup checks and by resharding.
        """

    async def xreadgroup(self, **options: object) -> Any:
        """Read new entries. After a shutdown request or a permanent error, never return.

        FastStream would stop on NOGROUP, which resharding causes, and retry any other error.
        """
        if not shutdown:
            try:
                with shutdown.track_in_flight():
                    return await retry_transient_errors(partial(self._redis.xreadgroup, **options))
            except Exception as error:
                self.read_errors.put_nowait(error)
        return await asyncio.Future()


class _SharedConnection(ConnectionState[Any]):
    def __init__(self, client: _SubscriberClient) -> None:
        super().__init__()
        self._client = client

    @override
    async def connect(self) -> Any:
        return self._client

    @override
    async def disconnect(self) -> None:
        """Leave the client open for the other tasks of the process."""


class StreamBroker(RedisBroker):
    """A consume-only broker. It works on a single server and on a cluster, as `redis` does."""

    def __init__(self, redis: Redis) -> None:
        self._subscriber_client = _SubscriberClient(redis)
        # None disables the first two, though FastStream's annotations omit it.
        super().__init__(
            logger=None,  # type: ignore[arg-type]
            serializer=None,  # type: ignore[arg-type]
            apply_types=False,
            graceful_timeout=None,  # the shutdown sequence already waits for the current batch
        )

    @override
    def _make_connection_state(
        self, connection_options: dict[str, Any], kwargs: dict[str, Any]
    ) -> ConnectionState[Any]:
        return _SharedConnection(self._subscriber_client)

    async def run_until_error(self) -> None:
        """Run the subscribers until cancelled, and raise the first permanent read error."""
        try:
            await self.start()
            raise await self._subscriber_client.read_errors.get()
        finally:
            await self.stop()


def build_raw_batch(group: ConsumerGroup, entries: StreamEntries) -> BatchStreamMessage:
    return BatchStreamMessage(
        type="bstream", channel=group.stream, message_ids=list(entries), data=list(entries.values())
    )


def get_entries(batch: RedisBatchStreamMessage) -> StreamEntries:
    return dict(zip(batch.raw_message["message_ids"], batch.raw_message["data"], strict=True))


def get_payload(fields: dict[bytes, bytes]) -> bytes:
    return fields.get(STREAM_PAYLOAD_FIELD, b"")


async def parse_batch(raw_batch: BatchStreamMessage) -> RedisBatchStreamMessage:
    """Keep the payloads binary. FastStream's default batch parser re-encodes them as JSON."""
    return RedisBatchStreamMessage(raw_batch, b"".join(map(get_payload, raw_batch["data"])))


async def decode_batch[Event: Message](
    event_type: type[Event], batch: RedisBatchStreamMessage
) -> list[Event]:
    return [event_type.FromString(get_payload(fields)) for fields in batch.raw_message["data"]]
