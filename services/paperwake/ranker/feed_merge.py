"""Merges scores computed at different read versions into a materialized feed."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np

from paperwake.proto.v1.signals_pb2 import ReadVersion
from paperwake.proto.v1.state_pb2 import StoredFeed
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    isin_sorted,
    pack_keys,
    unpack_keys,
)


def unpack_feed(feed: StoredFeed) -> ScoredList:
    return ScoredList(unpack_keys(feed.works), np.frombuffer(feed.scores, "<f4"))


def get_scores_at_rank(feeds: Sequence[StoredFeed], rank: int) -> FloatArray:
    """Return each feed's score at the 1-based `rank`, with shape (feeds,).

    A shorter feed gives -inf. A feed that was never built gives the median of the built ones.
    """
    scores = (unpack_feed(feed).scores for feed in feeds)
    cutoffs = np.array(
        [feed_scores[rank - 1] if len(feed_scores) >= rank else -np.inf for feed_scores in scores]
    )
    is_built = np.array([bool(feed.rebuilt_at_offset) for feed in feeds], bool)
    return np.where(is_built, cutoffs, np.median(cutoffs[is_built]) if is_built.any() else -np.inf)


class ScoringScope(Enum):
    """Which of the recent papers were scored."""

    SOME = auto()
    SUGGESTED = auto()  # the retrieved candidates, and every work already in the feed
    ALL = auto()


def merge_scores(
    feed: StoredFeed,
    new_scores: ScoredList,
    read_version: ReadVersion,
    feed_size: int,
    scope: ScoringScope = ScoringScope.SOME,
) -> StoredFeed:
    """Return `feed` merged with `new_scores`. For each work, the newest read version wins.

    Scope `ALL` discards every older score. Candidate retrieval can miss a paper that was fanned out
    to the feed, so scope `SUGGESTED` replaces only the scores of the works in `new_scores`.
    """
    is_same_model = read_version.model_version == feed.model_version
    is_complete = scope is ScoringScope.ALL
    is_superseded = (
        is_same_model
        and read_version.min_offset < feed.rebuilt_at_offset
        and not feed.is_approximate
    )
    if read_version.model_version < feed.model_version or is_superseded:
        return feed
    old_scores = unpack_feed(feed)
    offsets = unpack_keys(feed.scored_at_offsets)
    if (
        is_same_model
        and scope is ScoringScope.SOME
        and _is_below_cutoff(new_scores, old_scores, feed, feed_size)
    ):
        return feed
    is_newer = (offsets > read_version.min_offset) & is_same_model
    is_retained = (
        is_newer
        if is_complete
        else is_newer | ~isin_sorted(old_scores.work_keys, new_scores.work_keys)
    )
    new_scores = new_scores.select_entries(
        ~isin_sorted(new_scores.work_keys, old_scores.work_keys[is_newer])
    )
    merged = old_scores.select_entries(is_retained).concatenate(new_scores)
    offsets = np.concatenate(
        [offsets[is_retained], np.full(len(new_scores.work_keys), read_version.min_offset)]
    )
    top_indices = merged.argsort_top_k(feed_size)
    is_overflowing = bool(np.isfinite(merged.scores).sum() > feed_size)
    rebuilt_at_offset = feed.rebuilt_at_offset if is_same_model else 0
    is_rebuild = scope is not ScoringScope.SOME and read_version.min_offset >= rebuilt_at_offset
    return StoredFeed(
        model_version=read_version.model_version,
        rebuilt_at_offset=read_version.min_offset if is_rebuild else rebuilt_at_offset,
        is_approximate=scope is ScoringScope.SUGGESTED if is_rebuild else feed.is_approximate,
        truncated=is_overflowing or (feed.truncated and not is_rebuild),
        works=pack_keys(merged.work_keys[top_indices]),
        scores=merged.scores[top_indices].astype("<f4").tobytes(),
        scored_at_offsets=pack_keys(offsets[top_indices]),
    )


def _is_below_cutoff(
    new_scores: ScoredList, old_scores: ScoredList, feed: StoredFeed, feed_size: int
) -> bool:
    """Return whether a full feed is unaffected by `new_scores`, the common case in a fan-out."""
    is_full = feed.truncated and len(old_scores.work_keys) == feed_size
    is_below = is_full and new_scores.scores.max(initial=-np.inf) < old_scores.scores[-1]
    return bool(is_below and not isin_sorted(new_scores.work_keys, old_scores.work_keys).any())


def needs_rebuild(feed: StoredFeed, read_version: ReadVersion, feed_size: int) -> bool:
    """Return whether `feed` was not built under this model, or is truncated and under half full."""
    is_depleted = feed.truncated and len(unpack_keys(feed.works)) < feed_size // 2
    return (
        is_depleted or not feed.rebuilt_at_offset or feed.model_version < read_version.model_version
    )


def has_stale_scores(feed: StoredFeed, read_version: ReadVersion) -> bool:
    return bool((unpack_keys(feed.scored_at_offsets) < read_version.min_offset).any())
