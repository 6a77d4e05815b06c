"""Searches for papers by query text, or by similarity to example papers."""

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.proto.v1.profiler_pb2 import SearchRequest
from paperwake.shared.recommender.catalogue.catalogue import HUB_DEGREE, Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import (
    UserProfiles,
    get_authored_papers,
    get_interactions,
)
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.ranking.scored_list import ScoredList
from paperwake.shared.recommender.sparse.adjacency import propagate_weights
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    iter_chunks,
    l2_normalize_dense,
)
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr,
    l2_normalize_rows,
    replace_values,
)
from paperwake.shared.recommender.sparse.matmul import matmul_transposed
from paperwake.shared.recommender.text.tokenization import count_terms, pack_terms

SEARCH_PAPER_BATCH_SIZE = 65_536
# Relative to the TF-IDF cosine.
EMBEDDING_SIMILARITY_WEIGHT = 0.3
CITATION_SIMILARITY_WEIGHT = 0.5


def score_query(content_store: ContentStore, query: str, papers: IntArray) -> FloatArray:
    """Return the TF-IDF cosine between `query` and each of `papers`, shape (papers,)."""
    terms, counts = pack_terms(count_terms(query))
    query_vector = content_store.text_model.compute_tfidf([Work(terms=terms, term_counts=counts)])
    return matmul_transposed(content_store.get_term_rows(papers), query_vector)[:, 0]


def score_similarity(
    catalogue: Catalogue, content_store: ContentStore, examples: CsrMatrix, papers: IntArray
) -> FloatArray:
    """Return each paper's similarity to `examples`, (1, all papers), as shape (papers,)."""
    terms = l2_normalize_rows(content_store.sum_terms(examples))
    scores = matmul_transposed(
        content_store.get_term_rows(papers), replace_values(terms, terms.data.astype("f4"))
    )[:, 0]
    centroid = l2_normalize_dense(content_store.sum_embeddings(examples))[0]
    embedding_cosines = [
        content_store.get_embeddings(batch) @ centroid
        for batch in iter_chunks(papers, SEARCH_PAPER_BATCH_SIZE)
    ]
    scores += EMBEDDING_SIMILARITY_WEIGHT * np.concatenate([np.zeros(0), *embedding_cosines])
    return (
        scores
        + CITATION_SIMILARITY_WEIGHT * _compute_citation_similarity(catalogue, examples)[papers]
    )


def search_catalogue(
    catalogue: Catalogue, content_store: ContentStore, request: SearchRequest
) -> ScoredList:
    papers = catalogue.filter_papers(np.flatnonzero(catalogue.has_title), request.filter)
    users = np.array([catalogue.people.get_index(request.user_key)])
    example_papers = np.unique(catalogue.papers.get_indices(np.array(request.similar_to, np.int64)))
    authored = get_authored_papers(catalogue, users)
    disclaimed = get_interactions(catalogue, catalogue.ownership.disclaimers, users)
    papers = papers[~np.isin(papers, np.r_[example_papers, authored.indices, disclaimed.indices])]
    if request.match_author_name:
        papers = papers[catalogue.user_filters.compute_name_match_mask(users, papers)[0]]
    scores = (
        score_query(content_store, request.query, papers)
        if request.query
        else np.zeros(len(papers))
    )
    if len(example_papers):
        examples = build_csr(
            np.ones(len(example_papers)),
            example_papers,
            np.array([0, len(example_papers)]),
            len(catalogue.papers),
        )
        scores += score_similarity(catalogue, content_store, examples, papers)
    elif not request.query:
        profile = UserProfiles(catalogue, users).interest_papers
        # The offset keeps even the least similar paper above the cutoff of 0.
        scores += 1 + score_similarity(catalogue, content_store, profile, papers)
    return (
        ScoredList(catalogue.papers.keys[papers], scores)
        .select_entries(scores > 0)
        .top_k(request.limit)
    )


def _compute_citation_similarity(catalogue: Catalogue, examples: CsrMatrix) -> FloatArray:
    """Return shape (all papers,): the bibliographic coupling cosine plus the co-citation one."""
    paper_count = len(catalogue.papers)
    cosines = np.zeros(len(catalogue.papers))
    directions = catalogue.citation.forward, catalogue.citation.backward
    for outgoing, incoming in directions, directions[::-1]:
        intermediate = l2_normalize_rows(propagate_weights(examples, outgoing, paper_count))
        intermediate.data *= incoming.degree[intermediate.indices] <= HUB_DEGREE
        shared = propagate_weights(intermediate, incoming, paper_count)
        cosines[shared.indices] += shared.data / np.sqrt(outgoing.degree[shared.indices])
    return cosines
