"""Map the portal's feedback actions to stored interactions."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from paperwake.proto.v1.catalogue_pb2 import (
    VERDICT_DISLIKED,
    VERDICT_LIKED,
    VERDICT_NONE,
    VERDICT_SAVED,
    VERDICT_VIEWED,
    InteractionHistory,
)
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.interactions import InteractionStore

RATING_LABELS = {1: "Could have written it", 2: "Should cite it", 3: "Background", 4: "No interest"}
FEEDBACK_TYPE_BY_ACTION = {
    "save": VERDICT_SAVED,
    "read": VERDICT_VIEWED,
    "dismiss": VERDICT_DISLIKED,
    "undo": VERDICT_NONE,
    "1": VERDICT_LIKED,
    "2": VERDICT_LIKED,
    "3": VERDICT_SAVED,
    "4": VERDICT_DISLIKED,
}
FEEDBACK_TYPES_BY_TAB = {
    "saved": (VERDICT_SAVED, VERDICT_LIKED),
    "read": (VERDICT_VIEWED,),
    "dismissed": (VERDICT_DISLIKED,),
}


async def record_actions(redis: Redis, user_key: int, actions_by_work: Mapping[int, str]) -> None:
    today = datetime.now(UTC).toordinal()
    interactions = [
        InteractionHistory.Interaction(
            work=work,
            feedback_type=FEEDBACK_TYPE_BY_ACTION[action],
            rating=int(action) if action.isdigit() else 0,
            date_ordinal=today,
        )
        for work, action in actions_by_work.items()
    ]
    if interactions:
        await InteractionStore(redis).record_interactions({user_key: interactions})


async def save_unrated_papers(redis: Redis, user_key: int, works: Iterable[int]) -> None:
    """Save those of `works` for which `user_key` has no interaction yet."""
    history = await InteractionStore(redis).get_or_default(user_key)
    seen_works = {interaction.work for interaction in history.interactions}
    await record_actions(
        redis, user_key, {work: "save" for work in works if work not in seen_works}
    )


def get_interaction_label(interaction: InteractionHistory.Interaction) -> str:
    tab = next(
        tab
        for tab, feedback_types in FEEDBACK_TYPES_BY_TAB.items()
        if interaction.feedback_type in feedback_types
    )
    return RATING_LABELS.get(interaction.rating, tab.capitalize())
