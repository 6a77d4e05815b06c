"""Send the emails in the outbox: each is delivered, deferred for a retry, or dropped."""

import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import structlog

from paperwake.notifier.rendering import EmailRenderer
from paperwake.notifier.smtp_client import (
    SMTP_ERRORS,
    BadAddressError,
    SmtpClient,
    SmtpSession,
    is_permanent_smtp_error,
)
from paperwake.notifier.telemetry import DeliveryTelemetry, DeliveryTelemetryFactory
from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Subscriber
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.proto.v1.state_pb2 import DeliveryLog, DigestEmail
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_display_record,
    is_recommendable,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.accounts import AccountManager
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.mailed_works import MailedWorks
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.retry import format_error, is_transient_error, retry_transient_errors
from paperwake.shared.runtime.shutdown import shutdown

SEND_CONTEXT_TTL_SECONDS = 0.5
SEND_CONTEXT_BATCH_SIZE = 16
# A "permanent" SMTP error is often a misconfiguration that the operator then fixes, so the email
# is retried for days.
MAX_EMAIL_RETRY_SECONDS = 5 * 86_400

log = structlog.get_logger()


@dataclass(frozen=True)
class SendContext:
    """The state that is read immediately before a batch of emails is sent.

    While an email was in the outbox, its subscriber may have unsubscribed or changed address, and
    its papers may have been deleted. If this process was suspended for long, another notifier may
    have sent it.
    """

    clusters: Mapping[int, WorkCluster]
    interaction_histories: Mapping[int, InteractionHistory]
    subscribers: Mapping[int, Subscriber]  # only the mailable ones
    outbox: Mapping[int, DigestEmail | None]
    loaded_at: float  # from `time.monotonic`

    def is_fresh_for(self, key: int) -> bool:
        return key in self.outbox and time.monotonic() < self.loaded_at + SEND_CONTEXT_TTL_SECONDS

    def is_paused(self, key: int) -> bool:
        return key in self.subscribers and self.subscribers[key].mail.paused_until > time.time()

    def get_recommendations(
        self, subscriber: Subscriber, email: DigestEmail
    ) -> list[Recommendation]:
        """Return the papers of `email` that are still recommendable and unseen by `subscriber`."""
        history = self.interaction_histories.get(subscriber.key, InteractionHistory())
        seen_works = {
            *subscriber.claimed,
            *(interaction.work for interaction in history.interactions),
        }
        return [
            Recommendation(
                work,
                get_display_record(get_active_records(self.clusters[work]), subscriber.source),
                reason=reason,
            )
            for work, reason in zip(email.works, email.reasons, strict=True)
            if work in self.clusters
            and is_recommendable(self.clusters[work], subscriber.source)
            and work not in seen_works
        ]


class SendContextLoader:
    def __init__(
        self,
        works: WorkRepository,
        interactions: InteractionStore,
        subscribers: SubscriberRepository,
        outbox: Outbox,
    ) -> None:
        self._works = works
        self._interactions = interactions
        self._subscribers = subscribers
        self._outbox = outbox

    async def load_for_emails(self, emails: Mapping[int, DigestEmail]) -> SendContext:
        """`emails` is keyed by subscriber key."""
        clusters = await self._works.get_active(
            work for email in emails.values() for work in email.works
        )
        histories = await self._interactions.get_many(emails)
        loaded_at = time.monotonic()
        subscribers = await self._subscribers.get_mailable(emails)
        unsent_emails = await self._outbox.get_unsent_emails(list(emails))
        return SendContext(clusters, histories, subscribers, unsent_emails, loaded_at)


