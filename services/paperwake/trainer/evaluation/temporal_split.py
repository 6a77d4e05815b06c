"""A temporal split: train on earlier years, rank one year, and label by later citations."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.errors import UserError
from paperwake.shared.recommender.graph.metapath import get_entity_types
from paperwake.shared.recommender.ranking.default_model import load_default_model
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.datasets.corpus import Corpus
from paperwake.trainer.datasets.labelled_queries import (
    LabelledQueries,
    build_citation_queries,
    sample_sorted,
)
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.fit import get_model_metapaths, refit_model, train_model

MIN_PAPERS_PER_TEST_AUTHOR = 3  # written by the end of the test year
MAX_TEST_AUTHORS = 1000


@dataclass(frozen=True)
class TemporalSplit:
    corpus: Corpus
    dataset: TemporalDataset
    model: Model
    queries: LabelledQueries
    first_day: int
    last_day: int


def build_temporal_split(
    corpus: Corpus, year: int, fresh: bool, hidden_reference_share: float
) -> TemporalSplit:
    """Train on papers before `year`. If `fresh`, hide citations of that year's papers."""
    first_day = date(year, 1, 1).toordinal()
    last_day = date(year, 12, 31).toordinal()
    training_corpus = replace(
        corpus, works=[work for work in corpus.works if work.date_ordinal < first_day]
    )
    if not any(first_day <= work.date_ordinal <= last_day for work in corpus.works):
        raise UserError(f"The catalogue has no papers of {year}.")
    # As in a running system: the automatic fit, and then `train`.
    model = refit_model(training_corpus, load_default_model()).model or load_default_model()
    model = train_model(training_corpus, model, hidden_reference_share).model or model
    dataset = TemporalDataset(
        corpus,
        TextModel(model.text),
        sorted(get_entity_types(get_model_metapaths(model))),
        hidden_reference_share,
    )
    snapshot = dataset.get_snapshot(last_day, uncited_from=first_day if fresh else None)
    queries = build_citation_queries(
        dataset,
        snapshot,
        last_day,
        snapshot.catalogue.select_papers(since=first_day),
        MIN_PAPERS_PER_TEST_AUTHOR,
    )
    if len(queries) < 2:
        raise UserError(
            f"Too few authors with {MIN_PAPERS_PER_TEST_AUTHOR} papers cite a paper of {year} "
            "in a later year; "
            "the catalogue needs reference lists, and papers after that year."
        )
    sampled_rows = sample_sorted(
        np.arange(len(queries)), MAX_TEST_AUTHORS, np.random.default_rng(0)
    )
    return TemporalSplit(
        corpus, dataset, model, queries.select_users(sampled_rows), first_day, last_day
    )
