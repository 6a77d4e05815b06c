"""Periodic jobs that build and send digests, and send transactional email.

Transactional email has its own queue and worker, so it never waits behind digests.
"""

import asyncio
import math
import time
import uuid
from collections.abc import Mapping

import structlog

from paperwake.notifier.outbox_sender import OutboxSender
from paperwake.notifier.rendering import EmailRenderer
from paperwake.notifier.smtp_client import SMTP_ERRORS, BadAddressError, SmtpClient
from paperwake.proto.v1.catalogue_pb2 import STANDING_DELETED, Subscriber
from paperwake.proto.v1.ranker_pb2 import SelectDigestPapersRequest
from paperwake.proto.v1.state_pb2 import DeliveryLog, DigestEmail, TransactionalEmail
from paperwake.shared.clients.ranker_client import RankerClient
from paperwake.shared.email.cadence import get_next_email_time, get_next_retry_time
from paperwake.shared.email.delivery_status import OutboxState
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.flush_requests import FlushRequests
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository, is_active_subscriber
from paperwake.shared.repositories.transactional_email import TransactionalEmailQueue
from paperwake.shared.runtime.retry import format_error, retry_transient_errors

POLL_INTERVAL_SECONDS = 0.5
DELIVERY_BATCH_SIZE = 128
SMTP_CONNECTION_COUNT = 3
# Citations and follows beyond an email's limit are listed by title. Gmail clips at 102 kB.
MAX_OVERFLOW_PAPERS = 50

log = structlog.get_logger()


async def schedule_deliveries(delivery_queue: WorkQueue, due_times: Mapping[int, float]) -> None:
    """Schedule each subscriber key in `due_times` for its Unix time.

    An infinite time means an indefinite pause. It is skipped, since resuming enqueues the key.
    """
    await delivery_queue.schedule_keys(
        {key: due_at for key, due_at in due_times.items() if due_at < math.inf}
    )


class DigestBuilder:
    def __init__(
        self, ranker_client: RankerClient, mailed_works: MailedWorks, default_max_papers: int
    ) -> None:
        self._ranker_client = ranker_client
        self._mailed_works = mailed_works
        self._default_max_papers = default_max_papers

    async def build_digests(
        self, states: Mapping[int, OutboxState], subscribers: Mapping[int, Subscriber]
    ) -> dict[int, DigestEmail]:
        """Return a digest for each key in `states` for which the ranker selects any paper."""
        candidates = await self._mailed_works.exclude_mailed(
            [(subscribers[key].address_key, state.pending_works) for key, state in states.items()]
        )
        request = SelectDigestPapersRequest()
        for key, works in zip(states, candidates, strict=True):
            email_settings = subscribers[key].mail
            request.pending_alerts.add(
                subscriber=key,
                works=works,
                limit=email_settings.cap or self._default_max_papers,
                threshold_offset=email_settings.choosiness,
                overflow_limit=MAX_OVERFLOW_PAPERS,
            )
        feeds = (await self._ranker_client.select_digest_papers(request)).feeds
        return {
            pending_alerts.subscriber: DigestEmail(
                id=uuid.uuid4().hex,
                created_at=time.time(),
                works=feed.works,
                reasons=feed.reasons,
                is_full=len(feed.works) >= pending_alerts.limit,
                truncated=len(feed.works) == pending_alerts.limit + MAX_OVERFLOW_PAPERS,
            )
            for pending_alerts, feed in zip(request.pending_alerts, feeds, strict=True)
            if feed.works
        }


