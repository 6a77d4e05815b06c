"""Retrieves a user's candidate papers by content similarity."""

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import UserProfiles
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.sparse.arrays import IntArray, iter_chunks, l2_normalize_dense
from paperwake.shared.recommender.sparse.csr import l1_normalize_rows
from paperwake.shared.recommender.sparse.matmul import matmul_transposed

RETRIEVAL_PAPER_BATCH_SIZE = 2048
RETRIEVAL_USER_BATCH_SIZE = 128


def retrieve_papers_by_content(
    catalogue: Catalogue, content_store: ContentStore, users: IntArray, limit: int
) -> list[IntArray]:
    """Return a 1-D array of up to `limit` recent papers for each of `users`, shape (users,)."""
    recent_papers = catalogue.select_papers()
    if len(recent_papers) <= limit:
        return [recent_papers] * len(users)
    concepts = content_store.get_concepts(recent_papers)
    candidates = list[IntArray]()
    for user_batch in iter_chunks(users, RETRIEVAL_USER_BATCH_SIZE):
        interest_papers = UserProfiles(catalogue, user_batch).interest_papers
        centroids = l2_normalize_dense(content_store.sum_embeddings(interest_papers))
        scores = np.hstack(
            [
                centroids @ content_store.get_embeddings(paper_batch).T
                for paper_batch in iter_chunks(recent_papers, RETRIEVAL_PAPER_BATCH_SIZE)
            ]
        )
        scores += matmul_transposed(
            l1_normalize_rows(content_store.sum_concepts(interest_papers)), concepts
        )
        candidates.extend(recent_papers[np.argpartition(scores, -limit, axis=1)[:, -limit:]])
    return candidates
