"""Chooses the trainer's next job: one submitted by an operator, or else an automatic fit."""

import time

from paperwake.shared.messaging.streams import CLASSIFIER_GROUP, get_consumer_lag, get_last_offset
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.model_registry import ModelRegistry, Versions
from paperwake.shared.repositories.training_jobs import JobType, TrainingJob, TrainingJobQueue

# An automatic fit is debounced, so that an import is fitted once and completely. The interval grows
# with the paper count, as the cost of the fit does.
MIN_FIT_DEBOUNCE_SECONDS = 1.5
MAX_FIT_DEBOUNCE_SECONDS = 20
PAPERS_PER_DEBOUNCE_SECOND = 20_000
MAX_FIT_DELAY_SECONDS = 1800
SECONDS_PER_DAY = 86_400


class TrainingScheduler:
    def __init__(
        self,
        redis: Redis,
        model_registry: ModelRegistry,
        job_queue: TrainingJobQueue,
        embedding_queue: WorkQueue,
        retrain_days: float,
    ) -> None:
        self._redis = redis
        self._model_registry = model_registry
        self._job_queue = job_queue
        self._embedding_queue = embedding_queue
        self._retrain_interval_seconds = retrain_days * SECONDS_PER_DAY
        self._last_up_to_date_at = time.time()
        self.is_fit_pending = False

    async def get_next_job(self) -> TrainingJob | None:
        """Return the job that is due, if any. Automatic jobs have the number 0."""
        if job := await self._job_queue.peek_job():
            return job
        versions = await self._model_registry.get_versions()
        paper_count, last_arrival_at = await get_ingest_counters(self._redis)
        if not versions.is_refit_threshold_reached(paper_count):
            self._last_up_to_date_at = time.time()
            return (
                TrainingJob(0, JobType.TRAIN, 0) if await self._is_training_due(versions) else None
            )
        self.is_fit_pending = True
        is_overdue = time.time() > self._last_up_to_date_at + MAX_FIT_DELAY_SECONDS
        debounce_seconds = min(
            max(MIN_FIT_DEBOUNCE_SECONDS, paper_count / PAPERS_PER_DEBOUNCE_SECOND),
            MAX_FIT_DEBOUNCE_SECONDS,
        )
        is_due = is_overdue or (
            time.time() > last_arrival_at + debounce_seconds and await self._is_classifier_idle()
        )
        return TrainingJob(0, JobType.REFIT, 0) if is_due else None

    async def _is_training_due(self, versions: Versions) -> bool:
        if (
            not versions.trained
            or not 0 < self._retrain_interval_seconds < time.time() - versions.trained
        ):
            return False
        return await get_last_offset(self._redis, keys.CHANGES) > versions.trained_position

    async def _is_classifier_idle(self) -> bool:
        stages = (
            await get_consumer_lag(self._redis, CLASSIFIER_GROUP),
            await self._embedding_queue.get_progress(),
        )
        return not any(stage.backlog for stage in stages)
