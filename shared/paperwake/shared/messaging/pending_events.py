"""The transactional outbox for changes to subscribers and their interactions.

A row and the `changes` log are in different cluster slots, so one script cannot write both. The
script that writes a row adds its event to a stream in the row's slot (see
`VersionedTable.compare_and_set`). The writer then publishes that stream; if it crashes first, the
gateway's relay does.
"""

import time
from collections.abc import Iterable

from google.protobuf.message import DecodeError

from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.dead_letters import DeadLetter, DeadLetterKind, add_dead_letter
from paperwake.shared.messaging.streams import publish_events
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.ranker_queues import enqueue_feed_rebuilds

RELAY_DELAY_SECONDS = 10  # a younger event is left to its writer

# As a script it waits for Redis's replicas, so no event is published that a failover could undo.
_READ_STREAM_SCRIPT = "return redis.call('XRANGE', KEYS[1], '-', '+')"


async def publish_pending_events(redis: Redis, user_keys: Iterable[int]) -> list[Change]:
    """Move all pending events in the buckets of `user_keys` to the `changes` log, in order.

    An event is deleted only after it is logged, so it may be logged twice, but never for the first
    time after a later event of the same user. Returns the events.
    """
    streams = list(dict.fromkeys(map(keys.get_pending_events_key, user_keys)))
    pipeline = redis.pipeline()
    for stream in streams:
        await redis.script(_READ_STREAM_SCRIPT)([stream], client=pipeline)
    entries_by_stream = dict(zip(streams, await pipeline.execute(), strict=True))
    events = []
    for stream, entries in entries_by_stream.items():
        for entry_id, (_, body) in entries:
            try:
                events.append(Change.FromString(body))
            except DecodeError as error:
                item_id = f"{stream}:{entry_id.decode()}"
                dead_letter = DeadLetter(
                    DeadLetterKind.ENTRY, keys.CHANGES, item_id, str(error), body
                )
                await add_dead_letter(redis, dead_letter)
    await publish_events(redis, keys.CHANGES, events)
    # Enqueued here and not by the ranker, so that the next read of a feed already rebuilds it.
    await enqueue_feed_rebuilds(
        redis, {event.subscriber.key or event.interaction_history.key for event in events}
    )
    for stream, entries in entries_by_stream.items():
        if entries:
            pipeline.xdel(stream, *(entry_id for entry_id, _ in entries))
    await pipeline.execute()
    return events


async def relay_pending_events(redis: Redis) -> None:
    """Publish the events whose writer crashed after storing their rows."""
    cutoff_ms = int((time.time() - RELAY_DELAY_SECONDS) * 1000)
    pipeline = redis.pipeline()
    for bucket in range(keys.BUCKET_COUNT):
        pipeline.xrange(keys.get_pending_events_key(bucket), max=cutoff_ms, count=1)
    buckets = [bucket for bucket, entries in enumerate(await pipeline.execute()) if entries]
    events = await publish_pending_events(redis, buckets)
    await WorkQueue(redis, keys.DELIVERY_QUEUE).enqueue_keys(
        {event.subscriber.key for event in events} - {0}
    )
