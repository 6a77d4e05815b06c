"""Adjacency lists that are updated in place, at a cost independent of the graph's size."""

import numpy as np

from paperwake.shared.recommender.sparse.arrays import (
    FloatArray,
    IntArray,
    ensure_capacity,
    unique_sorted,
)
from paperwake.shared.recommender.sparse.csr import (
    CsrMatrix,
    build_csr,
    get_row_indices,
    jit_kernel,
)
from paperwake.shared.recommender.sparse.matmul import RowView, matmul_sparse


class Adjacency:
    """Each node owns a segment of one buffer, which is relocated when it exceeds its capacity."""

    def __init__(self, weighted: bool = False) -> None:
        self.offsets: IntArray = np.zeros(1, np.int64)
        self.degree: IntArray = np.zeros(1, np.int32)
        self.neighbour_buffer: IntArray = np.zeros(0, np.int32)
        self._weights: FloatArray | None = np.zeros(0, np.float32) if weighted else None
        self._capacities: IntArray = np.zeros(1, np.int32)
        self._allocated_count = 0

    def reserve_capacity(self, node_count: int) -> None:
        self.offsets = ensure_capacity(self.offsets, node_count)
        self.degree = ensure_capacity(self.degree, node_count)
        self._capacities = ensure_capacity(self._capacities, node_count)

    @property
    def approximate_edge_count(self) -> int:
        """An estimate of the number of edges, from the allocated buffer size."""
        return self._allocated_count // 2

    def get_neighbours(self, nodes: IntArray, column_count: int) -> CsrMatrix:
        """Return the edges of `nodes`, shape (n,), as a matrix of shape (n, column_count)."""
        indices = self._concatenate_ranges(self.offsets[nodes], degrees := self.degree[nodes])
        values = np.ones(len(indices)) if self._weights is None else self._weights[indices]
        return build_csr(
            values,
            self.neighbour_buffer[indices],
            np.concatenate([[0], degrees.cumsum()]),
            column_count,
        )

    def get_row_view(self, column_count: int, nodes: IntArray | slice = slice(None)) -> RowView:
        """Like `get_neighbours`, without copying the edges. Valid until the next modification."""
        return RowView(
            self.offsets[nodes],
            self.degree[nodes],
            self.neighbour_buffer,
            self._weights,
            column_count,
        )

    def find_edges_to(self, nodes: IntArray, targets: IntArray) -> tuple[IntArray, IntArray]:
        """Find the edges from `nodes` to `targets`. Both are 1-D, and `targets` is sorted.

        Returns two arrays of shape (edges,): indices into `nodes`, and indices into `targets`.
        """
        rows, target_indices = _find_edges(
            self.offsets, self.degree, self.neighbour_buffer, nodes, targets.astype(np.int32)
        )
        return rows, target_indices

    def add_edges(
        self, nodes: IntArray, neighbours: IntArray, weights: FloatArray | None = None
    ) -> None:
        """Append edges. `nodes`, `neighbours` and `weights` have shape (edges,)."""
        unique_nodes, edge_counts = np.unique(nodes, return_counts=True)
        self._grow_segments(unique_nodes, self.degree[unique_nodes] + edge_counts)
        indices = _allocate_edge_slots(self.offsets, self.degree, np.asarray(nodes, np.int64))
        self.neighbour_buffer[indices] = neighbours
        if self._weights is not None and weights is not None:
            self._weights[indices] = weights

    def clear_edges(self, nodes: IntArray) -> None:
        """Remove all edges of `nodes`, shape (n,)."""
        self.degree[nodes] = 0

    def remove_edges(self, nodes: IntArray, neighbours: IntArray) -> None:
        """Remove existing edges from an unweighted adjacency. Both arrays have shape (edges,)."""
        _remove_edges(self.offsets, self.degree, self.neighbour_buffer, nodes, neighbours)

    def _grow_segments(self, nodes: IntArray, required_capacities: IntArray) -> None:
        if not (is_full := required_capacities > self._capacities[nodes]).any():
            return
        relocated_nodes = nodes[is_full]
        capacities = np.maximum(required_capacities[is_full], 2 * self._capacities[relocated_nodes])
        new_offsets = self._allocated_count + np.cumsum(capacities) - capacities
        self._allocated_count += int(capacities.sum())
        old_indices = self._concatenate_ranges(
            self.offsets[relocated_nodes], self.degree[relocated_nodes]
        )
        new_indices = self._concatenate_ranges(new_offsets, self.degree[relocated_nodes])
        self.neighbour_buffer = ensure_capacity(self.neighbour_buffer, self._allocated_count)
        self.neighbour_buffer[new_indices] = self.neighbour_buffer[old_indices]
        if self._weights is not None:
            self._weights = ensure_capacity(self._weights, self._allocated_count)
            self._weights[new_indices] = self._weights[old_indices]
        self.offsets[relocated_nodes] = new_offsets
        self._capacities[relocated_nodes] = capacities

    @staticmethod
    def _concatenate_ranges(starts: IntArray, lengths: IntArray) -> IntArray:
        """Concatenate `range(start, start + length)` over `starts` and `lengths`."""
        shifts: IntArray = (starts - lengths.cumsum() + lengths).repeat(lengths)
        return shifts + np.arange(len(shifts))


