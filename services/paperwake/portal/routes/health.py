"""`GET /health`: 200 once every service has a ready process."""

from fastapi import APIRouter
from fastapi.responses import JSONResponse
from redis.exceptions import RedisError

from paperwake.portal.dependencies import PortalDependency
from paperwake.shared.observability.heartbeats import count_ready_replicas, list_live_processes
from paperwake.shared.repositories.model_registry import ModelRegistry

router = APIRouter()


@router.get("/health")
async def get_health(portal: PortalDependency) -> JSONResponse:
    try:
        # An older heartbeat may belong to a process that died with the previous portal.
        heartbeats = [
            heartbeat
            for heartbeat in await list_live_processes(portal.redis)
            if heartbeat.timestamp >= portal.started_at
        ]
        shard_count = await ModelRegistry(portal.redis).get_shard_count()
        ready_counts = count_ready_replicas(heartbeats, shard_count)
        missing_services = [name for name, ready_count in ready_counts.items() if not ready_count]
    except RedisError:
        missing_services = ["redis"]
    status = 503 if missing_services else 200
    return JSONResponse({"ready": not missing_services, "waiting_for": missing_services}, status)
