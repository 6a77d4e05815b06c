"""The `hybrid` score: the sum of a linear model and a network with one hidden layer.

A score is a log lift. At 0 the user is as likely to cite the paper as the average recent paper; at
2, e² times as likely.
"""

from dataclasses import dataclass

import numpy as np

from paperwake.proto.v1 import model_pb2
from paperwake.shared.recommender.ranking.feature_names import UnknownFeatureError
from paperwake.shared.recommender.ranking.quantization import (
    QUANTIZATION_LEVELS_PER_UNIT,
    FeatureTensor,
)
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    deserialize_array,
    serialize_array,
)

INFERENCE_BATCH_SIZE = 4096  # pairs per batch, which fit in the CPU cache


@dataclass(frozen=True)
class Network:
    feature_names: list[str]
    linear_weights: FloatArray  # (features,)
    hidden_weights: FloatArray  # (units, features)
    hidden_bias: FloatArray  # (units,)
    output_weights: FloatArray  # (units,)
    bias: float

    @classmethod
    def from_message(cls, message: model_pb2.Network) -> Network:
        arrays = message.direct, message.hidden, message.hidden_bias, message.output
        linear_weights, hidden_weights, hidden_bias, output_weights = map(deserialize_array, arrays)
        return cls(
            list(message.signals),
            linear_weights,
            hidden_weights,
            hidden_bias,
            output_weights,
            message.bias,
        )

    def to_message(self) -> model_pb2.Network:
        return model_pb2.Network(
            signals=self.feature_names,
            direct=serialize_array(self.linear_weights, "<f4"),
            hidden=serialize_array(self.hidden_weights, "<f4"),
            hidden_bias=serialize_array(self.hidden_bias, "<f4"),
            output=serialize_array(self.output_weights, "<f4"),
            bias=self.bias,
        )

    def align_features(self, feature_names: list[str]) -> Network:
        """Return the network with `feature_names` as its inputs. A new input has weight 0.

        Raises `UnknownFeatureError` if `feature_names` lacks an input that has a weight.
        """
        if missing_names := sorted(set(self.feature_names) - set(feature_names)):
            raise UnknownFeatureError(
                "The model has weights for features that were not computed: "
                f"{', '.join(map(repr, missing_names))}."
            )
        column_by_name = {name: column for column, name in enumerate(self.feature_names)}
        columns = [column_by_name.get(name, -1) for name in feature_names]
        linear_weights = np.pad(self.linear_weights, (0, 1))[columns]
        hidden_weights = np.pad(self.hidden_weights, ((0, 0), (0, 1)))[:, columns]
        return Network(
            feature_names,
            linear_weights,
            hidden_weights,
            self.hidden_bias,
            self.output_weights,
            self.bias,
        )

    def compute_scores(self, features: FeatureTensor) -> FloatArray:
        """Return log lifts of shape `features.shape`, (users, papers)."""
        network = self.align_features(features.names)
        input_weights = np.vstack([network.linear_weights, network.hidden_weights]) / np.float32(
            QUANTIZATION_LEVELS_PER_UNIT
        )
        matrices = [np.broadcast_to(matrix, features.shape) for matrix in features.matrices]
        scores = np.empty(features.shape, np.float32)
        rows_per_batch = max(1, INFERENCE_BATCH_SIZE // max(scores.shape[1], 1))
        for start in range(0, len(scores), rows_per_batch):
            rows = slice(start, start + rows_per_batch)
            inputs = np.stack([matrix[rows] for matrix in matrices]).reshape(len(matrices), -1)
            pre_activations = input_weights @ inputs.astype(np.float32)
            activations = pre_activations[1:]
            activations += self.hidden_bias[:, None]
            np.maximum(activations, 0, out=activations)
            scores[rows] = (
                pre_activations[0] + self.output_weights @ activations + self.bias
            ).reshape(scores[rows].shape)
        return scores
