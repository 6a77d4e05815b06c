"""A taxonomy, its Rocchio classifier, and concept trees (Chandrasekaran's method)."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from paperwake.proto.v1 import model_pb2
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray, deserialize_array
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr,
    build_csr_from_coo,
    encode_one_hot,
    filter_entries,
    l1_normalize_rows,
    sum_per_row,
)
from paperwake.shared.recommender.sparse.matmul import (
    compact_columns,
    matmul_dense,
    matmul_sparse,
    matmul_transposed,
)

CONCEPTS_PER_PAPER = 3
COSINE_BATCH_SIZE = 2**22


class ConceptTreeOptions(NamedTuple):
    """The defaults are the best-performing values in the thesis."""

    alpha: float = 0.33  # the fraction of a concept's weight added to its parent
    beta: int = 10  # the number of profile concepts that select candidates
    use_time_decay: bool = False  # whether a candidate's weights decay with its age


class Taxonomy:
    def __init__(self, message: model_pb2.Taxonomy, terms: int) -> None:
        self.labels = list(message.labels)
        self.parents = np.array(message.parents, np.int64)
        offsets = (
            deserialize_array(message.offsets, np.int32) if self.labels else np.zeros(1, np.int32)
        )
        columns = deserialize_array(message.terms, np.int32)
        self._centroids = build_csr(
            deserialize_array(message.weights), columns, offsets, terms
        ).T.tocsr()
        self._ancestor_weights: dict[float, CsrMatrix] = {}

    def __len__(self) -> int:
        return len(self.labels)

    def classify_papers(self, term_weights: CsrMatrix) -> CsrMatrix:
        """Return the cosines to the nearest centroids: (papers, terms) to (papers, concepts)."""
        batch_size = COSINE_BATCH_SIZE // max(len(self), 1)
        if term_weights.shape[0] <= batch_size:
            return self._classify_batch(term_weights)
        starts = range(0, term_weights.shape[0], batch_size)
        return vstack(
            [self._classify_batch(term_weights[start : start + batch_size]) for start in starts],
            format="csr",
        )

    def _classify_batch(self, term_weights: CsrMatrix) -> CsrMatrix:
        cosines = matmul_dense(term_weights, self._centroids)
        rows = np.arange(term_weights.shape[0])
        concept_count = min(CONCEPTS_PER_PAPER, len(self))
        top_concepts = np.empty((len(rows), concept_count), np.int32)
        values = np.empty((len(rows), concept_count), "f4")
        for rank in range(concept_count):
            columns = cosines.argmax(axis=1)
            top_concepts[:, rank] = columns
            values[:, rank] = cosines[rows, columns]
            cosines[rows, columns] = 0
        nearest = build_csr(
            values.ravel(),
            top_concepts.ravel(),
            np.arange(len(rows) + 1) * concept_count,
            len(self),
        )
        return filter_entries(nearest, nearest.data > 0)

    def build_concept_trees(
        self, concepts: CsrMatrix, alpha: float = ConceptTreeOptions().alpha
    ) -> CsrMatrix:
        """Convert concept vectors to trees. Both have shape (rows, concepts).

        Each tree sums to 1, so that its total weight does not dominate the tree distance.
        """
        if alpha not in self._ancestor_weights:
            self._ancestor_weights[alpha] = build_ancestor_weights(self.parents, alpha)
        return l1_normalize_rows(matmul_sparse(concepts, self._ancestor_weights[alpha]))

    @cached_property
    def ancestor_matrix(self) -> CsrMatrix:
        """Shape (concepts, concepts): each row has a 1 for the concept and for each ancestor."""
        return build_ancestor_weights(self.parents, alpha=1)

    @cached_property
    def root_matrix(self) -> CsrMatrix:
        """Shape (concepts, concepts): each row has a 1 for the concept's top-level ancestor."""
        return csr_array(self.ancestor_matrix * (self.parents < 0))

    def get_subtree(self, concept: int) -> IntArray:
        """Return `concept` and its descendants as a sorted 1-D array."""
        descendants: IntArray = self.ancestor_matrix[:, [concept]].nonzero()[0]
        return np.sort(descendants)

    def get_centroids(self, concepts: IntArray) -> CsrMatrix:
        """Return the centroids of `concepts`, shape (n,), as a matrix of shape (n, terms)."""
        return csr_array(self._centroids[:, concepts].T)

    def get_label_path(self, concept: int) -> list[str]:
        if concept < 0:
            return []
        return [*self.get_label_path(self.parents[concept]), self.labels[concept]]


def build_ancestor_weights(parents: IntArray, alpha: float) -> CsrMatrix:
    """Return a matrix, (concepts, concepts), that propagates weights from leaves to roots.

    Multiplying by it adds `alpha` times each child's weight to its parent. `parents` has shape
    (concepts,), and is negative for a root.
    """
    concept_count = len(parents)
    children = np.flatnonzero(parents >= 0)
    child_to_parent = build_csr_from_coo(
        np.full(len(children), alpha), children, parents[children], (concept_count, concept_count)
    )
    matrix_power = csr_array(eye_array(concept_count))
    total = matrix_power
    while (matrix_power := matrix_power @ child_to_parent).nnz:
        total = total + matrix_power
    return total


def compute_tree_distance(profiles: CsrMatrix, papers: CsrMatrix) -> FloatArray:
    """Return tree edit distances, shape (profiles, papers): on one taxonomy, L1 distances.

    Both arguments have one column per concept.
    """
    total_weights = sum_per_row(profiles, profiles.data)[:, None] + sum_per_row(papers, papers.data)
    return np.asarray(total_weights - 2 * compute_tree_overlap(profiles, papers))


def compute_tree_overlap(profiles: CsrMatrix, papers: CsrMatrix) -> FloatArray:
    """Return the summed minimum weight of each pair of trees, shape (profiles, papers).

    Both arguments have one column per concept.
    """
    entries, used_concepts = compact_columns(papers)
    weights = matmul_transposed(profiles, encode_one_hot(used_concepts, papers.shape[1])).T
    minima = np.minimum(weights[entries.indices], entries.data[:, None])
    entries_by_paper = build_csr(
        np.ones(papers.nnz, "f4"), np.arange(papers.nnz), papers.indptr, papers.nnz
    )
    return np.asarray((entries_by_paper @ minima).T)
