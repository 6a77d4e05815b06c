"""Routes that return feeds and related papers."""

from collections.abc import Sequence, Set
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, model_validator

from paperwake.gateway.dependencies import AuthorizedSource
from paperwake.gateway.schemas.papers import (
    Listed,
    ListParameters,
    MethodName,
    PaperFilter,
    serialize_id_and_score,
    serialize_recommendation,
)
from paperwake.gateway.subscriptions.user_lookup import ResolvedUser, UserLookup
from paperwake.proto.v1.profiler_pb2 import SearchRequest
from paperwake.proto.v1.ranker_pb2 import GetFeedsRequest
from paperwake.proto.v1.signals_pb2 import WorkFilter
from paperwake.shared.clients.profiler_client import ProfilerClient
from paperwake.shared.clients.ranker_client import RankerClient
from paperwake.shared.errors import UserError
from paperwake.shared.hashed_keys import PUBLIC_SOURCE, compute_work_key
from paperwake.shared.recommender.ranking.methods import HYBRID_METHOD
from paperwake.shared.recommender.ranking.recommendation import build_recommendations
from paperwake.shared.records.formats.field_normalization import WORK_TYPES
from paperwake.shared.records.schema import ShortText
from paperwake.shared.records.work_clusters import get_active_records, is_work_active
from paperwake.shared.redis import keys
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext

MAX_BULK_FEED_RECOMMENDATIONS = 1_000_000


class FeedsQuery(PaperFilter):
    authors: list[ShortText] = Field(min_length=1, max_length=10_000)
    top: int = Field(10, ge=1, le=MAX_BULK_FEED_RECOMMENDATIONS)
    method: MethodName = HYBRID_METHOD
    bare: bool = Field(False, description="Give only ids and scores.")

    @model_validator(mode="after")
    def _validate_total_size(self) -> FeedsQuery:
        if len(self.authors) * self.top > MAX_BULK_FEED_RECOMMENDATIONS:
            raise ValueError(f"authors times top may be at most {MAX_BULK_FEED_RECOMMENDATIONS:,}")
        return self


class Feed(BaseModel):
    author: str
    picks: list[Listed]


class Feeds(BaseModel):
    feeds: list[Feed]


class Related(BaseModel):
    picks: list[Listed]


def create_feed_router(context: ServiceContext) -> APIRouter:
    router = APIRouter()
    user_lookup = UserLookup(context.redis)
    work_repository = WorkRepository(context.redis)
    ranker_client = RankerClient(context)
    profiler_client = ProfilerClient(context)

    async def build_filter(query: PaperFilter, source: str) -> WorkFilter:
        """Reject an unknown source or type, which would otherwise silently select nothing."""
        for name in set(query.sources) - {source}:
            if not await context.redis.hexists(keys.SOURCES, name.lower()):
                raise UserError(f"sources: no source named {name!r} has sent a record.")
        for name in {name.casefold() for name in query.types} - set(WORK_TYPES):
            probe = SearchRequest(filter=PaperFilter(types=[name]).to_filter(), limit=1)
            if not (await profiler_client.search_works(probe)).works:
                raise UserError(
                    f"types: no paper has the type {name!r}; the standard types are "
                    f"{', '.join(WORK_TYPES)}."
                )
        return query.to_filter()

    async def get_ranking_keys(users: Sequence[ResolvedUser], is_recomputed: bool) -> list[int]:
        non_subscribers = [user for user in users if not user.subscriber]
        candidate_keys = [user.key for user in non_subscribers]
        candidate_keys += [
            user.author_match.unique_author.key
            for user in non_subscribers
            if user.author_match.unique_author
        ]
        keys_with_data = {
            *await user_lookup.subscribers.get_existing(candidate_keys),
            *await InteractionStore(context.redis).get_many(candidate_keys),
        }
        return [_get_ranking_key(user, keys_with_data, is_recomputed) for user in users]

    async def load_feeds(source: str, query: FeedsQuery) -> list[dict[str, Any]]:
        users = await user_lookup.find_users(source, query.authors)
        work_filter = await build_filter(query, source)
        user_keys = await get_ranking_keys(
            users, bool(work_filter.ListFields()) or query.method != HYBRID_METHOD
        )
        request = GetFeedsRequest(
            user_keys=user_keys,
            limit=query.top,
            filter=work_filter,
            ids_only=query.bare,
            method=query.method,
        )
        response = await ranker_client.get_feeds(request)
        serialize = serialize_id_and_score if query.bare else serialize_recommendation
        return [
            {
                "author": user.author_match.query,
                "picks": [
                    serialize(recommendation, source)
                    for recommendation in build_recommendations(feed, response, source)
                ],
            }
            for user, feed in zip(users, response.feeds, strict=True)
        ]

    @router.post("/feeds", name="feeds", response_model=Feeds)
    async def get_feeds(query: FeedsQuery, source: AuthorizedSource) -> JSONResponse:
        """Return the feeds of many authors."""
        return JSONResponse({"feeds": await load_feeds(source, query)})

    @router.get("/authors/{author:path}/feed", name="feed", response_model=Feed)
    async def get_feed(
        author: ShortText, query: Annotated[ListParameters, Query()], source: AuthorizedSource
    ) -> JSONResponse:
        """Return a subscriber's stored feed. With any filter it is recomputed, for any author."""
        (feed,) = await load_feeds(source, FeedsQuery(authors=[author], **query.model_dump()))
        return JSONResponse(feed)

    @router.get("/papers/{id:path}/related", name="related", response_model=Related)
    async def get_related_papers(
        id: ShortText, query: Annotated[ListParameters, Query()], source: AuthorizedSource
    ) -> JSONResponse:
        """Return the papers of any age that are most similar in text and citations."""
        (work_key,) = (await work_repository.resolve_keys([compute_work_key(source, id)])).values()
        cluster = await work_repository.table.get_or_default(work_key)
        if not is_work_active(cluster, source):
            state = "retracted" if get_active_records(cluster) else "deleted"
            detail = f"The paper {id!r} has been {state}."
            raise HTTPException(
                404, detail if cluster.source_records else f"No paper has the id {id!r}."
            )
        request = SearchRequest(
            similar_to=[work_key], filter=await build_filter(query, source), limit=query.top
        )
        return JSONResponse(
            {
                "picks": [
                    serialize_recommendation(recommendation, source)
                    for recommendation in await profiler_client(request, source)
                ]
            }
        )

    return router


def _get_ranking_key(user: ResolvedUser, keys_with_data: Set[int], is_recomputed: bool) -> int:
    """Return the key to rank for. `keys_with_data` have a subscription or interactions."""
    if user.subscriber:
        return user.key
    query = user.author_match.query
    author = user.author_match.unique_author
    if user.ambiguity_message:
        raise HTTPException(409, f"{user.ambiguity_message}.")
    if not author and user.key not in keys_with_data:
        raise HTTPException(404, f"No author in the catalogue has the id, ORCID or name {query!r}.")
    if not is_recomputed and not user.linked_subscriber_keys:
        raise HTTPException(
            404, f"{query!r} is not a subscriber, so ask for papers since some date (--since)."
        )
    if not author or author.key == user.key:
        return user.key
    # An author's key is also the key of the user with that id, whose saves and rules are private.
    if author.person.identifiers[0].source not in (PUBLIC_SOURCE, user.author_match.source):
        raise HTTPException(404, f"{query!r} is another source's author; subscribe them first.")
    if author.key in keys_with_data:
        raise HTTPException(
            404,
            f"{query!r} is the same author as the reader {author.ids[0]!r}; subscribe it first.",
        )
    return author.key
