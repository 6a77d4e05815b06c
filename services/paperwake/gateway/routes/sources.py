"""Routes that manage sources, their trust and their API keys."""

from datetime import UTC, datetime
from functools import partial
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path
from pydantic import AwareDatetime, BaseModel, Field

from paperwake.gateway.api_key_store import PLATFORM_SCOPES, ApiKeyStore, Scope
from paperwake.gateway.dependencies import SOURCE_PATTERN
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.gateway.source_trust import change_source_trust
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.shared.hashed_keys import DEFAULT_SOURCE
from paperwake.shared.records.schema import ShortText
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.harvesters import HarvesterRepository
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.training_jobs import JobType, TrainingJobQueue
from paperwake.shared.repositories.trusted_sources import get_trusted_sources
from paperwake.shared.repositories.works import WorkRepository

SOURCE_REMOVAL_BATCH_SIZE = 2000
REFIT_REMOVAL_DIVISOR = 10  # removing more than a tenth of the paper count triggers a refit

SourceName = Annotated[str, Path(pattern=SOURCE_PATTERN)]


class Removal(BaseModel):
    records: int
    harvesters: int


class SourceTrust(BaseModel):
    source: str
    trusted: bool
    retractions: int = Field(description="The number of its stored records that are retracted.")


class NewKey(BaseModel):
    name: str = Field(pattern=r"^[\w .-]{1,64}$")
    source: str = Field(DEFAULT_SOURCE, pattern=SOURCE_PATTERN)
    scopes: list[Scope] = Field(PLATFORM_SCOPES, min_length=1, max_length=10)


class MadeKey(BaseModel):
    id: str
    key: str = Field(description="Shown only this once.")


class ListedKey(NewKey):
    id: str
    created: datetime


def create_source_router(
    redis: Redis, catalogue_writer: CatalogueWriter, api_key_store: ApiKeyStore
) -> APIRouter:
    router = APIRouter()

    @router.get("/sources", name="sources")
    async def list_sources() -> dict[str, int]:
        """Return the record count of each source."""
        counts = await redis.hgetall(keys.SOURCES)
        return {name.decode(): int(count) for name, count in sorted(counts.items())}

    @router.delete("/sources/{name}")
    async def remove_source(name: SourceName, since: AwareDatetime | None = None) -> Removal:
        """Delete its records and harvesters or, with `since`, only the records first sent then."""
        harvesters = [] if since else await HarvesterRepository(redis).remove_by_source(name)
        deleted_count = 0
        async for clusters in WorkRepository(redis).table.scan_values(SOURCE_REMOVAL_BATCH_SIZE):
            records = [
                Record(source=name, id=source_record.record.id, deleted=True)
                for cluster in clusters
                for source_record in cluster.source_records
                if source_record.record.source == name
                and source_record.arrived_at >= (since.timestamp() if since else 0)
            ]
            statuses = await catalogue_writer.run_transaction(
                partial(CatalogueTransaction.ingest_records, records=records, backfill=True)
            )
            deleted_count += statuses.count("deleted")
        # The model's vocabulary and topics were fitted on the deleted records too.
        if deleted_count > (await get_ingest_counters(redis)).paper_count / REFIT_REMOVAL_DIVISOR:
            await TrainingJobQueue(redis).submit_job(JobType.REFIT)
        return Removal(records=deleted_count, harvesters=len(harvesters))

    @router.get("/trusted-sources")
    async def list_trusted_sources() -> list[str]:
        """The sources whose retractions hold for the readers of every source."""
        return sorted(await get_trusted_sources(redis))

    @router.post("/trusted-sources/{name}")
    async def trust_source(name: SourceName) -> SourceTrust:
        """Apply its retractions, stored and future, to the readers of every source."""
        retraction_count = await change_source_trust(redis, catalogue_writer, name, trusted=True)
        return SourceTrust(source=name, trusted=True, retractions=retraction_count)

    @router.delete("/trusted-sources/{name}")
    async def untrust_source(name: SourceName) -> SourceTrust:
        """Limit its retractions, stored and future, to its own readers."""
        retraction_count = await change_source_trust(redis, catalogue_writer, name, trusted=False)
        return SourceTrust(source=name, trusted=False, retractions=retraction_count)

    @router.post("/keys", name="make_key", status_code=201)
    async def create_key(body: NewKey) -> MadeKey:
        key_id, secret = await api_key_store.create_key(body.name, body.source, body.scopes)
        return MadeKey(id=key_id, key=secret)

    @router.get("/keys")
    async def list_keys() -> list[ListedKey]:
        return [
            ListedKey(
                id=key_id,
                name=key.name,
                source=key.source,
                scopes=list(map(Scope, key.scopes)),
                created=datetime.fromtimestamp(int(key.created_at), UTC),
            )
            for key_id, key in (await api_key_store.list_keys()).items()
        ]

    @router.delete("/keys/{key}")
    async def revoke_key(key: ShortText) -> dict[str, int]:
        """Revoke the key with this id, or all with this name."""
        if not (revoked_count := await api_key_store.revoke_keys(key)):
            raise HTTPException(404, f"No key has the id or name {key!r}.")
        return {"revoked": revoked_count}

    return router
