from collections import Counter

import numpy as np
import pytest
from scipy.sparse import csr_array

from paperwake.shared.recommender.sparse.csr import top_k_per_row
from paperwake.shared.recommender.text.concepts import build_ancestor_weights, compute_tree_distance
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.text.fit import fit_text_model
from tests.support.catalogues import make_corpus, make_paper, make_work
from tests.support.sample import SAMPLE_PAPERS


@pytest.fixture(scope="module")
def fitted_sample():
    corpus = make_corpus(SAMPLE_PAPERS)
    return corpus.works, TextModel(fit_text_model(corpus)[0])


def test_a_parent_concept_receives_a_fraction_of_each_childs_weight():
    ancestor_weights = build_ancestor_weights(np.array([-1, 0, 1, 1]), alpha=0.5)
    np.testing.assert_allclose([0, 0.2, 0.4, 0.8] @ ancestor_weights, [0.4, 0.8, 0.4, 0.8])


def test_tree_distance_is_the_cost_of_insertions_deletions_and_substitutions():
    profile = csr_array([[0.5, 0.5, 0]])
    papers = csr_array([[0.5, 0.5, 0], [0.2, 0, 0.8], [0, 0, 0]])
    np.testing.assert_allclose(compute_tree_distance(profile, papers), [[0, 0.3 + 0.5 + 0.8, 1]])


def test_the_induced_taxonomy_has_three_levels_and_each_paper_has_three_concepts(fitted_sample):
    works, text_model = fitted_sample
    assert (
        max(
            len(text_model.taxonomy.get_label_path(concept))
            for concept in range(len(text_model.taxonomy))
        )
        == 3
    )
    assert set(
        np.diff(text_model.taxonomy.classify_papers(text_model.compute_tfidf(works)).indptr)
    ) == {3}


def test_induced_concepts_separate_the_fields_that_the_sample_was_made_from(fitted_sample):
    works, text_model = fitted_sample
    top_concepts = top_k_per_row(
        text_model.taxonomy.classify_papers(text_model.compute_tfidf(works)), 1
    ).indices
    pair_counts = Counter(
        zip(top_concepts, (paper["venue"] for paper in SAMPLE_PAPERS), strict=True)
    )
    majority_counts = {
        concept: count for (concept, _), count in reversed(pair_counts.most_common())
    }
    assert sum(majority_counts.values()) / len(SAMPLE_PAPERS) > 0.95


def test_a_new_paper_is_assigned_a_topic_with_a_relevant_label(fitted_sample):
    _, text_model = fitted_sample
    new_work = make_work(
        make_paper("new", "Coral bleaching and reef recovery after marine heatwaves")
    )
    (top_concept,) = top_k_per_row(
        text_model.taxonomy.classify_papers(text_model.compute_tfidf([new_work])), 1
    ).indices
    coral_text = " ".join(
        f"{paper['title']} {paper['abstract']}" for paper in SAMPLE_PAPERS[::12]
    ).lower()
    phrases = text_model.taxonomy.labels[top_concept].lower().split(", ")
    assert all(len(phrase) > 3 and phrase in coral_text for phrase in phrases)


@pytest.mark.parametrize(
    "titles", [["Editorial"] * 60, [f"w{index}" for index in range(60)], [""] * 60]
)
def test_a_catalogue_with_nothing_to_cluster_gets_no_topics(titles):
    corpus = make_corpus([make_paper(f"p{index}", title) for index, title in enumerate(titles)])
    text_model = TextModel(fit_text_model(corpus)[0])
    assert text_model.taxonomy.classify_papers(text_model.compute_tfidf(corpus.works)).nnz == 0
