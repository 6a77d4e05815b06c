"""Builds training examples from one catalogue, with feature scales measured on it."""

from collections.abc import Iterable, Mapping, Sequence

from paperwake.proto.v1.model_pb2 import FeatureScale
from paperwake.shared.recommender.graph.features import compute_metapath_features
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.default_model import add_feedback_scales
from paperwake.shared.recommender.ranking.quantization import (
    FeatureTensor,
    compute_feature_scales,
    quantize_features,
)
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.trainer.datasets.labelled_queries import CalibrationSample, LabelledQueries
from paperwake.trainer.datasets.temporal_dataset import TemporalDataset
from paperwake.trainer.ranking.negative_sampling import (
    SampledBatch,
    TrainingExamples,
    sample_training_batches,
)


class TrainingSetBuilder:
    def __init__(
        self,
        dataset: TemporalDataset,
        metapaths: Sequence[MetaPath],
        fallback_scales: Mapping[str, FeatureScale],
    ) -> None:
        """`fallback_scales` covers the features that never occur in `dataset`."""
        self._calibration_sample = sample = CalibrationSample.from_snapshot(dataset.get_snapshot())
        self._metapaths = metapaths
        self._fallback_scales = fallback_scales
        features = sample.mask_seen_pairs(
            sample.snapshot.compute_features(metapaths, sample.users, sample.papers)
        )
        self.measured_scales = {scale.signal: scale for scale in compute_feature_scales(features)}
        self.feature_names = [feature.name for feature in features]
        self._calibration_features = features

    @property
    def scales(self) -> dict[str, FeatureScale]:
        return add_feedback_scales({**self._fallback_scales, **self.measured_scales})

    def compute_calibration_features(self, metapaths: Sequence[MetaPath]) -> FeatureTensor:
        sample = self._calibration_sample
        extra_metapaths = [metapath for metapath in metapaths if metapath not in self._metapaths]
        metapath_features = compute_metapath_features(
            sample.snapshot.graph, extra_metapaths, sample.users, sample.papers
        )
        features = [*self._calibration_features, *sample.mask_seen_pairs(metapath_features)]
        return quantize_features(features, self.scales, sample.unseen_mask.shape)

    def sample_batches(
        self, query_sets: Iterable[LabelledQueries], sampling_model: Network
    ) -> list[SampledBatch]:
        return sample_training_batches(
            query_sets,
            lambda snapshot, *pairs: snapshot.compute_features(self._metapaths, *pairs),
            self.scales,
            sampling_model,
        )

    def measure_metapath_scales(self, metapaths: Sequence[MetaPath]) -> None:
        sample = self._calibration_sample
        unmeasured = [
            metapath for metapath in metapaths if str(metapath) not in self.measured_scales
        ]
        for feature in compute_metapath_features(
            sample.snapshot.graph, unmeasured, sample.users, sample.papers
        ):
            self.measured_scales |= {
                scale.signal: scale
                for scale in compute_feature_scales(sample.mask_seen_pairs([feature]))
            }

    def build_metapath_examples(
        self, metapaths: Sequence[MetaPath], batches: Sequence[SampledBatch]
    ) -> TrainingExamples:
        """Return examples for the pairs in `batches`, with `metapaths` as their features."""
        self.measure_metapath_scales(metapaths)
        return TrainingExamples.concatenate_rows(
            [
                batch.compute_examples(
                    lambda snapshot, *pairs: compute_metapath_features(
                        snapshot.graph, metapaths, *pairs
                    ),
                    self.scales,
                )
                for batch in batches
            ]
        )
