"""Retrieves the users and papers that a changed paper affects, by backward walks from it."""

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import HUB_DEGREE, Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import find_users_with_papers
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.walks import SYMMETRIC_EXPONENTS, WalkCache
from paperwake.shared.recommender.sparse.adjacency import propagate_weights
from paperwake.shared.recommender.sparse.arrays import IntArray
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    encode_one_hot,
    filter_entries,
    get_row_columns,
    l1_normalize_rows,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import add_matrices

# From a paper to users: the inverses of metapaths that start at a user's authored papers.
USER_CANDIDATE_METAPATHS = (
    ("cites", "owner"),
    ("~cites", "owner"),
    ("cites", "~cites", "recent", "owner"),
    ("author", "~author", "owner"),
    ("author", "~author", "~cites", "recent", "owner"),
    ("word", "~word", "recent", "owner"),
    ("tag", "~tag", "recent", "owner"),
    ("cites", "saver"),
    ("author", "~author", "saver"),
    ("saver", "~saver", "saver"),
)


def retrieve_users_by_graph(graph: Graph, papers: IntArray, limit: int) -> list[IntArray]:
    """Return a 1-D array of subscribers per paper: the top `limit` by weight, and followers."""
    catalogue = graph.catalogue
    walks = WalkCache(graph, encode_one_hot(papers, len(catalogue.papers)), *SYMMETRIC_EXPONENTS)

    def score_subscribers(weights: CsrMatrix) -> CsrMatrix:
        is_kept = catalogue.is_subscribed[weights.indices] & (weights.data > 0)
        return l1_normalize_rows(filter_entries(weights, is_kept))

    scores = add_matrices(
        *(score_subscribers(walks.get_frontier(steps)) for steps in USER_CANDIDATE_METAPATHS)
    )
    followers = score_subscribers(
        catalogue.user_filters.get_followers(papers, len(catalogue.people))
    )
    candidates = add_matrices(top_k_per_row(scores, limit, catalogue.people.keys), followers)
    return [get_row_columns(candidates, row) for row in range(len(papers))]


def find_explicit_matches(catalogue: Catalogue, papers: IntArray) -> list[IntArray]:
    """Return a 1-D array per paper: the subscribers whom it cites or who follow its facets."""
    cited = catalogue.citation.forward.get_neighbours(papers, len(catalogue.papers))
    owners = propagate_weights(cited, catalogue.ownership.forward, len(catalogue.people))
    matches = add_matrices(
        filter_entries(owners, ~catalogue.user_filters.ignores_citations[owners.indices]),
        catalogue.user_filters.get_followers(papers, len(catalogue.people)),
    )
    matches = filter_entries(matches, catalogue.is_subscribed[matches.indices])
    return [get_row_columns(matches, row) for row in range(len(papers))]


def find_affected_subscribers(
    catalogue: Catalogue, papers: IntArray, previous_authors: IntArray
) -> IntArray:
    """Return the subscribers, 1-D, with any of `papers` in their profile, now or previously.

    This includes those who cited a paper before it arrived, and those linked to `previous_authors`.
    """
    users = np.union1d(
        find_users_with_papers(catalogue, papers),
        catalogue.ownership.get_linked_users(previous_authors),
    )
    return np.asarray(users[catalogue.is_subscribed[users]])


def find_affected_papers(catalogue: Catalogue, papers: IntArray) -> IntArray:
    """Return the recent papers, 1-D, that cite or are cited by any of `papers`."""
    paper_count = len(catalogue.papers)
    cited = catalogue.citation.forward.get_neighbours(papers, paper_count).indices
    non_hubs = papers[catalogue.citation.backward.degree[papers] <= HUB_DEGREE]
    citing = catalogue.citation.backward.get_neighbours(non_hubs, paper_count).indices
    return catalogue.select_papers(among=np.union1d(cited, citing))
