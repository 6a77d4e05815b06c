"""Fits a model version to a corpus. Deterministic, and independent of record arrival order."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.recommender.graph.metapath import (
    MetaPath,
    describe_metapath,
    get_entity_types,
)
from paperwake.shared.recommender.ranking.default_model import (
    MIN_PAPERS_TO_FIT,
    get_feature_scales,
    has_user_scales,
    load_default_model,
)
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer.datasets.corpus import Corpus
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.metrics import compute_standard_error
from paperwake.trainer.ranking.training_set import TrainingSetBuilder
from paperwake.trainer.ranking.tuning import compute_held_out_ndcg, split_queries, tune_model
from paperwake.trainer.text.fit import fit_text_model


class FitResult(NamedTuple):
    model: Model | None  # None if the live model should remain active
    message: str


def refit_model(corpus: Corpus, live_model: Model) -> FitResult:
    """Refit the corpus statistics and the taxonomy, keeping the weights of `live_model`."""
    return _fit_model(corpus, live_model, live_model, train_weights=False)


def train_model(corpus: Corpus, live_model: Model, reference_dropout: float = 0) -> FitResult:
    """Refit and train new weights, starting from the defaults so that fits are independent.

    `reference_dropout` is the fraction of papers whose reference lists are hidden from features.
    """
    return _fit_model(
        corpus,
        load_default_model(),
        live_model,
        train_weights=True,
        reference_dropout=reference_dropout,
    )


def get_model_metapaths(model: Model) -> list[MetaPath]:
    return [
        MetaPath.from_string(metapath)
        for metapath in dict.fromkeys([*model.paths, *model.pra.signals])
    ]


def _fit_model(
    corpus: Corpus,
    initial_model: Model,
    live_model: Model,
    train_weights: bool,
    reference_dropout: float = 0,
) -> FitResult:
    paper_count = sum(not work.deleted for work in corpus.works)
    if paper_count < MIN_PAPERS_TO_FIT:
        return FitResult(
            None, f"A fit needs {MIN_PAPERS_TO_FIT} papers, so the model stays as it is."
        )
    text_message, taxonomy_summary = fit_text_model(corpus)
    model = Model(
        papers=paper_count,
        text=text_message,
        links=corpus.entity_relations,
        paths=initial_model.paths,
        network=initial_model.network,
        pra=initial_model.pra,
    )
    model.relation_weights.update(initial_model.relation_weights)
    dataset = TemporalDataset(
        corpus,
        TextModel(text_message),
        sorted(get_entity_types(get_model_metapaths(live_model))),
        reference_dropout,
    )
    builder = TrainingSetBuilder(
        dataset,
        [MetaPath.from_string(metapath) for metapath in model.paths],
        get_feature_scales(load_default_model()),
    )
    builder.measure_metapath_scales(get_model_metapaths(model))
    _finalize_model(model, builder)
    model.summary = f"Fitted on {paper_count:,} papers. {taxonomy_summary}"
    if not train_weights:
        return FitResult(model, model.summary)
    if not (split := split_queries(dataset)):
        model.summary += (
            " There are too few citations and saves to learn from, so the default weights stay."
        )
        return FitResult(model, model.summary)
    model, ndcg, weights_summary = tune_model(model, dataset, builder, split)
    _finalize_model(model, builder)
    model.summary += f" {weights_summary}"
    content_store = dataset.build_content_store(TextModel(live_model.text))
    live_ndcg = compute_held_out_ndcg(
        live_model,
        [
            replace(queries, snapshot=replace(queries.snapshot, content_store=content_store))
            for queries in split.held_out
        ],
    )
    comparison = f"nDCG {ndcg.mean():.4f}, against the live model's {live_ndcg.mean():.4f}"
    # A difference within one standard error is insignificant, so the newer statistics win.
    if (ndcg - live_ndcg).mean() < -compute_standard_error(ndcg - live_ndcg):
        return FitResult(
            None, f"The new model is worse on held-out time ({comparison}), so the live one stays."
        )
    return FitResult(model, f"{model.summary} On held-out time it has {comparison}.")


def _finalize_model(model: Model, builder: TrainingSetBuilder) -> None:
    """Store feature scales and metapath descriptions in `model`, and calibrate its bias.

    The bias gives the average paper a lift of 1 for the median user.
    """
    used_features = {*builder.feature_names, *model.paths, *model.pra.signals}
    del model.scales[:]
    model.scales.extend(
        scale for name, scale in sorted(builder.measured_scales.items()) if name in used_features
    )
    model.meanings.clear()
    model.meanings.update(
        {str(metapath): describe_metapath(metapath) for metapath in get_model_metapaths(model)}
    )
    if not has_user_scales(model):
        return
    scores = Network.from_message(model.network).compute_scores(
        builder.compute_calibration_features(
            [MetaPath.from_string(metapath) for metapath in model.paths]
        )
    )
    model.network.bias -= float(np.median(logsumexp(scores, axis=1)) - np.log(scores.shape[1]))
