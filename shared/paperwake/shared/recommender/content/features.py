"""Content features for a batch of users and papers."""

from collections.abc import Callable, Iterator

import numpy as np

from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import (
    build_seed_sets,
    get_coauthor_papers,
)
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.ranking.quantization import RawFeature
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    iter_chunks,
    l2_normalize_dense,
)
from paperwake.shared.recommender.sparse.csr import CsrMatrix, jit_kernel, sum_per_row
from paperwake.shared.recommender.sparse.matmul import (
    compact_columns,
    matmul_transposed,
    stack_rows,
)
from paperwake.shared.recommender.text.concepts import compute_tree_overlap

POOLING_BATCH_SIZE = 256  # bounds the paper-to-paper similarity matrix
CONTENT_SEED_SETS = ("wrote", "wrote_lately", "cited_lately", "disliked")


def compute_content_features(
    catalogue: Catalogue, content_store: ContentStore, users: IntArray, papers: IntArray
) -> Iterator[RawFeature]:
    """Yield features of shape (users, papers), or (1, papers) if independent of the user."""
    seed_sets = build_seed_sets(catalogue, users)
    paper_weights = stack_rows(*(seed_sets[name] for name in CONTENT_SEED_SETS))
    weights, profile_papers = compact_columns(paper_weights)
    terms = content_store.get_term_rows(profile_papers)
    embeddings = content_store.get_embeddings(profile_papers)
    means, power_means = _pool_similarities(
        weights,
        papers,
        lambda batch: matmul_transposed(terms, content_store.get_term_rows(batch)),
        use_eighth_power=False,
    )
    yield from _split_by_seed_set("terms", means, power_means, is_signed=False)
    # Embeddings within one field are all similar, so pooling needs a higher power.
    means, power_means = _pool_similarities(
        weights,
        papers,
        lambda batch: embeddings @ content_store.get_embeddings(batch).T,
        use_eighth_power=True,
    )
    norms = np.linalg.norm(content_store.sum_embeddings(paper_weights), axis=1, keepdims=True)
    yield from _split_by_seed_set(
        "meaning", means / np.maximum(norms, 1e-12), power_means, is_signed=True
    )
    yield from _compute_coauthor_features(
        content_store, get_coauthor_papers(catalogue, seed_sets["wrote_lately"]), papers
    )
    taxonomy = content_store.text_model.taxonomy
    trees = taxonomy.build_concept_trees(content_store.get_concepts(papers))
    for name in "wrote", "cited_lately":
        profile = taxonomy.build_concept_trees(content_store.sum_concepts(seed_sets[name]))
        yield RawFeature(f"concepts: tree of {name}", 2 * compute_tree_overlap(profile, trees))
    yield RawFeature(
        "paper: terms", content_store.get_term_rows(papers).lengths[None, :].astype(float)
    )


def _compute_coauthor_features(
    content_store: ContentStore, coauthor_papers: CsrMatrix, papers: IntArray
) -> Iterator[RawFeature]:
    terms = content_store.sum_terms(coauthor_papers)
    norms = np.maximum(np.sqrt(sum_per_row(terms, terms.data)), 1e-30)
    # The square root stops the terms of one long-running topic from dominating.
    terms.data = np.sqrt(terms.data, dtype=np.float32)
    cosines = (
        matmul_transposed(terms, content_store.get_term_rows(papers))
        / norms.astype(np.float32)[:, None]
    )
    yield RawFeature("terms: cosine to circle", cosines)
    centroids = l2_normalize_dense(content_store.sum_embeddings(coauthor_papers))
    yield RawFeature(
        "meaning: cosine to circle",
        centroids @ content_store.get_embeddings(papers).T,
        is_signed=True,
    )


def _split_by_seed_set(
    space: str, means: FloatArray, power_means: FloatArray, is_signed: bool
) -> Iterator[RawFeature]:
    splits = (np.split(values, len(CONTENT_SEED_SETS)) for values in (means, power_means))
    for name, mean, power_mean in zip(CONTENT_SEED_SETS, *splits, strict=True):
        # A dislike applies to similar papers, not to a whole field.
        if name != "disliked":
            yield RawFeature(f"{space}: mean to {name}", mean, is_signed)
        yield RawFeature(f"{space}: nearest in {name}", power_mean)


def _pool_similarities(
    paper_weights: CsrMatrix,
    papers: IntArray,
    compute_similarities: Callable[[IntArray], FloatArray],
    use_eighth_power: bool,
) -> FloatArray:
    """Return shape (2, rows, papers): the mean similarity, and the mean 4th or 8th power.

    The most similar papers dominate the second, which preserves a user's minor interests.
    """
    batches = []
    for batch in iter_chunks(papers, POOLING_BATCH_SIZE):
        batches.append(np.zeros((2, paper_weights.shape[0], len(batch)), np.float32))
        _accumulate_pooled(
            paper_weights.indptr,
            paper_weights.indices,
            paper_weights.data,
            compute_similarities(batch),
            use_eighth_power,
            *batches[-1],
        )
    return np.concatenate(batches, axis=2)


@jit_kernel
def _accumulate_pooled(
    offsets: IntArray,
    profile_papers: IntArray,
    weights: FloatArray,
    similarities: FloatArray,
    use_eighth_power: bool,
    means: FloatArray,
    power_means: FloatArray,
) -> None:
    for row in range(len(offsets) - 1):
        mean = means[row]
        power_mean = power_means[row]
        for index in range(offsets[row], offsets[row + 1]):
            weight = weights[index]
            similarity_row = similarities[profile_papers[index]]
            for paper in range(len(similarity_row)):
                # Tiny values are dropped before their powers become subnormal, which is slow.
                power = (
                    similarity_row[paper] * similarity_row[paper]
                    if similarity_row[paper] > 1e-3
                    else np.float32(0)
                )
                power *= power
                mean[paper] += weight * similarity_row[paper]
                power_mean[paper] += weight * (power * power if use_eighth_power else power)
