"""The ranker's gRPC methods: feeds, digest selection, and scores for `paperwake why`."""

from collections.abc import Mapping, Sequence
from typing import Final

import numpy as np

from paperwake.proto.v1 import ranker_pb2
from paperwake.proto.v1.ranker_pb2 import ExplainScoreRequest, ExplainScoreResponse
from paperwake.proto.v1.ranker_pb2_grpc import RankerServicer
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.ranker.alert_eligibility import find_outdating_sources
from paperwake.ranker.feed_store import FeedStore
from paperwake.ranker.scoring_client import Scorer, ScorerFactory
from paperwake.shared.clients.ranker_client import WRONG_SHARD_STATUS
from paperwake.shared.errors import TransientError
from paperwake.shared.recommender.ranking.digest_selection import (
    apply_digest_limit,
    order_digest_papers,
)
from paperwake.shared.recommender.ranking.diversification import DIVERSIFICATION_DEPTH
from paperwake.shared.recommender.ranking.methods import HYBRID_METHOD
from paperwake.shared.recommender.ranking.reasons import (
    format_fallback_reason,
    format_reason,
    get_evidence_work_keys,
)
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.ranking.thresholds import compute_alert_threshold
from paperwake.shared.recommender.sparse.arrays import unpack_keys
from paperwake.shared.records.work_clusters import get_active_records, get_display_record
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.grpc_transport import RpcContext, retry_or_abort
from paperwake.shared.runtime.service_context import ServiceContext

LARGE_RECORD_FIELDS: Final = "abstract", "authors", "references", "keywords", "entities"
# Multiplies the digest limits until the papers without a title or a reason have been dropped.
DIGEST_HEADROOM = 2

ReasonsByUserAndWork = dict[tuple[int, int], str]


