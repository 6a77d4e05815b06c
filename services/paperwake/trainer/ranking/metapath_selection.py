"""Path ranking: fits L1- and L2-penalized metapath weights, then extends the best metapaths."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import minimize

from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.quantization import QUANTIZATION_LEVELS_PER_UNIT
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.sparse.arrays import FloatArray
from paperwake.trainer.ranking.metapath_enumeration import (
    Hop,
    enumerate_metapaths,
    generate_metapath_variants,
)
from paperwake.trainer.ranking.negative_sampling import TrainingExamples
from paperwake.trainer.ranking.optimizer import compute_softmax_loss, is_unary_feature

L1_PENALTY = 0.02
L2_PENALTY = 0.15
MAX_SELECTED_METAPATHS = 30
MIN_METAPATH_WEIGHT = 0.005
METAPATHS_EXTENDED_PER_ROUND = 6
METAPATH_EXTENSION_ROUNDS = 2
MAX_OPTIMIZER_ITERATIONS = 30
MIN_LOSS_IMPROVEMENT = 0.01  # in penalized loss, to accept an extension round


def select_metapaths(
    hops: Sequence[Hop], build_examples: Callable[[list[MetaPath]], TrainingExamples]
) -> Network:
    """Return a linear model over metapaths, by descending absolute weight.

    `build_examples` must return the same (user, paper) pairs on every call.
    """
    evaluated = enumerate_metapaths(hops)
    examples, weights, loss = _fit_sparse_weights(build_examples(evaluated))
    for _ in range(METAPATH_EXTENSION_ROUNDS):
        top_metapaths = map(
            MetaPath.from_string, examples.feature_names[:METAPATHS_EXTENDED_PER_ROUND]
        )
        variants = dict.fromkeys(
            variant
            for metapath in top_metapaths
            for variant in generate_metapath_variants(metapath, hops)
        )
        new_metapaths = [variant for variant in variants if variant not in evaluated]
        if not new_metapaths:
            break
        evaluated += new_metapaths
        extended_examples, extended_weights, extended_loss = _fit_sparse_weights(
            examples.concatenate_features(build_examples(new_metapaths))
        )
        if extended_loss > loss - MIN_LOSS_IMPROVEMENT:
            break
        examples = extended_examples
        weights = extended_weights
        loss = extended_loss
    empty = np.zeros(0, np.float32)
    return Network(
        examples.feature_names, weights, empty.reshape(0, len(weights)), empty, empty, 0.0
    )


def _fit_sparse_weights(examples: TrainingExamples) -> tuple[TrainingExamples, FloatArray, float]:
    """Return the examples of the selected features, their weights, and the penalized loss.

    Each weight is the difference of two non-negative parts, which makes the L1 penalty smooth.
    """
    feature_count = len(examples.feature_names)
    inputs = examples.quantized_values.reshape(-1, feature_count) / np.float32(
        QUANTIZATION_LEVELS_PER_UNIT
    )
    inputs -= inputs.mean(axis=0)

    def compute_objective(split_weights: FloatArray) -> tuple[float, FloatArray]:
        weights = (split_weights[:feature_count] - split_weights[feature_count:]).astype(np.float32)
        loss, score_gradient = compute_softmax_loss(
            (inputs @ weights).reshape(len(examples), -1), examples
        )
        gradient = score_gradient.ravel() @ inputs + L2_PENALTY * weights
        penalty = L2_PENALTY / 2 * float(weights @ weights) + L1_PENALTY * float(
            split_weights.sum()
        )
        return loss + penalty, np.r_[gradient, -gradient] + L1_PENALTY

    bounds = [(0, None)] * feature_count + [
        (0, None if is_unary_feature(name) else 0) for name in examples.feature_names
    ]
    solution = minimize(
        compute_objective,
        np.zeros(2 * feature_count),
        jac=True,
        method="L-BFGS-B",
        bounds=bounds,
        options={"maxiter": MAX_OPTIMIZER_ITERATIONS},
    )
    weights = (solution.x[:feature_count] - solution.x[feature_count:]).astype(np.float32)
    top_indices = np.argsort(-np.abs(weights), kind="stable")[:MAX_SELECTED_METAPATHS]
    selected_indices = top_indices[np.abs(weights[top_indices]) >= MIN_METAPATH_WEIGHT]
    return (
        examples.select_features([examples.feature_names[index] for index in selected_indices]),
        weights[selected_indices],
        float(solution.fun),
    )
