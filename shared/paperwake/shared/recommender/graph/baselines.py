"""Graph baselines: Lao and Cohen's path ranking, and the methods that they compare it with.

`rwr` and `rwr-trained` are random walks with restart over the whole graph.
"""

from collections.abc import Mapping

import numpy as np
from scipy.sparse import block_array, diags_array, hstack

from paperwake.proto.v1.model_pb2 import Model
from paperwake.shared.recommender.catalogue.user_profiles import (
    get_authored_papers,
    get_profile_papers,
)
from paperwake.shared.recommender.graph.features import compute_metapath_features
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import MetaPath
from paperwake.shared.recommender.ranking.default_model import get_feature_scales
from paperwake.shared.recommender.ranking.quantization import (
    QUANTIZATION_LEVELS_PER_UNIT,
    quantize_features,
)
from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    deserialize_array,
    iter_chunks,
)
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    get_row_indices,
    l1_normalize_rows,
    l2_normalize_rows,
    replace_values,
    top_k_per_row,
)
from paperwake.shared.recommender.sparse.matmul import matmul_dense, matmul_transposed

RWR_RELATIONS = ("cites", "~cites", "wrote", "read", "word", "tag")
RWR_DAMPING = 0.5
RWR_STEP_COUNT = 6  # the remaining probability mass is then under 2%
RWR_BATCH_SIZE = 64
COMMUNITY_NEIGHBOUR_COUNT = 30


class RandomWalkWithRestart:
    """Nodes are papers, then people, title words and tags."""

    def __init__(self, graph: Graph) -> None:
        catalogue = graph.catalogue
        papers = np.arange(len(catalogue.papers))
        people = np.arange(len(catalogue.people))
        authored = get_authored_papers(catalogue, people)
        self._edges = {
            "wrote": authored.T,
            "read": (get_profile_papers(catalogue, people) - authored).T,
        }
        for name in "cites", "word", "tag":
            edges = graph.get_relation(name)
            self._edges[name] = edges.outgoing.get_neighbours(papers, edges.target_count)
        self._edges["~cites"] = self._edges["cites"].T
        self._paper_count = len(papers)

    def compute_scores(
        self, users: IntArray, papers: IntArray, weights: Mapping[str, float]
    ) -> FloatArray:
        """Return scores, (users, papers). `weights` has each relation's weight (default 1)."""
        transitions = self._build_transition_matrix(weights)
        batch_scores = []
        for batch in iter_chunks(users, RWR_BATCH_SIZE):
            distribution = np.zeros((transitions.shape[0], len(batch)), np.float32)
            distribution[self._paper_count + batch, np.arange(len(batch))] = 1
            visits = np.zeros((len(papers), len(batch)), np.float32)
            for _ in range(RWR_STEP_COUNT):
                distribution = transitions @ distribution
                visits += distribution[papers]
            batch_scores.append(visits.T)
        return np.vstack(batch_scores)

    def _build_transition_matrix(self, weights: Mapping[str, float]) -> CsrMatrix:
        weighted_edges = {
            name: weights.get(name, 1.0) * edges for name, edges in self._edges.items()
        }
        label_blocks = [
            weighted_edges["wrote"] + weighted_edges["read"],
            weighted_edges["word"],
            weighted_edges["tag"],
        ]
        rows = [
            [weighted_edges["cites"] + weighted_edges["~cites"], *label_blocks],
            *([label_edges.T, None, None, None] for label_edges in label_blocks),
        ]
        adjacency = block_array(rows, format="csr")
        return (
            (diags_array(RWR_DAMPING / np.maximum(adjacency.sum(axis=1), 1e-9)) @ adjacency)
            .T.tocsr()
            .astype(np.float32)
        )


def score_graph_baseline(
    graph: Graph, model: Model, method: str, users: IntArray, papers: IntArray
) -> FloatArray:
    """Return scores of shape (users, papers), with -inf where `method` gives no score."""
    if method == "pra":
        return _score_path_ranking(graph, model, users, papers)
    if method == "content":
        scores = _score_content(graph, users, papers)
    elif method == "community":
        scores = _score_community(graph, users, papers)
    else:
        weights = model.relation_weights if method == "rwr-trained" else {}
        scores = RandomWalkWithRestart(graph).compute_scores(users, papers, weights)
    return np.where(scores > 0, scores, -np.inf)


def _score_path_ranking(
    graph: Graph, model: Model, users: IntArray, papers: IntArray
) -> FloatArray:
    scores = np.zeros((len(users), len(papers)), np.float32)
    scales = get_feature_scales(model)
    features = compute_metapath_features(
        graph, map(MetaPath.from_string, model.pra.signals), users, papers
    )
    for feature, weight in zip(features, deserialize_array(model.pra.direct), strict=True):
        scores += (
            weight
            / QUANTIZATION_LEVELS_PER_UNIT
            * quantize_features([feature], scales, scores.shape).quantized_values[0]
        )
    return scores


def _score_content(graph: Graph, users: IntArray, papers: IntArray) -> FloatArray:
    """Return the TF-IDF cosine, over all metadata, between each profile's mean and paper."""
    paper_count = int(graph.catalogue.is_active.sum())

    def build_metadata_vectors(paper_indices: IntArray) -> CsrMatrix:
        blocks = []
        for edges in map(graph.get_relation, ("author", "word", "tag", "has:venue")):
            block = edges.outgoing.get_neighbours(paper_indices, edges.target_count)
            blocks.append(
                replace_values(block, np.log(paper_count / edges.incoming.degree[block.indices]))
            )
        return l2_normalize_rows(hstack(blocks, format="csr"))

    profile_papers = get_profile_papers(graph.catalogue, users)
    used_papers = np.unique(profile_papers.indices)
    return matmul_transposed(
        l2_normalize_rows(profile_papers[:, used_papers] @ build_metadata_vectors(used_papers)),
        build_metadata_vectors(papers),
    )


def _score_community(graph: Graph, users: IntArray, papers: IntArray) -> FloatArray:
    """Score papers by the profiles that are most similar to each user's."""
    catalogue = graph.catalogue
    profiles = get_profile_papers(catalogue, np.arange(len(catalogue.people)))
    unit_profiles = l2_normalize_rows(profiles)
    similarities = unit_profiles[users] @ unit_profiles.T.tocsr()
    other_similarities = replace_values(
        similarities,
        similarities.data * (similarities.indices != users[get_row_indices(similarities)]),
    )
    return matmul_dense(
        l1_normalize_rows(
            top_k_per_row(other_similarities, COMMUNITY_NEIGHBOUR_COUNT, catalogue.people.keys)
        ),
        profiles[:, papers],
    )
