"""Per-method metrics on a split, with standard errors and a paired test against `hybrid`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import stats

from paperwake.shared.recommender.catalogue.user_profiles import get_authored_papers
from paperwake.shared.recommender.content.interest_assignment import compute_interest_assignments
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.default_model import get_feature_scales
from paperwake.shared.recommender.ranking.diversification import (
    DIVERSIFICATION_DEPTH,
    compute_diversified_order,
)
from paperwake.shared.recommender.ranking.methods import HYBRID_METHOD
from paperwake.shared.recommender.ranking.quantization import quantize_features
from paperwake.shared.recommender.ranking.scoring_model import Network
from paperwake.shared.recommender.sparse.arrays import BoolArray, FloatArray, IntArray
from paperwake.shared.recommender.text.concepts import ConceptTreeOptions
from paperwake.trainer import metrics
from paperwake.trainer.datasets.temporal_dataset import CatalogueSnapshot, iter_user_batches
from paperwake.trainer.evaluation.temporal_split import TemporalSplit

ALPHA_GRID = (0.0, 0.33, 0.67, 1.0)
BETA_GRID = (5, 10, 15)
EVALUATION_METRICS = ("MAP", "MRR", "nDCG@10", "Recall@100", "Discovery MAP")
ABLATION_FEATURE_GROUPS: dict[str, Callable[[str], bool]] = {
    "walks": lambda name: ":" not in name.split()[0],
    "all text": lambda name: name.startswith(("terms:", "meaning:", "concepts:")),
    "dense vectors": lambda name: name.startswith("meaning:"),
    "TF-IDF": lambda name: name.startswith("terms:"),
    "concept trees": lambda name: name.startswith("concepts:"),
    "sharpened similarities": lambda name: "nearest in" in name,
    "the paper alone": lambda name: name.startswith(("paper:", "year ")),
}


class MetricEstimate(NamedTuple):
    mean: float
    error: float  # the standard error over authors

    @classmethod
    def from_samples(cls, values: FloatArray) -> MetricEstimate:
        return cls(
            float(values.mean()) if len(values) else 0.0, metrics.compute_standard_error(values)
        )


@dataclass(frozen=True)
class MethodEvaluation:
    name: str
    figures: dict[str, MetricEstimate]
    average_precisions: FloatArray  # each author's average precision

    def compute_p_value(self, other: MethodEvaluation) -> float:
        """Return the p-value of a two-sided paired t-test on average precision."""
        differences = self.average_precisions - other.average_precisions
        return float(stats.ttest_1samp(differences, 0).pvalue) if differences.std() else 1.0


def diversify_rankings(
    snapshot: CatalogueSnapshot,
    users: IntArray,
    papers: IntArray,
    scores: FloatArray,
    top_indices: IntArray,
    duplicates_last: bool = True,
) -> IntArray:
    """Reorder `top_indices` (users, ranks) as the ranker does for display; -1 is padding."""
    ranked_columns = [row[row >= 0] for row in top_indices]
    diversified = np.full_like(top_indices, -1)
    assignments = compute_interest_assignments(
        snapshot.catalogue,
        snapshot.content_store,
        users,
        [papers[row[:DIVERSIFICATION_DEPTH]] for row in ranked_columns],
    )
    for row, (columns, assignment) in enumerate(zip(ranked_columns, assignments, strict=True)):
        order = compute_diversified_order(scores[row, columns], assignment, duplicates_last)
        diversified[row, : len(order)] = columns[order]
    return diversified


class MethodEvaluator:
    def __init__(self, split: TemporalSplit) -> None:
        self._split = split
        self._queries = split.queries
        self._relevant = split.queries.relevant.toarray()
        self._seen = split.queries.seen.toarray()
        self._is_by_non_coauthors = _compute_non_coauthor_mask(split)

    def evaluate_method(
        self, name: str, options: ConceptTreeOptions | None = None
    ) -> MethodEvaluation:
        queries = self._queries
        scores = queries.snapshot.compute_scores(
            self._split.model, queries.users, queries.papers, name, options
        )
        return self._evaluate_scores(name, scores, diversify=name == HYBRID_METHOD)

    def run_grid_search(self) -> dict[tuple[float, int], MetricEstimate]:
        """Return the MAP of `concept-tree` for each (alpha, beta)."""
        return {
            (alpha, beta): self.evaluate_method(
                "concept-tree", ConceptTreeOptions(alpha, beta)
            ).figures["MAP"]
            for alpha in ALPHA_GRID
            for beta in BETA_GRID
        }

    def run_ablations(self) -> Iterator[MethodEvaluation]:
        """Evaluate `hybrid` with each feature group zeroed in turn, without retraining."""
        queries = self._queries
        model = self._split.model
        metapaths = [MetaPath.from_string(metapath) for metapath in model.paths]
        network = Network.from_message(model.network)
        scores: dict[str, list[FloatArray]] = {name: [] for name in ("", *ABLATION_FEATURE_GROUPS)}
        for users in iter_user_batches(queries.users, queries.papers):
            raw_features = queries.snapshot.compute_features(metapaths, users, queries.papers)
            features = quantize_features(
                raw_features, get_feature_scales(model), (len(users), len(queries.papers))
            )
            for name, score_batches in scores.items():
                is_enabled = np.array(
                    [
                        not (name and ABLATION_FEATURE_GROUPS[name](feature_name))
                        for feature_name in features.names
                    ]
                )
                score_batches.append(
                    network.compute_scores(
                        features._replace(
                            matrices=list(
                                map(np.multiply, features.matrices, is_enabled, strict=True)
                            )
                        )
                    )
                )
        yield self._evaluate_scores(
            "without reordering for variety", np.vstack(scores.pop("")), diversify=False
        )
        for name, score_batches in scores.items():
            yield self._evaluate_scores(f"without {name}", np.vstack(score_batches), diversify=True)

    def compute_shares_without_references(self) -> tuple[float, float]:
        """Return the fractions of `hybrid`'s top 10 and of relevant papers without references."""
        queries = self._queries
        lacks_references = queries.snapshot.catalogue.citation.forward.degree[queries.papers] == 0
        scores = queries.snapshot.compute_scores(self._split.model, queries.users, queries.papers)
        top_indices = metrics.get_top_k_indices(scores, self._seen, metrics.NDCG_CUTOFF)
        return float(lacks_references[top_indices[top_indices >= 0]].mean()), float(
            lacks_references[self._relevant.nonzero()[1]].mean()
        )

    def _evaluate_scores(self, name: str, scores: FloatArray, diversify: bool) -> MethodEvaluation:
        queries = self._queries
        relevant = self._relevant
        top_indices = metrics.get_top_k_indices(scores, self._seen)
        if diversify:
            top_indices = diversify_rankings(
                queries.snapshot, queries.users, queries.papers, scores, top_indices
            )
        hits = metrics.compute_hit_mask(top_indices, relevant)
        relevant_counts = relevant.sum(axis=1)
        # Discovery MAP removes relevant papers by co-authors from the ranking.
        discoveries = relevant & self._is_by_non_coauthors
        discovery_hits = metrics.compute_hit_mask(top_indices, discoveries)
        has_discoveries = discoveries.any(axis=1)
        compacted_hits = np.take_along_axis(
            discovery_hits, np.argsort(hits & ~discovery_hits, axis=1, kind="stable"), axis=1
        )
        metric_values = (
            metrics.compute_average_precision(hits, relevant_counts),
            metrics.compute_reciprocal_rank(hits),
            metrics.compute_ndcg(hits, relevant_counts, metrics.NDCG_CUTOFF),
            hits.sum(axis=1) / relevant_counts,
            metrics.compute_average_precision(
                compacted_hits[has_discoveries], discoveries.sum(axis=1)[has_discoveries]
            ),
        )
        return MethodEvaluation(
            name,
            dict(
                zip(
                    EVALUATION_METRICS, map(MetricEstimate.from_samples, metric_values), strict=True
                )
            ),
            metric_values[0],
        )


def _compute_non_coauthor_mask(split: TemporalSplit) -> BoolArray:
    """Return a (users, papers) mask: true if the user never co-wrote with any of its authors."""
    queries = split.queries
    catalogue = split.queries.snapshot.catalogue
    authorship = get_authored_papers(catalogue, np.arange(len(catalogue.people)))
    return np.asarray(
        (authorship[queries.users] @ authorship.T @ authorship[:, queries.papers]).toarray() == 0
    )
