"""Sign up: enter a name, select seed papers, and confirm by an emailed link."""

import re

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from paperwake.portal.dependencies import SESSION_COOKIE_NAME, PortalDependency, redirect_see_other
from paperwake.portal.feedback import save_unrated_papers
from paperwake.portal.forms import TIME_ZONES, SubmittedForm, read_form
from paperwake.portal.magic_links import send_magic_link
from paperwake.portal.onboarding import (
    SeedPaperGroup,
    find_papers_by_author_names,
    find_papers_by_topics,
    match_uploaded_papers,
)
from paperwake.portal.routes.profile import MAX_NAME_VARIANTS
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.state_pb2 import OneTimeToken
from paperwake.shared.email.addresses import parse_email_address
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import PORTAL_SOURCE, compute_user_key
from paperwake.shared.records.identifiers import parse_orcid
from paperwake.shared.repositories.subscribers import is_active_subscriber, update_authorship_claims

MAX_SIGN_UP_TOPICS = 8
MAX_SIGN_UP_SEED_PAPERS = 500
MAX_LOOKUPS_PER_MINUTE = 60

router = APIRouter()


@router.get("/")
async def show_home(portal: PortalDependency, request: Request) -> Response:
    if SESSION_COOKIE_NAME in request.cookies:
        return redirect_see_other("/feed")
    return portal.render_page("home")


@router.get("/join")
async def show_sign_up_form(portal: PortalDependency) -> Response:
    return portal.render_page("home")


@router.post("/join")
async def show_seed_candidates(portal: PortalDependency, request: Request) -> Response:
    await portal.enforce_rate_limit(request, "lookups", MAX_LOOKUPS_PER_MINUTE, window_seconds=60)
    form = await read_form(request)
    try:
        _parse_subscriber(form)  # only validates the form
        authored_groups = await find_papers_by_author_names(portal, _get_name_variants(form))
        upload_summary = ""
        topics = list(filter(None, map(str.strip, re.split("[,;]", form.text("topics")))))
        seed_groups = await find_papers_by_topics(portal, topics[:MAX_SIGN_UP_TOPICS])
        if form.file_content:
            works, upload_summary = await match_uploaded_papers(portal, form.file_content)
            seed_groups.append(
                SeedPaperGroup(
                    "From your file", await portal.load_papers(works[:MAX_SIGN_UP_SEED_PAPERS])
                )
            )
    except UserError as error:
        return portal.render_page("home", status=400, form=form, error=f"{str(error).rstrip('.')}.")
    return portal.render_page(
        "candidates", form=form, own=authored_groups, seeds=seed_groups, said=upload_summary
    )


@router.post("/join/send")
async def send_confirmation_link(portal: PortalDependency, request: Request) -> Response:
    form = await read_form(request)
    new_subscriber = _parse_subscriber(form)
    claimed_works = form.get_work_keys("own")
    disclaimed_works = set(form.get_work_keys("offered")) - set(claimed_works)
    update_authorship_claims(new_subscriber, claimed_works, disclaimed_works)
    token_payload = OneTimeToken(subscriber=new_subscriber, saved=form.get_work_keys("seed"))
    return await send_magic_link(portal, request, new_subscriber.email, "confirm", token_payload)


@router.get("/confirm/{token}")
async def show_confirmation(portal: PortalDependency, token: str) -> Response:
    if not (token_payload := await portal.tokens.get_token("confirm", token)):
        raise HTTPException(404)
    return portal.render_page("confirm", ticket=token_payload)


@router.post("/confirm/{token}")
async def confirm_sign_up(portal: PortalDependency, token: str) -> Response:
    """Create the account, or add the papers to the address's existing portal account.

    A platform's subscription at the address is never used, since the platform can open it.
    The token is consumed last, so a confirmation that fails can be repeated.
    """
    if not (token_payload := await portal.tokens.get_token("confirm", token)):
        raise HTTPException(404)
    new_subscriber = token_payload.subscriber
    (address_key,) = await portal.subscribers.hash_addresses([new_subscriber.email])
    subscriptions = await portal.subscribers.find_by_address_keys([address_key])
    key = compute_user_key(PORTAL_SOURCE, f"address {address_key}")
    key = next((account.key for account in subscriptions if account.source == PORTAL_SOURCE), key)

    def apply_sign_up(_key: int, subscriber: Subscriber) -> None:
        if not subscriber.email:
            subscriber.CopyFrom(new_subscriber)
        subscriber.spellings[:] = dict.fromkeys([*subscriber.spellings, *new_subscriber.spellings])
        update_authorship_claims(subscriber, new_subscriber.claimed, new_subscriber.disclaimed)

    subscriber = (await portal.subscribers.upsert_subscribers([key], apply_sign_up))[key]
    if not is_active_subscriber(subscriber):
        await portal.accounts.resume_subscription(subscriber, owns_address=True)
    await save_unrated_papers(portal.redis, key, token_payload.saved)
    if not await portal.tokens.get_token("confirm", token, use=True):
        raise HTTPException(404)
    return portal.start_session(subscriber, owns_address=True)


def _get_name_variants(form: SubmittedForm) -> list[str]:
    other_names = map(str.strip, form.text("spellings").split(";"))
    names = list(filter(None, [form.text("name"), form.text("orcid"), *other_names]))
    return names[:MAX_NAME_VARIANTS]


def _parse_subscriber(form: SubmittedForm) -> Subscriber:
    if not form.text("name"):
        raise UserError("Please give your name.")
    if form.text("orcid") and not parse_orcid(form.text("orcid")):
        raise UserError("An ORCID looks like 0000-0002-1825-0097.")
    new_subscriber = Subscriber(
        source=PORTAL_SOURCE,
        author=form.text("name"),
        email=parse_email_address(form.text("email")),
    )
    new_subscriber.spellings.extend(_get_name_variants(form))
    new_subscriber.mail.time_zone = form.text("zone") if form.text("zone") in TIME_ZONES else ""
    return new_subscriber
