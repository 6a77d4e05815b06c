"""Incremental re-ranking: applies each change to the feeds that it affects.

A new paper is scored immediately for its candidate subscribers. Other updates are queued, so that
many changes to one feed cost one rebuild. A queued paper can still alert if its alert window is
open.
"""

import math
import time
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from paperwake.proto.v1.events_pb2 import Alert, Change, ClassifiedWork
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.ranker.alert_eligibility import AlertEligibility, build_eligibility
from paperwake.ranker.batching import group_into_batches
from paperwake.ranker.feed_merge import ScoringScope, get_scores_at_rank
from paperwake.ranker.feed_store import FeedStore
from paperwake.ranker.scoring_client import Scorer, ScorerFactory
from paperwake.shared.errors import TransientError
from paperwake.shared.messaging.streams import (
    CLASSIFIER_GROUP,
    RANKER_GROUP,
    get_consumer_lag,
    publish_events,
)
from paperwake.shared.observability.metrics import observe_latency
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.ranking.thresholds import ALERT_MARGIN, compute_alert_threshold
from paperwake.shared.recommender.sparse.arrays import IntArray, iter_chunks, unpack_keys
from paperwake.shared.records.alert_window import get_window_start, is_window_open
from paperwake.shared.redis import keys
from paperwake.shared.repositories.ingest_counters import get_ingest_counters
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.repositories.ranker_queues import RankerQueues
from paperwake.shared.repositories.subscribers import SubscriberRepository
from paperwake.shared.repositories.works import WorkRepository
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.sharding import BUCKET_COUNT, add_shard_suffix

# Candidate subscribers per paper from each retrieval service. The limit is multiplied by the factor
# when the number of matching subscribers exceeds this share of it.
INITIAL_CANDIDATE_USERS = 256
MAX_CANDIDATE_USERS = 16_384
CANDIDATE_EXPANSION_SHARE = 1 / 4
CANDIDATE_EXPANSION_FACTOR = 4
FEED_HEAD_SIZE = 16  # the ten displayed entries, plus a margin for score changes
RANKER_QUEUE_BATCH_SIZE = 1024
MIN_PAPERS_FOR_FULL_FAN_OUT = 256
INGEST_DEBOUNCE_SECONDS = 1.5
MAX_QUEUE_DELAY_SECONDS = 60  # longest wait of a queued key for the streams to drain
FULL_REBUILD_INTERVAL_DAYS = 30
FULL_REBUILD_FEEDS_PER_SECOND = 512
FULL_REBUILD_KEY = 0  # the only key of the full-rebuild queue
MAX_STANDBY_KEYS = 2**20

AlertableWorks = Mapping[int, AlertEligibility]  # by work key


