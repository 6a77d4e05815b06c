"""Fits the bundled default model from several catalogues."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean

from paperwake.proto.v1 import model_pb2
from paperwake.shared.recommender.graph.metapath import MetaPath, describe_metapath
from paperwake.shared.recommender.ranking.default_model import CO_SAVED_FEATURE
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.datasets.corpus import Corpus
from paperwake.trainer.datasets.labelled_queries import iter_yearly_queries
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.fit import get_model_metapaths
from paperwake.trainer.ranking.metapath_enumeration import enumerate_hops
from paperwake.trainer.ranking.metapath_selection import select_metapaths
from paperwake.trainer.ranking.negative_sampling import SampledBatch, TrainingExamples
from paperwake.trainer.ranking.optimizer import (
    Hyperparameters,
    calibrate_network,
    initialize_network,
    train_network,
)
from paperwake.trainer.ranking.relation_weights import fit_relation_weights
from paperwake.trainer.ranking.training_set import TrainingSetBuilder
from paperwake.trainer.ranking.tuning import METAPATH_SELECTION_USER_COUNT, take_first_batches
from paperwake.trainer.text.fit import fit_text_model

# Chosen by an L1 penalty and by ablation, on the tuning years that docs/ranking.md names.
DEFAULT_METAPATHS = [
    MetaPath.from_string(text)
    for text in (
        "wrote ~cites",
        "wrote ~cites cites",
        "wrote author ~author author ~author",
        "wrote author ~author recent cites ~cites",
        "wrote ~cites recent author ~author recent cites ~cites",
        "wrote_lately author ~author | even peak",
        "wrote_lately author ~author author ~author",
        "wrote_lately author ~author author ~author | even",
        "wrote_lately cites ~cites | even",
        "wrote_lately ~cites cites | even",
        "wrote_lately word ~word | even",
        "wrote_lately tag ~tag | even",
        "cited_lately author ~author cites",
        "cited_lately author ~author author ~author",
        "cited_lately author ~author recent cites ~cites | even",
        "cited_lately cites author ~author",
        "cited_lately ~cites | even",
        "cited_lately ~cites cites | even",
        "cited_lately ~cites author ~author | even",
        "cited_lately ~cites recent author ~author | even peak",
        "cited_lately ~cites recent author ~author recent cites ~cites | even",
        "cited_lately word ~word | even",
        "cited_lately tag ~tag | even",
        "cited_new ~cites cites",
        "cited_new author ~author recent cites ~cites",
        "wrote_lately author ~author cites",
        "wrote_lately cites ~cites cites | even",
        "wrote_lately word ~word recent cites | even",
        "cited_lately ~cites recent cites",
        "cited_lately ~cites recent author ~author cites | even",
        "year cites author ~author",
        CO_SAVED_FEATURE,
    )
]
DEFAULT_MODEL_YEARS = 6
DEFAULT_MODEL_USERS_PER_YEAR = 800
# Data augmentation: each catalogue is also used with the reference lists of these fractions of its
# papers removed.
REFERENCE_DROPOUT_RATES = (0.5, 1.0)
REFERENCE_DROPOUT_YEARS = 2
REFERENCE_DROPOUT_USERS_PER_YEAR = 450
NETWORK_HYPERPARAMETERS = Hyperparameters(
    epochs=8, learning_rate=0.003, linear_l2_penalty=0.3, hidden_l2_penalty=0.1, dropout=0.2
)
LINEAR_HYPERPARAMETERS = Hyperparameters(
    epochs=4, learning_rate=0.003, linear_l2_penalty=0.15, hidden_l2_penalty=5, dropout=0
)
SMALL_CATALOGUE_SIZE = 500
# The training catalogues have no user feedback, so these weights are constants.
DISLIKE_WEIGHT = -0.2
CO_SAVED_WEIGHT = 0.5


def fit_default_model(corpora: Sequence[Corpus]) -> model_pb2.Model:
    example_sets = []
    selection_data = []
    relation_weights: dict[str, float] = {}
    for corpus in corpora:
        text_model = TextModel(fit_text_model(corpus)[0])
        for reference_dropout in 0, *REFERENCE_DROPOUT_RATES:
            dataset = TemporalDataset(corpus, text_model, reference_dropout=reference_dropout)
            builder = TrainingSetBuilder(dataset, DEFAULT_METAPATHS, {})
            sample_sizes = (
                (REFERENCE_DROPOUT_YEARS, REFERENCE_DROPOUT_USERS_PER_YEAR)
                if reference_dropout
                else (DEFAULT_MODEL_YEARS, DEFAULT_MODEL_USERS_PER_YEAR)
            )
            yearly_queries = iter_yearly_queries(dataset, *sample_sizes)
            queries = [year_queries for year in yearly_queries for year_queries in year]
            batches = builder.sample_batches(queries, initialize_network(builder.feature_names))
            example_sets += [batch.examples for batch in batches]
            if not reference_dropout:
                selection_data.append(
                    (builder, take_first_batches(batches, METAPATH_SELECTION_USER_COUNT))
                )
                relation_weights = fit_relation_weights(queries[0], relation_weights)
    examples = TrainingExamples.concatenate_rows(example_sets)
    network = _set_feedback_weights(_train_ensemble(examples))
    model = model_pb2.Model(
        summary="The bundled default; nothing has been fitted yet.",
        paths=map(str, DEFAULT_METAPATHS),
        network=network.to_message(),
        pra=_fit_default_pra(selection_data).to_message(),
        relation_weights=relation_weights,
    )
    model.meanings.update(
        {str(metapath): describe_metapath(metapath) for metapath in get_model_metapaths(model)}
    )
    model.scales.extend(_compute_small_catalogue_scales(corpora, get_model_metapaths(model)))
    return model


def _fit_default_pra(
    selection_data: Sequence[tuple[TrainingSetBuilder, Sequence[SampledBatch]]],
) -> Network:
    return select_metapaths(
        enumerate_hops(["tag"], model_pb2.EntityRelations(), has_saves=False),
        lambda metapaths: TrainingExamples.concatenate_rows(
            [
                builder.build_metapath_examples(metapaths, batches)
                for builder, batches in selection_data
            ]
        ),
    )


def _train_ensemble(examples: TrainingExamples) -> Network:
    """Return the mean of a network with a hidden layer and a linear model.

    The hidden layer is more accurate at the top ranks. At low ranks, where few examples constrain
    it, it has high variance and the linear model does not.
    """
    network, linear_model = (
        train_network(initialize_network(examples.feature_names), examples, hyperparameters)
        for hyperparameters in (NETWORK_HYPERPARAMETERS, LINEAR_HYPERPARAMETERS)
    )
    ensemble = replace(
        network,
        linear_weights=(network.linear_weights + linear_model.linear_weights) / 2,
        output_weights=network.output_weights / 2,
    )
    return calibrate_network(ensemble, examples)


def _set_feedback_weights(network: Network) -> Network:
    linear_weights = network.linear_weights.copy()
    hidden_weights = network.hidden_weights.copy()
    for column, name in enumerate(network.feature_names):
        if name == CO_SAVED_FEATURE or name.endswith("disliked"):
            linear_weights[column] = CO_SAVED_WEIGHT if name == CO_SAVED_FEATURE else DISLIKE_WEIGHT
            hidden_weights[:, column] = 0
    return replace(network, linear_weights=linear_weights, hidden_weights=hidden_weights)


def _compute_small_catalogue_scales(
    corpora: Sequence[Corpus], metapaths: Sequence[MetaPath]
) -> list[model_pb2.FeatureScale]:
    """Return the scales used before the first fit, with few papers and no text model."""
    scales_by_feature = defaultdict(list)
    for corpus in corpora:
        latest_works = sorted(corpus.works, key=lambda work: (work.date_ordinal, work.key))[
            -SMALL_CATALOGUE_SIZE:
        ]
        dataset = TemporalDataset(
            replace(corpus, works=latest_works), TextModel(model_pb2.TextModel())
        )
        for name, scale in TrainingSetBuilder(dataset, metapaths, {}).measured_scales.items():
            scales_by_feature[name].append(scale)
    return [
        model_pb2.FeatureScale(
            signal=name,
            mean=mean(scale.mean for scale in scales),
            deviation=mean(scale.deviation for scale in scales),
        )
        for name, scales in sorted(scales_by_feature.items())
    ]
