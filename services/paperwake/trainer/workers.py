"""The trainer's periodic job: runs the next training job and publishes the resulting model."""

import asyncio
from collections.abc import Callable
from importlib import import_module
from itertools import product

import structlog

from paperwake.proto.v1.catalogue_pb2 import Record, Work
from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.observability.heartbeats import list_live_processes
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.ranking.feature_names import (
    UnknownFeatureError,
    find_unknown_features,
)
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.training_jobs import (
    JobResult,
    JobType,
    TrainingJob,
    TrainingJobQueue,
)
from paperwake.shared.repositories.works import WorkRepository, open_work_table
from paperwake.shared.runtime.memory import release_free_memory
from paperwake.shared.runtime.retry import format_error, is_transient_error, retry_transient_errors
from paperwake.shared.service_registry import READ_MODEL_SERVICES
from paperwake.trainer.datasets.corpus import Corpus, LazyWorkSequence
from paperwake.trainer.scheduler import TrainingScheduler

MAX_FIT_ATTEMPTS = 5
LEASE_KEY = 0  # the only key of the lease queue
BUILD_POLL_INTERVAL_SECONDS = 0.2

log = structlog.get_logger()


class TrainingWorker:
    def __init__(
        self,
        redis: Redis,
        model_registry: ModelRegistry,
        job_queue: TrainingJobQueue,
        lease_queue: WorkQueue,
        scheduler: TrainingScheduler,
    ) -> None:
        self._redis = redis
        self._model_registry = model_registry
        self._job_queue = job_queue
        self._lease_queue = lease_queue
        self._scheduler = scheduler

    async def run_next_job(self) -> None:
        if not await self._scheduler.get_next_job():
            if self._scheduler.is_fit_pending:  # preload the fitting code during the debounce
                await asyncio.to_thread(import_module, "paperwake.trainer.fit")
            return
        await self._lease_queue.enqueue_keys([LEASE_KEY])
        async with self._lease_queue.claim_keys(1) as lease:
            # Checked again under the lease, since another trainer may have completed the job.
            if lease and (job := await self._scheduler.get_next_job()):
                result = await retry_transient_errors(lambda: self._run_job(job))
                await self._job_queue.complete_job(job, result)

    async def _run_job(self, job: TrainingJob) -> JobResult:
        try:
            if job.job_type is JobType.RESHARD:
                return await self._reshard()
            return await self._run_model_job(job)
        except UnknownFeatureError as error:  # retrying would block every later job
            return JobResult(str(error), failed=True)

    async def _run_model_job(self, job: TrainingJob) -> JobResult:
        paper_count = (await get_ingest_counters(self._redis)).paper_count
        attempt_count = (await self._model_registry.get_versions()).attempts
        await retry_transient_errors(
            lambda: self._model_registry.set_attempt_count(attempt_count + 1)
        )
        if attempt_count >= MAX_FIT_ATTEMPTS:
            await self._model_registry.record_fit(paper_count, trained=True)
            log.error("a fit keeps ending the process, and is given up")
            return JobResult(
                "The fit keeps ending the trainer, perhaps for lack of memory.", failed=True
            )
        try:
            if job.job_type is JobType.ROLL_BACK:
                model, message = await self._copy_previous_model(job.target_version)
            else:
                model, message = await self._fit_model(job.job_type)
                release_free_memory()  # the replicas need it to build the new model
            if model:
                await self._publish_model(model)
            result = JobResult(message)
        except Exception as error:
            if is_transient_error(error):
                await retry_transient_errors(
                    lambda: self._model_registry.set_attempt_count(attempt_count)
                )
                raise
            log.exception("a fit failed")
            result = JobResult(
                f"The fit failed, so the model stays as it is ({format_error(error)}).", failed=True
            )
        await self._model_registry.record_fit(
            paper_count, trained=job.job_type is not JobType.REFIT
        )
        log.info("a fit ended", wish=job.job_type, outcome=result.text)
        return result

    async def _reshard(self) -> JobResult:
        versions = await self._model_registry.get_versions()
        if versions.shards != versions.wanted_shards or versions.building:
            model = Model()
            model.CopyFrom(await self._model_registry.load_model(versions.live))
            await self._publish_model(model, is_copy=True)
        shard_count = await self._model_registry.get_shard_count()
        return JobResult(f"Subscribers are served by {shard_count} shard{'s' * (shard_count > 1)}.")

    async def _copy_previous_model(self, version: int) -> tuple[Model | None, str]:
        """Return a copy to publish as a new version, since feeds require increasing versions."""
        if version != (await self._model_registry.get_versions()).previous:
            return None, f"Model {version} is no longer kept, so nothing changed."
        model = Model()
        model.CopyFrom(await self._model_registry.load_model(version))
        return model, f"Model {version} is live again, under a new number."

    async def _fit_model(self, job_type: JobType) -> tuple[Model | None, str]:
        # Imported here, as an idle trainer has no use for scikit-learn or Numba.
        from paperwake.trainer.fit import refit_model, train_model
        from paperwake.trainer.text.fit import sample_works_with_text

        # Deduplicated by key, since a scan may return a value twice.
        work_pages = open_work_table(self._redis).scan_values()
        serialized_works = list(
            {
                work.key: work.SerializeToString() async for page in work_pages for work in page
            }.values()
        )
        works = LazyWorkSequence(
            len(serialized_works), lambda index: Work.FromString(serialized_works[index])
        )
        interaction_histories = {
            history.key: history
            async for page in InteractionStore(self._redis).scan_values()
            for history in page
        }
        sample_keys = [work.key for work in await asyncio.to_thread(sample_works_with_text, works)]
        # A paper may have been deleted since the scan.
        stored_records = await WorkRepository(self._redis).get_merged_records(sample_keys)
        records = dict.fromkeys(sample_keys, Record()) | stored_records
        corpus = Corpus(
            works,
            records,
            list(interaction_histories.values()),
            *await self._job_queue.get_model_inputs(),
        )
        fit_function: Callable[[Corpus, Model], tuple[Model | None, str]] = (
            train_model if job_type is JobType.TRAIN else refit_model
        )
        live_model = await self._model_registry.load_active_model()
        baseline = load_default_model() if find_unknown_features(live_model) else live_model
        return await asyncio.to_thread(fit_function, corpus, baseline)

    async def _publish_model(self, model: Model, is_copy: bool = False) -> None:
        """Stage `model`, wait until the replicas have built it, and activate it.

        Restages it if the target shard count changes, since the earlier shards may never start.
        """
        shard_count = 0
        while not shard_count or not await self._is_built(model.version, shard_count):
            target_shard_count = (await self._model_registry.get_versions()).wanted_shards
            if shard_count != target_shard_count:
                shard_count = target_shard_count
                await self._model_registry.stage_model(model, shard_count)
            await asyncio.sleep(BUILD_POLL_INTERVAL_SECONDS)
        await retry_transient_errors(
            lambda: self._model_registry.activate_model(model, shard_count, is_copy)
        )

    async def _is_built(self, version: int, shard_count: int) -> bool:
        required = set(product(READ_MODEL_SERVICES, range(shard_count)))
        replicas = [
            heartbeat
            for heartbeat in await list_live_processes(self._redis)
            if (heartbeat.service, heartbeat.shard) in required
        ]
        has_all_replicas = {(replica.service, replica.shard) for replica in replicas} == required
        return has_all_replicas and all(version in replica.model_versions for replica in replicas)
