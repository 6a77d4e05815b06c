"""Train a Rocchio classifier: one TF-IDF centroid for each concept."""

from collections.abc import Sequence

from paperwake.proto.v1 import model_pb2
from paperwake.shared.recommender.sparse.arrays import FloatArray, serialize_array
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    get_row_indices,
    l2_normalize_rows,
    top_k_per_row,
)

MAX_CENTROID_TERMS = 400


def train_rocchio(
    labels: Sequence[str],
    parents: Sequence[int],
    tfidf_sums: CsrMatrix,
    centroid_weights: FloatArray | None = None,
) -> model_pb2.Taxonomy:
    """Build a taxonomy from `tfidf_sums`, of shape (concepts, terms).

    A concept with an empty row is only a parent. `centroid_weights` has shape (concepts,).
    """
    centroids = l2_normalize_rows(top_k_per_row(tfidf_sums.tocsr(), MAX_CENTROID_TERMS))
    if centroid_weights is not None:
        centroids.data *= centroid_weights[get_row_indices(centroids)]
    return model_pb2.Taxonomy(
        labels=labels,
        parents=parents,
        offsets=serialize_array(centroids.indptr, "<i4"),
        terms=serialize_array(centroids.indices, "<i4"),
        weights=serialize_array(centroids.data, "<f4"),
    )
