"""Trains the network with a sampled softmax: each relevant paper against the user's negatives."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize_scalar

from paperwake.shared.recommender.ranking.quantization import (
    QUANTIZATION_LEVELS_PER_UNIT,
    FeatureTensor,
)
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.sparse.arrays import FloatArray, iter_chunks
from paperwake.trainer.ranking.negative_sampling import POSITIVES_PER_USER, TrainingExamples

# Many citations are unpredictable. This exponent down-weights relevant papers with a high loss, so
# that training concentrates on the top ranks. At 0 the loss is the cross-entropy.
FOCAL_GAMMA = 0.15
FOCAL_LOSS_OFFSET = 4  # keeps the gradient's magnitude about the same for any gamma

HIDDEN_UNITS = 32
MINIBATCH_SIZE = 64
ADAM_BETA_1 = 0.9
ADAM_BETA_2 = 0.99
ADAM_FIRST_MOMENT_RATE = 0.1  # 1 - ADAM_BETA_1
ADAM_SECOND_MOMENT_RATE = 0.01  # 1 - ADAM_BETA_2
ADAM_EPSILON = 1e-6


def logsumexp_negatives(scores: FloatArray, batch: TrainingExamples) -> FloatArray:
    """Return the importance-weighted log-sum-exp of negative scores, with shape (users, 1)."""
    negatives = np.where(batch.importance_weights > 0, scores[:, POSITIVES_PER_USER:], -np.inf)
    max_scores = negatives.max(axis=1, keepdims=True)
    return np.asarray(
        max_scores
        + np.log(
            (batch.importance_weights * np.exp(negatives - max_scores)).sum(axis=1, keepdims=True)
        )
    )


def compute_softmax_loss(
    scores: FloatArray, batch: TrainingExamples, focal_gamma: float = FOCAL_GAMMA
) -> tuple[float, FloatArray]:
    """Return the loss, with users weighted equally, and its gradient of shape (users, slots)."""
    negative_logsumexp = logsumexp_negatives(scores, batch)
    example_weights = batch.is_positive / batch.is_positive.sum(axis=1, keepdims=True) / len(batch)
    cross_entropies = np.logaddexp(0, negative_logsumexp - scores[:, :POSITIVES_PER_USER])
    focal_weights = np.exp(-focal_gamma * (cross_entropies - FOCAL_LOSS_OFFSET))
    positive_gradients = example_weights * focal_weights * -np.expm1(-cross_entropies)
    negative_probabilities = batch.importance_weights * np.exp(
        np.minimum(scores[:, POSITIVES_PER_USER:] - negative_logsumexp, 0)
    )
    loss = (
        -(example_weights * focal_weights).sum() / focal_gamma
        if focal_gamma
        else (example_weights * cross_entropies).sum()
    )
    return float(loss), np.hstack(
        [
            -positive_gradients,
            positive_gradients.sum(axis=1, keepdims=True) * negative_probabilities,
        ]
    ).astype(scores.dtype)


def is_unary_feature(feature_name: str) -> bool:
    """Return whether the feature depends on only the paper or only the user.

    Every other feature is a similarity. Constraining those to non-negative weights makes the
    weights transfer between fields.
    """
    return feature_name.startswith(("paper:", "person:", "year "))


@dataclass(frozen=True)
class Hyperparameters:
    epochs: int
    learning_rate: float
    # L2 penalties on the distance of the linear and hidden weights from their initial values.
    linear_l2_penalty: float
    hidden_l2_penalty: float
    dropout: float  # the fraction of features dropped from each example


def initialize_network(feature_names: list[str]) -> Network:
    """Return a network that ranks by the sum of all features, for sampling the first negatives."""
    rng = np.random.default_rng(0)
    feature_count = len(feature_names)
    hidden_weights = rng.normal(
        0, 0.5 / np.sqrt(feature_count), (HIDDEN_UNITS, feature_count)
    ).astype(np.float32)
    output_weights = np.zeros(HIDDEN_UNITS, np.float32)
    linear_weights = np.full(feature_count, 1 / feature_count, np.float32)
    return Network(
        feature_names,
        linear_weights,
        hidden_weights,
        -hidden_weights.sum(axis=1),
        output_weights,
        0.0,
    )


def train_network(
    initial_network: Network, examples: TrainingExamples, hyperparameters: Hyperparameters
) -> Network:
    """Train with Adam on mean-centred inputs, with a learning rate that decays linearly to 0."""
    rng = np.random.default_rng(0)
    initial_network = initial_network.align_features(examples.feature_names)
    input_means = (
        examples.quantized_values.mean(axis=(0, 1)) / QUANTIZATION_LEVELS_PER_UNIT
    ).astype(np.float32)
    initial_weights = [
        initial_network.linear_weights,
        initial_network.hidden_weights,
        initial_network.hidden_bias + initial_network.hidden_weights @ input_means,
        initial_network.output_weights,
    ]
    l2_penalties = (
        hyperparameters.linear_l2_penalty,
        hyperparameters.hidden_l2_penalty,
        0,
        hyperparameters.hidden_l2_penalty,
    )
    lower_bounds = np.where(
        [is_unary_feature(name) for name in examples.feature_names]
        | (initial_network.linear_weights < 0),
        -np.inf,
        0,
    )
    weights = [parameter.copy() for parameter in initial_weights]
    first_moments = [np.zeros_like(parameter) for parameter in initial_weights]
    second_moments = [np.zeros_like(parameter) for parameter in initial_weights]
    permutations = (rng.permutation(len(examples)) for _ in range(hyperparameters.epochs))
    batches = [
        rows for permutation in permutations for rows in iter_chunks(permutation, MINIBATCH_SIZE)
    ]
    for step, batch in enumerate(map(examples.select_rows, batches)):
        dropout_mask = rng.random((len(batch), 1, len(input_means))) >= hyperparameters.dropout
        inputs = (
            batch.quantized_values / np.float32(QUANTIZATION_LEVELS_PER_UNIT) - input_means
        ) * (dropout_mask / np.float32(1 - hyperparameters.dropout))
        gradients = compute_loss_and_gradients(weights, inputs, batch)[1]
        step_size = (
            hyperparameters.learning_rate
            * (1 - step / len(batches))
            * np.sqrt(1 - ADAM_BETA_2 ** (step + 1))
            / (1 - ADAM_BETA_1 ** (step + 1))
        )
        for index, parameter in enumerate(weights):
            gradient = gradients[index] + l2_penalties[index] * (parameter - initial_weights[index])
            first_moments[index] += ADAM_FIRST_MOMENT_RATE * (gradient - first_moments[index])
            second_moments[index] += ADAM_SECOND_MOMENT_RATE * (gradient**2 - second_moments[index])
            parameter -= (
                step_size * first_moments[index] / (np.sqrt(second_moments[index]) + ADAM_EPSILON)
            )
        np.maximum(weights[0], lower_bounds, out=weights[0])
    linear_weights, hidden_weights, hidden_bias, output_weights = weights
    return calibrate_network(
        Network(
            examples.feature_names,
            linear_weights,
            hidden_weights,
            hidden_bias - hidden_weights @ input_means,
            output_weights,
            0.0,
        ),
        examples,
    )


def compute_loss_and_gradients(
    weights: list[FloatArray], inputs: FloatArray, batch: TrainingExamples
) -> tuple[float, list[FloatArray]]:
    linear_weights, hidden_weights, hidden_bias, output_weights = weights
    inputs = inputs.reshape(-1, len(linear_weights))
    activations = np.maximum(inputs @ hidden_weights.T + hidden_bias, 0)
    loss, score_gradient = compute_softmax_loss(
        (inputs @ linear_weights + activations @ output_weights).reshape(len(batch), -1), batch
    )
    score_gradient = score_gradient.ravel()
    activation_gradient = score_gradient[:, None] * output_weights * (activations > 0)
    return loss, [
        score_gradient @ inputs,
        activation_gradient.T @ inputs,
        activation_gradient.sum(axis=0),
        score_gradient @ activations,
    ]


def calibrate_network(network: Network, examples: TrainingExamples) -> Network:
    """Return a network with the same rankings, whose scores are comparable between users.

    A softmax is invariant to a per-user constant, and the L2 penalties shrink the scores. So scale
    the scores to maximize the likelihood, then subtract the offset that user features predict.
    """
    network = replace(network, bias=0.0)
    matrices = list(examples.quantized_values.transpose(2, 0, 1))
    scores = network.compute_scores(
        FeatureTensor(examples.feature_names, matrices, matrices[0].shape)
    )
    temperature_scale = minimize_scalar(
        lambda scale: compute_softmax_loss(scores * scale, examples, focal_gamma=0)[0],
        bounds=(0.3, 3),
        options={"xatol": 0.01},
    ).x
    offsets = logsumexp_negatives(scores * temperature_scale, examples)[:, 0] - np.log(
        examples.importance_weights.sum(axis=1)
    )
    user_feature_indices = [
        index for index, name in enumerate(examples.feature_names) if name.startswith("person:")
    ]
    inputs = np.c_[
        examples.quantized_values[:, 0, user_feature_indices] / QUANTIZATION_LEVELS_PER_UNIT,
        np.ones(len(examples)),
    ]
    *slopes, intercept = np.linalg.lstsq(inputs, offsets)[0]
    linear_weights = network.linear_weights * np.float32(temperature_scale)
    linear_weights[user_feature_indices] -= slopes
    return replace(
        network,
        linear_weights=linear_weights,
        output_weights=network.output_weights * np.float32(temperature_scale),
        bias=-float(intercept),
    )
