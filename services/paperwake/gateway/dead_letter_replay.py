"""Requeues dead letters at their origin. One that fails again becomes a new dead letter."""

from contextlib import suppress

from google.protobuf.message import DecodeError

from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.dead_letters import (
    DeadLetter,
    DeadLetterKind,
    read_oldest_dead_letters_by_id,
)
from paperwake.shared.messaging.streams import NEXT_ENTRY_ID, STREAM_PAYLOAD_FIELD, publish_events
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.ranker_queues import enqueue_feed_rebuilds, list_ranker_queues
from paperwake.shared.repositories.works import open_work_table

_MOVE_TO_STREAM_SCRIPT = """
if redis.call('XDEL', KEYS[1], ARGV[1]) == 1 then
  redis.call('XADD', KEYS[2], ARGV[2], ARGV[3], ARGV[4])
end
"""


async def replay_oldest_dead_letters(redis: Redis) -> int:
    """Replay up to `DEAD_LETTER_BATCH_SIZE` dead letters, and return their count.

    Each is deleted after it is requeued, so an interrupted replay loses none.
    """
    dead_letters = await read_oldest_dead_letters_by_id(redis)
    for entry_id, dead_letter in dead_letters.items():
        await redis.hdel(keys.DEAD_LETTER_INDEX, dead_letter.index_field)
        match dead_letter.kind:
            case DeadLetterKind.ENTRY:
                await redis.script(_MOVE_TO_STREAM_SCRIPT)(
                    [keys.DEAD_LETTERS, dead_letter.origin],
                    [entry_id, NEXT_ENTRY_ID, STREAM_PAYLOAD_FIELD, dead_letter.body],
                )
            case DeadLetterKind.KEY:
                queue = WorkQueue(redis, dead_letter.origin)
                await queue.reset_attempts([int(dead_letter.item_id)])
                await queue.enqueue_keys([int(dead_letter.item_id)])
                await redis.xdel(keys.DEAD_LETTERS, entry_id)
            case DeadLetterKind.ROW:
                await _replay_row(redis, dead_letter)
                await redis.xdel(keys.DEAD_LETTERS, entry_id)
    return len(dead_letters)


async def _replay_row(redis: Redis, dead_letter: DeadLetter) -> None:
    """Replicas reload a released row with their next entry, so even an empty event is appended."""
    change = Change.FromString(dead_letter.body)
    if change.HasField("work"):
        with suppress(DecodeError):  # replicas report that themselves
            stored = await open_work_table(redis).get_or_default(change.work.work.key)
            if stored.key and stored.revision >= change.work.work.revision:  # may be a fix
                change.work.work.CopyFrom(stored)
    await publish_events(redis, keys.CHANGES, [change])
    if dead_letter.work_keys:
        for ranker_queues in await list_ranker_queues(redis):
            await ranker_queues.rescores.enqueue_keys(dead_letter.work_keys)
    else:
        await enqueue_feed_rebuilds(redis, [int(dead_letter.item_id)])
