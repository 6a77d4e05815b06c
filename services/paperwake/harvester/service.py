"""The harvester service: each due harvester is leased and run in its own task."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from paperwake.harvester.gateway_client import GatewayClient
from paperwake.harvester.http_client import HostThrottle, SourceHttpClient
from paperwake.harvester.workers import HarvestRun
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.harvesters import HarvesterRepository
from paperwake.shared.runtime.retry import retry_transient_errors
from paperwake.shared.runtime.service_context import ServiceContext

HARVEST_POLL_INTERVAL_SECONDS = 0.5
MAX_CONCURRENT_HARVEST_RUNS = 32  # each run may hold a page in memory


async def start(context: ServiceContext) -> None:
    settings = context.settings
    settings.require_fields("url", "api_key")
    repository = HarvesterRepository(context.redis)
    source_client = SourceHttpClient(HostThrottle(context.redis))
    gateway = GatewayClient(settings.url, settings.api_key.get_secret_value())
    context.spawn_task(
        dispatch_harvest_runs(
            repository.queue, lambda key: HarvestRun(key, repository, source_client, gateway).run()
        )
    )
    await context.mark_ready()


async def dispatch_harvest_runs(
    queue: WorkQueue, run_harvester: Callable[[int], Awaitable[None]]
) -> None:
    """Call `run_harvester` concurrently for each key claimed from `queue`.

    Only one idle worker polls at a time, so the polling load does not grow with the worker count.
    """
    polling_lock = asyncio.Lock()

    async def claim_and_run() -> None:
        async with AsyncExitStack() as lease:
            async with polling_lock:
                while not (claimed_keys := await lease.enter_async_context(queue.claim_keys(1))):
                    await lease.aclose()
                    await asyncio.sleep(HARVEST_POLL_INTERVAL_SECONDS)
            await run_harvester(claimed_keys[0])

    async def run_worker() -> None:
        while True:
            await retry_transient_errors(claim_and_run)

    async with asyncio.TaskGroup() as task_group:
        for _ in range(MAX_CONCURRENT_HARVEST_RUNS):
            task_group.create_task(run_worker())
