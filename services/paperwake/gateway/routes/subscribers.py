"""Routes that manage a source's subscribers."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Body, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, Field

from paperwake.gateway.dependencies import AuthorizedSource, is_admin
from paperwake.gateway.schemas.bulk_results import (
    BULK_OPENAPI_RESPONSES,
    build_row_results_response,
)
from paperwake.gateway.subscriptions.bulk_subscribe import (
    Enrolling,
    SubscriptionManager,
    parse_cadence,
)
from paperwake.gateway.subscriptions.user_lookup import UserLookup
from paperwake.proto.v1.catalogue_pb2 import Subscriber, SubscriberStatus
from paperwake.shared.email.addresses import parse_email_address
from paperwake.shared.email.cadence import CADENCE_NAMES
from paperwake.shared.errors import UserError
from paperwake.shared.records.schema import ShortText
from paperwake.shared.repositories.accounts import AccountManager
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.one_time_tokens import OneTimeTokenStore, build_sign_in_token
from paperwake.shared.repositories.subscribers import is_existing_subscriber
from paperwake.shared.runtime.service_context import ServiceContext

MAX_SUBSCRIBER_ROWS = 200_000


class Subscription(BaseModel):
    author: str
    email: str
    cadence: str
    standing: str = Field(description="active, unsubscribed or suspended.")


class Whose(BaseModel):
    author: ShortText


class Amendment(BaseModel):
    model_config = ConfigDict(extra="forbid")

    email: ShortText = ""
    cadence: ShortText = ""


def create_subscriber_router(
    context: ServiceContext, subscription_manager: SubscriptionManager
) -> APIRouter:
    router = APIRouter()
    user_lookup = UserLookup(context.redis)
    account_manager = AccountManager(context.redis)

    async def get_subscriber(source: str, author: str) -> Subscriber:
        (user,) = await user_lookup.find_by_exact_id(source, [author])
        if not user.subscriber:
            raise HTTPException(404, await user_lookup.describe_missing_subscriber(user))
        return user.subscriber

    @router.post("/subscribers", name="subscribe", responses=BULK_OPENAPI_RESPONSES)
    async def subscribe_authors(
        rows: Annotated[list[Enrolling], Body(max_length=MAX_SUBSCRIBER_ROWS)] | Enrolling,
        source: AuthorizedSource,
        request: Request,
        dry_run: bool = False,
    ) -> JSONResponse:
        """Subscribe authors, or change their address or cadence. No confirming mail is sent."""
        rows = rows if isinstance(rows, list) else [rows]
        return build_row_results_response(
            await subscription_manager.subscribe_authors(source, rows, dry_run, is_admin(request))
        )

    @router.get("/subscribers", name="all_subscribers")
    async def list_subscribers(source: AuthorizedSource) -> list[Subscription]:
        table = user_lookup.subscribers.table
        source_subscribers = {
            subscriber.key: subscriber
            async for batch in table.scan_values()
            for subscriber in batch
            if subscriber.source == source
        }
        return sorted(
            map(_build_subscription, filter(is_existing_subscriber, source_subscribers.values())),
            key=lambda subscription: subscription.author,
        )

    @router.get("/subscribers/{author:path}", name="subscriber")
    async def get_subscription(author: ShortText, source: AuthorizedSource) -> Subscription:
        return _build_subscription(await get_subscriber(source, author))

    @router.patch("/subscribers/{author:path}", name="amend")
    async def update_subscription(
        author: ShortText, changes: Amendment, source: AuthorizedSource
    ) -> Subscription:
        """Update the email or cadence. A new address lifts a suspension, not an unsubscribe."""
        email = _parse_field(changes, "email", parse_email_address)
        cadence = _parse_field(changes, "cadence", parse_cadence)

        def apply_changes(subscriber: Subscriber) -> None:
            subscriber.email = email or subscriber.email
            subscriber.cadence = subscriber.cadence if cadence is None else cadence

        key = (await get_subscriber(source, author)).key
        return _build_subscription(
            await user_lookup.subscribers.update_settings(key, apply_changes)
        )

    @router.post("/sign-in-links", name="sign_in_link")
    async def create_sign_in_link(body: Whose, source: AuthorizedSource) -> dict[str, str]:
        """Return a one-time link, valid for 30 minutes, for a subscriber whom you authenticated."""
        token_store = OneTimeTokenStore(context.redis, context.settings.public_url)
        url = await token_store.issue_url(
            "enter", build_sign_in_token(await get_subscriber(source, body.author))
        )
        return {"url": f"{url}#now"}

    @router.delete("/subscribers/{author:path}", name="remove", status_code=204)
    async def erase_user(author: ShortText, source: AuthorizedSource) -> None:
        """Erase a reader, subscribed or not, with their feedback, feed and waiting mail."""
        (user,) = await user_lookup.find_by_exact_id(source, [author])
        has_data = user.subscriber or await InteractionStore(context.redis).get_many([user.key])
        await account_manager.erase_user(user.key)  # in any case, to finish an interrupted erasure
        if not has_data:
            raise HTTPException(404, await user_lookup.describe_missing_subscriber(user))

    return router


def _parse_field[Value](
    changes: Amendment, field: str, parse: Callable[[str], Value]
) -> Value | None:
    """Return None if the request does not have `field`."""
    try:
        return parse(getattr(changes, field)) if field in changes.model_fields_set else None
    except UserError as error:
        raise UserError(f"{field}: {error}.") from None


def _build_subscription(subscriber: Subscriber) -> Subscription:
    return Subscription(
        author=subscriber.author,
        email=subscriber.email,
        cadence=CADENCE_NAMES[subscriber.cadence],
        standing=SubscriberStatus.Name(subscriber.standing).removeprefix("STANDING_").lower(),
    )
