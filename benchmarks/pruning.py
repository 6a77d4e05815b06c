"""Measures the recall lost to pruning, on a real catalogue small enough to rank exactly.

Usage: python -m benchmarks.pruning papers.jsonl.gz 2000
"""

import sys
from pathlib import Path

import numpy as np

from paperwake.cli.corpus_loader import read_corpus
from paperwake.graph_walk import paper_candidates as graph_candidates
from paperwake.profiler import paper_candidates as content_candidates
from paperwake.shared.recommender.catalogue.user_profiles import (
    compute_eligibility_mask,
    get_profile_sizes,
)
from paperwake.shared.recommender.graph import walks
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.sparse.arrays import IntArray, iter_chunks
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.datasets.labelled_queries import sample_sorted
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.fit import refit_model

SAMPLED_USER_COUNT = 300
BENCHMARK_FEED_SIZE = 128
BENCHMARK_FEED_BATCH_SIZE = 6
MIN_PROFILE_SIZE = 3


def main() -> None:
    corpus = read_corpus(Path(sys.argv[1]), before=int(sys.argv[2]) + 1)
    model = refit_model(corpus, load_default_model()).model or load_default_model()
    snapshot = TemporalDataset(corpus, TextModel(model.text)).get_snapshot()
    catalogue = snapshot.catalogue
    recent_papers = snapshot.catalogue.select_papers()
    active_users = np.flatnonzero(
        get_profile_sizes(catalogue, np.arange(len(catalogue.people))) >= MIN_PROFILE_SIZE
    )
    users = sample_sorted(active_users, SAMPLED_USER_COUNT, np.random.default_rng(0))

    def rank_candidates(user_batch: IntArray, candidate_lists: list[IntArray]) -> list[IntArray]:
        papers = np.unique(np.concatenate(candidate_lists))
        scores = snapshot.compute_scores(model, user_batch, papers)
        scores[~compute_eligibility_mask(catalogue, user_batch, papers)] = -np.inf
        rows = zip(candidate_lists, scores, strict=True)
        return [
            candidates[np.argsort(-row[np.searchsorted(papers, candidates)])]
            for candidates, row in rows
        ]

    exact_rankings = rank_candidates(users, [recent_papers] * len(users))
    walks.MAX_PAPERS_FOR_EXACT_WALKS = 0
    pruned_rankings = []
    for user_batch in iter_chunks(users, BENCHMARK_FEED_BATCH_SIZE):
        graph_papers = graph_candidates.retrieve_papers_by_graph(
            snapshot.graph, user_batch, 2 * BENCHMARK_FEED_SIZE
        )
        content_papers = content_candidates.retrieve_papers_by_content(
            catalogue, snapshot.content_store, user_batch, BENCHMARK_FEED_SIZE
        )
        pruned_rankings += rank_candidates(
            user_batch, list(map(np.union1d, graph_papers, content_papers, strict=True))
        )
    mean_candidate_count = np.mean(list(map(len, pruned_rankings)))
    print(f"{mean_candidate_count:.0f} of {len(recent_papers):,} recent papers are scored.")
    for k in 10, 100:
        pairs = zip(exact_rankings, pruned_rankings, strict=True)
        recall = np.mean([np.isin(exact[:k], pruned[:k]).mean() for exact, pruned in pairs])
        print(f"Top {k}: {recall:.1%}")


if __name__ == "__main__":
    main()
