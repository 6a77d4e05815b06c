"""A Redis Cluster on loopback: three primaries, each with a replica."""

import subprocess
from contextlib import contextmanager

import redis
from redis.crc import key_slot

from paperwake.cli.local.ports import LOOPBACK_HOST, find_free_port
from paperwake.cli.local.redis_server import prepare_redis_command
from tests.support.system import wait_until

REDIS_TEST_PASSWORD = "secret"
CLUSTER_SLOT_RANGES = (0, 5460), (5461, 10922), (10923, 16383)


class RedisTestNode:
    def __init__(self, directory, port, **extra_options):
        options = {
            "masterauth": REDIS_TEST_PASSWORD,
            "repl-diskless-sync-delay": 0,
            **extra_options,
        }
        arguments = [
            argument for name, value in options.items() for argument in (f"--{name}", str(value))
        ]
        self.port = port
        self.url = f"redis://:{REDIS_TEST_PASSWORD}@{LOOPBACK_HOST}:{port}"
        self.process = subprocess.Popen(
            [*prepare_redis_command(directory / str(port), port, REDIS_TEST_PASSWORD), *arguments]
        )
        self.redis = redis.Redis.from_url(self.url, decode_responses=True)
        wait_until(self.redis.ping)

    def run_cluster_command(self, *arguments):
        return self.redis.execute_command("CLUSTER", *arguments)

    def break_replication(self):
        """Disconnect this replica from its primary, while it stays a cluster member."""
        self.redis.config_set("masterauth", "wrong")
        self.redis.client_kill_filter(_type="master")

    def kill_process(self):
        self.process.kill()
        self.process.wait()


class RedisTestCluster:
    def __init__(self):
        self.nodes = []

    def start_nodes(self, directory):
        ports = []
        while len(ports) < 12:
            ports.append(find_free_port(ports))
        options = {"cluster-enabled": "yes", "cluster-node-timeout": 2000}
        for port, bus_port in zip(ports[:6], ports[6:], strict=True):
            self.nodes.append(
                RedisTestNode(directory, port, **options, **{"cluster-port": bus_port})
            )
        for index, node in enumerate(self.nodes):
            node.run_cluster_command("SET-CONFIG-EPOCH", index + 1)
        for node in self.nodes[1:]:
            node.run_cluster_command("MEET", LOOPBACK_HOST, ports[0], ports[6])
        for primary, replica, slots in zip(
            self.nodes[:3], self.nodes[3:], CLUSTER_SLOT_RANGES, strict=True
        ):
            primary.run_cluster_command("ADDSLOTSRANGE", *slots)
            name = primary.run_cluster_command("MYID")
            wait_until(lambda: name in str(replica.run_cluster_command("NODES")))  # noqa: B023
            replica.run_cluster_command("REPLICATE", name)
        wait_until(self._is_formed)

    def _is_formed(self):
        replicas = (node.redis.info("replication") for node in self.nodes[3:])
        return all(info["master_link_status"] == "up" for info in replicas) and all(
            "cluster_state:ok" in node.run_cluster_command("INFO") for node in self.nodes
        )

    @property
    def url(self):
        return f"redis://:{REDIS_TEST_PASSWORD}@" + ",".join(
            f"{LOOPBACK_HOST}:{node.port}" for node in self.nodes
        )

    def get_nodes_for_key(self, key):
        """Return the primary that owns `key`, followed by its replicas."""
        live_node = next(node for node in self.nodes if node.process.poll() is None)
        slot = key_slot(key.encode())
        nodes_by_port = {node.port: node for node in self.nodes}
        (slot_nodes,) = (
            slot_range[2:]
            for slot_range in live_node.run_cluster_command("SLOTS")
            if slot_range[0] <= slot <= slot_range[1]
        )
        return [nodes_by_port[port] for _, port, *_ in slot_nodes]


@contextmanager
def run_redis_cluster(directory):
    cluster = RedisTestCluster()
    try:
        cluster.start_nodes(directory)
        yield cluster
    finally:
        for node in cluster.nodes:
            node.kill_process()
