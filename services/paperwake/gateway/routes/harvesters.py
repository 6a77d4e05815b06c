"""Routes that add, list, run and remove harvesters."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from pydantic import BaseModel

from paperwake.gateway.schemas.harvesters import HARVESTER_NAME_PATTERN, NewHarvester
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.harvesters import (
    HarvesterRepository,
    HarvestReport,
    build_harvest_report,
)

HarvesterNameParameter = Annotated[str, Path(pattern=HARVESTER_NAME_PATTERN)]


class RemovedHarvester(BaseModel):
    removed: str


def create_harvester_router(redis: Redis) -> APIRouter:
    router = APIRouter()
    harvester_repository = HarvesterRepository(redis)

    @router.get("/harvesters")
    async def list_harvesters() -> list[HarvestReport]:
        return await harvester_repository.list_reports()

    @router.post("/harvesters")
    async def add_harvester(body: NewHarvester) -> HarvestReport:
        """Add or update a harvester and poll now. A changed selection restarts the harvest."""
        return build_harvest_report(
            await harvester_repository.upsert_harvester(
                body.resolve_name(), body.to_source_config(), body.to_polling_options()
            )
        )

    @router.post("/harvesters/{name}/run", status_code=202)
    async def run_harvester(name: HarvesterNameParameter) -> HarvestReport:
        """Poll now. The cycle is complete when `answered` reaches this response's `asked`."""
        if not (harvester := await harvester_repository.request_cycle(name)):
            raise _build_not_found_error(name)
        return build_harvest_report(harvester)

    @router.delete("/harvesters/{name}")
    async def remove_harvester(name: HarvesterNameParameter) -> RemovedHarvester:
        """Remove the harvester. Its papers remain in the catalogue."""
        if not await harvester_repository.remove_harvester(name):
            raise _build_not_found_error(name)
        return RemovedHarvester(removed=name)

    return router


def _build_not_found_error(name: str) -> HTTPException:
    return HTTPException(404, f"There is no harvester {name!r}; see `paperwake harvest list`.")
