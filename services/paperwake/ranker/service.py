"""Ranker entry point: consumes the `changes` stream, stores feeds and publishes `alerts`."""

import asyncio
from typing import NoReturn

from paperwake.proto.v1.events_pb2 import Change
from paperwake.proto.v1.ranker_pb2_grpc import add_RankerServicer_to_server
from paperwake.ranker.feed_store import FeedStore
from paperwake.ranker.handlers import ChangeHandler
from paperwake.ranker.scoring_client import ScorerFactory
from paperwake.ranker.servicer import FeedServicer
from paperwake.shared.messaging.consumer import StreamConsumer
from paperwake.shared.messaging.streams import RANKER_GROUP
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.ranker_queues import RankerQueues
from paperwake.shared.runtime.grpc_transport import serve_rpc
from paperwake.shared.runtime.retry import retry_transient_errors, run_periodically
from paperwake.shared.runtime.service_context import ServiceContext

CHANGE_BATCH_SIZE = 4096
SHARD_POLL_INTERVAL_SECONDS = 2
QUEUE_POLL_INTERVAL_SECONDS = 0.6


async def start(context: ServiceContext) -> None:
    shard = context.heartbeat.shard = context.settings.shard
    queues = RankerQueues(context.redis, shard)
    scorer_factory = ScorerFactory(context)
    feed_store = FeedStore(context.redis, context.settings.feed_size, queues)
    context.spawn_task(
        _run_unless_standby(context, ChangeHandler(context, scorer_factory, feed_store, queues))
    )
    servicer = FeedServicer(context, scorer_factory, feed_store)
    context.spawn_task(serve_rpc(context, add_RankerServicer_to_server, servicer))


async def _run_unless_standby(context: ServiceContext, handler: ChangeHandler) -> NoReturn:
    """Run `handler` whenever this shard's index is below the current shard count."""
    shard = context.settings.shard
    model_registry = ModelRegistry(context.redis)

    async def wait_for_state(is_standby: bool) -> None:
        while (shard >= await retry_transient_errors(model_registry.get_shard_count)) != is_standby:
            await asyncio.sleep(SHARD_POLL_INTERVAL_SECONDS)

    while True:
        await wait_for_state(is_standby=False)
        group = RANKER_GROUP.get_shard_group(shard)
        consumer = StreamConsumer(
            context,
            group,
            Change,
            handler.handle_changes,
            CHANGE_BATCH_SIZE,
            handler.is_ingest_active,
        )
        async with asyncio.TaskGroup() as task_group:
            tasks = [
                task_group.create_task(consumer.consume_stream()),
                task_group.create_task(
                    run_periodically(handler.process_queues, QUEUE_POLL_INTERVAL_SECONDS)
                ),
            ]
            await wait_for_state(is_standby=True)
            for task in tasks:
                task.cancel()
