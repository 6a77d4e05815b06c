"""Routes that push and delete papers, and report their processing stage."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from paperwake.gateway.admission import AdmissionController
from paperwake.gateway.batch_parsing import parse_record_batch
from paperwake.gateway.dependencies import AuthorizedSource, is_admin
from paperwake.gateway.processing_stage import ProcessingStage, get_processing_stage
from paperwake.gateway.schemas.bulk_results import BULK_OPENAPI_RESPONSES, build_bulk_response
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.hashed_keys import compute_work_key, qualify_id
from paperwake.shared.records import schema
from paperwake.shared.records.formats.parse_results import RecordError
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_display_record,
    is_work_active,
)
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext

_DUPLICATE_ID_MESSAGE = (
    "an earlier record with another title has it too, and this one replaces that"
)
_FROM_REGISTRY_DESCRIPTION = (
    "The records come from a registry such as Crossref, so their retractions hold for the readers "
    "of every source. Needs the admin scope."
)
_OPENAPI_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/json": {"schema": {"$ref": "#/components/schemas/Records"}},
        "application/octet-stream": {"schema": {"type": "string", "format": "binary"}},
    },
}


class Progress(BaseModel):
    id: str
    stage: ProcessingStage = Field(
        description="`ranked` means that it is in the feeds, or has left them."
    )
    state: str = Field(description="live, retracted or deleted, for the readers of this source.")
    title: str
    records: list[str] = Field(description="The ids of all the records of this work.")


def _build_record_results(
    batch: Sequence[tuple[int, Record | RecordError]], statuses: Sequence[str]
) -> list[dict[str, Any]]:
    """Return one result for each entry of `batch`. `statuses` has one for each valid record."""
    remaining_statuses = iter(statuses)
    first_titles: dict[str, str] = {}
    results: list[dict[str, Any]] = []
    for line_number, entry in batch:
        result: dict[str, Any] = {"place": line_number}
        if isinstance(entry, RecordError):
            result |= {"status": "refused", "field": entry.field, "message": entry.message}
        else:
            result |= {"id": entry.id, "status": next(remaining_statuses)}
            first_title = first_titles.setdefault(entry.id, entry.title)
            if entry.title != first_title and not entry.deleted:
                result |= {"field": "id", "message": _DUPLICATE_ID_MESSAGE}
        results.append(result)
    return results


def create_paper_router(
    context: ServiceContext, catalogue_writer: CatalogueWriter, admission: AdmissionController
) -> APIRouter:
    router = APIRouter()
    redis = context.redis
    work_repository = WorkRepository(context.redis)

    async def ingest_records(
        records: Sequence[Record], backfill: bool = False, from_registry: bool = False
    ) -> list[str]:
        statuses = await catalogue_writer.run_transaction(
            lambda transaction: transaction.ingest_records(records, backfill, from_registry),
            is_push=not backfill,
        )
        for status, count in Counter(statuses).items():
            context.heartbeat.record_counts[status] += count
        return statuses

    @router.post(
        "/papers",
        responses=BULK_OPENAPI_RESPONSES,
        openapi_extra={"requestBody": _OPENAPI_REQUEST_BODY},
    )
    async def push_papers(
        request: Request,
        source: AuthorizedSource,
        backfill: bool = False,
        from_registry: Annotated[bool, Query(description=_FROM_REGISTRY_DESCRIPTION)] = False,
    ) -> JSONResponse:
        """Store records in any format, plain or gzipped. Invalid ones do not block valid ones."""
        if from_registry and not is_admin(request):
            raise HTTPException(403, "from_registry=true needs a key with the scope admin.")
        await admission.check_capacity()
        batch = await asyncio.to_thread(parse_record_batch, await request.body(), source)
        records = [entry for _, entry in batch if not isinstance(entry, RecordError)]
        statuses = await ingest_records(records, backfill, from_registry)
        context.heartbeat.record_counts["refused"] += len(batch) - len(records)
        return build_bulk_response(_build_record_results(batch, statuses))

    @router.delete("/papers/{id:path}", responses=BULK_OPENAPI_RESPONSES)
    async def delete_paper(id: schema.ShortText, source: AuthorizedSource) -> JSONResponse:
        """Delete this source's record. The work stays for as long as it has another."""
        (status,) = await ingest_records([Record(source=source, id=id, deleted=True)])
        return build_bulk_response([{"id": id, "status": status}])

    @router.get("/papers/{id:path}", name="follow_paper")
    async def get_paper_progress(id: schema.ShortText, source: AuthorizedSource) -> Progress:
        (work_key,) = (await work_repository.resolve_keys([compute_work_key(source, id)])).values()
        row = (await work_repository.table.get_rows([work_key])).get(work_key)
        if not row or not row.value.source_records:
            raise HTTPException(404, f"No paper has the id {id!r}.")
        records = get_active_records(row.value)
        if is_work_active(row.value, source):
            state = "live"
        else:
            state = "retracted" if records else "deleted"
        return Progress(
            id=id,
            stage=await get_processing_stage(redis, work_key, row.revision),
            state=state,
            title=get_display_record(records, source).title if records else "",
            records=[qualify_id(record.source, record.id, source) for record in records],
        )

    return router
