"""Measures how well a user's saved papers predict their other saves. Dates are not required.

    saved_papers.py PAPERS.jsonl[.gz] [READS.jsonl[.gz]] [--without FIELD ...]

Each line of READS is {"reader": id, "papers": [ids]}. Without that file, each reference list is
used as one user's saves. A third of the saves of 1,000 held-out users is hidden, and is removed
from the corpus before training.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from paperwake.cli.corpus_loader import build_corpus
from paperwake.cli.input.files import read_text
from paperwake.proto.v1.catalogue_pb2 import VERDICT_SAVED, InteractionHistory
from paperwake.shared.hashed_keys import DEFAULT_SOURCE, compute_person_key, compute_work_key
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.records.schema import Record
from paperwake.trainer import metrics
from paperwake.trainer.datasets.corpus import Corpus
from paperwake.trainer.datasets.labelled_queries import (
    build_feedback_queries,
    drop_latest_saves,
    get_active_users,
    is_held_out,
)
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.fit import refit_model, train_model

EVALUATED_USER_COUNT = 1000


def read_jsonl_file(path: Path) -> Iterator[Any]:
    return map(json.loads, filter(None, read_text(path).split("\n")))


def load_corpus_with_saves(
    papers_file: Path, reads_file: Path | None, excluded_fields: list[str]
) -> Corpus:
    papers = list(read_jsonl_file(papers_file))
    if reads_file:
        saves_by_user = {row["reader"]: row["papers"] for row in read_jsonl_file(reads_file)}
    else:
        saves_by_user = {
            f"reader of {paper['id']}": paper["references"]
            for paper in papers
            if paper["references"]
        }
        excluded_fields = [*excluded_fields, "references"]
    records = (
        Record.model_validate(
            {field: value for field, value in paper.items() if field not in excluded_fields}
        )
        for paper in papers
    )
    corpus = build_corpus([record.to_message(DEFAULT_SOURCE) for record in records])
    histories = [
        InteractionHistory(
            key=compute_person_key(DEFAULT_SOURCE, user_id),
            interactions=[
                InteractionHistory.Interaction(
                    work=compute_work_key(DEFAULT_SOURCE, paper_id), feedback_type=VERDICT_SAVED
                )
                for paper_id in paper_ids
            ],
        )
        for user_id, paper_ids in saves_by_user.items()
    ]
    return replace(corpus, interaction_histories=histories)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("papers", type=Path)
    parser.add_argument("reads", type=Path, nargs="?")
    parser.add_argument("--without", nargs="*", default=[])
    options = parser.parse_args()
    corpus = load_corpus_with_saves(options.papers, options.reads, options.without)
    training_corpus = replace(
        corpus,
        interaction_histories=[
            drop_latest_saves(history) if is_held_out(history.key) else history
            for history in corpus.interaction_histories
        ],
    )
    untrained_model = (
        refit_model(training_corpus, load_default_model()).model or load_default_model()
    )
    trained_model, summary = train_model(training_corpus, untrained_model)
    trained_model = trained_model or untrained_model
    dataset = TemporalDataset(corpus, TextModel(trained_model.text))
    users = [
        user
        for user in get_active_users(dataset)
        if is_held_out(dataset.ground_truth.people.keys[user])
    ]
    queries = build_feedback_queries(dataset, np.array(users[:EVALUATED_USER_COUNT]))
    relevant = queries.relevant.toarray()
    seen = queries.seen.toarray()
    print(f"{summary}\n{len(queries.papers):,} papers are ranked for {len(queries):,} readers.")
    runs = {"hybrid, untrained": (untrained_model, "hybrid")}
    runs |= {
        name: (trained_model, name) for name in ("hybrid", "pra", "rwr", "community", "content")
    }
    for name, (model, method) in runs.items():
        scores = queries.snapshot.compute_scores(model, queries.users, queries.papers, method)
        hits = metrics.compute_hit_mask(metrics.get_top_k_indices(scores, seen), relevant)
        precisions = metrics.compute_average_precision(hits, relevant.sum(axis=1))
        recall = (hits.sum(axis=1) / relevant.sum(axis=1)).mean()
        error = metrics.compute_standard_error(precisions)
        print(f"{name:<18} MAP {precisions.mean():.3f} ± {error:.3f}  recall@100 {recall:.3f}")
    print("The heaviest paths:", *trained_model.pra.signals[:6], sep="\n  ")


if __name__ == "__main__":
    main()
