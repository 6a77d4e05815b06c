"""Tunes the weights to one catalogue, and keeps them only if held-out nDCG improves."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.graph.walks import uses_exact_walks
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.sparse.arrays import FloatArray
from paperwake.trainer.datasets.labelled_queries import (
    LabelledQueries,
    build_feedback_queries,
    get_active_users,
    is_held_out,
    iter_yearly_queries,
)
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.metrics import (
    EVALUATION_DEPTH,
    compute_hit_mask,
    compute_ndcg,
    compute_standard_error,
    get_top_k_indices,
)
from paperwake.trainer.ranking.metapath_enumeration import enumerate_hops
from paperwake.trainer.ranking.metapath_selection import select_metapaths
from paperwake.trainer.ranking.negative_sampling import SampledBatch, TrainingExamples
from paperwake.trainer.ranking.optimizer import Hyperparameters, train_network
from paperwake.trainer.ranking.relation_weights import fit_relation_weights
from paperwake.trainer.ranking.training_set import TrainingSetBuilder

MAX_TUNING_YEARS = 5
TUNING_USERS_PER_YEAR = 500
MAX_FEEDBACK_USERS = 1500
# Each year has its own graphs in memory, so a very large catalogue uses fewer years.
MAX_TOTAL_SNAPSHOT_PAPERS = 2_000_000
MIN_TRAINING_QUERIES = 100
MIN_HELD_OUT_QUERIES = 30
METAPATH_SELECTION_USER_COUNT = 1200
MAX_ADDED_METAPATHS = 8
CONSERVATIVE_HYPERPARAMETERS = Hyperparameters(
    epochs=5, learning_rate=0.002, linear_l2_penalty=1.5, hidden_l2_penalty=0.5, dropout=0
)
# For a catalogue unlike those that trained the default model. These overfit other catalogues, so
# they must win by two standard errors.
AGGRESSIVE_HYPERPARAMETERS = Hyperparameters(
    epochs=12, learning_rate=0.01, linear_l2_penalty=0.05, hidden_l2_penalty=0.1, dropout=0.1
)


class QuerySplit(NamedTuple):
    training: list[LabelledQueries]
    # The latest year's citations, and a fixed quarter of the users. No fit trains on them, so the
    # comparison with the live model is unbiased.
    held_out: list[LabelledQueries]


def split_queries(dataset: TemporalDataset) -> QuerySplit | None:
    """Return training and held-out queries, or None if either set is too small."""
    year_count = int(
        np.clip(
            MAX_TOTAL_SNAPSHOT_PAPERS // max(dataset.ground_truth.active_paper_count, 1),
            2,
            MAX_TUNING_YEARS,
        )
    )
    latest_year, *earlier_years = list(
        iter_yearly_queries(dataset, year_count, TUNING_USERS_PER_YEAR)
    ) or [[]]
    split = QuerySplit(
        [year_queries for year in earlier_years for year_queries in year], latest_year
    )
    rng = np.random.default_rng(0)
    users = get_active_users(dataset)
    held_out_mask = np.array(
        [is_held_out(key) for key in dataset.ground_truth.people.keys[users]], bool
    )
    for query_sets, user_mask, user_count in (
        (split.training, ~held_out_mask, MAX_FEEDBACK_USERS),
        (split.held_out, held_out_mask, TUNING_USERS_PER_YEAR),
    ):
        if user_mask.any() and (
            queries := build_feedback_queries(
                dataset, rng.permutation(users[user_mask])[:user_count]
            )
        ):
            query_sets.insert(0, queries.sample_queries(user_count, rng))
    has_enough_queries = (
        sum(map(len, split.training)) >= MIN_TRAINING_QUERIES
        and sum(map(len, split.held_out)) >= MIN_HELD_OUT_QUERIES
    )
    return split if has_enough_queries else None


def compute_held_out_ndcg(model: Model, held_out: Sequence[LabelledQueries]) -> FloatArray:
    """Return each user's nDCG@100, which has lower variance than average precision."""
    ndcg_batches = []
    for queries in held_out:
        top_indices = get_top_k_indices(
            queries.snapshot.compute_scores(model, queries.users, queries.papers),
            queries.seen.toarray(),
        )
        ndcg_batches.append(
            compute_ndcg(
                compute_hit_mask(top_indices, queries.relevant.toarray()),
                queries.relevant.sum(axis=1),
                EVALUATION_DEPTH,
            )
        )
    return np.concatenate(ndcg_batches)


def tune_model(
    initial_model: Model, dataset: TemporalDataset, builder: TrainingSetBuilder, split: QuerySplit
) -> tuple[Model, FloatArray, str]:
    """Return the best model, its held-out nDCG per user, and a summary."""
    network = Network.from_message(initial_model.network)
    untuned_model = Model()
    batches = builder.sample_batches(split.training, network)
    hops = enumerate_hops(
        dataset.entity_types,
        dataset.entity_relations,
        has_saves=bool(dataset.interaction_histories),
    )
    pra = select_metapaths(
        hops,
        lambda metapaths: builder.build_metapath_examples(
            metapaths, take_first_batches(batches, METAPATH_SELECTION_USER_COUNT)
        ),
    )
    untuned_model.CopyFrom(initial_model)
    if pra.feature_names:
        untuned_model.pra.CopyFrom(pra.to_message())
    # Skipped on large graphs, since a random walk with restart visits every node.
    if uses_exact_walks(split.training[0].snapshot.graph):
        untuned_model.relation_weights.update(
            fit_relation_weights(split.training[0], initial_model.relation_weights)
        )

    added_metapaths = [
        metapath for metapath in pra.feature_names if metapath not in initial_model.paths
    ][:MAX_ADDED_METAPATHS]
    examples = TrainingExamples.concatenate_rows([batch.examples for batch in batches])
    if added_metapaths:
        examples = examples.concatenate_features(
            builder.build_metapath_examples(
                [MetaPath.from_string(metapath) for metapath in added_metapaths], batches
            )
        )
    untuned_model.scales.extend(builder.measured_scales.values())
    best_model = untuned_model
    best_ndcg = compute_held_out_ndcg(untuned_model, split.held_out)
    for hyperparameters, margin in (
        (CONSERVATIVE_HYPERPARAMETERS, 0),
        (AGGRESSIVE_HYPERPARAMETERS, 2),
    ):
        tuned_model = Model()
        tuned_model.CopyFrom(untuned_model)
        tuned_model.paths.extend(added_metapaths)
        tuned_model.network.CopyFrom(train_network(network, examples, hyperparameters).to_message())
        gains = compute_held_out_ndcg(tuned_model, split.held_out) - best_ndcg
        if gains.mean() > margin * compute_standard_error(gains):
            best_model = tuned_model
            best_ndcg = best_ndcg + gains
    if best_model is untuned_model:
        return (
            best_model,
            best_ndcg,
            "The default weights did better than tuned ones, so they stay.",
        )
    return (
        best_model,
        best_ndcg,
        f"The weights were tuned on {len(examples):,} lists of cited or saved papers.",
    )


def take_first_batches(batches: Sequence[SampledBatch], user_count: int) -> Sequence[SampledBatch]:
    """Return the shortest prefix of `batches` with at least `user_count` users, or all of them."""
    return batches[
        : int(np.searchsorted(np.cumsum([len(batch.examples) for batch in batches]), user_count))
        + 1
    ]
