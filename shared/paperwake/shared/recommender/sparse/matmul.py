"""Sparse matrix sums and products, at a cost independent of the column count.

SciPy's routines allocate a dense row per call, which makes every event cost O(papers).
"""

import threading
from typing import Any, NamedTuple

import numpy as np

from paperwake.shared.recommender.sparse import matmul_kernels
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray, ensure_capacity
from paperwake.shared.recommender.sparse.csr import CsrMatrix, build_csr, get_row_lengths


class RowView(NamedTuple):
    """A zero-copy view of sparse rows. `offsets` and `lengths` have shape (rows,)."""

    offsets: IntArray
    lengths: IntArray
    columns: IntArray
    values: FloatArray | None  # None if every value is 1
    column_count: int

    @property
    def arrays(self) -> tuple[IntArray, IntArray, IntArray, Any]:
        """The kernel arguments: `offsets` and `lengths`, (rows,), and the two 1-D buffers."""
        return self.offsets, self.lengths, self.columns, self.values


class _ScratchBuffers(threading.local):
    """Per-thread buffers, which hold only zeros between calls."""

    def __init__(self) -> None:
        self.sums: FloatArray = np.zeros(0)
        self.slots: IntArray = np.zeros(0, np.int32)


_scratch = _ScratchBuffers()


def as_row_view(matrix: CsrMatrix | RowView) -> RowView:
    """Return a view of `matrix` with the same shape."""
    if isinstance(matrix, RowView):
        return matrix
    offsets = matrix.indptr[:-1].astype(np.int64)
    return RowView(offsets, get_row_lengths(matrix), matrix.indices, matrix.data, matrix.shape[1])


def matmul_sparse(left: CsrMatrix, right: CsrMatrix | RowView) -> CsrMatrix:
    """Return `left @ right`: (m, k) by (k, n) to (m, n), with unsorted columns in each row.

    Neither operand may have a negative value.
    """
    right_rows = as_row_view(right)
    values = np.asarray(left.data, np.float64)
    edge_count = int(right_rows.lengths[left.indices].sum(where=values > 0))
    capacity = min(edge_count, left.shape[0] * right_rows.column_count)
    offsets = np.zeros_like(left.indptr)
    columns = np.empty(capacity + 1, np.int32)
    sums = np.empty(capacity)
    scratch = ensure_capacity(_scratch.sums, right_rows.column_count)
    _scratch.sums = scratch
    matmul_kernels.multiply_rows(
        left.indptr, left.indices, values, *right_rows.arrays, scratch, offsets, columns, sums
    )
    return build_csr(sums[: offsets[-1]], columns[: offsets[-1]], offsets, right_rows.column_count)


def add_matrices(*matrices: CsrMatrix) -> CsrMatrix:
    """Return the sum of non-negative `matrices`, which all have the shape of the result."""
    row_count = matrices[0].shape[0]
    nonempty = [matrix for matrix in matrices if matrix.nnz]
    if len(nonempty) < 2:
        return (nonempty or matrices)[0]
    rows = np.arange(row_count * len(nonempty)).reshape(-1, row_count).T.ravel()
    row_selector = build_csr(
        np.ones(len(rows)), rows, np.arange(row_count + 1) * len(nonempty), len(rows)
    )
    return matmul_sparse(row_selector, stack_rows(*nonempty))


def stack_rows(*matrices: CsrMatrix) -> CsrMatrix:
    """Stack `matrices` of shapes (rows_i, columns) into shape (sum of rows_i, columns)."""
    lengths = np.concatenate([[0], *map(get_row_lengths, matrices)])
    values = np.concatenate([matrix.data for matrix in matrices], dtype=np.float64)
    columns = np.concatenate([matrix.indices for matrix in matrices])
    return build_csr(values, columns, np.cumsum(lengths), matrices[0].shape[1])


def compact_columns(matrix: CsrMatrix) -> tuple[CsrMatrix, IntArray]:
    """Drop empty columns. Return the matrix, (rows, used), and their old indices, (used,)."""
    slots = ensure_capacity(_scratch.slots, matrix.shape[1])
    _scratch.slots = slots
    new_columns = np.empty_like(matrix.indices)
    used_columns = np.empty(matrix.nnz, np.int64)
    used_count = matmul_kernels.renumber_columns(matrix.indices, slots, new_columns, used_columns)
    values = matrix.data.astype(np.float32)
    compacted = build_csr(values, new_columns, matrix.indptr.copy(), used_count)
    return compacted, used_columns[:used_count]


def matmul_dense(left: CsrMatrix, right: CsrMatrix) -> FloatArray:
    """Return `left @ right` as a dense array: (m, k) by (k, n) to (m, n)."""
    result = np.zeros((left.shape[0], right.shape[1]), np.float32)
    matmul_kernels.scatter_products(
        *as_row_view(left).arrays, None, right.indptr, right.indices, right.data, result
    )
    return result


def matmul_transposed(left: CsrMatrix | RowView, right: CsrMatrix | RowView) -> FloatArray:
    """Return `left @ right.T` as a dense array: (m, k) and (n, k) to (m, n)."""
    left_rows = as_row_view(left)
    right_rows = as_row_view(right)
    entry_count = int(right_rows.lengths.sum())
    if 4 * int(left_rows.lengths.sum()) < entry_count:  # Transpose the smaller operand.
        return np.ascontiguousarray(matmul_transposed(right_rows, left_rows).T)
    assert left_rows.values is not None
    assert right_rows.values is not None
    result = np.zeros((len(left_rows.offsets), len(right_rows.offsets)), left_rows.values.dtype)
    slots = ensure_capacity(_scratch.slots, max(left_rows.column_count, right_rows.column_count))
    _scratch.slots = slots
    used_columns = np.zeros(entry_count + 3, np.int32)
    offsets = np.zeros(entry_count + 3, np.int32)
    rows = np.zeros(entry_count + 3, np.int32)
    values = np.empty(entry_count, left_rows.values.dtype)
    used_count = matmul_kernels.transpose_rows(
        *right_rows.arrays, slots, used_columns, offsets, rows, values
    )
    try:
        matmul_kernels.scatter_products(*left_rows.arrays, slots, offsets, rows, values, result)
    finally:
        slots[used_columns[:used_count]] = 0
    return result.astype(np.float32, copy=False)
