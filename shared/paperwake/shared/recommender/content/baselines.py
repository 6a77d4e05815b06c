"""The methods of Chandrasekaran's thesis: concept trees, concept vectors and TF-IDF neighbours."""

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import YEARLY_DECAY, build_seed_sets
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray, iter_chunks
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    get_row_indices,
    replace_values,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import compact_columns, matmul_transposed
from paperwake.shared.recommender.text.concepts import (
    ConceptTreeOptions,
    Taxonomy,
    compute_tree_distance,
)

TFIDF_NEIGHBOUR_COUNT = 10
CONCEPT_CANDIDATE_COUNT = 1000
_MAX_COSINES_PER_BATCH = 2**24


def score_text_baseline(
    catalogue: Catalogue,
    content_store: ContentStore,
    method: str,
    options: ConceptTreeOptions,
    users: IntArray,
    papers: IntArray,
) -> FloatArray:
    """Return scores of shape (users, papers), with -inf where `method` gives no score."""
    authored = build_seed_sets(catalogue, users)["wrote"]
    if method == "tfidf":
        return _score_nearest_neighbours(content_store, authored, papers)
    time_decay = (
        catalogue.compute_time_decay(papers, YEARLY_DECAY)
        if options.use_time_decay
        else np.ones(len(papers))
    )
    options = options._replace(alpha=0) if method == "concept-vector" else options
    return score_concept_trees(
        content_store.text_model.taxonomy,
        content_store.sum_concepts(authored),
        content_store.get_concepts(papers),
        time_decay,
        options,
    )


def score_concept_trees(
    taxonomy: Taxonomy,
    profiles: CsrMatrix,
    papers: CsrMatrix,
    time_decay: FloatArray,
    options: ConceptTreeOptions,
) -> FloatArray:
    """Return negated tree distances, shape (profiles, papers), with -inf for non-candidates.

    A profile's top concepts select the candidates. `profiles` and `papers` have one column per
    concept, and `time_decay` has shape (papers,).
    """
    selection_scores = matmul_transposed(top_k_per_row(profiles, options.beta), papers) * time_decay
    rank = min(CONCEPT_CANDIDATE_COUNT, selection_scores.shape[1])
    is_candidate = (selection_scores > 0) & (
        selection_scores >= np.partition(selection_scores, -rank, axis=1)[:, [-rank]]
    )
    trees = taxonomy.build_concept_trees(papers, options.alpha)
    trees = replace_values(trees, trees.data * time_decay[get_row_indices(trees)])
    return np.where(
        is_candidate,
        -compute_tree_distance(taxonomy.build_concept_trees(profiles, options.alpha), trees),
        -np.inf,
    )


def _score_nearest_neighbours(
    content_store: ContentStore, authored: CsrMatrix, papers: IntArray
) -> FloatArray:
    """Score the nearest neighbours of each authored paper by their summed TF-IDF cosines."""
    weights, authored_papers = compact_columns(authored)
    terms = content_store.get_term_rows(papers)
    scores = np.zeros((weights.shape[0], len(papers)))
    rank = min(TFIDF_NEIGHBOUR_COUNT, len(papers))
    for batch in iter_chunks(
        np.arange(len(authored_papers)), max(1, _MAX_COSINES_PER_BATCH // len(papers))
    ):
        cosines = matmul_transposed(content_store.get_term_rows(authored_papers[batch]), terms) * (
            authored_papers[batch, None] != papers
        )
        scores += weights[:, batch] @ (
            cosines * (cosines >= np.partition(cosines, -rank, axis=1)[:, [-rank]])
        )
    return np.where(scores > 0, scores, -np.inf)
