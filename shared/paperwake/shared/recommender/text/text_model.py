"""The vector spaces in which papers are compared: TF-IDF and dense embeddings."""

from collections.abc import Sequence

import numpy as np

from paperwake.proto.v1 import model_pb2
from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    deserialize_array,
    l2_normalize_dense,
)
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr,
    encode_one_hot,
    l2_normalize_rows,
    replace_values,
)
from paperwake.shared.recommender.sparse.id_mapping import IdMapping
from paperwake.shared.recommender.sparse.matmul import as_row_view, matmul_sparse
from paperwake.shared.recommender.text.concepts import Taxonomy

EMBEDDING_SIZE = 384
# Out-of-vocabulary words are hashed into these columns, so new terms still match across papers.
OUT_OF_VOCABULARY_COLUMNS = 2**16
_SUBLINEAR_TF = 1 + np.log(np.arange(256).clip(1))


class TextModel:
    """An empty `message` gives all words equal weight, and is used until the first fit."""

    def __init__(self, message: model_pb2.TextModel) -> None:
        self.vocabulary: IntArray = deserialize_array(message.vocabulary, np.uint32)
        self.column_count = len(self.vocabulary) + OUT_OF_VOCABULARY_COLUMNS
        self.taxonomy = Taxonomy(message.taxonomy, self.column_count)
        idf = deserialize_array(message.idf)
        idf = np.r_[idf, np.full(OUT_OF_VOCABULARY_COLUMNS, idf.max(initial=1))]
        self._idf = as_row_view(
            replace_values(encode_one_hot(np.arange(self.column_count), self.column_count), idf)
        )
        self._term_mapping = IdMapping()
        self._term_mapping.add_keys(self.vocabulary)
        self._lsa_projection = deserialize_array(message.latent)
        self._embedding_basis = deserialize_array(message.embedding_basis)

    def get_term_columns(self, terms: IntArray) -> IntArray:
        """Return the column of each hashed term. Both arrays have shape (terms,).

        An out-of-vocabulary bigram gets -1, because most of them are coincidental.
        """
        columns = self._term_mapping.get_indices(terms) - 1
        unknown_words = np.flatnonzero((columns < 0) & (terms & 1 == 0))
        columns[unknown_words] = (
            len(self.vocabulary) + (terms[unknown_words] >> 1) % OUT_OF_VOCABULARY_COLUMNS
        )
        return columns

    def compute_tfidf(self, works: Sequence[Work]) -> CsrMatrix:
        """Return unit-norm sublinear TF-IDF vectors, shape (works, column_count)."""
        packed = [work.terms for work in works]
        columns = self.get_term_columns(np.frombuffer(b"".join(packed), "<u4"))
        counts = np.frombuffer(b"".join([work.term_counts for work in works]), np.uint8)
        offsets = np.cumsum([0, *map(len, packed)]) // 4
        term_frequencies = build_csr(
            _SUBLINEAR_TF[counts] * (columns >= 0), columns, offsets, self.column_count
        )
        # The product also sums the words that hash to the same column.
        weights = l2_normalize_rows(matmul_sparse(term_frequencies, self._idf))
        return replace_values(weights, weights.data.astype(np.float32))

    def compute_embeddings(self, works: Sequence[Work], term_weights: CsrMatrix) -> FloatArray:
        """Return unit vectors, shape (works, dimensions); zero for a work with no input.

        `term_weights` has shape (works, column_count).
        """
        if self._lsa_projection.size:
            return l2_normalize_dense(
                term_weights[:, : len(self._lsa_projection)] @ self._lsa_projection
            )
        vectors = unpack_embeddings(works)
        return (
            l2_normalize_dense(vectors @ self._embedding_basis)
            if self._embedding_basis.size
            else vectors
        )


def unpack_embeddings(works: Sequence[Work]) -> FloatArray:
    """Return the stored embeddings as unit or zero vectors, shape (works, EMBEDDING_SIZE)."""
    packed = b"".join(work.embedding or bytes(EMBEDDING_SIZE) for work in works)
    return l2_normalize_dense(
        np.frombuffer(packed, np.int8).reshape(-1, EMBEDDING_SIZE).astype(np.float32)
    )


def quantize_vectors(vectors: FloatArray) -> IntArray:
    """Return int8 vectors with the direction and shape, (..., dimensions), of `vectors`."""
    max_magnitudes = np.abs(vectors).max(axis=-1, keepdims=True, initial=1e-12)
    return np.asarray(np.rint(vectors * (127 / max_magnitudes)).astype(np.int8))
