"""Boosted and muted topics. Each is stored as terms, and mapped to concepts under each model."""

from collections.abc import Sequence

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import Preferences, Subscriber
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr_from_coo,
    get_row_indices,
    l2_normalize_rows,
    max_per_row,
    top_k_per_row,
)
from paperwake.shared.recommender.text.text_model import TextModel

TOPIC_SCORE_BOOST = 1.5  # added to the log lift
MAX_TOPIC_LEAVES = 32
MAX_TERMS_PER_LEAF = 48
# Relative to the nearest concept's cosine, because a refit may split a topic in two.
MIN_RELATIVE_TOPIC_SIMILARITY = 0.6


def build_topic_definition(text_model: TextModel, label: str) -> Preferences.Topic:
    taxonomy = text_model.taxonomy
    topic = Preferences.Topic(label=label)
    subtree = taxonomy.get_subtree(taxonomy.labels.index(label))
    centroids = top_k_per_row(
        taxonomy.get_centroids(subtree)[:, : len(text_model.vocabulary)], MAX_TERMS_PER_LEAF
    )
    spans = [
        (start, end)
        for start, end in zip(centroids.indptr, centroids.indptr[1:], strict=False)
        if end > start
    ]
    for start, end in spans[:MAX_TOPIC_LEAVES]:
        terms = text_model.vocabulary[centroids.indices[start:end]]
        topic.leaves.add(terms=terms.tolist(), weights=centroids.data[start:end].tolist())
    return topic


class TopicPreferences:
    def __init__(self, text_model: TextModel) -> None:
        self._text_model = text_model
        # by user and concept: 1 boosts, -1 mutes
        self._preferences: dict[int, dict[int, int]] = {}

    def set_user_topics(self, users: IntArray, subscribers: Sequence[Subscriber]) -> None:
        """Replace the topics of `users`, shape (users,), with those of their `subscribers`."""
        for user, subscriber in zip(users.tolist(), subscribers, strict=True):
            self._preferences.pop(user, None)
            topics = [
                (self._resolve_concepts(topic), topic.muted) for topic in subscriber.tastes.topics
            ]
            # A narrower topic is applied later, so it overrides a broader one.
            for concepts, muted in sorted(topics, key=lambda entry: -len(entry[0])):
                preferences = self._preferences.setdefault(user, {})
                preferences |= dict.fromkeys(concepts.tolist(), -1 if muted else 1)

    def get_user_preferences(self, user: int) -> dict[int, int]:
        return self._preferences.get(user, {})

    def has_preferences(self, users: IntArray) -> bool:
        return not self._preferences.keys().isdisjoint(users.tolist())

    def compute_score_adjustments(self, users: IntArray, concepts: CsrMatrix) -> FloatArray:
        """Return adjustments, shape (users, papers), by each paper's top concept.

        `concepts` has shape (papers, concepts). A muted topic gives -inf.
        """
        top_concepts = top_k_per_row(concepts, 1)
        adjustments = np.zeros((len(users), concepts.shape[0]), "<f2")
        for row, user in enumerate(users.tolist()):
            if preferences := self.get_user_preferences(user):
                signs = np.array(
                    [preferences.get(concept, 0) for concept in top_concepts.indices.tolist()]
                )
                adjustments[row, get_row_indices(top_concepts)] = np.where(
                    signs < 0, -np.inf, signs * TOPIC_SCORE_BOOST
                )
        return adjustments

    def _resolve_concepts(self, topic: Preferences.Topic) -> IntArray:
        text_model = self._text_model
        taxonomy = self._text_model.taxonomy
        if topic.label in taxonomy.labels:
            return taxonomy.get_subtree(taxonomy.labels.index(topic.label))
        entries = [
            (row, *pair)
            for row, leaf in enumerate(topic.leaves)
            for pair in zip(leaf.terms, leaf.weights, strict=True)
        ]
        rows, terms, weights = np.array(entries, np.float64).reshape(-1, 3).T
        columns = text_model.get_term_columns(terms.astype(np.uint32))
        is_known = columns >= 0
        shape = (len(topic.leaves), text_model.column_count)
        values = weights[is_known].astype(np.float32)
        rows = rows[is_known]
        vectors = build_csr_from_coo(values, rows.astype(np.int64), columns[is_known], shape)
        cosines = taxonomy.classify_papers(l2_normalize_rows(vectors))
        max_cosines = max_per_row(cosines, cosines.data)[get_row_indices(cosines)]
        return np.unique(
            cosines.indices[cosines.data >= MIN_RELATIVE_TOPIC_SIMILARITY * max_cosines]
        )
