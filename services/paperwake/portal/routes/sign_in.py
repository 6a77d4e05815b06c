"""Sign in by an emailed link, switch subscription, and sign out."""

from collections.abc import Sequence

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from paperwake.portal.dependencies import (
    SESSION_COOKIE_NAME,
    PortalContext,
    PortalDependency,
    redirect_see_other,
)
from paperwake.portal.forms import SubmittedForm, read_form
from paperwake.portal.magic_links import send_magic_link
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.state_pb2 import OneTimeToken
from paperwake.shared.email.addresses import parse_email_address
from paperwake.shared.errors import UserError
from paperwake.shared.repositories.one_time_tokens import build_sign_in_token
from paperwake.shared.repositories.subscribers import generate_salt

router = APIRouter()


@router.get("/sign-in")
async def show_sign_in_form(portal: PortalDependency) -> Response:
    return portal.render_page("sign_in")


@router.post("/sign-in")
async def send_sign_in_link(portal: PortalDependency, request: Request) -> Response:
    try:
        address = parse_email_address((await read_form(request)).text("email"))
    except UserError as error:
        return portal.render_page("sign_in", status=400, error=f"{error}.")
    subscriptions = await portal.subscribers.find_by_email(address)
    token_payload = build_sign_in_token(subscriptions[0], mailed=True) if subscriptions else None
    return await send_magic_link(portal, request, address, "enter", token_payload)


@router.get("/enter/{token}")
async def show_sign_in_confirmation(portal: PortalDependency, token: str) -> Response:
    subscriptions = await _get_subscriptions(portal, await portal.tokens.get_token("enter", token))
    return portal.render_page("enter", subscriptions=subscriptions)


@router.post("/enter/{token}")
async def sign_in(portal: PortalDependency, token: str, request: Request) -> Response:
    token_payload = await portal.tokens.get_token("enter", token)
    subscriber = _choose_subscription(
        await _get_subscriptions(portal, token_payload), await read_form(request)
    )
    if not token_payload or not await portal.tokens.get_token("enter", token, use=True):
        raise HTTPException(404)
    return portal.start_session(subscriber, token_payload.mailed)


@router.post("/switch-subscription")
async def switch_subscription(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    subscriber = _choose_subscription(await portal.list_subscriptions(user), form)
    return portal.start_session(subscriber, user.owns_address)


@router.post("/sign-out")
async def sign_out(portal: PortalDependency, request: Request) -> Response:
    """Invalidate the sessions on every device, including any copy of the cookie."""
    user, _ = await portal.read_verified_form(request)
    await portal.subscribers.update_settings_batch(
        (subscriber.key for subscriber in await portal.list_subscriptions(user)),
        lambda subscriber: setattr(subscriber, "salt", generate_salt()),
    )
    response = redirect_see_other("/sign-in")
    response.delete_cookie(SESSION_COOKIE_NAME)
    return response


async def _get_subscriptions(
    portal: PortalContext, token_payload: OneTimeToken | None
) -> list[Subscriber]:
    """Return the subscriptions that a sign-in link opens, the default one first."""
    if not token_payload:
        raise HTTPException(404)
    subscriptions = [
        subscriber
        for subscriber in await portal.subscribers.find_by_email(token_payload.subscriber.email)
        if token_payload.mailed or subscriber.key == token_payload.subscriber.key
    ]
    if not subscriptions:
        raise HTTPException(404)
    return subscriptions


def _choose_subscription(subscriptions: Sequence[Subscriber], form: SubmittedForm) -> Subscriber:
    """Return the subscription that `form` names, or the first if it names none."""
    for subscriber in subscriptions:
        if form.text("subscription") in ("", str(subscriber.key)):
            return subscriber
    raise HTTPException(404)
