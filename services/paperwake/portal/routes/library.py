"""The library tabs, authorship candidates, and feedback on single papers."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from paperwake.portal.dependencies import (
    PortalContext,
    PortalDependency,
    SessionUser,
    redirect_see_other,
)
from paperwake.portal.export import ExportFormatParameter, build_download_response
from paperwake.portal.feedback import (
    FEEDBACK_TYPE_BY_ACTION,
    FEEDBACK_TYPES_BY_TAB,
    get_interaction_label,
    record_actions,
    save_unrated_papers,
)
from paperwake.portal.forms import parse_work_key
from paperwake.portal.onboarding import match_uploaded_papers
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.profiler_pb2 import SearchRequest
from paperwake.shared.errors import UserError
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.subscribers import update_authorship_claims

LIBRARY_PAGE_SIZE = 50
MAX_AUTHORSHIP_CANDIDATES = 30
MAX_UPLOADS_PER_HOUR = 60

LibraryTab = Literal["saved", "read", "dismissed", "own"]

router = APIRouter()


async def find_authorship_candidates(portal: PortalContext, subscriber: Subscriber) -> list[int]:
    """Return unclaimed, undisclaimed works with the subscriber's name, most likely first."""
    if not subscriber.spellings:
        return []
    request = SearchRequest(
        user_key=subscriber.key, match_author_name=True, limit=MAX_AUTHORSHIP_CANDIDATES
    )
    return list((await portal.profiler_client.search_works(request)).works)


@router.get("/library")
async def show_library(
    portal: PortalDependency,
    request: Request,
    tab: Annotated[LibraryTab, Query(alias="shelf")] = "saved",
    page: Annotated[int, Query(ge=0)] = 0,
    export_format: ExportFormatParameter = "html",
) -> Response:
    user = await portal.get_session_user(request)
    if export_format == "html":
        return await _render_tab(portal, user, tab, page)
    works = list(await _get_tab_labels(portal, user, tab))
    return build_download_response(
        await portal.load_papers(works, user.subscriber.source), tab, export_format
    )


@router.post("/library")
async def upload_papers(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    await portal.enforce_rate_limit(request, "uploads", MAX_UPLOADS_PER_HOUR, window_seconds=3600)
    works, message = await match_uploaded_papers(portal, form.file_content)
    await save_unrated_papers(portal.redis, user.key, works)
    return await _render_tab(portal, user, "saved", message=message)


@router.get("/yours")
async def show_authorship_candidates(portal: PortalDependency, request: Request) -> Response:
    user = await portal.get_session_user(request)
    works = await find_authorship_candidates(portal, user.subscriber)
    return portal.render_page(
        "yours", user, picks=await portal.load_papers(works, user.subscriber.source)
    )


@router.post("/papers/{paper}")
async def record_paper_action(portal: PortalDependency, paper: str, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    work = parse_work_key(paper)
    action = form.get_choice("action", [*FEEDBACK_TYPE_BY_ACTION, "mine", "not-mine"])
    if action != "undo" and not await portal.load_papers([work]):
        raise UserError("That paper is no longer in the catalogue.")
    if action in FEEDBACK_TYPE_BY_ACTION:
        await record_actions(portal.redis, user.key, {work: action})
    else:
        claimed_works = [work] if action == "mine" else []
        disclaimed_works = [] if action == "mine" else [work]
        await portal.subscribers.update_settings(
            user.key,
            lambda subscriber: update_authorship_claims(
                subscriber, claimed_works, disclaimed_works
            ),
        )
    if form.text("quietly"):  # sent by portal.js, which needs only the status code
        return Response(status_code=204)
    return redirect_see_other(form.get_return_path())


async def _get_tab_labels(
    portal: PortalContext, user: SessionUser, tab: LibraryTab
) -> dict[int, str]:
    """Return the label of each work in `tab`, most recent first."""
    if tab == "own":
        return dict.fromkeys((await portal.profiler_client.get_profile_summary(user.key)).own, "")
    history = await InteractionStore(portal.redis).get_or_default(user.key)
    return {
        interaction.work: get_interaction_label(interaction)
        for interaction in reversed(history.interactions)
        if interaction.feedback_type in FEEDBACK_TYPES_BY_TAB[tab]
    }


async def _render_tab(
    portal: PortalContext, user: SessionUser, tab: LibraryTab, page: int = 0, message: str = ""
) -> Response:
    labels = await _get_tab_labels(portal, user, tab)
    papers = await portal.load_papers(
        list(labels)[page * LIBRARY_PAGE_SIZE :][:LIBRARY_PAGE_SIZE], user.subscriber.source
    )
    next_page = page + 1 if len(labels) > (page + 1) * LIBRARY_PAGE_SIZE else 0
    return portal.render_page(
        "library", user, picks=papers, labels=labels, shelf=tab, more=next_page, said=message
    )
