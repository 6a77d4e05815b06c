"""Fit `rwr-trained`: one weight for each relation of the random walk with restart."""

from collections.abc import Mapping

import numpy as np

from paperwake.shared.recommender.graph.baselines import RWR_RELATIONS, RandomWalkWithRestart
from paperwake.trainer.datasets.labelled_queries import LabelledQueries

RELATION_WEIGHT_USER_COUNT = 64
RELATION_WEIGHT_STEP_FACTOR = 2.0
SMOOTHING_MASS = 0.1
MIN_LOG_LIKELIHOOD_GAIN = 1e-3


def fit_relation_weights(
    queries: LabelledQueries, initial_weights: Mapping[str, float]
) -> dict[str, float]:
    """Double or halve each weight in turn, if that raises the likelihood of relevant papers."""
    queries = queries.sample_queries(RELATION_WEIGHT_USER_COUNT, np.random.default_rng(0))
    walk = RandomWalkWithRestart(queries.snapshot.graph)
    relevant = queries.relevant.toarray()
    unseen = ~queries.seen.toarray()

    def compute_log_likelihood(weights: Mapping[str, float]) -> float:
        visits = walk.compute_scores(queries.users, queries.papers, weights) * unseen
        # Smoothed, so that one unreachable paper does not dominate the log-likelihood.
        probabilities = (
            visits / (visits.sum(axis=1, keepdims=True) + 1e-30) + SMOOTHING_MASS / visits.shape[1]
        )
        return float(((np.log(probabilities) * relevant).sum(axis=1) / relevant.sum(axis=1)).mean())

    best_weights = {relation: initial_weights.get(relation, 1.0) for relation in RWR_RELATIONS}
    best_likelihood = compute_log_likelihood(best_weights)
    for relation in RWR_RELATIONS:
        for factor in RELATION_WEIGHT_STEP_FACTOR, 1 / RELATION_WEIGHT_STEP_FACTOR:
            trial_weights = best_weights | {relation: best_weights[relation] * factor}
            if (
                likelihood := compute_log_likelihood(trial_weights)
            ) > best_likelihood + MIN_LOG_LIKELIHOOD_GAIN:
                best_weights = trial_weights
                best_likelihood = likelihood
                break
    return best_weights
