"""User profiles: weighted lists of the papers that a user wrote, cited and saved.

A profile's vectors are computed on demand. `users` and `papers` arrays hold catalogue indices, and
"all papers" in a shape is `len(catalogue.papers)`.
"""

from functools import cached_property

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import HUB_AUTHOR_COUNT, HUB_DEGREE, Catalogue
from paperwake.shared.recommender.sparse.adjacency import BidirectionalAdjacency, propagate_weights
from paperwake.shared.recommender.sparse.arrays import BoolArray, IntArray
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    encode_one_hot,
    get_row_lengths,
    intersect_mask,
    l1_normalize_rows,
    replace_values,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import add_matrices, matmul_transposed

MAX_SEED_PAPERS = 256  # applies separately to authored and to saved papers
MAX_CLOSEST_COAUTHORS = 32
MAX_COAUTHOR_PAPERS = MAX_SEED_PAPERS // 4
YEARLY_DECAY = 0.3
SAVED_PAPER_WEIGHT = 0.25  # relative to an authored paper; doubled if liked

# By name. Each has shape (users, all papers), and each row sums to 1 or 0.
SeedSets = dict[str, CsrMatrix]


def get_authored_papers(catalogue: Catalogue, users: IntArray) -> CsrMatrix:
    """Return a binary matrix, shape (users, all papers), of the papers that each user owns."""
    return catalogue.ownership.backward.get_neighbours(users, len(catalogue.papers))


def get_interactions(
    catalogue: Catalogue, relation: BidirectionalAdjacency, users: IntArray
) -> CsrMatrix:
    """Return the edges of `relation` as a binary matrix of shape (users, all papers)."""
    return relation.forward.get_neighbours(users, len(catalogue.papers))


def get_cited_papers(catalogue: Catalogue, papers: CsrMatrix) -> CsrMatrix:
    """Propagate the weights of `papers` to their references. Both are (rows, all papers)."""
    return propagate_weights(papers, catalogue.citation.forward, len(catalogue.papers))


def get_profile_papers(catalogue: Catalogue, users: IntArray) -> CsrMatrix:
    """Return a binary matrix, (users, all papers): ever authored, cited or saved."""
    authored = get_authored_papers(catalogue, users)
    profile_papers = add_matrices(
        authored,
        get_cited_papers(catalogue, authored),
        get_interactions(catalogue, catalogue.saves, users),
    )
    return replace_values(profile_papers, np.ones(profile_papers.nnz))


def find_users_with_papers(catalogue: Catalogue, papers: IntArray) -> IntArray:
    """Return the users, 1-D, whose profile contains any of `papers`, also 1-D.

    Users who only cited or saved a hub are omitted.
    """
    citations = catalogue.citation.backward
    person_count = len(catalogue.people)
    non_hubs = papers[citations.degree[papers] <= HUB_DEGREE]
    citing = citations.get_neighbours(non_hubs, len(catalogue.papers)).indices
    authors = catalogue.ownership.forward.get_neighbours(np.union1d(papers, citing), person_count)
    return np.union1d(
        authors.indices, catalogue.saves.backward.get_neighbours(non_hubs, person_count).indices
    )


def get_profile_sizes(catalogue: Catalogue, users: IntArray) -> IntArray:
    """Return the number of papers that each user wrote or saved, shape (users,)."""
    return catalogue.ownership.backward.degree[users] + catalogue.saves.forward.degree[users]


def compute_seen_mask(catalogue: Catalogue, users: IntArray, papers: IntArray) -> BoolArray:
    """Return a mask, (users, papers): in the profile, a name match, disliked or viewed."""
    paper_selector = encode_one_hot(papers, len(catalogue.papers))
    disliked, viewed, disclaimed = (
        get_interactions(catalogue, relation, users)
        for relation in (catalogue.dislikes, catalogue.views, catalogue.ownership.disclaimers)
    )
    is_name_match = catalogue.user_filters.compute_name_match_mask(users, papers)
    if disclaimed.nnz:
        is_name_match &= matmul_transposed(disclaimed, paper_selector) == 0
    seen = add_matrices(get_profile_papers(catalogue, users), disliked, viewed)
    return is_name_match | (matmul_transposed(seen, paper_selector) > 0)


