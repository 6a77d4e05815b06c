"""Loads the state needed to diagnose the alert for one subscriber and one paper."""

import time
from collections.abc import Set
from dataclasses import dataclass

from paperwake.gateway.processing_stage import DelayReason, find_delay_reason
from paperwake.proto.v1.catalogue_pb2 import FeedbackType, Subscriber
from paperwake.proto.v1.ranker_pb2 import ExplainScoreRequest, ExplainScoreResponse
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.proto.v1.state_pb2 import DeliveryLog
from paperwake.shared.clients.ranker_client import RankerClient
from paperwake.shared.email.delivery_status import OutboxState
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.records.work_clusters import get_active_records, is_recommendable
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.author_lookup import AuthorLookup
from paperwake.shared.repositories.interactions import InteractionStore
from paperwake.shared.repositories.outbox import Outbox
from paperwake.shared.repositories.ranker_queues import list_ranker_queues
from paperwake.shared.repositories.subscribers import is_active_subscriber
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext


@dataclass(frozen=True)
class DiagnosticContext:
    now: float
    mail_hour: int
    is_mail_paused: bool
    subscriber: Subscriber
    cluster: WorkCluster
    alias_keys: Set[int]  # every key of the work
    delay_reason: DelayReason | None
    outbox_state: OutboxState
    consumed_at: float  # when its alert fell due, or 0
    delivery_log: DeliveryLog
    is_author: bool
    has_cited: bool
    has_papers: bool
    feedback_by_work: dict[int, FeedbackType.ValueType]  # all of the subscriber's feedback
    # None if the subscriber is inactive, or the paper is not recommendable or is delayed.
    score_explanation: ExplainScoreResponse | None


async def load_diagnostic_context(
    context: ServiceContext,
    ranker_client: RankerClient,
    subscriber: Subscriber,
    work_key: int,
    cluster: WorkCluster,
) -> DiagnosticContext:
    redis = context.redis
    subscriber_key = subscriber.key
    alias_keys = {work_key, *cluster.aliases}
    # Read the stages in pipeline order, so that an alert that moves concurrently is not missed.
    outbox = Outbox(redis)
    delay_reason = await _find_pipeline_delay(redis, work_key, alias_keys, subscriber_key)
    outbox_state = (await outbox.get_states([subscriber_key]))[subscriber_key]
    consumed_at = await outbox.get_consumed_time(subscriber_key, list(alias_keys))
    delivery_log = await outbox.get_delivery_log(subscriber_key)
    authors = (await AuthorLookup(redis).get_authors(subscriber.source, subscriber.people)).values()
    own_work_keys = {
        *subscriber.claimed,
        *(own_work_key for author in authors for own_work_key in author.person.works),
    }
    own_work_keys -= set(subscriber.disclaimed)
    cited_work_keys = (
        compute_work_key(record.source, reference)
        for own_cluster in (await WorkRepository(redis).get_active(own_work_keys)).values()
        for record in get_active_records(own_cluster)
        for reference in record.references
    )
    explain_request = ExplainScoreRequest(
        subscriber=subscriber_key, work=work_key, threshold_offset=subscriber.mail.choosiness
    )
    can_be_scored = (
        is_active_subscriber(subscriber)
        and is_recommendable(cluster, subscriber.source)
        and not delay_reason
    )
    return DiagnosticContext(
        now=time.time(),
        mail_hour=context.settings.mail_hour,
        is_mail_paused=bool(await redis.exists(keys.MAIL_PAUSED)),
        subscriber=subscriber,
        cluster=cluster,
        alias_keys=alias_keys,
        delay_reason=delay_reason,
        outbox_state=outbox_state,
        consumed_at=consumed_at,
        delivery_log=delivery_log,
        is_author=not alias_keys.isdisjoint(own_work_keys),
        has_cited=not alias_keys.isdisjoint(cited_work_keys),
        has_papers=bool(own_work_keys),
        feedback_by_work={
            interaction.work: interaction.feedback_type
            for interaction in (
                await InteractionStore(redis).get_or_default(subscriber_key)
            ).interactions
        },
        score_explanation=await ranker_client.explain_score(explain_request)
        if can_be_scored
        else None,
    )


async def _find_pipeline_delay(
    redis: Redis, work_key: int, alias_keys: Set[int], subscriber_key: int
) -> DelayReason | None:
    """Check the streams before and after the rescore queue, which lies between two of them."""
    if delay_reason := await find_delay_reason(redis, alias_keys, subscriber_key):
        return delay_reason
    for ranker_queues in await list_ranker_queues(redis):
        if await ranker_queues.rescores.get_pending([work_key]):
            return "backlog"
    return await find_delay_reason(redis, alias_keys, subscriber_key)
