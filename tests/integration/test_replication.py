import os
import signal
import time

import pytest
from redis.exceptions import RedisError

from paperwake.cli.local.ports import LOOPBACK_HOST, find_free_port
from paperwake.shared.errors import UserError
from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD
from paperwake.shared.redis import keys, replicated_pipeline
from paperwake.shared.redis.client import connect_redis
from paperwake.shared.runtime.retry import is_transient_error, retry_transient_errors
from tests.support.cluster import RedisTestNode, run_redis_cluster
from tests.support.system import wait_until


async def test_writes_and_stream_reads_wait_for_the_replica_of_a_standalone_server(
    tmp_path, monkeypatch, request
):
    monkeypatch.setattr(replicated_pipeline, "REPLICATION_TIMEOUT_MS", 200)
    primary = RedisTestNode(tmp_path, find_free_port())
    request.addfinalizer(primary.kill_process)
    replica = RedisTestNode(tmp_path, find_free_port())
    request.addfinalizer(replica.kill_process)
    replica.redis.replicaof(LOOPBACK_HOST, primary.port)
    wait_until(lambda: primary.redis.set("t", time.time()) and replica.redis.exists("t"))
    writer = connect_redis(primary.url)
    reader = connect_redis(primary.url)
    os.kill(replica.process.pid, signal.SIGSTOP)
    for operation in (
        lambda: writer.xadd(keys.CHANGES, {STREAM_PAYLOAD_FIELD: b""}),
        lambda: writer.sadd(keys.FLUSH_REQUESTS, 1),
        lambda: connect_redis(primary.url).sadd(keys.FLUSH_REQUESTS, 1),  # a no-op write
        lambda: reader.xread({keys.CHANGES: 0}),
    ):
        with pytest.raises(RedisError, match="not confirmed") as raised:
            await operation()
        assert is_transient_error(raised.value)
    assert await writer.smembers(keys.FLUSH_REQUESTS) == {b"1"}, (
        "plain reads must not wait for replication"
    )
    os.kill(replica.process.pid, signal.SIGCONT)
    await retry_transient_errors(lambda: writer.sadd(keys.FLUSH_REQUESTS, 2), 30)
    assert replica.redis.smembers(keys.FLUSH_REQUESTS) == {"1", "2"}


async def test_a_write_waits_for_a_replica_that_joined_since_the_previous_write(
    tmp_path, monkeypatch, request
):
    monkeypatch.setattr(replicated_pipeline, "REPLICATION_TIMEOUT_MS", 200)
    primary = RedisTestNode(tmp_path, find_free_port())
    request.addfinalizer(primary.kill_process)
    replica = RedisTestNode(tmp_path, find_free_port())
    request.addfinalizer(replica.kill_process)
    writer = connect_redis(primary.url)
    await writer.set("before", 1)
    replica.redis.replicaof(LOOPBACK_HOST, primary.port)
    wait_until(lambda: replica.redis.exists("before"))
    os.kill(replica.process.pid, signal.SIGSTOP)
    with pytest.raises(RedisError, match="not confirmed"):
        await writer.set("after", 1)


async def test_a_replica_in_its_initial_sync_does_not_block_writes(tmp_path, request):
    primary = RedisTestNode(tmp_path, find_free_port(), **{"repl-diskless-sync-delay": 600})
    request.addfinalizer(primary.kill_process)
    replica = RedisTestNode(tmp_path, find_free_port())
    request.addfinalizer(replica.kill_process)
    replica.redis.replicaof(LOOPBACK_HOST, primary.port)
    wait_until(lambda: primary.redis.info("replication")["connected_slaves"])
    assert await connect_redis(primary.url).set("key", 1)
    assert not replica.redis.exists("key")


async def test_one_address_discovers_a_cluster_and_follows_a_slot_migration(tmp_path):
    with run_redis_cluster(tmp_path) as cluster:
        redis = connect_redis(cluster.nodes[-1].url)
        table_keys = [keys.get_work_table_key(bucket) for bucket in range(keys.BUCKET_COUNT)]
        increment_script = redis.script("return redis.call('INCR', KEYS[1])")

        async def increment_all_keys():
            pipeline = redis.pipeline()
            for key in table_keys:
                await increment_script([key], client=pipeline)
            return set(await pipeline.execute())

        assert await increment_all_keys() == {1}
        source = cluster.get_nodes_for_key(table_keys[0])[0]
        target = next(node for node in cluster.nodes[:3] if node is not source)
        slot = source.run_cluster_command("KEYSLOT", table_keys[0])
        target_id = target.run_cluster_command("MYID")
        target.run_cluster_command("SETSLOT", slot, "IMPORTING", source.run_cluster_command("MYID"))
        source.run_cluster_command("SETSLOT", slot, "MIGRATING", target_id)
        migrating_keys = source.run_cluster_command("GETKEYSINSLOT", slot, 100)
        source.redis.migrate(LOOPBACK_HOST, target.port, migrating_keys, 0, 5000, auth="secret")
        with pytest.raises(RedisError) as raised:
            await redis.incr(table_keys[0])
        assert is_transient_error(raised.value)
        for node in target, source:
            node.run_cluster_command("SETSLOT", slot, "NODE", target_id)
        assert await increment_all_keys() == {2}
        assert {key.decode() async for key in redis.scan_iter(match="*:works")} == set(table_keys)
        await redis.aclose()


async def test_multiple_addresses_require_a_cluster(redis_url):
    with pytest.raises(UserError, match="not of a cluster"):
        await connect_redis(f"{redis_url},{LOOPBACK_HOST}:{find_free_port()}").get(
            keys.SCHEMA_VERSION
        )
