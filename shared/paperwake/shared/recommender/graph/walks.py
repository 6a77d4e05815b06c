"""Path-constrained random walks (Lao and Cohen), evaluated forward, backward or bidirectionally.

A metapath's value is seed set × operators × paper. Any prefix of the operators can be applied to
the seed sets and the rest, transposed, to the papers; the product is the same.
"""

import math
from dataclasses import replace

import numpy as np

from paperwake.shared.recommender.catalogue.user_profiles import YEARLY_DECAY, SeedSets
from paperwake.shared.recommender.graph.graph import Graph
from paperwake.shared.recommender.graph.metapath import (
    TIME_DECAY_STEP,
    YEAR_SEED_SET,
    MetaPath,
    invert_step,
)
from paperwake.shared.recommender.graph.propagation import (
    UNLIMITED_EDGE_BUDGET,
    StepOperator,
    build_step_operator,
    propagate_dense,
    propagate_sparse,
)
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr,
    encode_one_hot,
    max_per_segment,
    sum_per_row,
)
from paperwake.shared.recommender.sparse.matmul import matmul_transposed

StepSequence = tuple[str, ...]

# The exponents of the source and target degree in an edge's weight; see `propagate_sparse`.
SYMMETRIC_EXPONENTS = (0.5, 0.5)
RANDOM_WALK_EXPONENTS = (1.0, 0.0)

# Measured cost model: the speedup per edge of a dense batch over single users, the cost per edge of
# building an operator, and the follow-up cost of a sparse step.
DENSE_BATCH_SPEEDUP = 10
OPERATOR_COST_PER_EDGE = 10
SPARSE_STEP_COST = 20
# In a larger catalogue a long walk would visit every paper, so each step traverses only the
# highest-weight edges: the per-walk budget, or a share of the per-step budget if that is larger.
MAX_PAPERS_FOR_EXACT_WALKS = 60_000
EDGE_BUDGET_PER_WALK = 2048
EDGE_BUDGET_PER_STEP = 32_768
PRUNING_PENALTY = 2  # a pruned step is chosen only if it is this many times cheaper


def uses_exact_walks(graph: Graph) -> bool:
    return graph.catalogue.active_paper_count <= MAX_PAPERS_FOR_EXACT_WALKS


