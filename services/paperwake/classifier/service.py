"""Classifier entry point: consumes the `papers` stream, stores works and publishes `changes`."""

import asyncio

from paperwake.classifier.handlers import WorkChangedHandler
from paperwake.classifier.servicer import ClassificationServicer
from paperwake.classifier.work_store import EmbedFunction, WorkStore
from paperwake.classifier.workers import ENCODER_BATCH_SIZE, EmbeddingWorker
from paperwake.proto.v1.classifier_pb2_grpc import add_ClassifierServicer_to_server
from paperwake.proto.v1.events_pb2 import WorkChanged
from paperwake.shared.messaging.consumer import StreamConsumer
from paperwake.shared.messaging.streams import CLASSIFIER_GROUP
from paperwake.shared.redis import keys
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.training_jobs import TrainingJobQueue
from paperwake.shared.repositories.works import WorkRepository, open_work_table
from paperwake.shared.runtime.grpc_transport import serve_rpc
from paperwake.shared.runtime.retry import retry_transient_errors, run_periodically
from paperwake.shared.runtime.service_context import ServiceContext

CLASSIFIER_BATCH_SIZE = 1024  # takes one or two seconds without the encoder
EMBEDDING_POLL_INTERVAL_SECONDS = 2


class Classifier:
    """Constructs the service's stream handler, worker and servicer around one `WorkStore`."""

    def __init__(self, context: ServiceContext, embed_texts: EmbedFunction) -> None:
        redis = context.redis
        work_repository = WorkRepository(redis)
        work_store = WorkStore(redis, open_work_table(redis), ModelRegistry(redis), embed_texts)
        embedding_queue = WorkQueue(redis, keys.EMBEDDING_QUEUE)
        self.handle_events = WorkChangedHandler(work_repository, work_store).handle_events
        self.embedding_worker = EmbeddingWorker(
            work_repository, work_store, embedding_queue, TrainingJobQueue(redis)
        )
        self.servicer = ClassificationServicer(work_store)


async def start(context: ServiceContext) -> None:
    if context.settings.encoder == "none":
        classifier = Classifier(context, lambda texts: [b""] * len(texts))
        batch_size = CLASSIFIER_BATCH_SIZE
    else:
        from paperwake.classifier.encoder import TextEncoder

        encoder = await asyncio.to_thread(TextEncoder)
        classifier = Classifier(context, encoder.embed_texts)
        batch_size = ENCODER_BATCH_SIZE
        await retry_transient_errors(classifier.embedding_worker.enqueue_missing_embeddings)
    context.spawn_task(
        run_periodically(
            classifier.embedding_worker.process_pending_embeddings, EMBEDDING_POLL_INTERVAL_SECONDS
        )
    )
    consumer = StreamConsumer(
        context, CLASSIFIER_GROUP, WorkChanged, classifier.handle_events, batch_size
    )
    context.spawn_task(consumer.consume_stream())
    context.spawn_task(serve_rpc(context, add_ClassifierServicer_to_server, classifier.servicer))
