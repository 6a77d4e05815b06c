"""The route that records users' views, saves, likes and dislikes."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Body
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from paperwake.gateway.dependencies import AuthorizedSource
from paperwake.gateway.schemas.bulk_results import (
    BULK_OPENAPI_RESPONSES,
    RowResult,
    build_row_results_response,
)
from paperwake.gateway.subscriptions.user_lookup import ResolvedUser, UserLookup
from paperwake.proto.v1.catalogue_pb2 import FeedbackType, InteractionHistory, Subscriber
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.recommender.ranking.default_model import has_user_scales
from paperwake.shared.records.schema import ShortText, get_last_day_ordinal, normalize_iso_date
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.training_jobs import JobType, TrainingJobQueue
from paperwake.shared.repositories.works import WorkRepository

MAX_FEEDBACK_ROWS = 50_000
FEEDBACK_TYPE_ALIASES = {
    "view": "VIEWED",
    "save": "SAVED",
    "like": "LIKED",
    "dislike": "DISLIKED",
    "none": "NONE",
}
FEEDBACK_TYPE_ALIASES |= {name.lower(): name for name in FEEDBACK_TYPE_ALIASES.values()}


class Feedback(BaseModel):
    author: ShortText
    paper: ShortText
    verdict: ShortText = ""
    date: ShortText = ""


def create_feedback_router(redis: Redis) -> APIRouter:
    router = APIRouter()
    model_registry = ModelRegistry(redis)
    training_jobs = TrainingJobQueue(redis)
    user_lookup = UserLookup(redis)
    work_repository = WorkRepository(redis)

    @router.post("/feedback", name="feedback", responses=BULK_OPENAPI_RESPONSES)
    async def record_feedback(
        rows: Annotated[list[Feedback], Body(max_length=MAX_FEEDBACK_ROWS)],
        source: AuthorizedSource,
    ) -> JSONResponse:
        """The verdict is viewed, saved (the default), liked, disliked, or none to withdraw one.

        The reader need not have written anything, and the paper may arrive later.
        """
        authors = list(dict.fromkeys(row.author for row in rows))
        users_by_author = dict(
            zip(authors, await user_lookup.find_users(source, authors), strict=True)
        )
        canonical_keys = await work_repository.resolve_keys(
            compute_work_key(source, row.paper) for row in rows
        )
        misnamed_subscribers = await user_lookup.find_misnamed(list(users_by_author.values()))
        parsed_rows = [
            _reject_misnamed_row(row, misnamed_subscribers[users_by_author[row.author].key])
            if users_by_author[row.author].key in misnamed_subscribers
            else _parse_interaction(
                row,
                users_by_author[row.author],
                canonical_keys[compute_work_key(source, row.paper)],
            )
            for row in rows
        ]
        interactions_by_user = defaultdict(list)
        for row, parsed_row in zip(rows, parsed_rows, strict=True):
            if not isinstance(parsed_row, RowResult):
                interactions_by_user[users_by_author[row.author].key].append(parsed_row)
        await InteractionStore(redis).record_interactions(interactions_by_user)
        # A model fitted before any user had a profile has no feature scales for these users.
        model = await model_registry.load_active_model()
        if (
            interactions_by_user
            and model.version
            and not has_user_scales(model)
            and not await training_jobs.count_jobs()
        ):
            await training_jobs.submit_job(JobType.REFIT)
        return build_row_results_response(
            [
                parsed_row if isinstance(parsed_row, RowResult) else RowResult("recorded")
                for parsed_row in parsed_rows
            ]
        )

    return router


def _reject_misnamed_row(row: Feedback, subscriber: Subscriber) -> RowResult:
    """Stored under `row.author`, the feedback would never reach the subscription."""
    message = f"{row.author!r} is subscribed as {subscriber.author!r}; give exactly that"
    return RowResult("refused", "author", message)


def _parse_interaction(
    row: Feedback, user: ResolvedUser, work_key: int
) -> InteractionHistory.Interaction | RowResult:
    type_name = row.verdict.lower() or "save"
    date_ordinal = datetime.now(UTC).toordinal()
    if not row.author or user.ambiguity_message:
        return RowResult("refused", "author", user.ambiguity_message or "is empty")
    if not row.paper:
        return RowResult("refused", "paper", "is empty")
    if type_name not in FEEDBACK_TYPE_ALIASES:
        return RowResult(
            "refused", "verdict", f"{row.verdict!r} is not view, save, like, dislike or none"
        )
    try:
        date_ordinal = (
            min(date_ordinal, get_last_day_ordinal(normalize_iso_date(row.date)))
            if row.date
            else date_ordinal
        )
    except ValueError as error:
        return RowResult("refused", "date", str(error))
    feedback_type = FeedbackType.Value(f"VERDICT_{FEEDBACK_TYPE_ALIASES[type_name]}")
    return InteractionHistory.Interaction(
        work=work_key, feedback_type=feedback_type, date_ordinal=date_ordinal
    )
