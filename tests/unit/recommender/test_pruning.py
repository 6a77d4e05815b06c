"""Pruned walks and candidate retrieval for large catalogues, tested on a small synthetic one."""

import numpy as np
import pytest

from paperwake.graph_walk import paper_candidates
from paperwake.profiler.paper_candidates import retrieve_papers_by_content
from paperwake.shared.recommender.catalogue.user_profiles import compute_eligibility_mask
from paperwake.shared.recommender.graph import walks
from paperwake.shared.recommender.graph.propagation import UNLIMITED_EDGE_BUDGET, propagate_sparse
from paperwake.shared.recommender.sparse.csr import build_csr
from tests.support.catalogues import fit_snapshot_and_model, generate_papers, make_corpus


@pytest.fixture(scope="module")
def fitted_catalogue():
    snapshot, model = fit_snapshot_and_model(
        make_corpus(generate_papers(size=2600, people=720, days=500))
    )
    users = np.arange(1, 61)
    papers = snapshot.catalogue.select_papers()

    def compute_top_ten():
        scores = snapshot.compute_scores(model, users, papers)
        scores[~compute_eligibility_mask(snapshot.catalogue, users, papers)] = -np.inf
        return scores, papers[np.argsort(-scores, axis=1)[:, :10]]

    return snapshot, users, compute_top_ten


def compute_recall(expected_papers, retrieved_papers):
    return np.mean(
        [
            np.isin(expected, retrieved).mean()
            for expected, retrieved in zip(expected_papers, retrieved_papers, strict=True)
        ]
    )


def test_a_pruned_step_keeps_the_highest_weighted_edges(fitted_catalogue):
    snapshot, _, _ = fitted_catalogue
    edges = snapshot.graph.get_relation("author")
    papers = snapshot.catalogue.select_papers()[:40]
    frontier = build_csr(0.5 ** np.arange(40), papers, np.array([0, 40]), 10**4)
    unpruned, pruned = (
        propagate_sparse(frontier, edges, 1, 0, budget) for budget in (UNLIMITED_EDGE_BUDGET, 12)
    )
    assert pruned.nnz <= 14 < 40 < unpruned.nnz
    assert 0.97 * unpruned.sum() < pruned.sum() < unpruned.sum()


def test_pruned_walks_keep_the_top_ten(fitted_catalogue, monkeypatch):
    _, _, compute_top_ten = fitted_catalogue
    exact_scores, expected_papers = compute_top_ten()
    monkeypatch.setattr(walks, "MAX_PAPERS_FOR_EXACT_WALKS", 0)
    monkeypatch.setattr(walks, "EDGE_BUDGET_PER_WALK", 512)
    pruned_scores, retrieved_papers = compute_top_ten()
    assert not np.allclose(pruned_scores, exact_scores, atol=0.01)
    assert compute_recall(expected_papers, retrieved_papers) >= 0.97


def test_a_small_candidate_set_contains_the_top_ten(fitted_catalogue):
    snapshot, users, compute_top_ten = fitted_catalogue
    graph_candidates = paper_candidates.retrieve_papers_by_graph(snapshot.graph, users, 128)
    content_candidates = retrieve_papers_by_content(
        snapshot.catalogue, snapshot.content_store, users, 64
    )
    retrieved_papers = list(map(np.union1d, graph_candidates, content_candidates, strict=True))
    assert max(map(len, retrieved_papers)) < len(snapshot.catalogue.select_papers()) / 8
    assert compute_recall(compute_top_ten()[1], retrieved_papers) >= 0.99
