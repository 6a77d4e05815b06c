import random
from dataclasses import replace

import numpy as np
import pytest

from paperwake.graph_walk.read_model import GraphReadModel
from paperwake.profiler.read_model import ProfileReadModel
from paperwake.proto.v1.signals_pb2 import ComputeFeaturesRequest
from paperwake.shared.recommender.catalogue.clock import DAYS_PER_YEAR
from paperwake.shared.recommender.catalogue.user_profiles import get_profile_papers
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.default_model import (
    get_feature_scales,
    load_default_model,
)
from paperwake.shared.recommender.ranking.quantization import quantize_features
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.serialization import deserialize_features
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.shared.recommender.text.text_model import TextModel
from paperwake.trainer import fit
from paperwake.trainer.datasets.labelled_queries import iter_yearly_queries
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.ranking.negative_sampling import (
    NEGATIVES_PER_USER,
    POSITIVES_PER_USER,
    TrainingExamples,
    _sample_stratified_ranks,
)
from paperwake.trainer.ranking.optimizer import compute_loss_and_gradients
from tests.support.catalogues import generate_papers, make_corpus, make_interaction_history

PAPERS = generate_papers(size=1100, people=144, days=1700)


@pytest.fixture(scope="module")
def model():
    trained = fit.train_model(make_corpus(PAPERS), load_default_model()).model
    trained.version = 1
    return trained


@pytest.fixture(scope="module")
def dataset(model):
    return TemporalDataset(make_corpus(PAPERS), TextModel(model.text))


def test_a_fit_does_not_depend_on_the_order_of_arrival(model):
    rng = random.Random(1)
    shuffled = make_corpus(rng.sample(PAPERS, len(PAPERS)))
    for work in shuffled.works:
        work.revision = rng.randint(1, 3)
    retrained = fit.train_model(shuffled, load_default_model()).model
    retrained.version = model.version
    assert retrained == model


def test_a_past_snapshot_has_the_same_features_as_the_read_models_at_that_date(model, dataset):
    day = dataset.ground_truth.watermark - DAYS_PER_YEAR
    snapshot = dataset.get_snapshot(day)
    users = np.arange(1, 20)
    papers = snapshot.catalogue.select_papers()
    features = snapshot.compute_features(
        [MetaPath.from_string(path) for path in model.paths], users, papers
    )
    training_features = quantize_features(
        features, get_feature_scales(model), (len(users), len(papers))
    )

    request = ComputeFeaturesRequest(
        user_keys=snapshot.catalogue.people.encode_keys(users),
        works=snapshot.catalogue.papers.encode_keys(papers),
    )
    served_bytes = b""
    for read_model in GraphReadModel(model), ProfileReadModel(model, ConceptTreeOptions()):
        read_model.apply_works(
            [work for work in make_corpus(PAPERS).works if work.date_ordinal <= day]
        )
        served_bytes += deserialize_features(
            read_model.compute_features(request), training_features.shape
        ).quantized_values.tobytes()
    difference = (
        np.frombuffer(served_bytes, np.uint8).astype(int)
        - training_features.quantized_values.ravel()
    )
    assert training_features.quantized_values.mean() > 5
    assert np.abs(difference).max() <= 1  # quantization rounding


def test_labelled_queries_use_a_snapshot_without_their_relevant_citations(dataset):
    ((fresh, cited),) = iter_yearly_queries(dataset, years=1, people=100)
    citation_counts = [
        queries.snapshot.catalogue.citation.backward.degree[queries.papers].sum()
        for queries in (fresh, cited)
    ]
    assert citation_counts[0] == 0 < citation_counts[1]
    for queries in fresh, cited:
        assert (
            queries.snapshot.catalogue.watermark <= dataset.ground_truth.watermark - DAYS_PER_YEAR
        )
        assert (
            queries.relevant
            * get_profile_papers(queries.snapshot.catalogue, queries.users)[:, queries.papers]
        ).sum() == 0


def test_a_model_that_is_worse_on_held_out_time_is_not_published(model, monkeypatch):
    def tune_with_negated_weights(*arguments):
        tuned, _, message = original_tune_model(*arguments)
        network = Network.from_message(tuned.network)
        tuned.network.CopyFrom(
            replace(network, linear_weights=-network.linear_weights).to_message()
        )
        return tuned, fit.compute_held_out_ndcg(tuned, arguments[-1].held_out), message

    original_tune_model = fit.tune_model
    assert fit.train_model(make_corpus(PAPERS), model).model
    monkeypatch.setattr(fit, "tune_model", tune_with_negated_weights)
    result = fit.train_model(make_corpus(PAPERS), model)
    assert result.model is None
    assert "the live one stays" in result.message


def test_without_citations_or_saves_the_default_weights_are_kept_and_reported():
    model, message = fit.train_model(
        make_corpus([paper | {"references": []} for paper in PAPERS]), load_default_model()
    )
    assert "too few citations and saves" in message
    assert model.network.direct == load_default_model().network.direct


def test_without_citations_the_model_is_trained_on_saves():
    rng = random.Random(0)
    papers = [paper | {"references": [], "published": ""} for paper in PAPERS]
    # Each group saves its own random papers, which only other members' saves can predict.
    groups = [[paper["id"] for paper in rng.sample(papers, 25)] for _ in range(20)]
    saves = [
        make_interaction_history(f"reader{index}", saved=rng.sample(groups[index % 20], 12))
        for index in range(300)
    ]
    model, message = fit.train_model(
        make_corpus(papers, interaction_histories=saves), load_default_model()
    )
    assert "tuned on" in message
    assert "saver ~saver" in model.pra.signals[0]


@pytest.mark.parametrize("negative_count", [0, 5, NEGATIVES_PER_USER + 1, 3000])
def test_the_strata_of_sampled_negatives_cover_all_negatives(negative_count):
    ranks, stratum_sizes = _sample_stratified_ranks(negative_count, np.random.default_rng(0))
    assert stratum_sizes.sum() == negative_count
    assert len(set(ranks.tolist())) == min(negative_count, NEGATIVES_PER_USER)


def test_the_gradient_matches_a_finite_difference_of_the_loss():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(3, POSITIVES_PER_USER + NEGATIVES_PER_USER, 4))
    batch = TrainingExamples(
        list("abcd"),
        inputs,
        rng.random((3, POSITIVES_PER_USER)) < 0.4,
        1 + rng.random((3, NEGATIVES_PER_USER)),
    )
    weights = [rng.normal(size=shape) for shape in (4, (5, 4), 5, 5)]
    loss, gradients = compute_loss_and_gradients(weights, inputs, batch)
    for parameter, gradient in zip(weights, gradients, strict=True):
        parameter.flat[0] += 1e-6
        finite_difference = (compute_loss_and_gradients(weights, inputs, batch)[0] - loss) / 1e-6
        assert finite_difference == pytest.approx(gradient.flat[0], abs=1e-4)
        parameter.flat[0] -= 1e-6
