"""A list of work keys with their scores."""

from dataclasses import dataclass, field

import numpy as np

from paperwake.shared.recommender.sparse.arrays import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class ScoredList:
    """Two arrays of shape (works,). A score of -inf marks a work as ineligible."""

    work_keys: IntArray = field(default_factory=lambda: np.zeros(0, np.int64))
    scores: FloatArray = field(default_factory=lambda: np.zeros(0, np.float32))

    def select_entries(self, selector: IntArray | BoolArray) -> ScoredList:
        """Select entries by a 1-D index array, or by a mask of shape (works,)."""
        return ScoredList(self.work_keys[selector], self.scores[selector])

    def concatenate(self, other: ScoredList) -> ScoredList:
        return ScoredList(
            np.concatenate([self.work_keys, other.work_keys]),
            np.concatenate([self.scores, other.scores]),
        )

    def argsort_top_k(self, k: int) -> IntArray:
        """Return the indices of the top eligible works, shape (at most k,), best first.

        Keys break ties, so the result is independent of the order of arrival.
        """
        indices = np.flatnonzero(self.scores > -np.inf)
        if len(indices) > 2 * k:
            indices = indices[self.scores[indices] >= np.partition(self.scores[indices], -k)[-k]]
        return indices[np.lexsort((self.work_keys[indices], -self.scores[indices]))[:k]]

    def head(self, count: int) -> ScoredList:
        return ScoredList(self.work_keys[:count], self.scores[:count])

    def top_k(self, k: int) -> ScoredList:
        return self.select_entries(self.argsort_top_k(k))
