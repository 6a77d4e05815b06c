"""Induces a three-level taxonomy by recursive k-means clustering of papers."""

import warnings
from collections.abc import Callable

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from paperwake.proto.v1 import model_pb2
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.shared.recommender.sparse.csr import CsrMatrix, build_csr_from_coo
from paperwake.trainer.text.labels import label_clusters
from paperwake.trainer.text.rocchio import train_rocchio

TAXONOMY_DEPTH = 3
PAPERS_PER_LEAF = 25
MIN_TAXONOMY_LEAVES = 8
MAX_TAXONOMY_LEAVES = 400
MIN_CLUSTER_SIZE = 3


def induce_taxonomy(
    tfidf: CsrMatrix, lsa_vectors: FloatArray, vocabulary: IntArray, get_text: Callable[[int], str]
) -> model_pb2.Taxonomy:
    """`tfidf` and `lsa_vectors` have one row per paper; `get_text` takes a row index."""
    leaf_size = len(lsa_vectors) / np.clip(
        len(lsa_vectors) / PAPERS_PER_LEAF, MIN_TAXONOMY_LEAVES, MAX_TAXONOMY_LEAVES
    )
    cluster_rows: list[IntArray] = []
    parents: list[int] = []

    def split_cluster(rows: IntArray, parent: int, remaining_levels: int) -> None:
        cluster_count = max(2, round((len(rows) / leaf_size) ** (1 / remaining_levels)))
        for cluster in _cluster_papers(rows, lsa_vectors, cluster_count):
            cluster_rows.append(cluster)
            parents.append(parent)
            if remaining_levels > 1:
                split_cluster(cluster, len(cluster_rows) - 1, remaining_levels - 1)

    split_cluster(np.flatnonzero(lsa_vectors.any(axis=1)), -1, TAXONOMY_DEPTH)
    if not cluster_rows:
        return model_pb2.Taxonomy()
    concepts = np.repeat(np.arange(len(cluster_rows)), [len(rows) for rows in cluster_rows])
    is_leaf = ~np.isin(concepts, parents)
    shape = len(cluster_rows), len(lsa_vectors)
    leaf_membership = build_csr_from_coo(
        np.ones(is_leaf.sum()), concepts[is_leaf], np.concatenate(cluster_rows)[is_leaf], shape
    )
    labels = label_clusters(cluster_rows, tfidf[:, : len(vocabulary)], vocabulary, get_text)
    return train_rocchio(labels, parents, leaf_membership @ tfidf)


def _cluster_papers(rows: IntArray, lsa_vectors: FloatArray, cluster_count: int) -> list[IntArray]:
    """Return each cluster's rows, or nothing if the papers are too few or too similar to split."""
    if len(rows) < cluster_count * MIN_CLUSTER_SIZE:
        return []
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assignments = KMeans(cluster_count, n_init=2, random_state=0).fit_predict(lsa_vectors[rows])
    clusters = [rows[assignments == cluster_index] for cluster_index in range(cluster_count)]
    clusters = [cluster for cluster in clusters if len(cluster) >= MIN_CLUSTER_SIZE]
    return clusters if len(clusters) > 1 else []
