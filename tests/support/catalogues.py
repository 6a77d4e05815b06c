"""Synthetic catalogues, and works built from them by the production code."""

import random
import time
from dataclasses import replace
from datetime import date, timedelta

import numpy as np

from paperwake.cli.corpus_loader import build_corpus
from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.proto.v1.catalogue_pb2 import InteractionHistory
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.shared.hashed_keys import compute_person_key, compute_work_key
from paperwake.shared.recommender.catalogue.user_profiles import compute_eligibility_mask
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.text.feature_extraction import extract_work_features
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.shared.records.formats import validation
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.evaluation.comparison import diversify_rankings
from paperwake.trainer.fit import refit_model
from paperwake.trainer.metrics import get_top_k_indices

LAST_PUBLICATION_DATE = date(2024, 6, 30)


def make_paper(id_, title="", by=(), cites=(), published="2024-06-01", **fields):
    authors = [{"id": author, "name": author.title()} for author in by]
    return {
        "id": id_,
        "title": title,
        "published": published,
        "authors": authors,
        "references": list(cites),
        **fields,
    }


def make_person_key(id_):
    return compute_person_key("default", id_)


def make_work_key(id_):
    return compute_work_key("default", id_)


def make_record(fields, source="default"):
    return validation.convert_entry_to_record(fields, source)


def make_work(record, revision=1):
    if record.get("deleted"):
        return extract_work_features(make_work_key(record["id"]), revision, WorkCluster())
    transaction = CatalogueTransaction(time.time())
    transaction.ingest_records([make_record(record)], backfill=True)
    return extract_work_features(
        make_work_key(record["id"]),
        revision,
        transaction.work_resolver.clusters[make_work_key(record["id"])],
    )


def make_corpus(records, **overrides):
    return replace(build_corpus([make_record(record) for record in records]), **overrides)


def generate_papers(size, people, days, topics=24, seed=0):
    """Return `size` papers, oldest first, over the `days` days up to `LAST_PUBLICATION_DATE`.

    The `people` authors are spread over `topics` topics, which form a ring: a paper draws its
    synthetic words, authors and references from its own topic and the two adjacent ones.
    """
    rng = random.Random(seed)
    papers = []
    paper_ids_by_topic = [[] for _ in range(topics)]

    def sample_nearby_topic(topic):
        return (topic + rng.choice([0, 0, 0, 0, 1, -1])) % topics

    def generate_text(topic, word_count):
        return " ".join(
            f"t{sample_nearby_topic(topic)}w{int(rng.expovariate(0.12))}" for _ in range(word_count)
        )

    for number in range(size):
        topic = rng.randrange(topics)
        authors = {
            f"a{sample_nearby_topic(topic) + topics * rng.randrange(people // topics)}"
            for _ in range(2)
        }
        candidate_references = [
            paper_ids_by_topic[sample_nearby_topic(topic)][-40:] for _ in range(6)
        ]
        papers.append(
            make_paper(
                f"p{number}",
                f"{generate_text(topic, 6)} study {number}",
                sorted(authors),
                sorted({rng.choice(ids) for ids in candidate_references if ids}),
                str(LAST_PUBLICATION_DATE - timedelta(days * (size - 1 - number) // size)),
                abstract=generate_text(topic, 30),
                keywords=[generate_text(topic, 1)],
            )
        )
        paper_ids_by_topic[topic].append(f"p{number}")
    return papers


def collect_author_ids(papers):
    return sorted({author["id"] for paper in papers for author in paper.get("authors", [])})


def make_interaction_history(user_id, revision=1, **ids_by_feedback_type):
    """Example: `make_interaction_history("me", saved=["p1"], disliked=["p2"])`."""
    interactions = [
        InteractionHistory.Interaction(
            work=make_work_key(id_), feedback_type=f"VERDICT_{feedback_type.upper()}"
        )
        for feedback_type, ids in ids_by_feedback_type.items()
        for id_ in ids
    ]
    return InteractionHistory(
        key=make_person_key(user_id), revision=revision, interactions=interactions
    )


def rank_recent_papers(snapshot, model, author, method="hybrid", options=None):
    """Return the work keys of the recent papers, in the ranker's order for `author`."""
    users = np.array([snapshot.catalogue.people.get_index(make_person_key(author))])
    papers = snapshot.catalogue.select_papers()
    scores = snapshot.compute_scores(model, users, papers, method, options)
    ranked_indices = get_top_k_indices(
        scores, ~compute_eligibility_mask(snapshot.catalogue, users, papers)
    )
    if method == "hybrid":
        ranked_indices = diversify_rankings(snapshot, users, papers, scores, ranked_indices)
    return snapshot.catalogue.papers.keys[papers[ranked_indices[ranked_indices >= 0]]].tolist()


def fit_snapshot_and_model(corpus):
    """Return the latest snapshot of `corpus`, and its refitted model or else the default."""
    model = refit_model(corpus, load_default_model()).model or load_default_model()
    return TemporalDataset(corpus, TextModel(model.text)).get_snapshot(), model