class DigestScheduler:
    def __init__(
        self,
        *,
        redis: Redis,
        subscribers: SubscriberRepository,
        outbox: Outbox,
        delivery_queue: WorkQueue,
        flush_requests: FlushRequests,
        digest_builder: DigestBuilder,
        outbox_sender: OutboxSender,
        default_hour: int,
    ) -> None:
        self._redis = redis
        self._subscribers = subscribers
        self._outbox = outbox
        self._delivery_queue = delivery_queue
        self._flush_requests = flush_requests
        self._digest_builder = digest_builder
        self._outbox_sender = outbox_sender
        self._default_hour = default_hour

    async def deliver_due_digests(self) -> bool:
        """Return whether any delivery was due. A backlog is drained by concurrent batches."""
        claimed_count = await self._deliver_batch()
        if claimed_count == DELIVERY_BATCH_SIZE:
            async with asyncio.TaskGroup() as task_group:
                for _ in range(SMTP_CONNECTION_COUNT):
                    task_group.create_task(self._drain_queue())
        return bool(claimed_count)

    async def _drain_queue(self) -> None:
        while await retry_transient_errors(self._deliver_batch):
            pass

    async def _deliver_batch(self) -> int:
        if await self._redis.exists(keys.MAIL_PAUSED):
            return 0
        async with self._delivery_queue.claim_keys(DELIVERY_BATCH_SIZE) as claimed_keys:
            if claimed_keys:
                await retry_transient_errors(lambda: self._deliver_digests(claimed_keys))
        return len(claimed_keys)

    async def _deliver_digests(self, subscriber_keys: list[int]) -> None:
        subscribers = await self._subscribers.table.get_many(subscriber_keys)
        now = time.time()
        flush_generation = await self._flush_requests.get_generation()
        flush_keys = await self._flush_requests.filter_requested(subscriber_keys)
        active_subscribers = {}
        for key, subscriber in subscribers.items():
            if is_active_subscriber(subscriber):
                active_subscribers[key] = subscriber
            else:
                await self._outbox.discard_pending(
                    key, include_history=subscriber.standing == STANDING_DELETED
                )
        unpaused_keys = [
            key
            for key, subscriber in active_subscribers.items()
            if subscriber.mail.paused_until <= now
        ]

        due_states = {
            key: state
            for key, state in (await self._outbox.get_states(unpaused_keys)).items()
            if state.pending_works
            and not state.unsent_email
            and (key in flush_keys or self._get_due_time(active_subscribers[key], state) <= now)
        }
        digests = await self._digest_builder.build_digests(due_states, active_subscribers)
        for digest in digests.values():
            digest.alerts_consumed_at = now
        await self._outbox.commit_digests(due_states, digests, now)
        await self._outbox.append_delivery_logs(
            list(due_states.keys() - digests.keys()), lambda _: DeliveryLog(last_skipped_at=now)
        )

        unpaused_states = await self._outbox.get_states(unpaused_keys)
        await self._outbox_sender.send_emails(
            {
                key: state.unsent_email
                for key, state in unpaused_states.items()
                if state.unsent_email
            }
        )

        due_times = {}
        unflushed_keys = set()
        for key, state in (await self._outbox.get_states(list(active_subscribers))).items():
            if state.unsent_email:
                retry_at = get_next_retry_time(time.time(), state.unsent_email.failure_count)
                due_times[key] = max(retry_at, active_subscribers[key].mail.paused_until)
            elif state.pending_works:
                due_times[key] = self._get_due_time(active_subscribers[key], state)
            # A flush also covers alerts that were queued behind an email, or did not fit in it.
            is_unfinished = key not in due_states or (key in digests and digests[key].truncated)
            if key in unpaused_states and (
                state.unsent_email or (state.pending_works and is_unfinished)
            ):
                unflushed_keys.add(key)
        await schedule_deliveries(self._delivery_queue, due_times)
        await self._flush_requests.mark_completed(
            list(flush_keys - unflushed_keys), flush_generation
        )

    def _get_due_time(self, subscriber: Subscriber, state: OutboxState) -> float:
        return get_next_email_time(
            subscriber, state.pending_since, state.last_email_at, self._default_hour
        )


class TransactionalSender:
    def __init__(
        self,
        redis: Redis,
        emails: TransactionalEmailQueue,
        renderer: EmailRenderer,
        smtp_client: SmtpClient,
    ) -> None:
        self._redis = redis
        self._emails = emails
        self._renderer = renderer
        self._smtp_client = smtp_client

    async def send_due_email(self) -> bool:
        async with self._emails.queue.claim_keys(1) as claimed_keys:
            for key in claimed_keys:
                email = await self._emails.get_email(key)
                if (
                    not email
                    or email.expires_at < time.time()
                    or await self._send_or_reschedule(email)
                ):
                    await self._emails.delete_email(key)
        return bool(claimed_keys)

    async def send_email(self, email: TransactionalEmail) -> None:
        await self._smtp_client.wait_for_rate_limit()
        async with self._smtp_client.open_session() as session:
            await session.connect()
            await session.send_message(
                email.recipient, self._renderer.render_transactional_email(email)
            )

    async def _send_or_reschedule(self, email: TransactionalEmail) -> bool:
        """Return False if `email` was rescheduled, and True if it was sent or is undeliverable."""
        try:
            await self.send_email(email)
        except BadAddressError:
            pass
        except SMTP_ERRORS as error:
            log.warning("a transactional email was not sent", error=format_error(error))
            await self._redis.set(keys.MAIL_ERROR, format_error(error))
            email.failure_count += 1
            await self._emails.enqueue_email(
                email, get_next_retry_time(time.time(), email.failure_count)
            )
            return False
        return True
