"""The trainer's job queue. Jobs have sequential ids and run in FIFO order."""

from enum import StrEnum
from typing import NamedTuple

from paperwake.proto.v1.model_pb2 import EntityRelations, TaxonomyDefinition
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis

JOB_RESULT_TTL_SECONDS = 7 * 86_400

_SUBMIT_JOB_SCRIPT = """
local job_id = redis.call('HINCRBY', KEYS[1], 'requested', 1)
redis.call('RPUSH', KEYS[2], job_id .. ' ' .. ARGV[1])
if KEYS[3] then redis.call('SET', KEYS[3], ARGV[2]) end
return job_id
"""


class JobType(StrEnum):
    REFIT = "refit"
    TRAIN = "train"
    ROLL_BACK = "roll-back"
    RESHARD = "reshard"


class TrainingJob(NamedTuple):
    job_id: int
    job_type: JobType
    target_version: int  # of a rollback


class JobResult(NamedTuple):
    text: str
    failed: bool = False


class TrainingJobQueue:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._submit_job_script = redis.script(_SUBMIT_JOB_SCRIPT)

    async def submit_job(self, job_type: JobType, target_version: int = 0) -> int:
        return int(
            await self._submit_job_script(
                [keys.VERSIONS, keys.TRAINING_JOBS], [f"{job_type} {target_version}"]
            )
        )

    async def submit_model_input(self, model_input: TaxonomyDefinition | EntityRelations) -> int:
        """Store `model_input` and atomically submit a job that applies it. Return the job id."""
        if isinstance(model_input, TaxonomyDefinition):
            input_key = keys.TAXONOMY_DEFINITION
            job_type = JobType.REFIT
        else:
            input_key = keys.ENTITY_RELATIONS
            job_type = JobType.TRAIN
        redis_keys = [keys.VERSIONS, keys.TRAINING_JOBS, input_key]
        arguments = [f"{job_type} 0", model_input.SerializeToString()]
        return int(await self._submit_job_script(redis_keys, arguments))

    async def get_model_inputs(self) -> tuple[TaxonomyDefinition, EntityRelations]:
        taxonomy, relations = await self._redis.mget(
            keys.TAXONOMY_DEFINITION, keys.ENTITY_RELATIONS
        )
        return (
            TaxonomyDefinition.FromString(taxonomy or b""),
            EntityRelations.FromString(relations or b""),
        )

    async def count_jobs(self) -> int:
        return int(await self._redis.llen(keys.TRAINING_JOBS))

    async def peek_job(self) -> TrainingJob | None:
        if not (serialized := await self._redis.lindex(keys.TRAINING_JOBS, 0)):
            return None
        job_id, job_type, target_version = serialized.decode().split()
        return TrainingJob(int(job_id), JobType(job_type), int(target_version))

    async def complete_job(self, job: TrainingJob, result: JobResult) -> None:
        await self._redis.set(
            keys.get_job_result_key(job.job_id),
            f"{result.failed:d}{result.text}",
            ex=JOB_RESULT_TTL_SECONDS,
        )
        await self._redis.lrem(keys.TRAINING_JOBS, 1, " ".join(map(str, job)))

    async def get_job_result(self, job_id: int) -> JobResult | None:
        serialized = await self._redis.get(keys.get_job_result_key(job_id))
        return (
            JobResult(serialized[1:].decode(), serialized.startswith(b"1")) if serialized else None
        )
