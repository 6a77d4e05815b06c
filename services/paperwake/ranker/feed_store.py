"""Materialized feeds in Redis: merging scores, rebuilding, and reading with current scores."""

from collections.abc import Mapping, Sequence

import numpy as np

from paperwake.proto.v1.signals_pb2 import ReadVersion
from paperwake.proto.v1.state_pb2 import StoredFeed
from paperwake.ranker.batching import estimate_batch_cost
from paperwake.ranker.feed_merge import (
    ScoringScope,
    has_stale_scores,
    merge_scores,
    needs_rebuild,
    unpack_feed,
)
from paperwake.ranker.scoring_client import Scorer
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.sparse.arrays import iter_chunks
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable
from paperwake.shared.repositories.ranker_queues import RankerQueues

# A rebuild scores every recent paper if there are few, or if that costs less than retrieving
# candidates for each user. The cost is in the units of `estimate_batch_cost`.
MAX_PAPERS_FOR_EXACT_REBUILD = 4096
RETRIEVAL_COST_PER_USER = 8000
APPROXIMATE_REBUILD_BATCH_SIZE = 128


class FeedStore:
    def __init__(self, redis: Redis, feed_size: int, queues: RankerQueues) -> None:
        self._table = VersionedTable(redis, keys.get_feed_table_key, StoredFeed)
        self.feed_size = feed_size
        self._rebuild_queue = queues.rebuilds

    async def merge_into_feeds(
        self,
        scores: Mapping[int, ScoredList],
        read_version: ReadVersion,
        scope: ScoringScope = ScoringScope.SOME,
    ) -> dict[int, StoredFeed]:
        """Merge `scores` by subscriber key, retrying feeds that another ranker wrote first."""
        feeds = {}
        pending_keys = set(scores)
        while pending_keys:
            stored_rows = await self._table.get_rows(pending_keys)
            changed_rows = []
            for key in pending_keys:
                _, revision, stored_feed = stored_rows.get(key, VersionedRow(key, 0, StoredFeed()))
                feeds[key] = merge_scores(
                    stored_feed, scores[key], read_version, self.feed_size, scope
                )
                if feeds[key] is not stored_feed and feeds[key] != stored_feed:
                    changed_rows.append(VersionedRow(key, revision + 1, feeds[key]))
            pending_keys = await self._table.compare_and_set(changed_rows)
        return feeds

    async def rebuild_feeds(
        self, subscriber_keys: Sequence[int], scorer: Scorer
    ) -> dict[int, StoredFeed]:
        if not subscriber_keys:
            return {}
        recent_paper_count = (await scorer.get_affected_entities()).recent_paper_count
        user_count = len(subscriber_keys)
        if (
            recent_paper_count <= MAX_PAPERS_FOR_EXACT_REBUILD
            or estimate_batch_cost(user_count, recent_paper_count)
            <= user_count * RETRIEVAL_COST_PER_USER
        ):
            # The extra entry shows whether the feed is truncated.
            rankings = await scorer.get_top_k(
                subscriber_keys, await scorer.list_eligible_papers(), self.feed_size + 1
            )
            return await self.merge_into_feeds(
                dict(zip(subscriber_keys, rankings, strict=True)),
                scorer.read_version,
                ScoringScope.ALL,
            )
        feeds: dict[int, StoredFeed] = {}
        for batch in iter_chunks(subscriber_keys, APPROXIMATE_REBUILD_BATCH_SIZE):
            feeds |= await self.merge_into_feeds(
                await self._score_candidate_papers(batch, scorer),
                scorer.read_version,
                ScoringScope.SUGGESTED,
            )
        return feeds

    async def _score_candidate_papers(
        self, subscriber_keys: Sequence[int], scorer: Scorer
    ) -> dict[int, ScoredList]:
        candidates = await scorer.get_candidate_papers(subscriber_keys, self.feed_size)
        feeds = await self._table.get_many(subscriber_keys)
        work_keys = [
            np.union1d(candidate_keys, unpack_feed(feeds.get(key, StoredFeed())).work_keys)
            for key, candidate_keys in zip(subscriber_keys, candidates, strict=True)
        ]
        return dict(
            zip(
                subscriber_keys,
                await scorer.score_per_user(subscriber_keys, work_keys),
                strict=True,
            )
        )

    async def find_outdated_feeds(
        self, subscriber_keys: Sequence[int], read_version: ReadVersion
    ) -> list[int]:
        """Return the subscriber keys whose feed was not rebuilt at exactly `read_version`."""
        return _filter_outdated(
            subscriber_keys, await self._table.get_many(subscriber_keys), read_version
        )

    async def get_feeds(
        self, subscriber_keys: Sequence[int], scorer: Scorer
    ) -> dict[int, ScoredList]:
        """Return the feeds, after rescoring stale ones and running any pending rebuilds.

        Rescoring is needed because even unrelated events change every score slightly.
        """
        feeds = dict.fromkeys(subscriber_keys, StoredFeed()) | await self._table.get_many(
            subscriber_keys
        )
        pending_rebuilds = set(
            _filter_outdated(
                list(await self._rebuild_queue.get_pending(subscriber_keys)),
                feeds,
                scorer.read_version,
            )
        )

        def list_feeds_to_rebuild() -> list[int]:
            return [
                key
                for key, feed in feeds.items()
                if key in pending_rebuilds
                or needs_rebuild(feed, scorer.read_version, self.feed_size)
            ]

        stale_keys = sorted(
            {key for key, feed in feeds.items() if has_stale_scores(feed, scorer.read_version)}
            - set(list_feeds_to_rebuild())
        )
        rescored = await scorer.score_per_user(
            stale_keys, [unpack_feed(feeds[key]).work_keys for key in stale_keys]
        )
        feeds |= await self.merge_into_feeds(
            dict(zip(stale_keys, rescored, strict=True)), scorer.read_version
        )
        feeds |= await self.rebuild_feeds(list_feeds_to_rebuild(), scorer)
        return {key: unpack_feed(feed) for key, feed in feeds.items()}

    async def delete_feeds(self, subscriber_keys: Sequence[int]) -> None:
        await self._table.delete_rows(subscriber_keys)


def _filter_outdated(
    subscriber_keys: Sequence[int], feeds: Mapping[int, StoredFeed], read_version: ReadVersion
) -> list[int]:
    current_version = read_version.model_version, read_version.min_offset
    return [
        key
        for key in subscriber_keys
        if key not in feeds
        or (feeds[key].model_version, feeds[key].rebuilt_at_offset) != current_version
    ]
