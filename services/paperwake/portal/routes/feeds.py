"""The feed, its per-interest views, older papers and search."""

import asyncio
from collections.abc import Iterable
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from paperwake.portal.dependencies import PortalContext, PortalDependency
from paperwake.portal.export import ExportFormatParameter, build_download_response
from paperwake.portal.forms import MAX_FIELD_LENGTH
from paperwake.portal.routes.library import find_authorship_candidates
from paperwake.proto.v1.catalogue_pb2 import Subscriber
from paperwake.proto.v1.profiler_pb2 import ProfileSummary, SearchRequest
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest
from paperwake.proto.v1.signals_pb2 import WorkFilter
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.recommender.sparse.arrays import pack_keys

FEED_PAGE_SIZE = 25
MAX_FEED_PAGE_SIZE = 100
INTEREST_CANDIDATE_COUNT = 60
OLDER_CANDIDATE_COUNT = 1000
RECENT_PAPERS_FILTER = WorkFilter(age=WorkFilter.AGE_RECENT)
OLDER_PAPERS_FILTER = WorkFilter(age=WorkFilter.AGE_OLDER)

_ALL_INTERESTS = -1  # in place of an interest index

PageSizeParameter = Annotated[int, Query(alias="top", ge=1, le=MAX_FEED_PAGE_SIZE)]

router = APIRouter()


@router.get("/feed")
async def show_feed(
    portal: PortalDependency,
    request: Request,
    interest_index: Annotated[int, Query(alias="interest")] = _ALL_INTERESTS,
    limit: PageSizeParameter = FEED_PAGE_SIZE,
    export_format: ExportFormatParameter = "html",
) -> Response:
    user = await portal.get_session_user(request)
    subscriber = user.subscriber
    profile_summary, authorship_candidates = await asyncio.gather(
        portal.profiler_client.get_profile_summary(user.key),
        find_authorship_candidates(portal, subscriber),
    )
    interests = subscriber.tastes.interests or profile_summary.interests
    if 0 <= interest_index < len(interests):
        interest = interests[interest_index]
        search_request = SearchRequest(
            similar_to=interest.works,
            query=interest.words,
            filter=RECENT_PAPERS_FILTER,
            limit=INTEREST_CANDIDATE_COUNT,
        )
        recommendations = await _rank_works(
            portal,
            subscriber,
            (await portal.profiler_client.search_works(search_request)).works,
            limit,
        )
    else:
        interest_index = _ALL_INTERESTS
        recommendations = await portal.get_recommendations(subscriber, GetFeedsRequest(limit=limit))
    if export_format != "html":
        return build_download_response(recommendations, "feed", export_format)
    return portal.render_page(
        "feed",
        user,
        picks=recommendations,
        top=limit,
        here=f"/feed?interest={interest_index}",
        interests=interests,
        interest=interest_index,
        perhaps=len(authorship_candidates),
        study=await portal.studies.get_current_study(),
        why_empty=_get_empty_feed_reason(subscriber, profile_summary, interest_index),
    )


@router.get("/older")
async def show_older_papers(
    portal: PortalDependency,
    request: Request,
    limit: PageSizeParameter = FEED_PAGE_SIZE,
    export_format: ExportFormatParameter = "html",
) -> Response:
    user = await portal.get_session_user(request)
    candidates = await portal.profiler_client.search_works(
        SearchRequest(user_key=user.key, filter=OLDER_PAPERS_FILTER, limit=OLDER_CANDIDATE_COUNT)
    )
    recommendations = await _rank_works(portal, user.subscriber, candidates.works, limit)
    if export_format != "html":
        return build_download_response(recommendations, "older", export_format)
    return portal.render_page("older", user, picks=recommendations, top=limit, here="/older?")


@router.get("/search")
async def search_papers(
    portal: PortalDependency,
    request: Request,
    query: Annotated[str, Query(alias="q", max_length=MAX_FIELD_LENGTH)] = "",
    limit: PageSizeParameter = FEED_PAGE_SIZE,
    export_format: ExportFormatParameter = "html",
) -> Response:
    user = await portal.get_session_user(request)
    query = query.strip()
    source = user.subscriber.source
    papers = (
        await portal.profiler_client(SearchRequest(query=query, limit=limit), source)
        if query
        else []
    )
    (match,) = await portal.author_lookup.find_authors(source, [query])
    authored_works = [work for author in match.authors for work in reversed(author.person.works)]
    authored_papers = await portal.load_papers(authored_works[:limit], source)
    papers_by_work = {paper.work: paper for paper in (*authored_papers, *papers)}
    papers = list(papers_by_work.values())[:limit]
    if export_format != "html":
        return build_download_response(papers, "search", export_format)
    return portal.render_page("search", user, picks=papers, top=limit, q=query)


async def _rank_works(
    portal: PortalContext, subscriber: Subscriber, works: Iterable[int], limit: int
) -> list[Recommendation]:
    return await portal.get_recommendations(
        subscriber,
        GetFeedsRequest(limit=limit, candidate_keys=pack_keys(works), filter=WorkFilter(since=0)),
    )


def _get_empty_feed_reason(
    subscriber: Subscriber, profile_summary: ProfileSummary, interest_index: int
) -> str:
    preferences = subscriber.tastes
    if not profile_summary.recent_papers:
        return "no papers"
    if not profile_summary.own and not profile_summary.concepts:
        return "no profile"
    if interest_index >= 0:
        return "interest"
    has_mutes = any(rule.muted for rule in preferences.rules) or any(
        topic.muted for topic in preferences.topics
    )
    return "rules" if has_mutes or preferences.languages or preferences.types else "all seen"