class BidirectionalAdjacency:
    """Edges from source nodes to target nodes, indexed in both directions."""

    def __init__(self) -> None:
        self.forward = Adjacency()
        self.backward = Adjacency()

    def reserve_capacity(self, source_count: int, target_count: int) -> None:
        self.forward.reserve_capacity(source_count)
        self.backward.reserve_capacity(target_count)

    def replace_edges(self, sources: IntArray, rows: IntArray, targets: IntArray) -> None:
        """Replace the edges of the distinct `sources`, shape (n,), dropping duplicates.

        The new edges lead from `sources[rows]` to `targets`; both have shape (edges,).
        """
        old_edges = self.forward.get_neighbours(sources, len(self.backward.degree))
        if old_edges.nnz:
            self.backward.remove_edges(old_edges.indices, sources[get_row_indices(old_edges)])
            self.forward.clear_edges(sources)
        column_count = len(self.backward.degree)
        rows, targets = np.divmod(
            unique_sorted(rows * np.int64(column_count) + targets), column_count
        )
        if len(rows):
            self.forward.add_edges(sources[rows], targets)
            self.backward.add_edges(targets, sources[rows])

    def redirect_edges(
        self, old_targets: IntArray, new_targets: IntArray, allow_self_loops: bool = True
    ) -> None:
        """Redirect edges from `old_targets[i]` to `new_targets[i]`. Both have shape (n,)."""
        sources = np.unique(
            self.backward.get_neighbours(old_targets, len(self.forward.degree)).indices
        )
        edges = self.forward.get_neighbours(sources, len(self.backward.degree))
        replacements = dict(zip(old_targets.tolist(), new_targets.tolist(), strict=True))
        targets = np.array(
            [replacements.get(node, node) for node in edges.indices.tolist()], np.int64
        )
        rows = get_row_indices(edges)
        is_kept = allow_self_loops | (sources[rows] != targets)
        self.replace_edges(sources, rows[is_kept], targets[is_kept])


def propagate_weights(weights: CsrMatrix, edges: Adjacency, column_count: int) -> CsrMatrix:
    """Add each node's whole weight to each neighbour: (rows, nodes) to (rows, column_count)."""
    return matmul_sparse(weights, edges.get_row_view(column_count))


@jit_kernel
def _remove_edges(
    offsets: IntArray,
    degree: IntArray,
    neighbour_buffer: IntArray,
    nodes: IntArray,
    neighbours: IntArray,
) -> None:
    for edge in range(len(nodes)):
        node = nodes[edge]
        last_index = offsets[node] + degree[node] - 1
        # Search backwards: recent edges change most often.
        for index in range(last_index, offsets[node] - 1, -1):
            if neighbour_buffer[index] == neighbours[edge]:
                neighbour_buffer[index] = neighbour_buffer[last_index]
                degree[node] -= 1
                break


@jit_kernel
def _allocate_edge_slots(offsets: IntArray, degree: IntArray, nodes: IntArray) -> IntArray:
    indices = np.empty(len(nodes), np.int64)
    for index, node in enumerate(nodes):
        indices[index] = offsets[node] + degree[node]
        degree[node] += 1
    return indices


@jit_kernel
def _find_edges(
    offsets: IntArray,
    degree: IntArray,
    neighbour_buffer: IntArray,
    nodes: IntArray,
    targets: IntArray,
) -> IntArray:
    prefilter = np.zeros(2**16, np.bool_)  # avoids most binary searches
    prefilter[targets & 0xFFFF] = True
    matches = []
    for row, node in enumerate(nodes):
        for index in range(offsets[node], offsets[node] + degree[node]):
            if prefilter[neighbour_buffer[index] & 0xFFFF]:
                target_index = np.searchsorted(targets, neighbour_buffer[index])
                if target_index < len(targets) and targets[target_index] == neighbour_buffer[index]:
                    matches.extend([row, target_index])
    return np.array(matches, np.int64).reshape(-1, 2).T
