"""Routes commands to the nodes that own their keys. A write returns once it is replicated.

redis-py's cluster client does not guarantee that: it has no option to send WAIT on the writing
connection, and it resends a command whose reply was lost, which may apply it twice.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from redis.exceptions import ClusterDownError, MovedError, RedisError, TryAgainError
from redis.exceptions import TimeoutError as RedisTimeoutError

from paperwake.shared.redis import keys
from paperwake.shared.redis.cluster_topology import ClusterNode, ClusterTopology

REPLICATION_TIMEOUT_MS = 5000
# A primary reports a replica as online up to one timer tick (100 ms) after it has loaded the data.
SYNC_GRACE_MS = 250
MAX_REDIRECTIONS = 5
_FENCE_TTL_MS = 60_000
LUA_READ_ONLY_HEADER = "#!lua flags=no-writes"  # as a script's first line, it skips WAIT

# Every other command waits for replication. That includes XREAD, or a reader of the log could apply
# entries that a failover rolls back.
_READ_ONLY_COMMANDS = re.compile(
    "M?GET|EXISTS|TYPE|PTTL|H(M?GET|GETALL|KEYS|VALS|EXISTS|SCAN|LEN)|S(MEMBERS|M?ISMEMBER|CARD)"
    "|Z(RANGE|M?SCORE|UNION|CARD)|L(LEN|INDEX|RANGE)|X(RANGE|REVRANGE|LEN|PENDING|INFO .+)"
    "|INFO|PING|CONFIG GET|ACL GETUSER"
)


class RedisCommand(NamedTuple):
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    @property
    def key(self) -> bytes:
        """The command's first key. Any other keys are in the same slot."""
        name = self.arguments[0]
        if name in ("XREAD", "XREADGROUP"):
            key_index = self.arguments.index(b"STREAMS") + 1
        else:
            key_index = {"EVAL": 3, "ZUNION": 2}.get(name, 1)
        key = self.arguments[key_index] if key_index < len(self.arguments) else ""
        return key if isinstance(key, bytes) else str(key).encode()

    @property
    def is_read_only(self) -> bool:
        name = self.arguments[0]
        if name == "EVAL":
            return bool(self.arguments[1].startswith(LUA_READ_ONLY_HEADER))
        return bool(_READ_ONLY_COMMANDS.fullmatch(name))


async def execute_pipeline(
    topology: ClusterTopology, commands: Sequence[RedisCommand]
) -> list[Any]:
    """Return the replies to `commands`, or raise the first error among them.

    Commands for one slot keep their order. A command is resent only after a MOVED redirection.
    """
    await topology.refresh_topology()
    if topology.standalone_node:
        return _check_replies(await _send_commands(topology.standalone_node, commands))
    replies: list[Any] = [None] * len(commands)

    async def send_to_node(node: ClusterNode, indices: list[int]) -> None:
        try:
            node_replies = await _send_commands(node, [commands[index] for index in indices])
        except RedisError as error:  # raised below, once the other nodes have replied
            topology.mark_failed(node)
            node_replies = [error] * len(indices)
        for index, reply in zip(indices, node_replies, strict=True):
            replies[index] = reply
            if isinstance(reply, MovedError):
                topology.apply_redirection(reply, node)
            elif isinstance(reply, ClusterDownError):
                topology.mark_failed(node)

    pending_indices = list(range(len(commands)))
    for _ in range(MAX_REDIRECTIONS):
        indices_by_node = defaultdict(list)
        for index in pending_indices:
            indices_by_node[topology.get_node_for_key(commands[index].key)].append(index)
        await asyncio.gather(
            *(send_to_node(node, indices) for node, indices in indices_by_node.items())
        )
        pending_indices = [
            index for index in pending_indices if isinstance(replies[index], MovedError)
        ]
        if not pending_indices:
            return _check_replies(replies)
    raise TryAgainError("The cluster's nodes disagree on the owner of a slot.")


async def _send_commands(node: ClusterNode, commands: Sequence[RedisCommand]) -> list[Any]:
    """Send `commands` in one pipeline. A rejected command's reply is its exception."""
    pipeline = node.client.pipeline(transaction=False)
    for arguments, options in commands:
        pipeline.execute_command(*arguments, **options)
    if all(command.is_read_only for command in commands):
        return list(await pipeline.execute(raise_on_error=False))
    awaited_count = node.required_replica_count
    result = await _execute_replicated(
        node, pipeline, commands[0].key, awaited_count, REPLICATION_TIMEOUT_MS
    )
    replies = result.replies
    command_replies = zip(commands, replies, strict=True)
    key = next(
        (command.key for command, reply in command_replies if not isinstance(reply, MovedError)),
        None,
    )
    if key is None:
        return replies
    if result.syncing_count:
        attached_count = node.online_replica_count + result.syncing_count
        result = await _execute_replicated(node, pipeline, key, attached_count, SYNC_GRACE_MS)
    if awaited_count < node.required_replica_count > result.confirmed_count:
        result = await _execute_replicated(
            node, pipeline, key, node.required_replica_count, REPLICATION_TIMEOUT_MS
        )
    if result.confirmed_count < node.required_replica_count:
        raise RedisTimeoutError("A replica of Redis has not confirmed a write.")
    return replies


class _ReplicationResult(NamedTuple):
    replies: list[Any]
    confirmed_count: int
    syncing_count: int  # replicas that are attached, but not yet reported as online


async def _execute_replicated(
    node: ClusterNode, pipeline: Any, key: bytes, replica_count: int, timeout_ms: int
) -> _ReplicationResult:
    """Execute `pipeline`, wait for `replica_count` replicas, and update the online count.

    The replicas are counted after the write, so one that has just joined is never missed.
    """
    command_count = len(pipeline)
    if replica_count:
        # WAIT covers this connection's writes and all before them. The fence guarantees one write:
        # a repeated command may change nothing, and yet rely on a first that was never confirmed.
        pipeline.set(keys.get_fence_key(key), "", px=_FENCE_TTL_MS).wait(replica_count, timeout_ms)
    *replies, info = await pipeline.info("replication").execute(raise_on_error=False)
    if isinstance(info, Exception):
        raise info
    states = [link.get("state") for link in info.values() if isinstance(link, dict)]
    node.online_replica_count = states.count("online")
    return _ReplicationResult(
        replies[:command_count],
        confirmed_count=replies[-1] if replica_count and isinstance(replies[-1], int) else 0,
        syncing_count=len(states) - node.online_replica_count,
    )


def _check_replies(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies
