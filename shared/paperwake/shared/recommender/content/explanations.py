"""Explanation evidence from the textual similarity between a paper and a user's profile."""

from collections.abc import Iterator, Sequence

import numpy as np

from paperwake.proto.v1.signals_pb2 import ExplanationEvidence
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import (
    UserProfiles,
    get_authored_papers,
    get_interactions,
    get_profile_papers,
)
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.sparse.arrays import BoolArray, IntArray
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    filter_entries,
    get_row_columns,
    get_row_indices,
    intersect_mask,
    l1_normalize_rows,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import (
    compact_columns,
    matmul_sparse,
    matmul_transposed,
)

# The minimum cosines at which two papers count as related.
MIN_TERM_SIMILARITY = 0.12
MIN_EMBEDDING_SIMILARITY = 0.55
OWN_PAPER_BONUS = 1.3  # users recognize their own papers best
MIN_CONCEPT_WEIGHT = 0.1
MIN_TOPIC_SHARE = 0.08


def collect_content_evidence(
    catalogue: Catalogue,
    content_store: ContentStore,
    users: IntArray,
    paper_lists: Sequence[IntArray],
) -> Iterator[ExplanationEvidence]:
    """Yield evidence for each user's papers, in order.

    `users` has shape (users,), and `paper_lists` has a 1-D array for each user.
    """
    profile_papers = UserProfiles(catalogue, users).interest_papers
    relations = np.full(profile_papers.nnz, ExplanationEvidence.TIE_CITED)
    relations[
        intersect_mask(profile_papers, get_interactions(catalogue, catalogue.saves, users))
    ] = ExplanationEvidence.TIE_SAVED
    relations[intersect_mask(profile_papers, get_authored_papers(catalogue, users))] = (
        ExplanationEvidence.TIE_OWN
    )
    # The seed sets also hold a saved paper's references, which were neither cited nor saved.
    is_displayable = catalogue.has_title[profile_papers.indices] & intersect_mask(
        profile_papers, get_profile_papers(catalogue, users)
    )
    topics = _compute_topic_shares(content_store, profile_papers)
    for row, papers in enumerate(paper_lists):
        entries = profile_papers.indptr[row] + np.flatnonzero(
            is_displayable[profile_papers.indptr[row] : profile_papers.indptr[row + 1]]
        )
        # Keys break ties, so that replicas agree. Index 0 is selected if no paper is similar.
        entries = entries[np.argsort(catalogue.papers.keys[profile_papers.indices[entries]])]
        candidates = np.r_[0, profile_papers.indices[entries]]
        candidate_relations = np.r_[ExplanationEvidence.TIE_CITED, relations[entries]]
        nearest = _find_most_similar(
            content_store,
            papers,
            candidates,
            is_own=candidate_relations == ExplanationEvidence.TIE_OWN,
        )
        evidence = [
            ExplanationEvidence(
                similar_work=catalogue.papers.keys[candidates[candidate_index]],
                similar_work_relation=candidate_relations[candidate_index],
            )
            for candidate_index in nearest
        ]
        top_concepts = top_k_per_row(content_store.get_concepts(papers), 1)
        user_topics = set(get_row_columns(topics, row))
        for paper_index, concept, weight in zip(
            get_row_indices(top_concepts), top_concepts.indices, top_concepts.data, strict=True
        ):
            evidence[paper_index].topic = content_store.text_model.taxonomy.labels[concept]
            evidence[paper_index].topic_is_shared = bool(
                concept in user_topics and weight >= MIN_CONCEPT_WEIGHT
            )
        yield from evidence


def _find_most_similar(
    content_store: ContentStore, papers: IntArray, candidates: IntArray, is_own: BoolArray
) -> IntArray:
    term_similarity = (
        matmul_transposed(
            content_store.get_term_rows(papers), content_store.get_term_rows(candidates)
        )
        / MIN_TERM_SIMILARITY
    )
    embedding_similarity = (
        content_store.get_embeddings(papers)
        @ content_store.get_embeddings(candidates).T
        / MIN_EMBEDDING_SIMILARITY
    )
    similarity = np.maximum(term_similarity, embedding_similarity)
    weighted_similarity = similarity * (similarity >= 1) * np.where(is_own, OWN_PAPER_BONUS, 1)
    return np.asarray(weighted_similarity.argmax(axis=1))


def _compute_topic_shares(content_store: ContentStore, paper_weights: CsrMatrix) -> CsrMatrix:
    """Use only each paper's top concept, because its second and third may be inaccurate."""
    weights, papers = compact_columns(paper_weights)
    shares = l1_normalize_rows(
        matmul_sparse(
            weights, l1_normalize_rows(top_k_per_row(content_store.get_concepts(papers), 1))
        )
    )
    return filter_entries(shares, shares.data >= MIN_TOPIC_SHARE)
