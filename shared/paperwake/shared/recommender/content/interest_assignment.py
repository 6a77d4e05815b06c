"""Assigns ranked papers to a user's interests, and flags near duplicates.

An interest is a top-level branch of the taxonomy, and its share is the profile's weight in it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from paperwake.proto.v1.profiler_pb2 import AssignInterestsResponse
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import UserProfiles
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.sparse.arrays import BoolArray, IntArray
from paperwake.shared.recommender.sparse.csr import (
    get_row_indices,
    l1_normalize_rows,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import matmul_sparse, matmul_transposed

MAX_PROFILE_INTERESTS = 5
# The share of a paper's concept weight that must lie in a branch to assign the paper to it.
MIN_BRANCH_SHARE = 0.6
NEAR_DUPLICATE_COSINE = 0.75  # a TF-IDF cosine


def compute_interest_assignments(
    catalogue: Catalogue,
    content_store: ContentStore,
    users: IntArray,
    paper_lists: Sequence[IntArray],
) -> Iterator[AssignInterestsResponse.InterestAssignment]:
    """Yield an assignment for each of `users`, shape (users,), with interests by weight.

    `paper_lists` has a 1-D array for each user, in descending order of score.
    """
    profiles = UserProfiles(catalogue, users)
    branches = content_store.text_model.taxonomy.root_matrix
    shares = top_k_per_row(
        l1_normalize_rows(
            matmul_sparse(content_store.sum_concepts(profiles.authored_papers), branches)
        ),
        MAX_PROFILE_INTERESTS,
    )
    unique_papers = np.unique(np.concatenate([np.zeros(0, np.int64), *paper_lists]))
    branch_shares = l1_normalize_rows(
        matmul_sparse(content_store.get_concepts(unique_papers), branches)
    )
    paper_branches = np.full(len(unique_papers), -1)
    is_assigned = branch_shares.data >= MIN_BRANCH_SHARE
    paper_branches[get_row_indices(branch_shares)[is_assigned]] = branch_shares.indices[is_assigned]
    for start, end, papers in zip(shares.indptr, shares.indptr[1:], paper_lists, strict=False):
        interest_by_branch = {
            branch: index for index, branch in enumerate(shares.indices[start:end].tolist())
        }
        yield AssignInterestsResponse.InterestAssignment(
            interest_weights=shares.data[start:end].tolist(),
            interest_indices=[
                interest_by_branch.get(branch, -1)
                for branch in paper_branches[np.searchsorted(unique_papers, papers)].tolist()
            ],
            is_near_duplicate=_find_near_duplicates(content_store, papers).tolist(),
        )


def _find_near_duplicates(content_store: ContentStore, papers: IntArray) -> BoolArray:
    terms = content_store.get_term_rows(papers)
    return np.asarray(
        np.tril(matmul_transposed(terms, terms) >= NEAR_DUPLICATE_COSINE, -1).any(axis=1)
    )