class WalkCache:
    """Walks from `origin`, shape (walks, nodes). Common step prefixes are computed once."""

    def __init__(
        self, graph: Graph, origin: CsrMatrix, source_exponent: float, target_exponent: float
    ) -> None:
        self._graph = graph
        self._exponents = (source_exponent, target_exponent)
        self._frontiers: dict[StepSequence, CsrMatrix] = {(): origin}
        walk_budget = max(EDGE_BUDGET_PER_WALK, EDGE_BUDGET_PER_STEP // max(origin.shape[0], 1))
        self._edge_budget = UNLIMITED_EDGE_BUDGET if uses_exact_walks(graph) else walk_budget
        self._operators: dict[StepSequence, list[StepOperator]] = {(): []}
        self._costs: dict[StepSequence, int] = {}

    def get_frontier(self, steps: StepSequence) -> CsrMatrix:
        """Return the weights after `steps`, shape (walks, nodes of the last step's type)."""
        if steps not in self._frontiers:
            self._frontiers[steps] = self._apply_step(self.get_frontier(steps[:-1]), steps[-1])
        return self._frontiers[steps]

    def get_operators(self, steps: StepSequence) -> list[StepOperator]:
        """Return one operator per step. The origin must have one node in each row."""
        if steps not in self._operators:
            prefix_operators = self.get_operators(steps[:-1])
            nodes = prefix_operators[-1].nodes if prefix_operators else self._frontiers[()].indices
            column_count = max(len(self._graph.catalogue.papers), int(nodes.max(initial=0)) + 1)
            last_operator = build_step_operator(
                self._apply_step(encode_one_hot(nodes, column_count), steps[-1])
            )
            self._operators[steps] = [*prefix_operators, last_operator]
        return self._operators[steps]

    def _apply_step(self, frontier: CsrMatrix, step: str) -> CsrMatrix:
        if step != TIME_DECAY_STEP:
            return propagate_sparse(
                frontier, self._graph.get_relation(step), *self._exponents, self._edge_budget
            )
        decay = self._graph.catalogue.compute_time_decay(frontier.indices, YEARLY_DECAY)
        return build_csr(
            frontier.data * decay, frontier.indices, frontier.indptr, frontier.shape[1]
        )

    def estimate_step_cost(self, steps: StepSequence) -> int:
        """Return the number of edges that the last of `steps` has yet to traverse."""
        if steps in self._frontiers or steps[-1] == TIME_DECAY_STEP:
            return 0
        if steps not in self._costs:
            degrees = self._graph.get_relation(steps[-1]).outgoing.degree
            frontier = self.get_frontier(steps[:-1])
            max_cost = PRUNING_PENALTY * self._edge_budget * frontier.shape[0]
            self._costs[steps] = min(int(degrees[frontier.indices].sum()), max_cost)
        return self._costs[steps]


class MetaPathEvaluator:
    """Evaluates metapaths for one batch of users and papers."""

    def __init__(self, graph: Graph, seed_sets: SeedSets, papers: IntArray) -> None:
        self._graph = graph
        self._seed_sets = seed_sets
        self._papers = papers
        self._forward_caches: dict[tuple[str, bool], WalkCache] = {}
        self._backward_caches: dict[tuple[str, bool], WalkCache] = {}

    def __call__(self, metapath: MetaPath, forward_steps: int | None = None) -> FloatArray:
        """Return values of shape (users, papers), or (1, papers) for the `year` seed set.

        If `forward_steps` is None, each step is taken from the end where it costs less.
        """
        if metapath.seed_set == YEAR_SEED_SET:
            return self._evaluate_year_path(metapath)
        if not metapath.is_max_pooled:
            return self._evaluate_bidirectional(metapath, "", forward_steps)
        last_relation = invert_step(metapath.steps[-1])
        values = self._evaluate_bidirectional(
            replace(metapath, steps=metapath.steps[:-1]), last_relation, forward_steps
        )
        return max_per_segment(values, self._get_paper_neighbours(last_relation).indptr)

    def _evaluate_year_path(self, metapath: MetaPath) -> FloatArray:
        """Return shape (1, papers). Walking backward avoids visiting every recent paper."""
        catalogue = self._graph.catalogue
        inverse_steps = tuple(map(invert_step, reversed(metapath.steps)))

        def walk_backward(papers: IntArray) -> FloatArray:
            origin = encode_one_hot(papers, len(catalogue.papers))
            frontier = WalkCache(
                self._graph, origin, *reversed(_get_degree_exponents(metapath))
            ).get_frontier(inverse_steps)
            return sum_per_row(frontier, frontier.data * catalogue.is_recent(frontier.indices))

        sums = self._graph.get_or_compute(metapath, self._papers, walk_backward)
        return sums[None, :] / max(catalogue.count_recent_papers(), 1)

    def _get_paper_neighbours(self, relation: str) -> CsrMatrix:
        edges = self._graph.get_relation(relation)
        return edges.outgoing.get_neighbours(self._papers, edges.target_count)

    def _evaluate_bidirectional(
        self, metapath: MetaPath, origin_relation: str, forward_steps: int | None
    ) -> FloatArray:
        forward = self._get_forward_cache(metapath)
        backward = self._get_backward_cache(metapath, origin_relation)
        steps = metapath.steps
        inverse_steps = tuple(map(invert_step, reversed(metapath.steps)))
        if forward_steps is not None:
            backward_steps = inverse_steps[: max(len(steps) - forward_steps, 0)]
            return matmul_transposed(
                forward.get_frontier(steps[:forward_steps]), backward.get_frontier(backward_steps)
            )
        # The unit of cost is one edge traversed for one user.
        edge_count = sum(
            self._graph.get_relation(step).outgoing.approximate_edge_count
            for step in steps
            if step != TIME_DECAY_STEP
        )
        dense_cost = edge_count * (
            forward.get_frontier(()).shape[0] / DENSE_BATCH_SPEEDUP + OPERATOR_COST_PER_EDGE
        )
        if not uses_exact_walks(self._graph):
            dense_cost = math.inf
        forward_count = 0
        backward_count = 0
        while forward_count + backward_count < len(steps):
            costs = (
                forward.estimate_step_cost(steps[: forward_count + 1]),
                backward.estimate_step_cost(inverse_steps[: backward_count + 1]),
            )
            if min(costs) * SPARSE_STEP_COST > dense_cost:
                break
            if costs[0] <= costs[1]:
                forward_count += 1
            else:
                backward_count += 1
        frontier = forward.get_frontier(steps[:forward_count])
        backward_steps = inverse_steps[: len(steps) - forward_count]
        if backward_count == len(backward_steps):
            backward_frontier = backward.get_frontier(backward_steps)
            if not backward_steps or _is_product_within_cost(
                frontier, backward_frontier, dense_cost
            ):
                return matmul_transposed(frontier, backward_frontier)
        return propagate_dense(frontier, backward.get_operators(backward_steps))

    def _get_forward_cache(self, metapath: MetaPath) -> WalkCache:
        key = metapath.seed_set, metapath.is_symmetric
        if key not in self._forward_caches:
            self._forward_caches[key] = WalkCache(
                self._graph, self._seed_sets[metapath.seed_set], *_get_degree_exponents(metapath)
            )
        return self._forward_caches[key]

    def _get_backward_cache(self, metapath: MetaPath, origin_relation: str) -> WalkCache:
        """Start at the papers or, if `origin_relation` is set, at each of their neighbours."""
        key = origin_relation, metapath.is_symmetric
        if key not in self._backward_caches:
            if origin_relation:
                neighbours = self._get_paper_neighbours(origin_relation)
                origin = encode_one_hot(neighbours.indices, neighbours.shape[1])
            else:
                origin = encode_one_hot(self._papers, len(self._graph.catalogue.papers))
            self._backward_caches[key] = WalkCache(
                self._graph, origin, *reversed(_get_degree_exponents(metapath))
            )
        return self._backward_caches[key]


def _is_product_within_cost(left: CsrMatrix, right: CsrMatrix, max_cost: float) -> bool:
    if min(left.nnz * right.shape[0], right.nnz * left.shape[0]) <= max_cost:
        return True
    return bool(np.bincount(right.indices, minlength=left.shape[1])[left.indices].sum() <= max_cost)


def _get_degree_exponents(metapath: MetaPath) -> tuple[float, float]:
    return SYMMETRIC_EXPONENTS if metapath.is_symmetric else RANDOM_WALK_EXPONENTS
