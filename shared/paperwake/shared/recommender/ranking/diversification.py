"""Re-ranks a list to represent a user's minor interests and demote near duplicates."""

import math

import numpy as np

from paperwake.proto.v1.profiler_pb2 import AssignInterestsResponse
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray

DIVERSIFICATION_DEPTH = 100  # the number of top ranks that may be reordered
# A minor interest is guaranteed this fraction of its share of the ranks. Scores decide the rest.
INTEREST_QUOTA_FACTOR = 0.6
# A paper is promoted only if it is more likely to be relevant than the average paper.
MIN_PROMOTION_SCORE = 0.0


def compute_diversified_order(
    scores: FloatArray,
    assignment: AssignInterestsResponse.InterestAssignment,
    append_duplicates: bool = True,
) -> IntArray:
    """Return 1-D indices into `scores`, shape (papers,) and descending, in display order.

    `assignment` covers a prefix of the list. Its near duplicates follow that prefix if
    `append_duplicates` is set, and are otherwise omitted, as in an email.
    """
    interests = list(assignment.interest_indices)
    quotas = [INTEREST_QUOTA_FACTOR * share for share in assignment.interest_weights]
    if quotas:
        quotas[0] = 0.0  # the main interest has no quota
    remaining = [
        index for index, is_duplicate in enumerate(assignment.is_near_duplicate) if not is_duplicate
    ]
    queues = [
        [
            index
            for index in remaining
            if interests[index] == interest and scores[index] > MIN_PROMOTION_SCORE
        ]
        for interest in range(len(quotas))
    ]
    order: list[int] = []
    selected_counts = [0] * len(quotas)
    while remaining:
        under_quota = (
            queue[0]
            for interest, queue in enumerate(queues)
            if queue and selected_counts[interest] < math.floor(quotas[interest] * (len(order) + 1))
        )
        index = min(under_quota, default=remaining[0])
        order.append(index)
        remaining.remove(index)
        if (interest := interests[index]) >= 0 and queues[interest]:
            selected_counts[interest] += 1
            queues[interest].pop(0)
    duplicates = np.flatnonzero(assignment.is_near_duplicate if append_duplicates else [])
    return np.asarray(np.r_[order, duplicates, len(interests) : len(scores)].astype(np.int64))
