"""Routes that search, merge and split authors."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import BaseModel, Field

from paperwake.gateway.api_key_store import Scope
from paperwake.gateway.dependencies import AuthorizedSource, require_scope
from paperwake.gateway.entity_resolution.manual_overrides import merge_people, split_person
from paperwake.gateway.schemas.papers import Listed, serialize_recommendation
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.shared.hashed_keys import compute_person_key, compute_work_key, qualify_id
from paperwake.shared.recommender.ranking.recommendation import Recommendation
from paperwake.shared.records.schema import ShortText
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.author_lookup import AuthorLookup, ResolvedAuthor
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.works import WorkRepository

DEFAULT_PAPER_LIMIT = 3


class Person(BaseModel):
    id: str
    other_ids: list[str]
    names: list[str]
    paper_count: int
    papers: list[Listed] = Field(description="The latest.")


class MergedPerson(Person):
    warning: str = Field("", description="Names the subscriptions that now share these papers.")


class Merger(BaseModel):
    authors: list[ShortText] = Field(min_length=2, max_length=100)


class Split(BaseModel):
    author: ShortText
    papers: list[ShortText] = Field(min_length=1, max_length=10_000)


def create_author_router(redis: Redis, catalogue_writer: CatalogueWriter) -> APIRouter:
    router = APIRouter()
    author_lookup = AuthorLookup(redis)
    work_repository = WorkRepository(redis)

    async def build_person(author: ResolvedAuthor, paper_limit: int) -> Person:
        work_keys = author.person.works
        records = await work_repository.get_merged_records(
            work_keys[len(work_keys) - min(paper_limit, len(work_keys)) :], author.source
        )
        newest_first = sorted(records.items(), key=lambda item: item[1].published, reverse=True)
        return Person(
            id=author.ids[0],
            other_ids=author.ids[1:],
            names=list(author.person.names),
            paper_count=len(work_keys),
            papers=[
                Listed(**serialize_recommendation(Recommendation(work_key, record), author.source))
                for work_key, record in newest_first
            ],
        )

    async def resolve_author_keys(source: str, queries: list[str]) -> list[int]:
        matches = await author_lookup.find_authors(source, queries)
        for match in matches:
            if match.ambiguity_message:
                raise HTTPException(409, f"{match.ambiguity_message}.")
            if not match.authors:
                raise HTTPException(404, f"No author has the id, ORCID or name {match.query!r}.")
        return [match.authors[0].key for match in matches]

    @router.get(
        "/authors", name="find", dependencies=[require_scope(Scope.feeds, Scope.subscribers)]
    )
    async def find_authors(
        q: Annotated[ShortText, Query(description="An id, an ORCID or a name.")],
        source: AuthorizedSource,
        papers: Annotated[int, Query(ge=0, le=10_000)] = DEFAULT_PAPER_LIMIT,
    ) -> list[Person]:
        (match,) = await author_lookup.find_authors(source, [q], allow_partial_match=True)
        return [await build_person(author, papers) for author in match.authors]

    @router.post("/authors/merges", name="merge", dependencies=[require_scope(Scope.admin)])
    async def merge_authors(body: Merger, source: AuthorizedSource) -> MergedPerson:
        """Merge the authors. Their subscriptions share the papers but remain separate accounts."""
        keys = await resolve_author_keys(source, body.authors)
        key = await catalogue_writer.run_transaction(
            lambda transaction: merge_people(transaction, keys)
        )
        author = (await author_lookup.get_authors(source, [key]))[key]
        linked_subscribers = await SubscriberRepository(redis).get_existing(
            subscription.subscriber for subscription in author.person.subscriptions
        )
        ids = sorted(
            qualify_id(subscriber.source, subscriber.author, source)
            for subscriber in linked_subscribers.values()
        )
        warning = (
            f"The subscriptions {', '.join(ids)} stay separate accounts, but each now counts all "
            "of these papers as its own; `authors split` undoes that."
        )
        person = await build_person(author, DEFAULT_PAPER_LIMIT)
        return MergedPerson(**dict(person), warning=warning if len(ids) > 1 else "")

    @router.post("/authors/splits", name="split", dependencies=[require_scope(Scope.admin)])
    async def split_author(body: Split, source: AuthorizedSource) -> Person:
        """Move the listed papers to a new person."""
        (identifier_key,) = await resolve_author_keys(source, [body.author])
        query_key = compute_person_key(source, body.author)
        if await author_lookup.get_authors(source, [query_key]):
            identifier_key = query_key
        work_keys = {paper_id: compute_work_key(source, paper_id) for paper_id in body.papers}
        key = await catalogue_writer.run_transaction(
            lambda transaction: split_person(transaction, identifier_key, work_keys)
        )
        return await build_person(
            (await author_lookup.get_authors(source, [key]))[key], DEFAULT_PAPER_LIMIT
        )

    return router
