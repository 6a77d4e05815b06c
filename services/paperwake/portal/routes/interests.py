"""Edit interests. The first edit stores the inferred interests, which then stop changing."""

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from paperwake.portal.dependencies import (
    PortalContext,
    PortalDependency,
    SessionUser,
    redirect_see_other,
)
from paperwake.proto.v1.catalogue_pb2 import Preferences, Subscriber
from paperwake.shared.errors import UserError
from paperwake.shared.records.facets import get_keyword_facet

MAX_INTERESTS = 12
MAX_INTEREST_PAPERS = 100
MAX_INTEREST_NAME_LENGTH = 80

router = APIRouter()


@router.get("/interests/{index}")
async def show_interest(portal: PortalDependency, index: int, request: Request) -> Response:
    user = await portal.get_session_user(request)
    interest = (await _list_interests(portal, user, index))[index]
    authored_works = (await portal.profiler_client.get_profile_summary(user.key)).own[
        :MAX_INTEREST_PAPERS
    ]
    works = list(dict.fromkeys([*interest.works, *authored_works]))
    papers = await portal.load_papers(works, user.subscriber.source)
    return portal.render_page("interest", user, interest=interest, picks=papers)


@router.post("/interests/{index}")
async def edit_interest(portal: PortalDependency, index: int, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    interests = await _list_interests(portal, user, index)
    action = form.get_choice("action", ("save", "remove", "reset"))
    if action == "save":
        name = form.text("name")[:MAX_INTEREST_NAME_LENGTH]
        works = form.get_work_keys("paper")[:MAX_INTEREST_PAPERS]
        words = form.text("words") or ("" if works else name)
        if not name or not (works or get_keyword_facet(words)):
            raise UserError("An interest needs a name, and some words or papers.")
        interests[index] = Preferences.Interest(name=name, words=words, works=works)
    elif action == "remove":
        del interests[index]
    else:
        interests.clear()

    def set_interests(subscriber: Subscriber) -> None:
        del subscriber.tastes.interests[:]
        subscriber.tastes.interests.extend(interests)

    await portal.subscribers.update_settings(user.key, set_interests)
    return redirect_see_other("/profile#interests")


async def _list_interests(
    portal: PortalContext, user: SessionUser, index: int
) -> list[Preferences.Interest]:
    """Return the user's interests, with an empty one appended if `index` is past the end."""
    stored_interests = user.subscriber.tastes.interests
    interests = list(
        stored_interests or (await portal.profiler_client.get_profile_summary(user.key)).interests
    )
    if not 0 <= index <= min(len(interests), MAX_INTERESTS - 1):
        raise HTTPException(404)
    if index == len(interests):
        interests.append(Preferences.Interest())
    return interests
