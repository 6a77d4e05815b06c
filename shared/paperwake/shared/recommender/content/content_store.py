"""Papers' term, concept and embedding vectors under one model version."""

from collections.abc import Sequence

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.shared.recommender.sparse.adjacency import Adjacency, propagate_weights
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray, ensure_capacity
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr_from_coo,
    get_row_indices,
    jit_kernel,
)
from paperwake.shared.recommender.sparse.matmul import RowView
from paperwake.shared.recommender.text.text_model import TextModel, quantize_vectors


class ContentStore:
    """Rows are catalogue paper indices. A paper known only as a reference has empty rows."""

    def __init__(self, text_model: TextModel, version: int) -> None:
        self.text_model = text_model
        self._version = version
        self._terms = Adjacency(weighted=True)
        self._concepts = Adjacency(weighted=True)
        dimension_count = text_model.compute_embeddings([], text_model.compute_tfidf([])).shape[1]
        self._embeddings = np.zeros((1, dimension_count), np.int8)
        # scales each embedding to unit norm
        self._inverse_norms = np.zeros(1, np.float32)

    def reserve_capacity(self, paper_count: int) -> None:
        self._terms.reserve_capacity(paper_count)
        self._concepts.reserve_capacity(paper_count)
        self._embeddings = ensure_capacity(self._embeddings, paper_count)
        self._inverse_norms = ensure_capacity(self._inverse_norms, paper_count)

    def apply_works(self, papers: IntArray, works: Sequence[Work], paper_count: int) -> None:
        """Store the vectors of `works` in the rows `papers`, shape (works,)."""
        self.reserve_capacity(paper_count)
        term_weights = self.text_model.compute_tfidf(works)
        for adjacency, matrix in (
            (self._terms, term_weights),
            (self._concepts, self._resolve_concepts(works, term_weights)),
        ):
            adjacency.clear_edges(papers)
            adjacency.add_edges(papers[get_row_indices(matrix)], matrix.indices, matrix.data)
        embeddings = quantize_vectors(self.text_model.compute_embeddings(works, term_weights))
        self._embeddings[papers] = embeddings
        self._inverse_norms[papers] = 1 / np.maximum(
            np.linalg.norm(embeddings.astype("f4"), axis=1), 1
        )

    def get_term_matrix(self, papers: IntArray) -> CsrMatrix:
        """Return TF-IDF vectors, shape (papers, terms)."""
        self._ensure_loaded(papers)
        return self._terms.get_neighbours(papers, self.text_model.column_count)

    def get_term_rows(self, papers: IntArray) -> RowView:
        """Like `get_term_matrix`, as a view that is valid until the next modification."""
        self._ensure_loaded(papers)
        return self._terms.get_row_view(self.text_model.column_count, papers)

    def get_concepts(self, papers: IntArray) -> CsrMatrix:
        """Return concept weights, shape (papers, concepts)."""
        self._ensure_loaded(papers)
        return self._concepts.get_neighbours(papers, len(self.text_model.taxonomy))

    def get_embeddings(self, papers: IntArray) -> FloatArray:
        """Return unit or zero vectors, shape (papers, dimensions)."""
        self._ensure_loaded(papers)
        return np.asarray(self._embeddings[papers] * self._inverse_norms[papers, None])

    def sum_terms(self, paper_weights: CsrMatrix) -> CsrMatrix:
        """Return weighted sums of TF-IDF vectors: (rows, all papers) to (rows, terms)."""
        self._ensure_loaded(paper_weights.indices)
        return propagate_weights(paper_weights, self._terms, self.text_model.column_count)

    def sum_concepts(self, paper_weights: CsrMatrix) -> CsrMatrix:
        """Return weighted sums of concept vectors: (rows, all papers) to (rows, concepts)."""
        self._ensure_loaded(paper_weights.indices)
        return propagate_weights(paper_weights, self._concepts, len(self.text_model.taxonomy))

    def sum_embeddings(self, paper_weights: CsrMatrix) -> FloatArray:
        """Return weighted sums of embeddings: (rows, all papers) to (rows, dimensions)."""
        self._ensure_loaded(paper_weights.indices)
        weights = (paper_weights.data * self._inverse_norms[paper_weights.indices]).astype(
            np.float32
        )
        return _sum_weighted_vectors(
            paper_weights.indptr, paper_weights.indices, weights, self._embeddings
        )

    def _ensure_loaded(self, papers: IntArray) -> None:
        """Hook for lazy subclasses, called before the rows of `papers` are read."""

    def _resolve_concepts(self, works: Sequence[Work], term_weights: CsrMatrix) -> CsrMatrix:
        """Return the works' concepts, reclassifying those from another model version."""
        is_current = np.array(
            [work.concepts.model_version == self._version for work in works], bool
        )
        if not is_current.any():
            return self.text_model.taxonomy.classify_papers(term_weights)
        stored_entries = [
            (row, concept, weight)
            for row in np.flatnonzero(is_current).tolist()
            for concept, weight in zip(
                works[row].concepts.ids, works[row].concepts.weights, strict=True
            )
        ]
        rows, concepts, values = np.array(stored_entries, np.float32).reshape(-1, 3).T
        reclassified = self.text_model.taxonomy.classify_papers(term_weights[~is_current])
        return build_csr_from_coo(
            np.r_[values, reclassified.data],
            np.r_[rows, np.flatnonzero(~is_current)[get_row_indices(reclassified)]],
            np.r_[concepts, reclassified.indices],
            (len(works), len(self.text_model.taxonomy)),
        )


@jit_kernel
def _sum_weighted_vectors(
    offsets: IntArray, papers: IntArray, weights: FloatArray, vectors: IntArray
) -> FloatArray:
    sums = np.zeros((len(offsets) - 1, vectors.shape[1]), np.float32)
    for row, total in enumerate(sums):
        for index in range(offsets[row], offsets[row + 1]):
            weight = weights[index]
            vector = vectors[papers[index]]
            for axis in range(len(total)):
                total[axis] += weight * np.float32(vector[axis])
    return sums
