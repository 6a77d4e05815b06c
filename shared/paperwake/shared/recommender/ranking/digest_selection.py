"""Selects the papers that fit into one email."""

from functools import reduce

import numpy as np

from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.sparse.arrays import isin_sorted


def order_digest_papers(recommended: ScoredList, explicit: ScoredList, cap: int) -> ScoredList:
    """Merge two lists, reserving half of the first `cap` ranks for `explicit` matches.

    An explicit match cites the user or matches one of their follow rules.
    """
    reserved_keys = explicit.work_keys[: (cap + 1) // 2]
    is_reserved = isin_sorted(recommended.work_keys, reserved_keys)
    explicit_only = explicit.select_entries(~isin_sorted(explicit.work_keys, recommended.work_keys))
    reserved_count = int(isin_sorted(explicit_only.work_keys, reserved_keys).sum())
    is_within_limit = is_reserved | (
        np.cumsum(~is_reserved) <= cap - reserved_count - is_reserved.sum()
    )
    segments = (
        recommended.select_entries(is_within_limit),
        explicit_only.head(reserved_count),
        recommended.select_entries(~is_within_limit),
        explicit_only.select_entries(np.arange(reserved_count, len(explicit_only.work_keys))),
    )
    return reduce(ScoredList.concatenate, segments)


def apply_digest_limit(
    ordered: ScoredList, explicit: ScoredList, cap: int, overflow_limit: int
) -> ScoredList:
    """Return the first `cap` works of `ordered`, then up to `overflow_limit` in `explicit`."""
    is_kept = (np.arange(len(ordered.work_keys)) < cap) | isin_sorted(
        ordered.work_keys, explicit.work_keys
    )
    return ordered.select_entries(is_kept).head(cap + overflow_limit)
