import subprocess

import pytest
from redis import Redis

from paperwake.cli.backups.create import create_backup
from paperwake.cli.backups.restore import restore_backup
from paperwake.cli.local.ports import find_free_port
from paperwake.cli.local.redis_server import prepare_redis_command
from paperwake.proto.v1.events_pb2 import Alert
from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.messaging.streams import NOTIFIER_GROUP, STREAM_PAYLOAD_FIELD, publish_events
from paperwake.shared.migrations import startup_checks
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import connect_redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.runtime.retry import retry_transient_errors
from tests.support.system import wait_until


@pytest.mark.parametrize(
    ("name", "unsafe_value", "safe_value", "expected_message"),
    [
        ("maxmemory-policy", "allkeys-lru", "noeviction", "drop data"),
        ("appendonly", "no", "yes", "lose"),
    ],
)
async def test_a_redis_configuration_that_could_lose_data_is_rejected(
    redis, name, unsafe_value, safe_value, expected_message
):
    await redis.config_set(name, unsafe_value)
    try:
        with pytest.raises(UserError, match=expected_message):
            await startup_checks.check_redis_config(redis)
    finally:
        await redis.config_set(name, safe_value)
    await startup_checks.check_redis_config(redis)


async def test_a_redis_that_is_loading_its_dataset_is_a_transient_error(tmp_path):
    port = find_free_port()
    command = prepare_redis_command(tmp_path, port, "secret")
    url = f"redis://:secret@127.0.0.1:{port}"
    sync_client = Redis.from_url(url)
    client = connect_redis(url)
    with subprocess.Popen(command) as first_server:
        wait_until(sync_client.ping)
        pipeline = sync_client.pipeline(transaction=False)
        for number in range(50_000):
            pipeline.set(number, "x")
        pipeline.execute()
        first_server.terminate()
    with subprocess.Popen([*command, "--key-load-delay", "20"]) as second_server:
        try:
            wait_until(lambda: sync_client.info()["loading"])
            with pytest.raises(TransientError):
                await startup_checks.check_redis_config(client)
            await retry_transient_errors(lambda: startup_checks.check_redis_config(client), 30)
        finally:
            second_server.kill()
            await client.aclose()


async def test_newer_data_is_rejected_and_older_data_and_backups_are_migrated(
    redis, monkeypatch, tmp_path
):
    async def migrate_taxonomy(client):
        await client.set(
            keys.TAXONOMY_DEFINITION, await client.get(keys.TAXONOMY_DEFINITION) + b" migrated"
        )

    version = startup_checks.CURRENT_SCHEMA_VERSION
    await redis.set(keys.TAXONOMY_DEFINITION, "old")
    await create_backup(redis, tmp_path / "old")
    with monkeypatch.context() as patch:
        patch.setattr(startup_checks, "CURRENT_SCHEMA_VERSION", version + 1)
        patch.setitem(startup_checks.MIGRATIONS, version, [migrate_taxonomy])
        await restore_backup(redis, tmp_path / "old", replace=True)
        for _ in range(2):
            await startup_checks.migrate_schema(redis)
    assert await redis.get(keys.TAXONOMY_DEFINITION) == b"old migrated"
    with pytest.raises(
        UserError, match=f"has format {version + 1}, and this paperwake reads up to"
    ):
        await startup_checks.migrate_schema(redis)


async def test_a_backup_contains_pending_and_unread_stream_entries(redis, tmp_path):
    await publish_events(redis, keys.ALERTS, [Alert(subscriber=key) for key in (1, 2, 3)])
    await redis.xreadgroup(NOTIFIER_GROUP.name, "worker", {keys.ALERTS: ">"}, count=2)
    await redis.xack(keys.ALERTS, NOTIFIER_GROUP.name, "0-1")
    await redis.set("another program's", "kept")
    await create_backup(redis, tmp_path / "file")
    await restore_backup(redis, tmp_path / "file", replace=True)
    entries = await redis.xrange(keys.ALERTS)
    assert [Alert.FromString(fields[STREAM_PAYLOAD_FIELD]).subscriber for _, fields in entries] == [
        2,
        3,
    ]
    assert await redis.get("another program's") == b"kept"


async def test_a_worker_with_an_expired_lease_does_not_release_the_next_lease(redis):
    queue = WorkQueue(redis, keys.REBUILD_QUEUE)
    await queue.enqueue_keys([7])
    expired_claim = queue.claim_keys(1)
    await expired_claim.__aenter__()
    await redis.zadd(keys.get_leases_key(keys.REBUILD_QUEUE), {7: 0})
    async with queue.claim_keys(1) as claimed_keys:
        await expired_claim.__aexit__(None, None, None)
        assert claimed_keys == [7]
        assert await queue.get_pending([7]) == {7}
    assert not await queue.get_pending([7])
