import pytest
from fastapi import HTTPException

from paperwake.gateway.admission import AdmissionController
from paperwake.proto.v1.events_pb2 import WorkChanged
from paperwake.shared.messaging.streams import publish_events
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import get_server_info
from paperwake.shared.redis.disk_space import MIB, describe_disk_fault
from paperwake.shared.settings import Settings


async def test_a_declared_disk_size_keeps_space_for_a_rewrite_and_for_the_backlog(redis):
    async def check_admission(disk_size):
        await AdmissionController(redis, Settings(redis_disk_size=disk_size)).check_capacity()

    await redis.set("data", bytes(8 * MIB))
    (server_info,) = await get_server_info(redis, "memory", "persistence")
    file_bytes = server_info["aof_current_size"]
    rewrite_bytes = min(file_bytes, server_info["used_memory"])
    sufficient_size = (file_bytes + rewrite_bytes) * 4 // 3 + 4 * MIB
    await check_admission(sufficient_size)
    with pytest.raises(HTTPException, match="503: Redis's disk is nearly full"):
        await check_admission(sufficient_size - 8 * MIB)
    await publish_events(redis, keys.PAPERS, [WorkChanged(key=1)] * 1000)
    with pytest.raises(HTTPException, match="503: Redis's disk is nearly full"):
        await check_admission(sufficient_size)
    await check_admission("1GiB")


@pytest.mark.parametrize("field", ["aof_last_write_status", "aof_last_bgrewrite_status"])
async def test_without_a_disk_size_a_failed_write_is_a_disk_fault(redis, field):
    (server_info,) = await get_server_info(redis, "memory", "persistence")
    assert server_info[field] == "ok"
    assert describe_disk_fault(None, [server_info]) is None
    assert "disk" in describe_disk_fault(None, [server_info, server_info | {field: "err"}])
