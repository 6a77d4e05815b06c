"""Stream entries, queue keys and stored rows that could not be processed.

A hash indexes the dead letters by origin and id, so each is recorded once, however many processes
fail on it. For a row, the index also holds the digests of the values that replicas must skip.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from google.protobuf.message import Message

from paperwake.shared.messaging.events import decode_event, get_event_work_keys
from paperwake.shared.messaging.streams import ConsumerGroup
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

DEAD_LETTER_BATCH_SIZE = 1000
CRASH_ERROR = "it ended the worker's process"
WORKS_TABLE = "works"
_ORIGINS_KEYED_BY_WORK = (WORKS_TABLE, keys.RESCORE_QUEUE, keys.EMBEDDING_QUEUE)

# ARGV: the index field, a digest, and the dead letter's kind, origin, id, error and body.
_ADD_SCRIPT = """
local MAX_DIGEST_CHARACTERS = 1024
local digests = redis.call('HGET', KEYS[2], ARGV[1])
if not digests then
  redis.call('XADD', KEYS[1], '*', 'kind', ARGV[3], 'stream', ARGV[4],
             'id', ARGV[5], 'error', ARGV[6], 'body', ARGV[7])
end
local joined = ARGV[2] .. ' ' .. (digests or '')
redis.call('HSET', KEYS[2], ARGV[1], string.sub(joined, 1, MAX_DIGEST_CHARACTERS))
"""
_ACKNOWLEDGE_AND_ADD_SCRIPT = f"""
if redis.call('XACK', KEYS[3], ARGV[8], ARGV[5]) == 0 then return end
{_ADD_SCRIPT}"""


class DeadLetterKind(StrEnum):
    ENTRY = "entry"
    KEY = "key"
    ROW = "row"


class DeadLetter(NamedTuple):
    kind: DeadLetterKind
    origin: str  # a stream, a queue or a table
    item_id: str  # the entry's id, or the key
    error: str
    body: bytes = b""  # the entry's payload; for a row, that of the event which carried it, if any

    @property
    def index_field(self) -> str:
        return _get_index_field(self.origin, self.item_id)

    @property
    def event(self) -> Message:
        stream = self.origin if self.kind is DeadLetterKind.ENTRY else keys.CHANGES
        return decode_event(stream, self.body)

    @property
    def work_keys(self) -> Sequence[int]:
        is_work_key = self.origin.startswith(_ORIGINS_KEYED_BY_WORK)  # a shard's has a suffix
        return [int(self.item_id)] if is_work_key else get_event_work_keys(self.event)


async def add_dead_letter(redis: Redis, dead_letter: DeadLetter, digest: str = "") -> None:
    """Record `dead_letter`, once for each origin and id. `digest` names a row value to skip."""
    await redis.script(_ADD_SCRIPT)(
        [keys.DEAD_LETTERS, keys.DEAD_LETTER_INDEX], [dead_letter.index_field, digest, *dead_letter]
    )


async def dead_letter_entry(
    redis: Redis, group: ConsumerGroup, entry_id: bytes, body: bytes, error: str
) -> None:
    """Atomically acknowledge and dead-letter an entry, unless it is already acknowledged."""
    dead_letter = DeadLetter(DeadLetterKind.ENTRY, group.stream, entry_id.decode(), error, body)
    await redis.script(_ACKNOWLEDGE_AND_ADD_SCRIPT)(
        [keys.DEAD_LETTERS, keys.DEAD_LETTER_INDEX, group.stream],
        [dead_letter.index_field, "", *dead_letter, group.name],
    )


async def dead_letter_key(redis: Redis, queue: str, key: int, error: str) -> None:
    await add_dead_letter(redis, DeadLetter(DeadLetterKind.KEY, queue, str(key), error))
    if queue == keys.DELIVERY_QUEUE:  # otherwise `digest --now` would wait for this subscriber
        await redis.srem(keys.FLUSH_REQUESTS, key)


async def get_quarantined_digests(
    redis: Redis, table: str, row_keys: Sequence[int]
) -> dict[int, list[str]]:
    """Return the digests of the values to skip, for those of `row_keys` with a dead letter."""
    if not row_keys or not await redis.exists(keys.DEAD_LETTER_INDEX):
        return {}
    stored_digests = await redis.hmget(
        keys.DEAD_LETTER_INDEX, [_get_index_field(table, key) for key in row_keys]
    )
    keyed_digests = zip(row_keys, stored_digests, strict=True)
    return {key: digests.decode().split() for key, digests in keyed_digests if digests}


async def read_oldest_dead_letters_by_id(redis: Redis) -> dict[bytes, DeadLetter]:
    entries = await redis.xrange(keys.DEAD_LETTERS, count=DEAD_LETTER_BATCH_SIZE)
    return {entry_id: _decode_dead_letter(fields) for entry_id, fields in entries}


async def list_oldest_dead_letters(redis: Redis) -> list[DeadLetter]:
    return list((await read_oldest_dead_letters_by_id(redis)).values())


def _get_index_field(origin: str, item_id: str | int) -> str:
    return f"{origin} {item_id}"


def _decode_dead_letter(fields: Mapping[bytes, bytes]) -> DeadLetter:
    return DeadLetter(
        kind=DeadLetterKind(fields.get(b"kind", b"entry").decode()),
        origin=fields[b"stream"].decode(),
        item_id=fields[b"id"].decode(),
        error=fields[b"error"].decode(),
        body=fields[b"body"],
    )
