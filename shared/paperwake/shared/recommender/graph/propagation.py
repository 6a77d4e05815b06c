"""Sparse and dense propagation of a batch of random walks.

Dense propagation finishes walks that have spread over much of the graph. It traverses each edge
once per batch of users with SIMD instructions, which is far cheaper than once per user.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from paperwake.shared.recommender.graph.graph import DirectedRelation
from paperwake.shared.recommender.sparse.adjacency import propagate_weights
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.shared.recommender.sparse.csr import CsrMatrix, build_csr, jit_kernel

UNLIMITED_EDGE_BUDGET = 2**62
_BUCKET_SHIFT_BITS = 21  # the remaining bits of a float32 distinguish values that differ by 20%
DENSE_BATCH_SIZE = 64
# Smaller weights are dropped before their products become subnormal, which is slow.
MIN_PROPAGATED_WEIGHT = 1e-12


def propagate_sparse(
    frontier: CsrMatrix,
    edges: DirectedRelation,
    source_exponent: float,
    target_exponent: float,
    edge_budget: int,
) -> CsrMatrix:
    """Advance `frontier` one step: (walks, source nodes) to (walks, edges.target_count).

    Each row traverses about `edge_budget` edges, those with the highest weights. An edge's weight
    is `source_degree ** -source_exponent * target_degree ** -target_exponent`. The inverse relation
    with the exponents swapped gives the transposed operator.
    """
    values = _weight_frontier(
        frontier,
        edges.outgoing.degree,
        _build_degree_weights(source_exponent, edges.max_out_degree),
    )
    if edge_budget < UNLIMITED_EDGE_BUDGET:
        buckets = values.astype(np.float32).view(np.int32) >> _BUCKET_SHIFT_BITS
        _prune_frontier(
            frontier.indptr, frontier.indices, values, buckets, edges.outgoing.degree, edge_budget
        )
    weighted_frontier = build_csr(values, frontier.indices, frontier.indptr, frontier.shape[1])
    next_frontier = propagate_weights(weighted_frontier, edges.outgoing, edges.target_count)
    next_frontier.data = _weight_frontier(
        next_frontier,
        edges.incoming.degree,
        _build_degree_weights(target_exponent, edges.max_in_degree),
    )
    return next_frontier


@cache
def _build_degree_weights(exponent: float, max_degree: int) -> FloatArray:
    """Return a weight for each degree up to `max_degree`, then a 0 for hubs."""
    return np.asarray(np.r_[0.0, np.arange(1.0, max_degree + 1) ** (-exponent), 0.0])


def _weight_frontier(frontier: CsrMatrix, degree: IntArray, weights: FloatArray) -> FloatArray:
    return _weight_by_degree(frontier.indices, frontier.data, degree, weights)


@jit_kernel
def _weight_by_degree(
    nodes: IntArray, values: FloatArray, degree: IntArray, weights: FloatArray
) -> FloatArray:
    weighted_values = np.empty(len(values))
    for index, node in enumerate(nodes):
        weighted_values[index] = (
            values[index] * weights[np.uint32(min(degree[np.uint32(node)], len(weights) - 1))]
        )
    return weighted_values


@jit_kernel
def _prune_frontier(
    offsets: IntArray,
    nodes: IntArray,
    values: FloatArray,
    buckets: IntArray,
    degree: IntArray,
    edge_budget: int,
) -> None:
    """Zero whole buckets of `values`, so that the result is independent of node order."""
    edge_counts = np.zeros(2 ** (31 - _BUCKET_SHIFT_BITS), np.int64)
    for row in range(len(offsets) - 1):
        max_bucket = 0
        min_bucket = len(edge_counts)
        for index in range(offsets[row], offsets[row + 1]):
            if buckets[index]:
                edge_counts[buckets[index]] += degree[nodes[index]]
                max_bucket = max(max_bucket, buckets[index])
                min_bucket = min(min_bucket, buckets[index])
        min_kept_bucket = max_bucket
        remaining_budget = edge_budget
        for bucket in range(max_bucket, min_bucket - 1, -1):
            min_kept_bucket = bucket if remaining_budget > 0 else min_kept_bucket
            remaining_budget = remaining_budget - edge_counts[bucket]
            edge_counts[bucket] = 0
        for index in range(offsets[row], offsets[row + 1]):
            values[index] *= buckets[index] >= min_kept_bucket


class StepOperator(NamedTuple):
    """One backward step, restricted to the nodes that it reaches."""

    matrix: CsrMatrix
    nodes: IntArray  # the node index of each column


def build_step_operator(step: CsrMatrix) -> StepOperator:
    """Compact `step`, shape (rows, nodes), into an operator of shape (rows, reached nodes)."""
    is_reached = np.zeros(step.shape[1], bool)
    is_reached[step.indices] = True
    weights = (step.data * (step.data > MIN_PROPAGATED_WEIGHT)).astype(np.float32)
    nodes = np.flatnonzero(is_reached)
    columns = (np.cumsum(is_reached) - 1)[step.indices]
    return StepOperator(build_csr(weights, columns, step.indptr, len(nodes)), nodes)


def propagate_dense(frontier: CsrMatrix, operators: Sequence[StepOperator]) -> FloatArray:
    """Multiply `frontier`, shape (users, nodes), by the transposed `operators`, last first.

    The result has shape (users, rows of `operators[0]`).
    """
    nodes = operators[-1].nodes
    # Nodes that the operator does not reach map to one extra row.
    node_rows = np.full(frontier.shape[1], len(nodes), np.int32)
    node_rows[nodes] = np.arange(len(nodes))
    input_layer = np.empty((len(nodes) + 1, DENSE_BATCH_SIZE), np.float32)
    layers = [
        np.empty((operator.matrix.shape[0], DENSE_BATCH_SIZE), np.float32) for operator in operators
    ]
    values = np.empty((frontier.shape[0], operators[0].matrix.shape[0]), np.float32)
    for start in range(0, len(values), DENSE_BATCH_SIZE):
        offsets = frontier.indptr[start : start + DENSE_BATCH_SIZE + 1]
        layer = input_layer
        _scatter_batch(offsets, frontier.indices, frontier.data, node_rows, input_layer)
        for (matrix, _), next_layer in zip(operators[::-1], layers[::-1], strict=True):
            _multiply_batch(matrix.indptr, matrix.indices, matrix.data, layer, next_layer)
            layer = next_layer
        values[start : start + DENSE_BATCH_SIZE] = layer.T[: len(offsets) - 1]
    return values


@jit_kernel
def _scatter_batch(
    offsets: IntArray, nodes: IntArray, weights: FloatArray, node_rows: IntArray, batch: FloatArray
) -> None:
    batch[:] = 0
    for lane in range(len(offsets) - 1):
        for index in range(offsets[lane], offsets[lane + 1]):
            if weights[index] > MIN_PROPAGATED_WEIGHT:
                batch[node_rows[nodes[index]], lane] += weights[index]


@jit_kernel
def _multiply_batch(
    offsets: IntArray,
    columns: IntArray,
    weights: FloatArray,
    layer: FloatArray,
    next_layer: FloatArray,
) -> None:
    sums = np.empty(DENSE_BATCH_SIZE, np.float32)
    for row in range(len(next_layer)):
        for lane in range(DENSE_BATCH_SIZE):
            sums[lane] = 0
        for index in range(np.uint32(offsets[row]), np.uint32(offsets[row + 1])):
            weight = weights[index]
            column = np.uint32(columns[index])
            for lane in range(DENSE_BATCH_SIZE):
                sums[lane] += weight * layer[column, lane]
        for lane in range(DENSE_BATCH_SIZE):
            next_layer[row, lane] = sums[lane]
