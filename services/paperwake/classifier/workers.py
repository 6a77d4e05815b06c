"""Backfills the embeddings of works that were stored without one."""

from paperwake.classifier.work_store import WorkStore
from paperwake.proto.v1.events_pb2 import ClassifiedWork
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.training_jobs import JobType, TrainingJobQueue
from paperwake.shared.repositories.works import WorkRepository

ENCODER_BATCH_SIZE = 128  # takes one or two seconds


class EmbeddingWorker:
    def __init__(
        self,
        work_repository: WorkRepository,
        work_store: WorkStore,
        embedding_queue: WorkQueue,
        job_queue: TrainingJobQueue,
    ) -> None:
        self._work_repository = work_repository
        self._work_store = work_store
        self._embedding_queue = embedding_queue
        self._job_queue = job_queue

    async def enqueue_missing_embeddings(self) -> None:
        """Queue the works that were stored while the encoder was disabled."""
        await self._embedding_queue.enqueue_keys(
            await self._work_store.list_keys_without_embedding()
        )

    async def process_pending_embeddings(self) -> bool:
        """Embed one batch of queued works. Return False if the queue had none."""
        async with self._embedding_queue.claim_keys(ENCODER_BATCH_SIZE) as work_keys:
            if not work_keys:
                return False
            cluster_rows = await self._work_repository.table.get_rows(work_keys)
            works = await self._work_store.compute_works(cluster_rows)
            await self._work_store.publish_changes(
                [ClassifiedWork(work=work) for work in works.values()]
            )
            # Refit after the last batch, since the live model may have fallen back to LSA.
            if (await self._embedding_queue.get_progress()).backlog == len(work_keys):
                await self._job_queue.submit_job(JobType.REFIT)
        return True
