"""The notifier's entry point."""

from paperwake.notifier.handlers import ALERT_CONSUMER_BATCH_SIZE, AlertHandler
from paperwake.notifier.outbox_sender import OutboxSender, SendContextLoader
from paperwake.notifier.rendering import EmailRenderer
from paperwake.notifier.servicer import NotifierRpcServicer
from paperwake.notifier.smtp_client import SmtpClient
from paperwake.notifier.telemetry import DeliveryTelemetryFactory
from paperwake.notifier.workers import (
    POLL_INTERVAL_SECONDS,
    DigestBuilder,
    DigestScheduler,
    TransactionalSender,
)
from paperwake.proto.v1.events_pb2 import Alert
from paperwake.proto.v1.notifier_pb2_grpc import add_NotifierServicer_to_server
from paperwake.shared.clients.ranker_client import RankerClient
from paperwake.shared.messaging.consumer import StreamConsumer
from paperwake.shared.messaging.streams import NOTIFIER_GROUP
from paperwake.shared.redis import keys
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.accounts import AccountManager
from paperwake.shared.repositories.flush_requests import FlushRequests
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.transactional_email import TransactionalEmailQueue
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.grpc_transport import serve_rpc
from paperwake.shared.runtime.retry import run_periodically
from paperwake.shared.runtime.service_context import ServiceContext


async def start(context: ServiceContext) -> None:
    settings = context.settings
    settings.require_fields("smtp_url", "public_url")
    redis = context.redis
    subscribers = SubscriberRepository(redis)
    outbox = Outbox(redis)
    mailed_works = MailedWorks(redis)
    delivery_queue = WorkQueue(redis, keys.DELIVERY_QUEUE)

    renderer = EmailRenderer(settings)
    smtp_client = SmtpClient(redis, settings)
    digest_builder = DigestBuilder(RankerClient(context), mailed_works, settings.mail_size)
    send_context_loader = SendContextLoader(
        WorkRepository(redis), InteractionStore(redis), subscribers, outbox
    )
    outbox_sender = OutboxSender(
        redis=redis,
        outbox=outbox,
        accounts=AccountManager(redis),
        mailed_works=mailed_works,
        send_context_loader=send_context_loader,
        renderer=renderer,
        smtp_client=smtp_client,
        telemetry_factory=DeliveryTelemetryFactory(context),
    )
    digest_scheduler = DigestScheduler(
        redis=redis,
        subscribers=subscribers,
        outbox=outbox,
        delivery_queue=delivery_queue,
        flush_requests=FlushRequests(redis),
        digest_builder=digest_builder,
        outbox_sender=outbox_sender,
        default_hour=settings.mail_hour,
    )
    transactional_sender = TransactionalSender(
        redis, TransactionalEmailQueue(redis), renderer, smtp_client
    )
    alert_handler = AlertHandler(subscribers, outbox, delivery_queue, settings.mail_hour)
    alert_consumer = StreamConsumer(
        context, NOTIFIER_GROUP, Alert, alert_handler.enqueue_alerts, ALERT_CONSUMER_BATCH_SIZE
    )
    servicer = NotifierRpcServicer(
        settings=settings,
        subscribers=subscribers,
        outbox=outbox,
        digest_builder=digest_builder,
        send_context_loader=send_context_loader,
        renderer=renderer,
        transactional_sender=transactional_sender,
    )

    context.spawn_task(alert_consumer.consume_stream())
    context.spawn_task(
        run_periodically(digest_scheduler.deliver_due_digests, POLL_INTERVAL_SECONDS)
    )
    context.spawn_task(run_periodically(transactional_sender.send_due_email, POLL_INTERVAL_SECONDS))
    context.spawn_task(serve_rpc(context, add_NotifierServicer_to_server, servicer))