class OutboxSender:
    def __init__(
        self,
        *,
        redis: Redis,
        outbox: Outbox,
        accounts: AccountManager,
        mailed_works: MailedWorks,
        send_context_loader: SendContextLoader,
        renderer: EmailRenderer,
        smtp_client: SmtpClient,
        telemetry_factory: DeliveryTelemetryFactory,
    ) -> None:
        self._redis = redis
        self._outbox = outbox
        self._accounts = accounts
        self._mailed_works = mailed_works
        self._send_context_loader = send_context_loader
        self._renderer = renderer
        self._smtp_client = smtp_client
        self._telemetry_factory = telemetry_factory

    async def send_emails(self, emails: Mapping[int, DigestEmail]) -> None:
        # After one connection failure, the remaining emails are deferred without an attempt.
        connection_error: Exception | None = None
        telemetry = await self._telemetry_factory.create_telemetry(emails.values())
        remaining_emails = deque(emails.items())
        send_context = None
        async with self._smtp_client.open_session() as session:
            while remaining_emails:
                key, email = remaining_emails[0]
                if shutdown:  # another notifier sends the remaining emails
                    return
                try:
                    if not connection_error:
                        await session.connect()
                except SMTP_ERRORS as error:
                    connection_error = error
                    log.warning(
                        "the mail server cannot be reached",
                        paper=telemetry.format_paper_ids(email),
                        error=format_error(error),
                    )
                if connection_error:
                    await self._defer_email(key, email, connection_error, telemetry)
                else:
                    await self._smtp_client.wait_for_rate_limit()
                    if not send_context or not send_context.is_fresh_for(key):
                        send_context = await self._send_context_loader.load_for_emails(
                            dict(islice(remaining_emails, SEND_CONTEXT_BATCH_SIZE))
                        )
                    if not send_context.is_paused(key):
                        await self._send_email(key, email, send_context, session, telemetry)
                remaining_emails.popleft()

    async def _send_new_recommendations(
        self,
        subscriber: Subscriber,
        email: DigestEmail,
        send_context: SendContext,
        session: SmtpSession,
        telemetry: DeliveryTelemetry,
    ) -> list[int]:
        """Send the papers that no other email to the address contained, and return their keys."""
        recommendations = send_context.get_recommendations(subscriber, email)
        aliases = {
            recommendation.work: send_context.clusters[recommendation.work].aliases
            for recommendation in recommendations
        }
        reservation = await self._mailed_works.reserve_works(subscriber.address_key, email, aliases)
        recommendations = [
            recommendation
            for recommendation in recommendations
            if recommendation.work in reservation.works
        ]
        works = [recommendation.work for recommendation in recommendations]
        try:
            if recommendations:
                content = self._renderer.render_digest(subscriber, email, recommendations)
                with telemetry.track_send(subscriber, works):
                    await session.send_message(subscriber.email, content)
        except OSError:  # the connection failed, so the server may have accepted the email
            raise
        except Exception:
            await self._mailed_works.release(reservation)
            raise
        return works

    async def _send_email(
        self,
        key: int,
        email: DigestEmail,
        send_context: SendContext,
        session: SmtpSession,
        telemetry: DeliveryTelemetry,
    ) -> None:
        """Send `email`, or drop it if it has no recipient or no recommendations left."""
        subscriber = send_context.subscribers.get(key)
        log_entry = DeliveryLog()
        try:
            if (
                subscriber
                and send_context.outbox[key] == email
                and (
                    works := await self._send_new_recommendations(
                        subscriber, email, send_context, session, telemetry
                    )
                )
            ):
                log_entry.sent_emails.add(
                    id=email.id,
                    created_at=time.time(),
                    works=works,
                    alerts_consumed_at=email.alerts_consumed_at,
                    is_full=email.is_full and len(works) == len(email.works),
                )
        except BadAddressError as error:
            log.warning(
                "an address is suspended",
                subscriber=key,
                paper=telemetry.format_paper_ids(email),
                error=str(error),
            )
            await self._accounts.suspend_addresses([subscriber.address_key] if subscriber else [])
            log_entry = DeliveryLog(last_failed_at=time.time(), error=str(error))
        except Exception as error:  # even a template error must not block the other emails
            if is_transient_error(error):
                raise
            log.warning(
                "a mail was not sent",
                subscriber=key,
                paper=telemetry.format_paper_ids(email),
                error=format_error(error),
            )
            has_expired = time.time() > email.created_at + MAX_EMAIL_RETRY_SECONDS
            if not (is_permanent_smtp_error(error) and has_expired):
                await self._defer_email(key, email, error, telemetry)
                return
            log_entry = DeliveryLog(last_failed_at=time.time(), error=format_error(error))
        if log_entry.last_failed_at:
            telemetry.count_outcome("dropped")
        await retry_transient_errors(lambda: self._outbox.replace_email(key, email, None))
        if log_entry.ListFields():
            await retry_transient_errors(
                lambda: self._outbox.append_delivery_logs([key], lambda _: log_entry)
            )
            await self._redis.delete(keys.MAIL_ERROR)

    async def _defer_email(
        self, key: int, email: DigestEmail, error: Exception, telemetry: DeliveryTelemetry
    ) -> None:
        telemetry.count_outcome("deferred")
        deferred_email = DigestEmail()
        deferred_email.CopyFrom(email)
        deferred_email.failure_count = email.failure_count + 1
        deferred_email.error = format_error(error)
        await self._outbox.replace_email(key, email, deferred_email)
        await self._redis.set(keys.MAIL_ERROR, format_error(error))
