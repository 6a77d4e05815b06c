"""Routes that start and stop the blind study, and report its results."""

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel, Field

from paperwake.gateway.schemas.papers import MethodName
from paperwake.gateway.study_report import Report, build_study_report
from paperwake.shared.repositories.studies import StudyRepository
from paperwake.shared.runtime.service_context import ServiceContext


class Design(BaseModel):
    methods: list[MethodName] = Field(min_length=2, max_length=6)


def create_study_admin_router(context: ServiceContext) -> APIRouter:
    router = APIRouter()
    study_repository = StudyRepository(context.redis)

    @router.post("/study", name="start")
    async def start_study(design: Design) -> dict[str, str]:
        """Start a study and return the URL to send to volunteers."""
        if (study := await study_repository.get_current_study()) and study.is_open:
            raise HTTPException(409, "A study is open; stop it, and keep its report, first.")
        await study_repository.start_study(list(dict.fromkeys(design.methods)))
        return {"url": f"{context.settings.public_url.rstrip('/')}/study"}

    @router.delete("/study", name="stop", status_code=204)
    async def stop_study() -> None:
        await study_repository.close_study()

    @router.get("/study", name="report")
    async def get_study_report() -> Report:
        if not (study := await study_repository.get_current_study()):
            raise HTTPException(404, "No study has been started.")
        responses = [
            response
            async for batch in study_repository.responses.scan_values()
            for response in batch
            if response.study_id == study.id
        ]
        return build_study_report(study.methods, responses)

    return router
