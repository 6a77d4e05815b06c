import numpy as np
import pytest
from scipy.sparse import csr_array

from paperwake.proto.v1 import model_pb2
from paperwake.shared.recommender.catalogue.catalogue import Catalogue
from paperwake.shared.recommender.catalogue.user_profiles import UserProfiles
from paperwake.shared.recommender.content.baselines import score_concept_trees
from paperwake.shared.recommender.content.content_store import ContentStore
from paperwake.shared.recommender.ranking.methods import RANKING_METHODS
from paperwake.shared.recommender.sparse.csr import top_k_per_row
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions, Taxonomy
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.text.rocchio import train_rocchio
from tests.support.catalogues import (
    fit_snapshot_and_model,
    make_corpus,
    make_paper,
    make_person_key,
    make_work,
    make_work_key,
    rank_recent_papers,
)
from tests.support.sample import SAMPLE_AUTHOR_IDS, SAMPLE_PAPERS


def build_taxonomy(parents):
    return train_rocchio(list("ABCDEF")[: len(parents)], parents, csr_array((len(parents), 1)))


def test_the_worked_example_of_the_thesis():
    works = [make_work(make_paper("one", by=["me"])), make_work(make_paper("two", by=["me"]))]
    works[0].concepts.MergeFrom(
        type(works[0].concepts)(model_version=1, ids=[0, 1, 2], weights=[0.1, 0.3, 0.2])
    )
    works[1].concepts.MergeFrom(
        type(works[1].concepts)(model_version=1, ids=[3, 1, 4], weights=[0.3, 0.5, 0.6])
    )
    catalogue = Catalogue()
    content_store = ContentStore(
        TextModel(model_pb2.TextModel(taxonomy=build_taxonomy([-1] * 5))), 1
    )
    content_store.apply_works(*catalogue.apply_works(works), len(catalogue.papers))
    profiles = UserProfiles(
        catalogue, np.array([catalogue.people.get_index(make_person_key("me"))])
    )
    profile = top_k_per_row(content_store.sum_concepts(profiles.seed_sets["wrote"]), 5)
    assert ["ABCDE"[concept] for concept in profile.indices] == list("BEDCA")
    # A seed set gives the mean of the two papers, whereas the thesis has their sum.
    np.testing.assert_allclose(2 * profile.data, [0.8, 0.6, 0.3, 0.2, 0.1], rtol=1e-6)


def score_papers(papers, options, recency=(1, 1)):
    """Score `papers` in a taxonomy with roots A (children C, D and E) and B (child F)."""
    tree = Taxonomy(build_taxonomy([-1, -1, 0, 0, 0, 1]), 1)
    profile = csr_array([[0, 0, 0.9, 0.1, 0, 0]])
    return score_concept_trees(tree, profile, csr_array(papers), np.array(recency), options)[0]


def test_alpha_gives_weight_to_a_sibling_concept():
    with_sibling = [0, 0, 0.5, 0, 0.5, 0]
    with_unrelated = [0, 0, 0.5, 0, 0, 0.5]
    assert np.ptp(score_papers([with_sibling, with_unrelated], ConceptTreeOptions(alpha=0))) == 0
    assert (
        np.argmax(score_papers([with_unrelated, with_sibling], ConceptTreeOptions(alpha=0.33))) == 1
    )


def test_beta_limits_the_concepts_that_select_candidates():
    papers = [[0, 0, 1.0, 0, 0, 0], [0, 0, 0, 1.0, 0, 0]]
    assert np.isfinite(score_papers(papers, ConceptTreeOptions(beta=2))).tolist() == [True, True]
    assert np.isfinite(score_papers(papers, ConceptTreeOptions(beta=1))).tolist() == [True, False]


def test_recency_puts_the_newer_of_two_equal_papers_first():
    assert (
        np.argmax(score_papers([[0, 0, 1.0, 0, 0, 0]] * 2, ConceptTreeOptions(), recency=(0.3, 1)))
        == 1
    )


@pytest.fixture(scope="module")
def fitted_sample():
    return fit_snapshot_and_model(make_corpus(SAMPLE_PAPERS))


def test_a_users_scores_do_not_depend_on_the_other_users_in_the_batch():
    many_author_papers = [
        paper
        | {
            "id": f"big{index}",
            "authors": [{"id": f"x{author_index}"} for author_index in range(300)],
        }
        for index, paper in enumerate(SAMPLE_PAPERS[:5])
    ]
    snapshot, model = fit_snapshot_and_model(make_corpus(SAMPLE_PAPERS + many_author_papers))
    users = snapshot.catalogue.people.get_indices(
        np.array([make_person_key(author) for author in ("x0", *SAMPLE_AUTHOR_IDS[:3])])
    )
    papers = snapshot.catalogue.select_papers()
    batch_scores = snapshot.compute_scores(model, users, papers)
    np.testing.assert_allclose(
        batch_scores[1:], snapshot.compute_scores(model, users[1:], papers), atol=0.02
    )


@pytest.mark.parametrize("method", RANKING_METHODS)
def test_every_method_ranks_papers_of_the_authors_field_first(fitted_sample, method):
    venues = {make_work_key(paper["id"]): paper["venue"] for paper in SAMPLE_PAPERS}
    for author, authored_paper in (
        (SAMPLE_AUTHOR_IDS[0], SAMPLE_PAPERS[0]),
        (SAMPLE_AUTHOR_IDS[-1], SAMPLE_PAPERS[11]),
    ):
        top_keys = rank_recent_papers(*fitted_sample, author, method)[:2]
        assert [venues[work_key] for work_key in top_keys] == [authored_paper["venue"]] * 2