class ChangeHandler:
    def __init__(
        self,
        context: ServiceContext,
        scorer_factory: ScorerFactory,
        feed_store: FeedStore,
        queues: RankerQueues,
    ) -> None:
        self._redis = context.redis
        self._scorer_factory = scorer_factory
        self._feed_store = feed_store
        self._alert_lift = context.settings.alert_lift
        self._subscribers = SubscriberRepository(context.redis)
        self._rebuild_queue = queues.rebuilds
        self._rescore_queue = queues.rescores
        self._full_rebuild_queue = queues.full_rebuilds
        self._heartbeat = context.heartbeat
        self._model_registry = ModelRegistry(context.redis)
        self._queues = queues
        self._work_clusters = WorkRepository(context.redis).table
        self._rebuild_watermark_key = add_shard_suffix(
            keys.FULL_REBUILD_WATERMARK, context.settings.shard
        )

    async def handle_changes(self, changes: list[Change]) -> None:
        scorer = await self._scorer_factory.create_scorer()
        user_keys = (change.subscriber.key for change in changes if change.HasField("subscriber"))
        await self._rebuild_queue.enqueue_keys(filter(scorer.shard.owns_key, user_keys))
        if any(change.HasField("model") for change in changes):
            await self._full_rebuild_queue.enqueue_keys([FULL_REBUILD_KEY])
        classified_works = [change.work for change in changes if change.HasField("work")]
        if classified_works and await self._subscribers.count_existing():
            await self._handle_works(classified_works, scorer)
        if await self._model_registry.get_shard_count() != scorer.shard.shard_count:
            raise TransientError("the shard count changed while the batch was processed")
        for arrived_at in filter(None, (work.alertable_since for work in classified_works)):
            observe_latency(self._heartbeat.feed_latency, time.time() - arrived_at)

    async def is_ingest_active(self) -> bool:
        """Return whether more changes are expected, in which case the consumer lingers.

        A scoring batch costs little more for many papers than for few.
        """
        now = time.time()
        counters = await get_ingest_counters(self._redis)
        is_recent = now < counters.last_arrival_at + INGEST_DEBOUNCE_SECONDS
        return is_recent or bool((await get_consumer_lag(self._redis, CLASSIFIER_GROUP)).backlog)

    async def process_queues(self) -> bool:
        """Process one batch of each queue. Return whether any rebuild or rescore was claimed."""
        if not await self._queues.has_pending_keys():
            return False
        has_backlog = any(
            [
                (await get_consumer_lag(self._redis, group)).backlog
                for group in (CLASSIFIER_GROUP, RANKER_GROUP)
            ]
        )
        due_by = time.time() - MAX_QUEUE_DELAY_SECONDS * has_backlog
        async with self._full_rebuild_queue.claim_keys(1, due_by) as full_rebuild_keys:
            if full_rebuild_keys:
                await self._enqueue_full_rebuild()
        async with self._rebuild_queue.claim_keys(RANKER_QUEUE_BATCH_SIZE, due_by) as rebuild_keys:
            if rebuild_keys:
                existing_subscribers = await self._subscribers.get_existing(rebuild_keys)
                await self._feed_store.delete_feeds(
                    [key for key in rebuild_keys if key not in existing_subscribers]
                )
                scorer = await self._scorer_factory.create_scorer()
                if not await self._redis.exists(self._rebuild_watermark_key):
                    await self._redis.set(
                        self._rebuild_watermark_key,
                        (await scorer.get_affected_entities()).watermark,
                    )
                shard_subscriber_keys = list(filter(scorer.shard.owns_key, existing_subscribers))
                await self._feed_store.rebuild_feeds(
                    await self._feed_store.find_outdated_feeds(
                        shard_subscriber_keys, scorer.read_version
                    ),
                    scorer,
                )
        async with self._rescore_queue.claim_keys(RANKER_QUEUE_BATCH_SIZE, due_by) as work_keys:
            if work_keys:
                await self._rescore(work_keys, await self._scorer_factory.create_scorer())
        return bool(rebuild_keys or work_keys)

    async def _rescore(self, work_keys: Sequence[int], scorer: Scorer) -> None:
        affected = await scorer.get_affected_entities()
        recent_work_keys = await scorer.list_eligible_papers(candidate_keys=np.array(work_keys))
        alertable = await self._find_open_windows(recent_work_keys.tolist(), affected.watermark)
        await self._fan_out(
            recent_work_keys,
            scorer,
            self._compute_alert_threshold(affected.recent_paper_count),
            alertable,
        )
        await self._alert_explicit_matches(scorer, alertable)

    async def _handle_works(self, changes: list[ClassifiedWork], scorer: Scorer) -> None:
        work_keys = [change.work.key for change in changes]
        affected = await scorer.get_affected_entities(
            work_keys, b"".join(change.previous_author_keys for change in changes)
        )
        await self._rebuild_queue.enqueue_keys(unpack_keys(affected.subscribers).tolist())
        recent_work_keys = await scorer.list_eligible_papers(candidate_keys=np.array(work_keys))
        alertable = await self._find_opened_windows(changes, recent_work_keys, affected.watermark)
        # Neighbours that are alertable in this batch are scored below, so they are not queued.
        neighbour_keys = {
            *recent_work_keys.tolist(),
            *unpack_keys(affected.works).tolist(),
        } - alertable.keys()
        if (
            abs(affected.watermark - int(await self._redis.get(self._rebuild_watermark_key) or 0))
            >= FULL_REBUILD_INTERVAL_DAYS
        ):
            await self._full_rebuild_queue.enqueue_keys([FULL_REBUILD_KEY])
        new_work_keys = recent_work_keys[np.isin(recent_work_keys, list(alertable))]
        alert_threshold = self._compute_alert_threshold(affected.recent_paper_count)
        if 2 * len(new_work_keys) > affected.recent_paper_count >= MIN_PAPERS_FOR_FULL_FAN_OUT:
            alertable |= await self._find_open_windows(neighbour_keys, affected.watermark)
            await self._fan_out_to_all(scorer, alert_threshold, alertable)
        else:
            await self._rescore_queue.enqueue_keys(neighbour_keys)
            await self._fan_out(new_work_keys, scorer, alert_threshold, alertable)
        await self._alert_explicit_matches(scorer, alertable)

    async def _find_opened_windows(
        self, changes: Sequence[ClassifiedWork], recent_work_keys: IntArray, watermark: int
    ) -> dict[int, AlertEligibility]:
        """Return the eligibility of each recent work whose alert window `changes` opened."""
        opening_changes = {change.work.key: change for change in changes if change.alertable_since}
        work_keys = opening_changes.keys() & recent_work_keys.tolist()
        work_clusters = await self._work_clusters.get_many(work_keys)
        return {
            work_key: build_eligibility(
                work_clusters.get(work_key, WorkCluster()),
                opening_changes[work_key].alertable_since,
                watermark,
                opening_changes[work_key].trace_context
                if opening_changes[work_key].HasField("trace_context")
                else None,
            )
            for work_key in work_keys
        }

    async def _find_open_windows(
        self, work_keys: Iterable[int], watermark: int
    ) -> dict[int, AlertEligibility]:
        now = time.time()
        return {
            work_key: build_eligibility(work_cluster, get_window_start(work_cluster), watermark)
            for work_key, work_cluster in (await self._work_clusters.get_many(work_keys)).items()
            if is_window_open(work_cluster, now)
        }

    async def _alert_explicit_matches(self, scorer: Scorer, alertable: AlertableWorks) -> None:
        """Alert the subscribers whom a work cites or who follow it, regardless of its score."""
        if alertable:
            await self._publish_alerts(
                await scorer.get_explicit_matches(list(alertable)), alertable
            )

    def _compute_alert_threshold(self, recent_paper_count: int) -> float:
        return compute_alert_threshold(self._alert_lift, recent_paper_count)

    async def _fan_out(
        self, work_keys: IntArray, scorer: Scorer, alert_threshold: float, alertable: AlertableWorks
    ) -> None:
        """Score `work_keys` for their candidate subscribers and merge the scores into feeds."""
        limit = INITIAL_CANDIDATE_USERS
        subscriber_count = await self._subscribers.count_existing()
        while len(work_keys) and limit <= MAX_CANDIDATE_USERS:
            popular_work_keys = []
            for rows, user_keys in group_into_batches(
                await scorer.get_candidate_users(work_keys, limit)
            ):
                match_counts = await self._score_and_merge(
                    user_keys, work_keys[rows], scorer, alert_threshold, alertable
                )
                is_popular = match_counts > CANDIDATE_EXPANSION_SHARE * limit
                popular_work_keys += work_keys[rows][
                    is_popular & (len(user_keys) < subscriber_count)
                ].tolist()
            work_keys = np.array(popular_work_keys, np.int64)
            limit = limit * CANDIDATE_EXPANSION_FACTOR

    async def _fan_out_to_all(
        self, scorer: Scorer, alert_threshold: float, alertable: AlertableWorks
    ) -> None:
        """Rebuild every feed of this shard, for a batch that holds most of the recent papers."""
        work_keys = await scorer.list_eligible_papers()
        for user_keys in iter_chunks(
            np.array(await self._list_shard_subscribers(scorer), np.int64), RANKER_QUEUE_BATCH_SIZE
        ):
            await self._score_and_merge(
                user_keys, work_keys, scorer, alert_threshold, alertable, ScoringScope.ALL
            )

    async def _score_and_merge(
        self,
        user_keys: IntArray,
        work_keys: IntArray,
        scorer: Scorer,
        alert_threshold: float,
        alertable: AlertableWorks,
        scope: ScoringScope = ScoringScope.SOME,
    ) -> IntArray:
        """Merge scores into feeds, publish alerts, and return each work's matching user count.

        A user matches if the score reaches `alert_threshold` and ranks within the feed (for an
        alertable work) or within its first `FEED_HEAD_SIZE` entries (for any other).
        """
        scores = await scorer.score_matrix(user_keys, work_keys)
        rankings = {
            key: ScoredList(work_keys, row)
            for key, row in zip(user_keys.tolist(), scores, strict=True)
        }
        feeds = await self._feed_store.merge_into_feeds(rankings, scorer.read_version, scope)
        # Feed membership is checked only when the email is due, because a feed with a pending
        # rebuild may be full of outdated papers.
        may_alert = np.isin(work_keys, list(alertable))
        should_alert = (scores >= alert_threshold - ALERT_MARGIN) & may_alert
        rows = np.flatnonzero(should_alert.any(axis=1))
        await self._publish_alerts(
            {int(user_keys[row]): work_keys[should_alert[row]].tolist() for row in rows}, alertable
        )
        merged_feeds = [feeds[key] for key in rankings]
        tail_scores = get_scores_at_rank(merged_feeds, self._feed_store.feed_size)[:, None]
        head_scores = get_scores_at_rank(merged_feeds, FEED_HEAD_SIZE)[:, None]
        is_match = scores >= np.maximum(
            alert_threshold, np.where(may_alert, tail_scores, head_scores)
        )
        return np.asarray(is_match.sum(axis=0))

    async def _publish_alerts(
        self, works_by_subscriber: Mapping[int, Sequence[int]], alertable: AlertableWorks
    ) -> None:
        trace_contexts = {
            work_key: eligibility.trace_context
            for work_key, eligibility in alertable.items()
            if eligibility.trace_context
        }
        alerts = [
            Alert(
                subscriber=subscriber_key,
                works=work_keys,
                trace_contexts=[
                    trace_contexts[work_key] for work_key in work_keys if work_key in trace_contexts
                ],
            )
            for subscriber_key, subscriber in (
                await self._subscribers.get_active(works_by_subscriber)
            ).items()
            if (
                work_keys := [
                    work_key
                    for work_key in works_by_subscriber[subscriber_key]
                    if alertable[work_key].includes(subscriber)
                ]
            )
        ]
        await publish_events(self._redis, keys.ALERTS, alerts)

    async def _enqueue_full_rebuild(self) -> None:
        """Queue every feed for a rebuild, rate-limited to leave capacity for new papers."""
        scorer = await self._scorer_factory.create_scorer()
        if scorer.shard.number == 0:
            await self._take_over_standby_queues(scorer.shard.shard_count)
        if not (subscriber_keys := await self._list_shard_subscribers(scorer)):
            return
        watermark = (await scorer.get_affected_entities()).watermark
        for delay_seconds, batch in enumerate(
            iter_chunks(subscriber_keys, FULL_REBUILD_FEEDS_PER_SECOND)
        ):
            await self._rebuild_queue.enqueue_keys(batch, time.time() + delay_seconds)
        await self._redis.set(self._rebuild_watermark_key, watermark)

    async def _take_over_standby_queues(self, shard_count: int) -> None:
        """Move standby shards' pending rebuilds here, as they may name feeds to delete."""
        for standby_shard in range(shard_count, BUCKET_COUNT):
            standby_queue = RankerQueues(self._redis, standby_shard).rebuilds
            async with standby_queue.claim_keys(MAX_STANDBY_KEYS, math.inf) as claimed_keys:
                await self._rebuild_queue.enqueue_keys(claimed_keys)

    async def _list_shard_subscribers(self, scorer: Scorer) -> list[int]:
        return list(filter(scorer.shard.owns_key, await self._subscribers.list_existing_keys()))
