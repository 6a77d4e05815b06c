import subprocess

import pytest
import redis as redis_library

from paperwake.cli.local.ports import find_free_port
from paperwake.cli.local.redis_server import prepare_redis_command
from paperwake.shared.messaging.streams import create_consumer_groups
from paperwake.shared.redis.client import connect_redis
from tests.support.harvesting import FakeGateway, HarvestHarness
from tests.support.system import wait_until


@pytest.fixture(scope="package")
def redis_url(tmp_path_factory):
    port = find_free_port()
    server = subprocess.Popen(
        prepare_redis_command(tmp_path_factory.mktemp("redis"), port, "secret")
    )
    url = f"redis://:secret@127.0.0.1:{port}"
    wait_until(redis_library.Redis.from_url(url).ping)
    yield url
    server.kill()
    server.wait()


@pytest.fixture
async def redis(redis_url):
    client = connect_redis(redis_url)
    await client.flushall()
    await create_consumer_groups(client)
    yield client
    await client.aclose()


@pytest.fixture
async def harness(redis):
    with FakeGateway() as fake_gateway:
        harness = HarvestHarness(redis, fake_gateway)
        yield harness
        await harness.source_client.http_client.aclose()
