"""The route that explains why an author was or was not alerted to a paper."""

from fastapi import APIRouter, HTTPException
from pydantic import BaseModel

from paperwake.gateway.alert_diagnostics.context import load_diagnostic_context
from paperwake.gateway.alert_diagnostics.report import build_diagnostic_report
from paperwake.gateway.dependencies import AuthorizedSource
from paperwake.gateway.subscriptions.user_lookup import UserLookup
from paperwake.shared.clients.ranker_client import RankerClient
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.records.schema import ShortText
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext


class Account(BaseModel):
    sentences: list[str]


def create_alert_diagnostics_router(context: ServiceContext) -> APIRouter:
    router = APIRouter()
    user_lookup = UserLookup(context.redis)
    work_repository = WorkRepository(context.redis)
    ranker_client = RankerClient(context)

    @router.get("/authors/{author:path}/why", name="why")
    async def explain_alert(
        author: ShortText, paper: ShortText, source: AuthorizedSource
    ) -> Account:
        """Explain in sentences. Another source's subscriber is treated as a non-subscriber."""
        (user,) = await user_lookup.find_users(source, [author])
        if user.ambiguity_message:
            raise HTTPException(409, f"{user.ambiguity_message}.")
        (work_key,) = (
            await work_repository.resolve_keys([compute_work_key(source, paper)])
        ).values()
        cluster = await work_repository.table.get_or_default(work_key)
        if user.subscriber and cluster.source_records:
            diagnostic_context = await load_diagnostic_context(
                context, ranker_client, user.subscriber, work_key, cluster
            )
            return Account(sentences=build_diagnostic_report(diagnostic_context))
        sentences = []
        if not user.subscriber:
            sentences.append(f"{author!r} is not a subscriber of the source {source!r}.")
        if not cluster.source_records:
            sentences.append(f"No paper has the id {paper!r}.")
        return Account(sentences=sentences)

    return router
