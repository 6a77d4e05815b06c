"""Redis streams. Entry ids are consecutive (0-1, 0-2, ...), so a gap is detectable."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from google.protobuf.message import Message
from redis.exceptions import ResponseError

from paperwake.shared.errors import TransientError
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.replicated_pipeline import LUA_READ_ONLY_HEADER
from paperwake.shared.sharding import add_shard_suffix

STREAM_PAYLOAD_FIELD = b"__data__"
NEXT_ENTRY_ID = "0-*"
CONSUMER_IDLE_TIMEOUT_MS = 3_600_000


@dataclass(frozen=True)
class ConsumerGroup:
    """The workers that share a stream."""

    stream: str
    name: str
    stage: str  # the log event and span name for a paper that this group has handled
    # The number of completed entries to retain for replicas, which read outside the group.
    retained_entry_count: int = 0

    def get_shard_group(self, shard: int) -> ConsumerGroup:
        return replace(self, name=add_shard_suffix(self.name, shard))


CLASSIFIER_GROUP = ConsumerGroup(keys.PAPERS, "classifier", "classified")
RANKER_GROUP = ConsumerGroup(keys.CHANGES, "ranker", "ranked", retained_entry_count=20_000)
NOTIFIER_GROUP = ConsumerGroup(keys.ALERTS, "notifier", "awaiting mail")


@dataclass(frozen=True)
class Progress:
    """The progress of a stream or queue, in offsets or Unix times.

    The work that was pending at one reading is complete once `done` reaches that reading's `end`.
    """

    backlog: int
    done: float
    end: float


def merge_progress(progresses: Iterable[Progress]) -> Progress:
    """Combine the progress of parallel workers. Idle ones count only if all are idle."""
    all_progresses = list(progresses)
    lagging = [progress for progress in all_progresses if progress.backlog] or all_progresses
    return Progress(
        sum(progress.backlog for progress in lagging),
        min(progress.done for progress in lagging),
        max(progress.end for progress in lagging),
    )


def parse_entry_offset(entry_id: bytes) -> int:
    return int(entry_id.partition(b"-")[2])


async def create_consumer_groups(redis: Redis) -> None:
    """Create the missing groups at the start of their streams, so that no entry is skipped."""
    shard_count = int(await redis.hget(keys.VERSIONS, "shards") or 1)
    for group in (
        CLASSIFIER_GROUP,
        NOTIFIER_GROUP,
        *map(RANKER_GROUP.get_shard_group, range(shard_count)),
    ):
        try:
            await redis.xgroup_create(group.stream, group.name, "0", mkstream=True)
        except ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise


_APPEND_SCRIPT = f"""
for _, body in ipairs(ARGV) do
  redis.call('XADD', KEYS[1], '{NEXT_ENTRY_ID}', '{STREAM_PAYLOAD_FIELD.decode()}', body)
end
"""


async def publish_events(redis: Redis, stream: str, events: Iterable[Message]) -> None:
    if bodies := [event.SerializeToString() for event in events]:
        await redis.script(_APPEND_SCRIPT)([stream], bodies)


# `list_groups` returns each consumer group's name, last completed offset and backlog.
LUA_STREAM_FUNCTIONS = """
local function field(list, name)
  for i = 1, #list, 2 do
    if list[i] == name then return list[i + 1] end
  end
end
local function position(id) return tonumber(string.sub(id, 3)) end
local function get_last_offset(stream)
  return position(field(redis.call('XINFO', 'STREAM', stream), 'last-generated-id'))
end
local function list_groups(stream)
  local results = {}
  local last = get_last_offset(stream)
  for _, group in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
    local name = field(group, 'name')
    local delivered = position(field(group, 'last-delivered-id'))
    local pending = redis.call('XPENDING', stream, name)
    local done = pending[1] > 0 and math.min(position(pending[2]) - 1, delivered) or delivered
    results[#results + 1] = {name, done, last - delivered + pending[1]}
  end
  return results
end
"""
_LAST_OFFSET_SCRIPT = LUA_STREAM_FUNCTIONS + "return get_last_offset(KEYS[1])"
_PROGRESS_SCRIPT = (
    LUA_READ_ONLY_HEADER
    + LUA_STREAM_FUNCTIONS
    + "return {get_last_offset(KEYS[1]), list_groups(KEYS[1])}"
)


async def get_last_offset(redis: Redis, stream: str, confirmed: bool = True) -> int:
    """Return the offset of the last entry of `stream`.

    If `confirmed` is False, replication is not awaited, so a failover may roll that entry back.
    """
    script = _LAST_OFFSET_SCRIPT if confirmed else LUA_READ_ONLY_HEADER + _LAST_OFFSET_SCRIPT
    return int(await redis.script(script)([stream]))


async def get_lag_by_group(redis: Redis, stream: str) -> dict[str, Progress]:
    last_offset, groups = await redis.script(_PROGRESS_SCRIPT)([stream])
    if not groups:
        raise TransientError(f"{stream} has no consumer group")
    return {
        name.decode(): Progress(backlog, completed_offset, last_offset)
        for name, completed_offset, backlog in groups
    }


async def get_consumer_lag(redis: Redis, group: ConsumerGroup) -> Progress:
    """Return the progress of the slowest shard. Each shard has its own group on the stream."""
    progresses = (await get_lag_by_group(redis, group.stream)).values()
    return replace(
        merge_progress(progresses), backlog=max(progress.backlog for progress in progresses)
    )


async def trim_stream(redis: Redis, group: ConsumerGroup, expired_offset: int = 0) -> int:
    """Delete completed entries and idle consumers, and return the last completed offset.

    Unread and pending entries are never deleted. No entry up to `expired_offset` is retained for
    replicas, because it may contain a deleted account's data.
    """
    completed_offset = int((await get_consumer_lag(redis, group)).done)
    first_retained_offset = (
        max(completed_offset - group.retained_entry_count, min(expired_offset, completed_offset))
        + 1
    )
    if first_retained_offset > 1:
        await redis.xtrim(group.stream, minid=f"0-{first_retained_offset}", approximate=False)
    for consumer in await redis.xinfo_consumers(group.stream, group.name):
        if consumer["idle"] > CONSUMER_IDLE_TIMEOUT_MS and not consumer["pending"]:
            await redis.script(_DELETE_CONSUMER_SCRIPT)(
                [group.stream], [group.name, consumer["name"]]
            )
    return completed_offset


# Deleting a consumer drops its pending entries, so the check and the deletion are one step.
_DELETE_CONSUMER_SCRIPT = """
if #redis.call('XPENDING', KEYS[1], ARGV[1], '-', '+', 1, ARGV[2]) == 0 then
  redis.call('XGROUP', 'DELCONSUMER', KEYS[1], ARGV[1], ARGV[2])
end
"""
