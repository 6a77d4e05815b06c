"""Operator routes for email: flushes, previews, test messages, delivery status and bounces."""

import email
import email.policy
import time
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException
from pydantic import BaseModel, Field

from paperwake.gateway.dependencies import AuthorizedSource
from paperwake.gateway.subscriptions.user_lookup import UserLookup
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.notifier_pb2 import PreviewDigestsRequest, SendTestEmailRequest
from paperwake.shared.clients import stubs
from paperwake.shared.email.addresses import parse_email_address
from paperwake.shared.email.delivery_status import describe_delivery
from paperwake.shared.email.plain_text import format_email_as_text
from paperwake.shared.records.schema import ShortText
from paperwake.shared.redis import keys
from paperwake.shared.redis.work_queue import WorkQueue
from paperwake.shared.repositories.accounts import AccountManager
from paperwake.shared.repositories.flush_requests import FlushRequests
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.runtime.service_context import ServiceContext

MAX_PREVIEWS = 100


class Recipient(BaseModel):
    address: ShortText


class Whose(BaseModel):
    authors: list[ShortText] = Field([], max_length=MAX_PREVIEWS, description="Or their addresses.")


def create_mail_router(context: ServiceContext) -> APIRouter:
    router = APIRouter()
    redis = context.redis
    notifier = stubs.create_notifier_stub(context.settings)
    flush_requests = FlushRequests(redis)
    outbox = Outbox(redis)
    user_lookup = UserLookup(redis)

    async def find_subscribers(source: str, query: str) -> list[Subscriber]:
        (user,) = await user_lookup.find_users(source, [query])
        if user.subscriber:
            return [user.subscriber]
        if subscribers_by_email := await user_lookup.subscribers.find_by_email(query):
            return subscribers_by_email
        if user.ambiguity_message:
            raise HTTPException(404, f"{user.ambiguity_message}.")
        raise HTTPException(404, await user_lookup.describe_missing_subscriber(user))

    @router.post("/digest", status_code=202)
    async def start_digest() -> dict[str, int]:
        """Send all waiting alerts now, whatever their cadence or back-off."""
        if await redis.exists(keys.MAIL_PAUSED):
            raise HTTPException(
                409, "Alerts are held after a restore; see `paperwake mail resume`."
            )
        await flush_requests.request_flush()
        return {"pending": await flush_requests.enqueue_pending()}

    @router.post("/digest/retry", status_code=202)
    async def retry_digest() -> dict[str, int]:
        """Retry immediately for the subscribers whose flushed email is still pending."""
        return {"pending": await flush_requests.enqueue_pending()}

    @router.post("/digest/previews", name="preview")
    async def preview_digests(body: Whose, source: AuthorizedSource) -> list[str]:
        """Return the text of the pending email for `authors`, or else the first 100 subscribers."""
        subscriber_keys = [
            subscriber.key
            for query in body.authors
            for subscriber in await find_subscribers(source, query)
        ]
        subscriber_keys = (
            subscriber_keys
            or (await WorkQueue(redis, keys.DELIVERY_QUEUE).list_keys())[:MAX_PREVIEWS]
        )
        response = await notifier.PreviewDigests(PreviewDigestsRequest(subscribers=subscriber_keys))
        return list(map(_render_as_text, response.emails))

    @router.post("/mail/resumptions", name="resume", status_code=204)
    async def resume_mail(discard: bool = False) -> None:
        """Send alerts again after a restore. `discard` first drops all that are waiting."""
        if not await redis.exists(keys.MAIL_PAUSED):
            raise HTTPException(409, "Alerts are not held.")
        if discard:
            for key in await WorkQueue(redis, keys.DELIVERY_QUEUE).list_keys():
                await outbox.discard_pending(key, include_history=False)
        await redis.delete(keys.MAIL_PAUSED)

    @router.post("/mail/tests", name="send_test")
    async def send_test_email(recipient: Recipient) -> dict[str, bool | str]:
        response = await notifier.SendTestEmail(
            SendTestEmailRequest(recipient=parse_email_address(recipient.address))
        )
        return {"accepted": response.accepted, "explanation": response.explanation}

    @router.get("/mail/deliveries", name="deliveries")
    async def describe_deliveries(author: ShortText, source: AuthorizedSource) -> list[str]:
        """The last delivery to an author or an address, and the next, or why there is none."""
        lines = []
        for subscriber in await find_subscribers(source, author):
            outbox_state = (await outbox.get_states([subscriber.key]))[subscriber.key]
            delivery_log = await outbox.get_delivery_log(subscriber.key)
            lines.append(f"{subscriber.author} <{subscriber.email}>")
            lines += describe_delivery(
                subscriber, outbox_state, delivery_log, time.time(), context.settings.mail_hour
            )
            if (
                error := (outbox_state.unsent_email and outbox_state.unsent_email.error)
                or delivery_log.error
            ):
                lines.append(f"The last error: {error}")
        return lines

    @router.post("/mail/bounces", name="bounces")
    async def record_bounces(
        addresses: Annotated[list[ShortText], Body(max_length=10_000)],
    ) -> dict[str, int]:
        """Suspend the addresses that your provider reports as hard bounces or complaints."""
        address_keys = await user_lookup.subscribers.hash_addresses(
            list(map(parse_email_address, addresses))
        )
        return {"suspended": await AccountManager(redis).suspend_addresses(address_keys)}

    return router


def _render_as_text(content: bytes) -> str:
    return format_email_as_text(email.message_from_bytes(content, policy=email.policy.default))
