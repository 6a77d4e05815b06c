"""Factories for the services' gRPC stubs."""

from paperwake.proto.v1 import (
    graph_walk_pb2_grpc,
    notifier_pb2_grpc,
    profiler_pb2_grpc,
    ranker_pb2_grpc,
)
from paperwake.shared.errors import TransientError
from paperwake.shared.runtime.grpc_transport import create_channel
from paperwake.shared.settings import Settings

# The asynchronous stubs exist only as types.
type AsyncGraphWalkStub = graph_walk_pb2_grpc.GraphWalkAsyncStub
type AsyncProfilerStub = profiler_pb2_grpc.ProfilerAsyncStub
type AsyncNotifierStub = notifier_pb2_grpc.NotifierAsyncStub
type AsyncRankerStub = ranker_pb2_grpc.RankerAsyncStub


def get_shard_address(setting: str, shard_number: int) -> str:
    """Return a shard's address. `setting` is a `{shard}` template or a semicolon-separated list."""
    if "{shard}" in setting:
        return setting.replace("{shard}", str(shard_number))
    addresses = setting.split(";")
    if shard_number >= len(addresses):
        raise TransientError(f"the address {setting!r} names no shard {shard_number}")
    return addresses[shard_number].strip()


def create_graph_walk_stub(settings: Settings, shard_number: int) -> AsyncGraphWalkStub:
    address = get_shard_address(settings.graph_walk, shard_number)
    return graph_walk_pb2_grpc.GraphWalkStub(create_channel(address, settings))


def create_profiler_stub(settings: Settings, shard_number: int) -> AsyncProfilerStub:
    return profiler_pb2_grpc.ProfilerStub(
        create_channel(get_shard_address(settings.profiler, shard_number), settings)
    )


def create_ranker_stub(settings: Settings, shard_number: int) -> AsyncRankerStub:
    return ranker_pb2_grpc.RankerStub(
        create_channel(get_shard_address(settings.ranker, shard_number), settings)
    )


def create_notifier_stub(settings: Settings) -> AsyncNotifierStub:
    return notifier_pb2_grpc.NotifierStub(create_channel(settings.notifier, settings))
