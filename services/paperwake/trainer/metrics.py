"""Per-user ranking metrics. `hits` has shape (users, ranks); each metric has shape (users,)."""

import numpy as np

from paperwake.shared.recommender.sparse.arrays import BoolArray, FloatArray, IntArray

EVALUATION_DEPTH = 100
NDCG_CUTOFF = 10


def get_top_k_indices(
    scores: FloatArray, seen: BoolArray, depth: int = EVALUATION_DEPTH
) -> IntArray:
    """Return the columns of each row's highest `scores` that are not `seen`, padded with -1.

    `scores` and `seen` have shape (users, papers). The result has at most `depth` columns.
    """
    scores = np.where(seen, -np.inf, scores)
    top_indices = np.argsort(-scores, axis=1, kind="stable")[:, :depth]
    return np.where(np.take_along_axis(scores, top_indices, axis=1) > -np.inf, top_indices, -1)


def compute_hit_mask(top_indices: IntArray, relevant: BoolArray) -> BoolArray:
    """Return, with shape (users, ranks), whether each of `top_indices` is `relevant`."""
    return np.take_along_axis(relevant, top_indices, axis=1) & (top_indices >= 0)


def compute_average_precision(hits: BoolArray, relevant_counts: IntArray) -> FloatArray:
    """`relevant_counts` holds each user's number of relevant papers, ranked or not."""
    return np.asarray(
        (hits * hits.cumsum(axis=1) / np.arange(1, hits.shape[1] + 1)).sum(axis=1) / relevant_counts
    )


def compute_reciprocal_rank(hits: BoolArray) -> FloatArray:
    return np.asarray(hits.any(axis=1) / (hits.argmax(axis=1) + 1))


def compute_ndcg(hits: BoolArray, relevant_counts: IntArray, depth: int) -> FloatArray:
    discounts = 1 / np.log2(np.arange(2, depth + 2))
    return np.asarray(
        hits[:, :depth]
        @ discounts[: hits.shape[1]]
        / discounts.cumsum()[np.minimum(relevant_counts, depth) - 1]
    )


def compute_standard_error(values: FloatArray) -> float:
    return float(values.std(ddof=1) / np.sqrt(len(values))) if len(values) > 1 else 0.0
