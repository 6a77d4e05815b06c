"""Routes that describe the active model and submit training jobs, which return a job id."""

from collections import defaultdict
from typing import Annotated, Any

from fastapi import APIRouter, Body, HTTPException
from pydantic import BaseModel, Field, model_validator

from paperwake.proto.v1.model_pb2 import EntityRelations, Model, Network, TaxonomyDefinition
from paperwake.shared.clients.stubs import get_shard_address
from paperwake.shared.errors import TransientError
from paperwake.shared.hashed_keys import compute_tag_key
from paperwake.shared.observability.heartbeats import count_ready_replicas, list_live_processes
from paperwake.shared.recommender.sparse.arrays import deserialize_array, pack_keys
from paperwake.shared.records.schema import EntityType, ShortText, SingleLineText
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.training_jobs import JobType, TrainingJobQueue
from paperwake.shared.service_registry import SHARDED_SERVICES
from paperwake.shared.settings import Settings
from paperwake.shared.sharding import BUCKET_COUNT, add_shard_suffix

MAX_TAXONOMY_CONCEPTS = 200_000
MAX_TAXONOMY_DEPTH = 32
MAX_ENTITY_RELATIONS = 1_000_000
MAX_REPORTED_SERVICES = 6


class Concept(BaseModel):
    label: ShortText
    parent: int = Field(-1, ge=-1, description="The index of an earlier concept, counted from 0.")
    description: SingleLineText = Field("", max_length=20_000)
    aliases: list[ShortText] = Field([], max_length=1000)


class Taxonomy(BaseModel):
    """With neither field, topics are induced from the catalogue."""

    concepts: list[Concept] = Field([], max_length=MAX_TAXONOMY_CONCEPTS)
    from_records: EntityType | None = None

    @model_validator(mode="after")
    def _validate_forest(self) -> Taxonomy:
        depths: list[int] = []
        for index, concept in enumerate(self.concepts):
            if concept.parent >= index:
                raise ValueError(f"concept {index} comes before its parent")
            depths.append(1 + depths[concept.parent] if concept.parent >= 0 else 1)
        if max(depths, default=0) > MAX_TAXONOMY_DEPTH:
            raise ValueError(f"a taxonomy may have at most {MAX_TAXONOMY_DEPTH} levels")
        return self


class Link(BaseModel):
    kind: EntityType
    name: ShortText
    other_kind: EntityType
    other_name: ShortText


def create_model_router(redis: Redis, settings: Settings) -> APIRouter:
    router = APIRouter()
    model_registry = ModelRegistry(redis)
    training_jobs = TrainingJobQueue(redis)

    @router.get("/model", name="live_model")
    async def get_active_model() -> dict[str, Any]:
        return _describe_model(await model_registry.load_active_model())

    @router.post("/model/trainings", name="train", status_code=202)
    async def train_model() -> dict[str, int]:
        return {"request": await training_jobs.submit_job(JobType.TRAIN)}

    @router.post("/model/rollbacks", name="roll_back", status_code=202)
    async def roll_back_model() -> dict[str, int]:
        versions = await model_registry.get_versions()
        if not versions.live:
            raise HTTPException(
                409, "No model has been fitted yet, so there is none to go back from."
            )
        return {"request": await training_jobs.submit_job(JobType.ROLL_BACK, versions.previous)}

    @router.post("/model/taxonomy", name="choose_taxonomy", status_code=202)
    async def replace_taxonomy(taxonomy: Taxonomy) -> dict[str, int]:
        """Replace the taxonomy. Feeds use the previous one until papers are reclassified."""
        return {
            "request": await training_jobs.submit_model_input(
                TaxonomyDefinition(**taxonomy.model_dump())
            )
        }

    @router.post("/model/relations", name="choose_relations", status_code=202)
    async def replace_relations(
        relations: Annotated[list[Link], Body(max_length=MAX_ENTITY_RELATIONS)],
    ) -> dict[str, int]:
        """Replace the relations between entities, and train to find paths through them."""
        return {"request": await training_jobs.submit_model_input(_group_relations(relations))}

    @router.post("/model/shards", name="reshard", status_code=202)
    async def set_shard_count(
        shards: Annotated[int, Body(ge=1, le=BUCKET_COUNT, embed=True)],
    ) -> dict[str, int]:
        """Spread the subscribers over this many shards, whose services must be running."""
        ready_counts = count_ready_replicas(await list_live_processes(redis), shards)
        required_services = (
            add_shard_suffix(name, shard) for shard in range(shards) for name in SHARDED_SERVICES
        )
        if missing_services := [name for name in required_services if not ready_counts[name]]:
            service_names = ", ".join(missing_services[:MAX_REPORTED_SERVICES])
            raise HTTPException(
                409, f"Start {service_names} first: with PAPERWAKE_SHARD, or `up --shards`."
            )
        try:
            get_shard_address(settings.ranker, shards - 1)
            get_shard_address(settings.profiler, shards - 1)
        except TransientError as error:
            raise HTTPException(409, f"Mend the gateway's settings first: {error}.") from None
        await model_registry.set_target_shard_count(shards)
        return {"request": await training_jobs.submit_job(JobType.RESHARD)}

    @router.get("/model/requests/{number}", name="request_state")
    async def get_job_state(number: int) -> dict[str, str]:
        # Read the queue first: a job's result is stored before the job is dequeued.
        next_job = await training_jobs.peek_job()
        if job_result := await training_jobs.get_job_result(number):
            return {"state": "failed" if job_result.failed else "done", "outcome": job_result.text}
        if not next_job or number < next_job.job_id:
            raise HTTPException(404, f"There is no request {number}, or it is over a week old.")
        return {"state": "running", "outcome": ""}

    return router


def _group_relations(relations: list[Link]) -> EntityRelations:
    pairs_by_kinds = defaultdict(set)
    for relation in relations:
        left, right = sorted(
            [
                (relation.kind, compute_tag_key(relation.kind, relation.name)),
                (relation.other_kind, compute_tag_key(relation.other_kind, relation.other_name)),
            ]
        )
        if left != right:
            pairs_by_kinds[left[0], right[0]].add((left[1], right[1]))
    message = EntityRelations()
    for (kind, other_kind), key_pairs in sorted(pairs_by_kinds.items()):
        keys, other_keys = zip(*sorted(key_pairs), strict=True)
        message.groups.add(
            kind=kind, other_kind=other_kind, keys=pack_keys(keys), other_keys=pack_keys(other_keys)
        )
    return message


def _describe_model(model: Model) -> dict[str, Any]:
    def list_weights(network: Network) -> list[dict[str, Any]]:
        pairs = sorted(
            zip(deserialize_array(network.direct).tolist(), network.signals, strict=True),
            reverse=True,
        )
        return [
            {"signal": name, "weight": round(weight, 4), "meaning": model.meanings.get(name, "")}
            for weight, name in pairs
        ]

    taxonomy = model.text.taxonomy
    return {
        "version": model.version,
        "summary": model.summary,
        "pra": list_weights(model.pra),
        "hybrid": list_weights(model.network),
        "relation_weights": dict(sorted(model.relation_weights.items())),
        "topics": [
            {"label": label, "parent": parent}
            for label, parent in zip(taxonomy.labels, taxonomy.parents, strict=True)
        ],
    }
