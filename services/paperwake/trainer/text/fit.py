"""Fits the text model: vocabulary and IDF, the dense vector space, and the taxonomy."""

import heapq
from collections.abc import Sequence

import numpy as np
from sklearn.utils.extmath import randomized_svd

from paperwake.proto.v1 import model_pb2
from paperwake.proto.v1.catalogue_pb2 import Work
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    l2_normalize_dense,
    serialize_array,
    unpack_rows,
)
from paperwake.shared.recommender.sparse.csr import CsrMatrix
from paperwake.shared.recommender.text.feature_extraction import get_record_text
from paperwake.shared.recommender.text.text_model import TextModel, unpack_embeddings
from paperwake.trainer.datasets.corpus import Corpus
from paperwake.trainer.text.supervised_taxonomy import (
    extract_concept_definitions,
    train_supervised_taxonomy,
)
from paperwake.trainer.text.taxonomy_clustering import induce_taxonomy

TEXT_SAMPLE_SIZE = 50_000
MAX_VOCABULARY_SIZE = 300_000
MIN_UNIGRAM_DOCUMENT_FREQUENCY = 2
MIN_BIGRAM_DOCUMENT_FREQUENCY = 3
LSA_TERM_COUNT = 30_000
LSA_DIMENSIONS = 128
PROJECTED_EMBEDDING_SIZE = 192
MIN_EMBEDDING_COVERAGE = 0.95
MIN_TEXT_SAMPLE_SIZE = 20


def sample_works_with_text(works: Sequence[Work]) -> list[Work]:
    """Return the works with the lowest keys. Keys are hashes, so this is a stable random sample."""
    return heapq.nsmallest(
        TEXT_SAMPLE_SIZE, (work for work in works if work.terms), key=lambda work: work.key
    )


def fit_text_model(corpus: Corpus) -> tuple[model_pb2.TextModel, str]:
    """Return the text model and a summary of its taxonomy."""
    message = model_pb2.TextModel()
    sample = sample_works_with_text(corpus.works)
    if len(sample) < MIN_TEXT_SAMPLE_SIZE:
        return message, "Too few have any text to find topics."
    _fit_vocabulary(message, sample)
    text_model = TextModel(message)
    records = [corpus.records[work.key] for work in sample]
    tfidf = text_model.compute_tfidf(sample)
    entity_type = corpus.taxonomy_definition.from_records
    lsa_vectors = _fit_lsa(message, tfidf[:, : min(LSA_TERM_COUNT, len(text_model.vocabulary))])
    embedded_works = [work for work in sample if work.embedding]
    if len(embedded_works) >= MIN_EMBEDDING_COVERAGE * len(sample):
        _fit_embedding_basis(message, unpack_embeddings(embedded_works))
    concepts = (
        extract_concept_definitions(records, entity_type)
        if entity_type
        else corpus.taxonomy_definition.concepts
    )
    if concepts:
        taxonomy, summary = train_supervised_taxonomy(
            concepts, entity_type, sample, tfidf, text_model
        )
    else:
        taxonomy = induce_taxonomy(
            tfidf, lsa_vectors, text_model.vocabulary, lambda row: get_record_text(records[row])
        )
        summary = f"{len(taxonomy.labels):,} topics were induced" + (
            f", as too few records carry a {entity_type}." if entity_type else "."
        )
    message.taxonomy.CopyFrom(taxonomy)
    return message, summary


def _fit_lsa(message: model_pb2.TextModel, tfidf: CsrMatrix) -> FloatArray:
    """Store the LSA projection in `message`; return unwhitened vectors (papers, dimensions)."""
    if (dimension_count := min(LSA_DIMENSIONS, min(tfidf.shape) // 3)) < 2:
        return np.zeros((tfidf.shape[0], 0))
    paper_vectors, singular_values, term_vectors = randomized_svd(
        tfidf, dimension_count, n_iter=3, random_state=0
    )
    whitened = term_vectors.T / np.maximum(singular_values, singular_values[0] / 1000)
    message.latent.CopyFrom(serialize_array(whitened / np.abs(whitened).max(), "<f2"))
    return l2_normalize_dense(paper_vectors * singular_values)


def _fit_vocabulary(message: model_pb2.TextModel, sample: Sequence[Work]) -> None:
    terms, document_frequencies = np.unique(
        unpack_rows([work.terms for work in sample], "<u4")[1], return_counts=True
    )
    frequent_indices = np.flatnonzero(
        document_frequencies
        >= np.where(terms & 1, MIN_BIGRAM_DOCUMENT_FREQUENCY, MIN_UNIGRAM_DOCUMENT_FREQUENCY)
    )
    vocabulary_indices = frequent_indices[
        np.argsort(-document_frequencies[frequent_indices], kind="stable")[:MAX_VOCABULARY_SIZE]
    ]
    message.vocabulary.CopyFrom(serialize_array(terms[vocabulary_indices], "<u4"))
    message.idf.CopyFrom(
        serialize_array(
            1 + np.log((1 + len(sample)) / (1 + document_frequencies[vocabulary_indices])), "<f4"
        )
    )


def _fit_embedding_basis(message: model_pb2.TextModel, vectors: FloatArray) -> None:
    """Replace the LSA projection in `message` with a basis that halves the embedding size.

    There is no whitening: it gains nothing within a field and distorts distances between fields.
    """
    message.ClearField("latent")
    # With fewer vectors, the basis might omit directions that later papers need.
    if len(vectors) >= 2 * PROJECTED_EMBEDDING_SIZE:
        eigenvectors = np.linalg.eigh(vectors.T @ vectors)[1][:, ::-1]
        message.embedding_basis.CopyFrom(
            serialize_array(eigenvectors[:, :PROJECTED_EMBEDDING_SIZE], "<f4")
        )
