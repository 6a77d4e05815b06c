"""Operational routes: system status, metrics and dead letters.

Any key may read the status, because waiting for a push needs it. The metrics route serves every
process's metrics in one scrape, for deployments without per-process ports.
"""

from dataclasses import replace

from fastapi import APIRouter, Request
from fastapi.responses import PlainTextResponse

from paperwake.gateway.dead_letter_replay import replay_oldest_dead_letters
from paperwake.gateway.dependencies import is_admin
from paperwake.gateway.metrics import collect_system_gauges
from paperwake.gateway.system_status import Status, get_system_metrics, get_system_status
from paperwake.shared.messaging.dead_letters import list_oldest_dead_letters
from paperwake.shared.observability.metrics import render_metrics
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext


def create_status_router(context: ServiceContext) -> APIRouter:
    router = APIRouter()
    redis = context.redis

    @router.get("/status", name="status")
    async def get_status(request: Request, brief: bool = False) -> Status:
        """Errors may name addresses, so only an admin sees them, and the vitals.

        `brief` leaves out the vitals, which makes polling cheaper.
        """
        status = await get_system_status(redis)
        if not is_admin(request):
            return replace(status, mail_error="", harvesters=[])
        return replace(
            status, vitals=None if brief else await get_system_metrics(redis, context.settings)
        )

    return router


def create_metrics_router(context: ServiceContext) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", name="metrics", response_class=PlainTextResponse)
    async def get_metrics() -> PlainTextResponse:
        """Return Prometheus metrics of the system, and of each process at its last heartbeat."""
        exposition = render_metrics(await collect_system_gauges(context, with_processes=True))
        return PlainTextResponse(exposition.body, media_type=exposition.media_type)

    return router


def create_dead_letter_router(redis: Redis) -> APIRouter:
    router = APIRouter()

    @router.get("/dead-letters", name="dead_letters")
    async def list_dead_letters() -> list[dict[str, str]]:
        """List the oldest 1,000 dead letters."""
        dead_letters = await list_oldest_dead_letters(redis)
        paper_ids = await WorkRepository(redis).get_paper_ids(
            work_key for dead_letter in dead_letters for work_key in dead_letter.work_keys
        )
        return [
            {
                "stream": dead_letter.origin,
                "entry": dead_letter.item_id,
                "paper": " ".join(paper_ids[work_key] for work_key in dead_letter.work_keys),
                "error": dead_letter.error,
            }
            for dead_letter in dead_letters
        ]

    @router.post("/dead-letters/replay")
    async def replay_dead_letters() -> dict[str, int]:
        return {"replayed": await replay_oldest_dead_letters(redis)}

    return router