class FeedServicer(RankerServicer):
    def __init__(
        self, service_context: ServiceContext, scorer_factory: ScorerFactory, feed_store: FeedStore
    ) -> None:
        self._scorer_factory = scorer_factory
        self._feed_store = feed_store
        self._alert_lift = service_context.settings.alert_lift
        self._works = WorkRepository(service_context.redis)
        self._subscribers = SubscriberRepository(service_context.redis).table

    async def GetFeeds(
        self, request: ranker_pb2.GetFeedsRequest, rpc_context: RpcContext
    ) -> ranker_pb2.GetFeedsResponse:
        return await retry_or_abort(rpc_context, lambda: self._get_feeds(request, rpc_context))

    async def SelectDigestPapers(
        self, request: ranker_pb2.SelectDigestPapersRequest, rpc_context: RpcContext
    ) -> ranker_pb2.GetFeedsResponse:
        return await retry_or_abort(
            rpc_context, lambda: self._select_digest_papers(request, rpc_context)
        )

    async def _create_scorer_for_users(
        self, user_keys: Sequence[int], rpc_context: RpcContext
    ) -> Scorer:
        scorer = await self._scorer_factory.create_scorer()
        if not all(map(scorer.shard.owns_key, user_keys)):
            await rpc_context.abort(
                WRONG_SHARD_STATUS, f"shard {scorer.shard.number} does not serve these users"
            )
        return scorer

    async def _get_feeds(
        self, request: ranker_pb2.GetFeedsRequest, rpc_context: RpcContext
    ) -> ranker_pb2.GetFeedsResponse:
        user_keys = list(dict.fromkeys(request.user_keys))
        method = request.method or HYBRID_METHOD
        scorer = await self._create_scorer_for_users(user_keys, rpc_context)
        candidate_keys = (
            unpack_keys(request.candidate_keys) if request.HasField("candidate_keys") else None
        )
        if method == HYBRID_METHOD and not request.filter.ListFields() and candidate_keys is None:
            rankings = await self._feed_store.get_feeds(user_keys, scorer)
        else:
            work_keys = await scorer.list_eligible_papers(request.filter, candidate_keys)
            top_rankings = await scorer.get_top_k(
                user_keys, work_keys, max(request.limit, DIVERSIFICATION_DEPTH), method
            )
            rankings = dict(zip(user_keys, top_rankings, strict=True))
        if method == HYBRID_METHOD:
            rankings = await scorer.diversify(rankings)
        rankings, work_clusters = await self._load_work_clusters(rankings, request.limit)
        reasons = (
            {}
            if request.ids_only
            else await self._build_reasons(rankings, work_clusters, scorer, allow_fallback=True)
        )
        response = _build_response(request.user_keys, rankings, work_clusters, reasons)
        if request.ids_only:
            _clear_large_fields(response)
        return response

    async def _select_digest_papers(
        self, request: ranker_pb2.SelectDigestPapersRequest, rpc_context: RpcContext
    ) -> ranker_pb2.GetFeedsResponse:
        """Select papers with a title, a reason, and a high enough score or an explicit match."""
        user_keys = [pending.subscriber for pending in request.pending_alerts]
        scorer = await self._create_scorer_for_users(user_keys, rpc_context)
        recent_paper_count = (await scorer.get_affected_entities()).recent_paper_count
        pending_by_user = {pending.subscriber: pending for pending in request.pending_alerts}
        feeds = await self._feed_store.get_feeds(user_keys, scorer)
        explicit_matches = await self._rank_explicit_matches(request, scorer)
        for pending in request.pending_alerts:
            feed = feeds[pending.subscriber]
            alert_threshold = compute_alert_threshold(
                self._alert_lift, recent_paper_count, pending.threshold_offset
            )
            feeds[pending.subscriber] = feed.select_entries(
                np.isin(feed.work_keys, pending.works) & (feed.scores >= alert_threshold)
            )

        def apply_limits(user_key: int, ordered: ScoredList, headroom: int = 1) -> ScoredList:
            limit = headroom * pending_by_user[user_key].limit
            overflow_limit = headroom * pending_by_user[user_key].overflow_limit
            return apply_digest_limit(
                ordered, explicit_matches.get(user_key, ScoredList()), limit, overflow_limit
            )

        rankings = {}
        for user_key, feed in (await scorer.diversify(feeds, duplicates_last=False)).items():
            ordered = order_digest_papers(
                feed, explicit_matches.get(user_key, ScoredList()), pending_by_user[user_key].limit
            )
            rankings[user_key] = apply_limits(user_key, ordered, headroom=DIGEST_HEADROOM)
        max_length = max((len(ranking.work_keys) for ranking in rankings.values()), default=0)
        rankings, work_clusters = await self._load_work_clusters(rankings, max_length)
        reasons = await self._build_reasons(rankings, work_clusters, scorer, allow_fallback=False)
        titled_work_keys = {
            key
            for key, work_cluster in work_clusters.items()
            if get_display_record(get_active_records(work_cluster)).title
        }
        for user_key, feed in rankings.items():
            is_sendable = [
                work_key in titled_work_keys and bool(reasons[user_key, work_key])
                for work_key in feed.work_keys.tolist()
            ]
            rankings[user_key] = apply_limits(
                user_key, feed.select_entries(np.array(is_sendable, bool))
            )
        return _build_response(user_keys, rankings, work_clusters, reasons)

    async def _rank_explicit_matches(
        self, request: ranker_pb2.SelectDigestPapersRequest, scorer: Scorer
    ) -> dict[int, ScoredList]:
        explicit_matches = await scorer.get_explicit_matches(
            list({work_key for pending in request.pending_alerts for work_key in pending.works})
        )
        works_by_user = {
            pending.subscriber: np.intersect1d(pending.works, explicit_matches[pending.subscriber])
            for pending in request.pending_alerts
            if pending.subscriber in explicit_matches
        }
        rankings = await scorer.score_per_user(list(works_by_user), list(works_by_user.values()))
        return {
            key: ranking.top_k(len(ranking.work_keys))
            for key, ranking in zip(works_by_user, rankings, strict=True)
        }

    async def _load_work_clusters(
        self, rankings: Mapping[int, ScoredList], limit: int
    ) -> tuple[dict[int, ScoredList], dict[int, WorkCluster]]:
        """Truncate `rankings` to `limit` entries and load their work clusters.

        Drops deleted works, which the replicas may not have removed yet.
        """
        heads = {user_key: ranking.head(limit) for user_key, ranking in rankings.items()}
        requested_keys = {
            work_key for ranking in heads.values() for work_key in ranking.work_keys.tolist()
        }
        work_clusters = await self._works.get_active(requested_keys)
        if deleted_keys := list(requested_keys - work_clusters.keys()):
            heads = {
                user_key: ranking.select_entries(~np.isin(ranking.work_keys, deleted_keys))
                for user_key, ranking in heads.items()
            }
        return heads, work_clusters

    async def _build_reasons(
        self,
        rankings: Mapping[int, ScoredList],
        work_clusters: Mapping[int, WorkCluster],
        scorer: Scorer,
        allow_fallback: bool,
    ) -> ReasonsByUserAndWork:
        pair_evidence = await scorer.get_evidence(
            {user_key: ranking.work_keys for user_key, ranking in rankings.items()}
        )
        evidence_records = await self._works.get_merged_records(
            key for evidence in pair_evidence for key in get_evidence_work_keys(evidence)
        )
        records = {
            key: get_display_record(get_active_records(work_cluster))
            for key, work_cluster in work_clusters.items()
        }
        pairs = (
            (user_key, work_key)
            for user_key, ranking in rankings.items()
            for work_key in ranking.work_keys.tolist()
        )
        return {
            (user_key, work_key): format_reason(evidence, records[work_key], evidence_records)
            or (format_fallback_reason(evidence, records[work_key]) if allow_fallback else "")
            for (user_key, work_key), evidence in zip(pairs, pair_evidence, strict=True)
        }

    async def ExplainScore(
        self, request: ExplainScoreRequest, rpc_context: RpcContext
    ) -> ExplainScoreResponse:
        return await retry_or_abort(rpc_context, lambda: self._explain_score(request))

    async def _explain_score(self, request: ExplainScoreRequest) -> ExplainScoreResponse:
        scorer = await self._scorer_factory.create_scorer()
        user_key = request.subscriber
        work_key = request.work
        if not scorer.shard.owns_key(user_key):
            raise TransientError("the number of shards has just changed")
        if not len(
            work_keys := await scorer.list_eligible_papers(candidate_keys=np.array([work_key]))
        ):
            return ExplainScoreResponse(is_recent=False)
        score = float((await scorer.score_matrix(np.array([user_key]), work_keys))[0, 0])
        rankings = await scorer.diversify(await self._feed_store.get_feeds([user_key], scorer))
        feed = rankings[user_key].work_keys.tolist()
        affected = await scorer.get_affected_entities()
        source = (await self._subscribers.get_or_default(user_key)).source
        work_cluster = await self._works.table.get_or_default(work_key)
        return ExplainScoreResponse(
            is_recent=source not in find_outdating_sources(work_cluster, affected.watermark),
            score=score if np.isfinite(score) else None,
            threshold=compute_alert_threshold(
                self._alert_lift, affected.recent_paper_count, request.threshold_offset
            ),
            rank=feed.index(work_key) + 1 if work_key in feed else 0,
            feed_length=len(feed),
            is_explicit_match=user_key in await scorer.get_explicit_matches([work_key]),
        )


def _clear_large_fields(response: ranker_pb2.GetFeedsResponse) -> None:
    for work_cluster in response.work_clusters.values():
        for source_record in work_cluster.source_records:
            for field_name in LARGE_RECORD_FIELDS:
                source_record.record.ClearField(field_name)


def _build_response(
    user_keys: Sequence[int],
    rankings: Mapping[int, ScoredList],
    work_clusters: Mapping[int, WorkCluster],
    reasons: ReasonsByUserAndWork,
) -> ranker_pb2.GetFeedsResponse:
    response = ranker_pb2.GetFeedsResponse()
    for user_key in user_keys:
        work_keys = rankings[user_key].work_keys.tolist()
        feed_reasons = [reasons[user_key, work_key] for work_key in work_keys] if reasons else []
        response.feeds.add(
            works=work_keys, scores=rankings[user_key].scores.tolist(), reasons=feed_reasons
        )
    for work_key in {work_key for feed in response.feeds for work_key in feed.works}:
        response.work_clusters[work_key].CopyFrom(work_clusters[work_key])
    return response
