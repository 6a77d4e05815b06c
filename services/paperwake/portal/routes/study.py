"""The blind study: a participant rates the merged top 10 of several methods, in shuffled order."""

import random

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from paperwake.portal.dependencies import (
    PortalContext,
    PortalDependency,
    SessionUser,
    redirect_see_other,
)
from paperwake.portal.feedback import RATING_LABELS, record_actions
from paperwake.portal.routes.feeds import RECENT_PAPERS_FILTER
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest
from paperwake.proto.v1.state_pb2 import StudyResponse
from paperwake.shared.errors import UserError
from paperwake.shared.repositories.studies import Study

STUDY_LIST_LENGTH = 10

router = APIRouter()


@router.get("/study")
async def show_study(portal: PortalDependency, request: Request) -> Response:
    user = await portal.get_session_user(request)
    _, study_response = await _get_study_and_response(portal, user)
    works = _list_study_works(study_response) if study_response else []
    random.Random(user.key).shuffle(works)
    papers = await portal.load_papers(works, user.subscriber.source)
    return portal.render_page(
        "study", user, picks=papers, chosen=dict(study_response.ratings) if study_response else {}
    )


@router.post("/study")
async def save_study_ratings(portal: PortalDependency, request: Request) -> Response:
    user, form = await portal.read_verified_form(request)
    study, study_response = await _get_study_and_response(portal, user)
    study_response = study_response or await _create_study_response(portal, user, study)
    active_works = {
        paper.work for paper in await portal.load_papers(_list_study_works(study_response))
    }
    for ranked_list in study_response.ranked_lists:  # a deleted paper could never be rated
        ranked_list.works[:] = [work for work in ranked_list.works if work in active_works]
    ratings = {
        work: form.text(f"p{work}")
        for work in active_works
        if form.text(f"p{work}") in map(str, RATING_LABELS)
    }
    study_response.ratings.update({work: int(rating) for work, rating in ratings.items()})
    await portal.studies.responses.update_values(
        [user.key], lambda _key, _revision, stored: stored.CopyFrom(study_response)
    )
    await record_actions(portal.redis, user.key, ratings)
    return redirect_see_other("/study")


async def _get_study_and_response(
    portal: PortalContext, user: SessionUser
) -> tuple[Study, StudyResponse | None]:
    if not (study := await portal.studies.get_current_study()) or not study.is_open:
        raise HTTPException(404)
    study_response = (await portal.studies.responses.get_many([user.key])).get(user.key)
    if study_response and study_response.study_id == study.id:
        return study, study_response
    return study, None


async def _create_study_response(
    portal: PortalContext, user: SessionUser, study: Study
) -> StudyResponse:
    study_response = StudyResponse(study_id=study.id)
    for method in study.methods:
        request = GetFeedsRequest(
            limit=STUDY_LIST_LENGTH, method=method, filter=RECENT_PAPERS_FILTER, ids_only=True
        )
        papers = await portal.get_recommendations(user.subscriber, request)
        study_response.ranked_lists.add(method=method, works=[paper.work for paper in papers])
    if not any(ranked_list.works for ranked_list in study_response.ranked_lists):
        raise UserError("The study needs some papers of yours, or some saved ones.")
    return study_response


def _list_study_works(study_response: StudyResponse) -> list[int]:
    return sorted(
        {work for ranked_list in study_response.ranked_lists for work in ranked_list.works}
    )
