"""Retrieves a user's candidate papers by forward walks from their seed sets."""

import numpy as np

from paperwake.shared.recommender.catalogue.user_profiles import build_seed_sets
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.graph.walks import SYMMETRIC_EXPONENTS, WalkCache
from paperwake.shared.recommender.sparse.arrays import IntArray
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    filter_entries,
    get_row_columns,
    l1_normalize_rows,
    replace_values,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import add_matrices

PAPER_CANDIDATE_METAPATHS = tuple(
    map(
        MetaPath.from_string,
        (
            "wrote ~cites",
            "cited_lately ~cites",
            "wrote_lately author ~author",
            "cited_lately author ~author",
            "wrote_lately author ~author cites",
            "cited_lately ~cites recent cites",
            "cited_lately ~cites recent author ~author",
            "wrote_lately word ~word",
            "cited_lately tag ~tag",
            "cited saver ~saver",
        ),
    )
)
MAX_FOLLOWED_CANDIDATES = 2048  # the latest are kept


def retrieve_papers_by_graph(graph: Graph, users: IntArray, limit: int) -> list[IntArray]:
    """Return a 1-D array of recent papers for each of `users`, shape (users,).

    Each has the top `limit` papers by walk weight, then the papers that the user follows.
    """
    catalogue = graph.catalogue
    walks = {
        name: WalkCache(graph, seed_set, *SYMMETRIC_EXPONENTS)
        for name, seed_set in build_seed_sets(catalogue, users).items()
    }

    def score_recent_papers(papers: CsrMatrix) -> CsrMatrix:
        shares = l1_normalize_rows(filter_entries(papers, catalogue.is_recent(papers.indices)))
        # The square root ranks a paper that many metapaths reach above one that a single metapath
        # favours.
        return replace_values(shares, np.sqrt(shares.data))

    scores = add_matrices(
        *(
            score_recent_papers(walks[metapath.seed_set].get_frontier(metapath.steps))
            for metapath in PAPER_CANDIDATE_METAPATHS
        )
    )
    top_papers = top_k_per_row(scores, limit, catalogue.papers.keys)
    return [
        np.r_[get_row_columns(top_papers, row), _get_followed_papers(graph, user)]
        for row, user in enumerate(users.tolist())
    ]


def _get_followed_papers(graph: Graph, user: int) -> IntArray:
    catalogue = graph.catalogue
    if not catalogue.user_filters.has_follow_rules(user):
        return np.zeros(0, np.int64)
    recent_papers = catalogue.select_papers()
    papers = recent_papers[
        catalogue.user_filters.compute_followed_mask(np.array([user]), recent_papers)[0]
    ]
    order = np.lexsort((catalogue.papers.keys[papers], -catalogue.date_ordinals[papers]))
    return np.asarray(papers[order[:MAX_FOLLOWED_CANDIDATES]])