def compute_eligibility_mask(catalogue: Catalogue, users: IntArray, papers: IntArray) -> BoolArray:
    """Return a mask, shape (users, papers), of the papers that may be recommended.

    A user with an empty profile is eligible only for followed papers.
    """
    filters = catalogue.user_filters
    has_empty_profile = get_profile_sizes(catalogue, users) == 0
    is_candidate = np.ones((len(users), len(papers)), bool)
    is_candidate[has_empty_profile] = filters.compute_followed_mask(
        users[has_empty_profile], papers
    )
    is_excluded = compute_seen_mask(catalogue, users, papers) | filters.compute_filtered_out_mask(
        users, papers
    )
    return np.asarray(is_candidate & catalogue.recommendable[papers] & ~is_excluded)


def build_seed_sets(catalogue: Catalogue, users: IntArray) -> SeedSets:
    """Return the seed sets of `users`, each of shape (users, all papers).

    A saved paper counts both as a down-weighted authored paper and as a cited one. A user with no
    authored papers therefore has every seed set, and every learned weight applies.
    """
    authored = _keep_latest(catalogue, get_authored_papers(catalogue, users))
    saved = _keep_latest(catalogue, get_interactions(catalogue, catalogue.saves, users))
    saved = replace_values(
        saved, 1.0 + intersect_mask(saved, get_interactions(catalogue, catalogue.likes, users))
    )
    authored_weights = add_matrices(
        authored, replace_values(saved, SAVED_PAPER_WEIGHT * saved.data)
    )
    decayed_authored = _apply_time_decay(catalogue, authored_weights)
    decayed_cited = add_matrices(
        get_cited_papers(catalogue, decayed_authored), _apply_time_decay(catalogue, saved)
    )
    seed_sets = {
        "wrote": authored_weights,
        "wrote_lately": decayed_authored,
        "cited": add_matrices(get_cited_papers(catalogue, authored_weights), saved),
        "cited_lately": decayed_cited,
        "cited_new": _apply_time_decay(catalogue, decayed_cited),
        "disliked": _keep_latest(catalogue, get_interactions(catalogue, catalogue.dislikes, users)),
    }
    return {name: l1_normalize_rows(matrix) for name, matrix in seed_sets.items()}


def get_coauthor_papers(catalogue: Catalogue, decayed_authored: CsrMatrix) -> CsrMatrix:
    """Return the latest papers of each user's closest (so likeliest future) co-authors.

    `decayed_authored` and the result have shape (users, all papers).
    """
    paper_authors = catalogue.authorship.forward
    author_counts = paper_authors.degree[decayed_authored.indices]
    shares = replace_values(
        decayed_authored,
        decayed_authored.data * (author_counts <= HUB_AUTHOR_COUNT) / np.maximum(author_counts, 1),
    )
    coauthors = top_k_per_row(
        propagate_weights(shares, paper_authors, len(catalogue.people)),
        MAX_CLOSEST_COAUTHORS,
        catalogue.people.keys,
    )
    paper_counts = catalogue.authorship.backward.degree[coauthors.indices]
    papers = propagate_weights(
        replace_values(coauthors, coauthors.data / paper_counts),
        catalogue.authorship.backward,
        len(catalogue.papers),
    )
    return l1_normalize_rows(
        top_k_per_row(
            _apply_time_decay(catalogue, papers), MAX_COAUTHOR_PAPERS, catalogue.papers.keys
        )
    )


def _apply_time_decay(catalogue: Catalogue, papers: CsrMatrix) -> CsrMatrix:
    return replace_values(
        papers, papers.data * catalogue.compute_time_decay(papers.indices, YEARLY_DECAY)
    )


def _keep_latest(catalogue: Catalogue, papers: CsrMatrix) -> CsrMatrix:
    if get_row_lengths(papers).max(initial=0) <= MAX_SEED_PAPERS:
        return papers
    latest = top_k_per_row(
        _apply_time_decay(catalogue, papers), MAX_SEED_PAPERS, catalogue.papers.keys
    )
    return replace_values(latest, np.ones(latest.nnz))


class UserProfiles:
    def __init__(self, catalogue: Catalogue, users: IntArray) -> None:
        self.seed_sets = build_seed_sets(catalogue, users)

    @cached_property
    def authored_papers(self) -> CsrMatrix:
        """The sum of the plain and time-decayed authored seed sets, shape (users, all papers)."""
        return add_matrices(self.seed_sets["wrote"], self.seed_sets["wrote_lately"])

    @cached_property
    def interest_papers(self) -> CsrMatrix:
        """`authored_papers` plus the time-decayed cited papers, shape (users, all papers)."""
        return add_matrices(self.authored_papers, self.seed_sets["cited_lately"])
