"""Retrieves a paper's candidate subscribers from a compact summary of each profile."""

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import (
    UserProfiles,
    find_users_with_papers,
)
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.sparse.adjacency import Adjacency
from paperwake.shared.recommender.sparse.arrays import (
    IntArray,
    ensure_capacity,
    iter_chunks,
    l2_normalize_dense,
)
from paperwake.shared.recommender.sparse.csr import (
    get_row_indices,
    l1_normalize_rows,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.id_mapping import IdMapping
from paperwake.shared.recommender.sparse.matmul import matmul_transposed

_QUERY_BATCH_SIZE = 64
_REFRESH_BATCH_SIZE = 512


class SubscriberIndex:
    """Each subscriber's top concepts and centroid. Events invalidate them; a query refreshes."""

    def __init__(
        self, catalogue: Catalogue, content_store: ContentStore, concept_count: int
    ) -> None:
        self._catalogue = catalogue
        self._content_store = content_store
        self._concept_count = concept_count
        self._slots = IdMapping()  # maps user indices to rows of this index
        self._concepts = Adjacency(weighted=True)
        self._centroids = self._content_store.get_embeddings(np.zeros(1, np.int64))
        self._stale_users: set[int] = set()

    def invalidate_users(self, users: IntArray) -> None:
        """Mark the subscribers among `users`, shape (users,), as stale."""
        self._stale_users.update(users[self._catalogue.is_subscribed[users]].tolist())

    def invalidate_users_with_papers(self, papers: IntArray) -> None:
        """Mark the subscribers whose profile has any of `papers`, shape (papers,), as stale."""
        # Otherwise no user has a summary yet, as while a replica loads.
        if len(self._slots) > 1:
            self.invalidate_users(find_users_with_papers(self._catalogue, papers))

    def get_candidate_users(self, papers: IntArray, limit: int) -> list[IntArray]:
        """Return a 1-D array of up to `limit` subscribers for each of `papers`, (papers,)."""
        self._refresh_stale_users()
        slots = np.flatnonzero(self._catalogue.is_subscribed[self._slots.keys[: len(self._slots)]])
        users = self._slots.keys[slots]
        if len(users) <= limit:
            return [users] * len(papers)
        concepts = self._concepts.get_row_view(len(self._content_store.text_model.taxonomy), slots)
        candidates: list[IntArray] = []
        for batch in iter_chunks(papers, _QUERY_BATCH_SIZE):
            embeddings = self._content_store.get_embeddings(batch)
            scores = (embeddings @ self._centroids[: len(self._slots)].T)[:, slots]
            scores += matmul_transposed(self._content_store.get_concepts(batch), concepts)
            candidates.extend(users[np.argpartition(-scores, limit, axis=1)[:, :limit]])
        return candidates

    def _refresh_stale_users(self) -> None:
        for users in iter_chunks(
            np.array(sorted(self._stale_users), np.int64), _REFRESH_BATCH_SIZE
        ):
            slots = self._slots.add_keys(users)
            interest_papers = UserProfiles(self._catalogue, users).interest_papers
            self._centroids = ensure_capacity(self._centroids, len(self._slots))
            self._centroids[slots] = l2_normalize_dense(
                self._content_store.sum_embeddings(interest_papers)
            )
            top_concepts = l1_normalize_rows(
                top_k_per_row(
                    self._content_store.sum_concepts(interest_papers), self._concept_count
                )
            )
            self._concepts.reserve_capacity(len(self._slots))
            self._concepts.clear_edges(slots)
            self._concepts.add_edges(
                slots[get_row_indices(top_concepts)], top_concepts.indices, top_concepts.data
            )
        self._stale_users.clear()
