"""gRPC deadlines and keepalive, against servers in other processes."""

import asyncio
import pkgutil
import signal
import subprocess
import sys
from importlib import import_module

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

import paperwake.proto.v1
from paperwake.cli.local.ports import find_free_port
from paperwake.proto.v1.classifier_pb2 import Text
from paperwake.proto.v1.classifier_pb2_grpc import ClassifierStub
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest
from paperwake.proto.v1.signals_pb2 import ComputeFeaturesRequest
from paperwake.shared.recommender.sparse.arrays import pack_keys
from paperwake.shared.runtime import deadlines
from paperwake.shared.runtime.grpc_transport import create_channel
from paperwake.shared.runtime.retry import retry_transient_errors
from paperwake.shared.settings import Settings

SECRET = "s" * 32
# Classify sleeps for `title` seconds, holding the GIL if `abstract` is set. It returns the server's
# port as `model`.
SERVER_SCRIPT = f"""
import asyncio, ctypes, sys
from paperwake.proto.v1.classifier_pb2 import Classification
from paperwake.proto.v1.classifier_pb2_grpc import add_ClassifierServicer_to_server
from paperwake.shared.runtime.service_context import run_service
from paperwake.shared.runtime.grpc_transport import serve_rpc
from paperwake.shared.settings import Settings

class SlowClassifier:
    async def Classify(self, request, rpc_context):
        if request.abstract:
            ctypes.PyDLL(None).sleep(int(request.title))
        else:
            await asyncio.sleep(float(request.title))
        return Classification(model=int(sys.argv[2]))

async def start(context):
    context.spawn_task(serve_rpc(context, add_ClassifierServicer_to_server, SlowClassifier()))

settings = Settings(redis_url=sys.argv[1], secret="{SECRET}")
run_service("classifier", lambda: start, settings, int(sys.argv[2]))
"""


@pytest.fixture
async def start_servers(redis, redis_url):
    """Yield a function that returns a stub for `count` new servers, and their processes by port."""
    processes = {}
    channels = []

    async def start_processes(count):
        for _ in range(count):
            port = find_free_port(list(processes))
            processes[port] = subprocess.Popen(
                [sys.executable, "-c", SERVER_SCRIPT, redis_url, str(port)]
            )
        target = ",".join(f"127.0.0.1:{port}" for port in processes)
        channels.append(create_channel(target, Settings(secret=SECRET)))
        stub = ClassifierStub(channels[-1])
        responding_ports = set()
        async with asyncio.timeout(60):
            while responding_ports != processes.keys():
                responding_ports.add(
                    (await retry_transient_errors(lambda: stub.Classify(Text(title="0")))).model
                )
        return stub, processes

    yield start_processes
    for channel in channels:
        await channel.close()
    for process in processes.values():
        process.kill()
        process.wait()


def test_every_method_of_every_service_has_a_deadline():
    request_types = {
        f"/{service.full_name}/{method.name}": GetMessageClass(method.input_type)
        for module in pkgutil.iter_modules(paperwake.proto.v1.__path__, "paperwake.proto.v1.")
        if module.name.endswith("_pb2")
        for service in import_module(module.name).DESCRIPTOR.services_by_name.values()
        for method in service.methods
    }
    assert request_types.keys() == deadlines.RPC_TIMEOUTS.keys()
    for method, request_type in request_types.items():
        assert 0 < deadlines.RPC_TIMEOUTS[method](request_type()) <= 120, method


def test_a_bulk_request_has_a_longer_deadline():
    feeds_request = GetFeedsRequest(user_keys=range(1000), limit=100)
    features_request = ComputeFeaturesRequest(
        user_keys=pack_keys(range(1024)), works=pack_keys(range(4096))
    )
    assert deadlines.RPC_TIMEOUTS["/paperwake.v1.Ranker/GetFeeds"](feeds_request) > 600
    assert deadlines.RPC_TIMEOUTS["/paperwake.v1.Profiler/ComputeFeatures"](features_request) > 300


async def test_a_frozen_replica_is_avoided_and_the_last_is_unavailable(start_servers):
    stub, processes = await start_servers(2)
    frozen_port, healthy_port = processes
    processes[frozen_port].send_signal(signal.SIGSTOP)
    responses = await asyncio.gather(*(stub.Classify(Text(title="0")) for _ in range(4)))
    assert {response.model for response in responses} == {healthy_port}

    processes[healthy_port].send_signal(signal.SIGSTOP)
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await stub.Classify(Text(title="0"))
    assert raised.value.code() == grpc.StatusCode.UNAVAILABLE

    processes[frozen_port].send_signal(signal.SIGCONT)
    assert (
        await retry_transient_errors(lambda: stub.Classify(Text(title="0")), 30)
    ).model == frozen_port


async def test_a_replica_that_holds_the_gil_is_not_treated_as_frozen(start_servers):
    stub, processes = await start_servers(1)
    assert (await stub.Classify(Text(title="8", abstract="hold the GIL"))).model in processes


async def test_a_call_that_exceeds_its_deadline_is_retried_with_a_longer_deadline(
    start_servers, monkeypatch
):
    stub, processes = await start_servers(1)
    monkeypatch.setattr(deadlines, "READ_MODEL_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await stub.Classify(Text(title="1"))
    assert raised.value.code() == grpc.StatusCode.DEADLINE_EXCEEDED
    response = await retry_transient_errors(
        lambda: stub.Classify(Text(title="1")), 0, busy_seconds=30
    )
    assert response.model in processes
