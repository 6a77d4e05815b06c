"""Training examples: each user's relevant papers and a stratified sample of negatives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paperwake.proto.v1.model_pb2 import FeatureScale
from paperwake.shared.recommender.ranking.quantization import (
    FeatureTensor,
    RawFeature,
    quantize_features,
)
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.sparse.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from paperwake.trainer.datasets.labelled_queries import LabelledQueries
from paperwake.trainer.datasets.temporal_dataset import CatalogueSnapshot, iter_user_batches

POSITIVES_PER_USER = 16
NEGATIVES_PER_USER = 128
RANK_OFFSET = 30

# Takes a snapshot, user indices and paper indices.
FeatureFunction = Callable[[CatalogueSnapshot, IntArray, IntArray], Iterable[RawFeature]]


@dataclass(frozen=True)
class TrainingExamples:
    """One row per user, with `POSITIVES_PER_USER` slots followed by `NEGATIVES_PER_USER` slots."""

    feature_names: list[str]
    quantized_values: UInt8Array  # shape (users, slots, features)
    is_positive: BoolArray  # shape (users, positive slots); false for an unused slot
    # Shape (users, negative slots): the number of papers that each negative represents, or 0 for an
    # unused slot. Without this correction the model learns the sampler's bias, and performs worse
    # than an untrained walk.
    importance_weights: FloatArray

    def __len__(self) -> int:
        return len(self.quantized_values)

    def select_rows(self, rows: IntArray) -> TrainingExamples:
        return TrainingExamples(
            self.feature_names,
            self.quantized_values[rows],
            self.is_positive[rows],
            self.importance_weights[rows],
        )

    def select_features(self, feature_names: Sequence[str]) -> TrainingExamples:
        columns = [self.feature_names.index(name) for name in feature_names]
        return replace(
            self,
            feature_names=list(feature_names),
            quantized_values=np.ascontiguousarray(self.quantized_values[:, :, columns]),
        )

    def concatenate_features(self, other: TrainingExamples) -> TrainingExamples:
        """Append the features of `other`, which must describe the same pairs."""
        return replace(
            self,
            feature_names=self.feature_names + other.feature_names,
            quantized_values=np.concatenate(
                [self.quantized_values, other.quantized_values], axis=2
            ),
        )

    @staticmethod
    def concatenate_rows(parts: Sequence[TrainingExamples]) -> TrainingExamples:
        return TrainingExamples(
            parts[0].feature_names,
            np.concatenate([part.quantized_values for part in parts]),
            np.concatenate([part.is_positive for part in parts]),
            np.concatenate([part.importance_weights for part in parts]),
        )


@dataclass(frozen=True)
class SampledBatch:
    """Examples with their (user, paper) pairs, so that more features can be computed later."""

    queries: LabelledQueries
    paper_columns: IntArray
    examples: TrainingExamples

    def compute_examples(
        self, compute_features: FeatureFunction, scales: Mapping[str, FeatureScale]
    ) -> TrainingExamples:
        features = _compute_feature_tensor(self.queries, compute_features, scales)
        return replace(
            self.examples,
            feature_names=features.names,
            quantized_values=_gather_columns(features, self.paper_columns),
        )


def sample_training_batches(
    query_sets: Iterable[LabelledQueries],
    compute_features: FeatureFunction,
    scales: Mapping[str, FeatureScale],
    sampling_model: Network,
) -> list[SampledBatch]:
    """Sample negatives mostly from the top ranks of `sampling_model`, where errors cost most."""
    rng = np.random.default_rng(0)
    batches = []
    for queries in query_sets:
        has_negatives = (queries.relevant + queries.seen).sum(axis=1) < len(queries.papers)
        for batch_queries in map(
            queries.select_users, iter_user_batches(np.flatnonzero(has_negatives), queries.papers)
        ):
            batches.append(
                _sample_batch(
                    batch_queries,
                    _compute_feature_tensor(batch_queries, compute_features, scales),
                    sampling_model,
                    rng,
                )
            )
    return batches


def _compute_feature_tensor(
    queries: LabelledQueries, compute_features: FeatureFunction, scales: Mapping[str, FeatureScale]
) -> FeatureTensor:
    return quantize_features(
        compute_features(queries.snapshot, queries.users, queries.papers),
        scales,
        queries.relevant.shape,
    )


def _gather_columns(features: FeatureTensor, paper_columns: IntArray) -> UInt8Array:
    return np.ascontiguousarray(
        np.take_along_axis(features.quantized_values, paper_columns[None], axis=2).transpose(
            1, 2, 0
        )
    )


def _sample_batch(
    queries: LabelledQueries,
    features: FeatureTensor,
    sampling_model: Network,
    rng: np.random.Generator,
) -> SampledBatch:
    relevant = queries.relevant.toarray()
    seen = queries.seen.toarray()
    paper_columns = np.zeros((len(relevant), POSITIVES_PER_USER + NEGATIVES_PER_USER), np.int64)
    is_positive = np.zeros((len(relevant), POSITIVES_PER_USER), bool)
    importance_weights = np.zeros((len(relevant), NEGATIVES_PER_USER), np.float32)
    for row, ranking in enumerate(
        np.argsort(-sampling_model.compute_scores(features), axis=1, kind="stable")
    ):
        positives = rng.permutation(np.flatnonzero(relevant[row]))[:POSITIVES_PER_USER]
        paper_columns[row, : len(positives)] = positives
        is_positive[row, : len(positives)] = True
        negatives = ranking[~(relevant[row] | seen[row])[ranking]]
        ranks, stratum_sizes = _sample_stratified_ranks(len(negatives), rng)
        paper_columns[row, POSITIVES_PER_USER:][: len(ranks)] = negatives[ranks]
        importance_weights[row, : len(ranks)] = stratum_sizes
    return SampledBatch(
        queries,
        paper_columns,
        TrainingExamples(
            features.names,
            _gather_columns(features, paper_columns),
            is_positive,
            importance_weights,
        ),
    )


def _sample_stratified_ranks(
    negative_count: int, rng: np.random.Generator
) -> tuple[IntArray, IntArray]:
    """Return one rank per stratum and the stratum sizes, which grow with rank + `RANK_OFFSET`."""
    if negative_count <= NEGATIVES_PER_USER:
        return np.arange(negative_count), np.ones(negative_count, np.int64)
    extra_widths = (
        np.geomspace(
            RANK_OFFSET, RANK_OFFSET + negative_count - NEGATIVES_PER_USER, NEGATIVES_PER_USER + 1
        )
        - RANK_OFFSET
    )
    bounds = np.arange(NEGATIVES_PER_USER + 1) + np.rint(extra_widths).astype(np.int64)
    return rng.integers(bounds[:-1], bounds[1:]), np.diff(bounds)
