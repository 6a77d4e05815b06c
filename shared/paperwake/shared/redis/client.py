"""The Redis client: redis-py's command interface, for a standalone server or a cluster."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from typing import Any, Self

from redis.commands import AsyncCoreCommands

from paperwake.shared.redis.cluster_topology import ClusterTopology
from paperwake.shared.redis.replicated_pipeline import RedisCommand, execute_pipeline

# redis-py types each reply as a union over its protocols and decodings, so the client is `Any`.
# Replies are checked where they are unpacked instead.
type Redis = Any
_Commands: Any = AsyncCoreCommands


class _Pipeline(_Commands):  # type: ignore[misc]
    def __init__(self, topology: ClusterTopology) -> None:
        self._topology = topology
        self._commands: list[RedisCommand] = []

    def __len__(self) -> int:
        return len(self._commands)

    def execute_command(self, *arguments: Any, **options: Any) -> Self:
        self._commands.append(RedisCommand(arguments, options))
        return self

    async def execute(self) -> list[Any]:
        commands = self._commands
        self._commands = []
        return await execute_pipeline(self._topology, commands) if commands else []


class _Client(_Commands):  # type: ignore[misc]
    def __init__(self, url: str) -> None:
        self._topology = ClusterTopology(url)

    async def execute_command(self, *arguments: Any, **options: Any) -> Any:
        return (await execute_pipeline(self._topology, [RedisCommand(arguments, options)]))[0]

    def pipeline(self) -> _Pipeline:
        """Return a non-transactional pipeline. Use a script for commands that must be atomic."""
        return _Pipeline(self._topology)

    def script(self, script: str) -> Callable[..., Awaitable[Any]]:
        """Return a function that runs the Lua `script`, or queues it on the pipeline `client`.

        Every call sends the source with EVAL, because a promoted replica has no cached scripts.
        """

        async def run_script(
            keys: Sequence[Any], args: Iterable[Any] = (), client: Redis = None
        ) -> Any:
            arguments = "EVAL", script, len(keys), *keys, *args
            if client is None:
                return await self.execute_command(*arguments)
            return client.execute_command(*arguments)

        return run_script

    async def primaries(self) -> list[Redis]:
        await self._topology.refresh_topology()
        return [node.client for node in self._topology.list_primaries()]

    async def scan_iter(self, **options: Any) -> AsyncIterator[bytes]:
        for primary in await self.primaries():
            async for key in primary.scan_iter(**options):
                yield key

    async def aclose(self) -> None:
        await self._topology.close_connections()


def connect_redis(url: str) -> Redis:
    return _Client(url)


async def get_server_info(redis: Redis, *sections: str) -> list[dict[str, Any]]:
    """Return the INFO `sections` of each primary."""
    return [await primary.info(*sections) for primary in await redis.primaries()]


def get_memory_limit(server_info: dict[str, Any]) -> int:
    """Return the memory limit in bytes from an INFO reply, or 0 if it reports none."""
    return int(server_info.get("maxmemory") or server_info.get("total_system_memory") or 0)
