"""Generates readable labels for induced topics."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from paperwake.shared.recommender.sparse.arrays import IntArray
from paperwake.shared.recommender.sparse.csr import CsrMatrix
from paperwake.shared.recommender.text.tokenization import extract_surface_forms, hash_word

PHRASES_PER_LABEL = 2
LABEL_CANDIDATE_COUNT = 12
BIGRAM_BOOST = 2.0  # "black holes" is more specific than "black"
LABEL_TEXT_SAMPLE_SIZE = 12
FREQUENCY_SMOOTHING = 0.01


def label_clusters(
    cluster_rows: Sequence[IntArray],
    tfidf: CsrMatrix,
    vocabulary: IntArray,
    get_text: Callable[[int], str],
) -> list[str]:
    """Label each cluster with the terms that are frequent in it and rare in the corpus.

    `tfidf` has shape (papers, terms). `get_text` takes one of its row indices.
    """
    corpus_frequencies = np.bincount(tfidf.indices, minlength=len(vocabulary)) / tfidf.shape[0]
    labels: list[str] = []
    for rows in cluster_rows:
        cluster_tfidf = tfidf[rows]
        term_columns, counts = np.unique(cluster_tfidf.indices, return_counts=True)
        log_ratios = np.log(
            (counts / len(rows) + FREQUENCY_SMOOTHING)
            / (corpus_frequencies[term_columns] + FREQUENCY_SMOOTHING)
        )
        term_scores = (
            cluster_tfidf.sum(axis=0)[term_columns]
            * log_ratios
            * np.where(vocabulary[term_columns] & 1, BIGRAM_BOOST, 1)
        )
        top_indices = np.argsort(-term_scores, kind="stable")[:LABEL_CANDIDATE_COUNT]
        columns = term_columns[top_indices[term_scores[top_indices] > 0]]
        ranked_rows = rows[np.argsort(-cluster_tfidf[:, columns].sum(axis=1), kind="stable")]
        texts = [get_text(row) for row in ranked_rows[:LABEL_TEXT_SAMPLE_SIZE]]
        labels.append(_build_label(vocabulary[columns].tolist(), texts, labels))
    return labels


def _build_label(terms: list[int], texts: list[str], existing_labels: list[str]) -> str:
    term_set = set(terms)
    form_counts = Counter(
        surface_form
        for text in texts
        for surface_form in extract_surface_forms(text)
        if surface_form[0] in term_set
    )
    phrase_by_term = dict(surface_form for surface_form, _ in reversed(form_counts.most_common()))
    phrases: list[str] = []
    for phrase in (phrase_by_term[term] for term in terms if term in phrase_by_term):
        used_word_hashes = {
            hash_word(word) for earlier_phrase in phrases for word in earlier_phrase.lower().split()
        }
        if used_word_hashes.isdisjoint(map(hash_word, phrase.split())):
            phrases.append(phrase)
    display_phrases: list[str] = []
    for phrase in phrases:
        display_phrases.append(_restore_surface_form(phrase, texts))
        # A child similar to its parent uses a later phrase, so that labels are unique.
        label = ", ".join([*display_phrases[: PHRASES_PER_LABEL - 1], display_phrases[-1]])
        if len(display_phrases) >= PHRASES_PER_LABEL and label not in existing_labels:
            return label
    return ", ".join(display_phrases) or "other"


def _restore_surface_form(phrase: str, texts: list[str]) -> str:
    """Return `phrase` with its usual case and hyphens in `texts`, as in "Yang-Mills" or "QCD"."""
    pattern = r"\b" + r"[-\s/]".join(map(re.escape, phrase.split())) + r"\b"
    form_counts = Counter(re.findall(pattern, " . ".join(texts), re.IGNORECASE))
    lowercase_forms = [
        form for form in form_counts if form.islower()
    ]  # capitals may be just title case
    return max(lowercase_forms or form_counts or [phrase], key=lambda form: form_counts[form])
