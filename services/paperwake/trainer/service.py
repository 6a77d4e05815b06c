"""Trainer entry point: fits models on request, on a schedule, and as the catalogue grows."""

from paperwake.shared.redis import keys
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.training_jobs import TrainingJobQueue
from paperwake.shared.runtime.retry import run_periodically
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.trainer.scheduler import TrainingScheduler
from paperwake.trainer.workers import TrainingWorker

JOB_POLL_INTERVAL_SECONDS = 0.8


async def start(context: ServiceContext) -> None:
    redis = context.redis
    model_registry = ModelRegistry(redis)
    job_queue = TrainingJobQueue(redis)
    embedding_queue = WorkQueue(redis, keys.EMBEDDING_QUEUE)
    lease_queue = WorkQueue(redis, keys.TRAINER_LEASE_QUEUE)
    scheduler = TrainingScheduler(
        redis, model_registry, job_queue, embedding_queue, context.settings.retrain_days
    )
    worker = TrainingWorker(redis, model_registry, job_queue, lease_queue, scheduler)
    context.spawn_task(run_periodically(worker.run_next_job, JOB_POLL_INTERVAL_SECONDS))
    await context.mark_ready()
