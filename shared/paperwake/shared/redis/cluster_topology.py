"""Maps keys to Redis nodes, and tracks how many replicas must acknowledge a node's writes."""

import asyncio
import random
import time
from typing import Any
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AuthenticationError, MovedError, RedisError
from redis.exceptions import ConnectionError as RedisConnectionError

from paperwake.shared.errors import UserError

TOPOLOGY_CACHE_TTL_SECONDS = 1
TOPOLOGY_QUERY_TIMEOUT_SECONDS = 3
_SOCKET_TIMEOUT_SECONDS = 30
_CONNECT_TIMEOUT_SECONDS = 5


class ClusterNode:
    def __init__(self, url: str) -> None:
        self.host = urlsplit(url).hostname or ""
        self.client: Any = Redis.from_pool(
            BlockingConnectionPool.from_url(
                url,
                socket_timeout=_SOCKET_TIMEOUT_SECONDS,
                socket_connect_timeout=_CONNECT_TIMEOUT_SECONDS,
            )
        )
        # Replicas that the cluster considers alive, even if their replication link is down.
        self.listed_replica_count = 0
        self.online_replica_count = 0  # as of the latest write

    @property
    def required_replica_count(self) -> int:
        """The number of replicas that a failover could promote, so all must confirm a write."""
        return max(self.online_replica_count, self.listed_replica_count)


class ClusterTopology:
    """The slot map. The first node that responds determines standalone or cluster mode."""

    def __init__(self, url: str) -> None:
        self._url = urlsplit(url)
        credentials, separator, seed_addresses = self._url.netloc.rpartition("@")
        self._credentials_prefix = credentials + separator
        self._nodes_by_address: dict[str, ClusterNode] = {}
        if "," not in seed_addresses:
            self._nodes_by_address[seed_addresses] = ClusterNode(url)
        self._seed_nodes = [
            self._get_or_create_node(address) for address in seed_addresses.split(",")
        ]
        self._discovery_nodes = list(self._seed_nodes)
        self._standalone_node: ClusterNode | None = None
        self._nodes_by_slot: list[ClusterNode | None] = []
        self._refresh_lock = asyncio.Lock()
        self._next_refresh_time = 0.0

    async def refresh_topology(self) -> None:
        """Query the slot map if it is missing or expired. Call this before any other method.

        While one task refreshes the map, other tasks use the cached one.
        """
        if self._standalone_node or (self._nodes_by_slot and self._refresh_lock.locked()):
            return
        async with self._refresh_lock:
            if not self._standalone_node and (
                not self._nodes_by_slot or time.monotonic() > self._next_refresh_time
            ):
                await self._query_any_node()

    @property
    def standalone_node(self) -> ClusterNode | None:
        """The only node, or None in cluster mode."""
        return self._standalone_node

    def get_node_for_key(self, key: bytes) -> ClusterNode:
        node = self._standalone_node or self._nodes_by_slot[key_slot(key)]
        if not node:
            raise RedisConnectionError("The cluster has a slot that is not assigned to a node.")
        return node

    def list_primaries(self) -> list[ClusterNode]:
        if self._standalone_node:
            return [self._standalone_node]
        return list(filter(None, dict.fromkeys(self._nodes_by_slot)))

    def apply_redirection(self, redirection: MovedError, sender: ClusterNode) -> None:
        address = _format_address(redirection.host or sender.host, redirection.port)
        self._nodes_by_slot[redirection.slot_id] = self._get_or_create_node(address)

    def mark_failed(self, node: ClusterNode) -> None:
        """Reorder the nodes for the next topology query, with the failed `node` last.

        The order is shuffled, because the node that was queried last may be partitioned and unaware
        of the failover.
        """
        random.shuffle(self._discovery_nodes)
        self._discovery_nodes.sort(key=lambda candidate: candidate is node)

    async def close_connections(self) -> None:
        for node in self._nodes_by_address.values():
            await node.client.aclose()

    async def _query_any_node(self) -> None:
        last_error: Exception | None = None
        for node in list(self._discovery_nodes):
            try:
                async with asyncio.timeout(TOPOLOGY_QUERY_TIMEOUT_SECONDS):
                    return await self._query_node(node)
            except AuthenticationError:
                raise
            except (RedisError, TimeoutError) as error:
                last_error = error
                self.mark_failed(node)
        raise RedisConnectionError(str(last_error) or "No Redis node responded.") from last_error

    async def _query_node(self, node: ClusterNode) -> None:
        if not self._nodes_by_slot and not await _is_cluster_enabled(node):
            if len(self._seed_nodes) > 1:
                raise UserError("PAPERWAKE_REDIS_URL names several servers, but not of a cluster.")
            self._standalone_node = node
            return
        nodes_by_slot: list[ClusterNode | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        members = []
        # Passed as two arguments, which bypasses redis-py's reply parser.
        slot_ranges = await node.client.execute_command("CLUSTER", "SLOTS")
        for first_slot, last_slot, *endpoints in slot_ranges:
            primary, *replicas = (
                self._get_or_create_node(_format_address((host or b"").decode() or node.host, port))
                for host, port, *_ in endpoints
            )
            primary.listed_replica_count = len(replicas)
            nodes_by_slot[first_slot : last_slot + 1] = [primary] * (last_slot + 1 - first_slot)
            members += [primary, *replicas]
        if not members:
            raise RedisConnectionError("The cluster has not been formed.")
        self._discovery_nodes = list(dict.fromkeys([node, *members, *self._seed_nodes]))
        self._nodes_by_slot = nodes_by_slot
        self._next_refresh_time = time.monotonic() + TOPOLOGY_CACHE_TTL_SECONDS

    def _get_or_create_node(self, address: str) -> ClusterNode:
        if address not in self._nodes_by_address:
            self._nodes_by_address[address] = ClusterNode(
                self._url._replace(netloc=self._credentials_prefix + address).geturl()
            )
        return self._nodes_by_address[address]


async def _is_cluster_enabled(node: ClusterNode) -> bool:
    cluster_info = await node.client.info("cluster")
    return bool(cluster_info.get("cluster_enabled"))


def _format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
