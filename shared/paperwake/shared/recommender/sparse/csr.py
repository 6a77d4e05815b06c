"""Construction and row-wise operations for SciPy's CSR matrices."""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from scipy.sparse import csr_array

from paperwake.shared.recommender.sparse.arrays import BoolArray, FloatArray, IntArray, isin_sorted

type CsrMatrix = csr_array

_DEFAULT_ATTRIBUTES = {"maxprint": csr_array((1, 1)).maxprint}


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` with Numba. It releases the GIL, so heartbeats are not blocked."""
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath={"contract"})(function))


def build_csr(
    values: FloatArray, columns: IntArray, offsets: IntArray, column_count: int
) -> CsrMatrix:
    """Build a matrix of shape (len(offsets) - 1, column_count) from its CSR arrays.

    `values` and `columns` have shape (nnz,). Skips SciPy's validation, which would dominate the
    time of a small batch.
    """
    matrix = csr_array.__new__(csr_array)
    vars(matrix).update(
        _DEFAULT_ATTRIBUTES, _shape=(len(offsets) - 1, int(column_count)), data=values
    )
    # One index type throughout, so that each kernel is compiled once.
    matrix.indices = np.asarray(columns, np.int32)
    matrix.indptr = np.asarray(offsets, np.int32)
    return matrix


def build_csr_from_coo(
    values: FloatArray, rows: IntArray, columns: IntArray, shape: tuple[int, int]
) -> CsrMatrix:
    """Build a matrix of `shape` from three arrays of shape (entries,). Duplicates are summed."""
    return csr_array((values, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)


def encode_one_hot(nodes: IntArray, column_count: int) -> CsrMatrix:
    """Encode `nodes`, shape (n,), as a one-hot matrix of shape (n, column_count)."""
    return build_csr(np.ones(len(nodes)), nodes, np.arange(len(nodes) + 1), column_count)


def get_row_indices(matrix: CsrMatrix) -> IntArray:
    """Return the row index of each stored entry, shape (nnz,)."""
    return np.arange(matrix.shape[0]).repeat(get_row_lengths(matrix))


def get_row_lengths(matrix: CsrMatrix) -> IntArray:
    """Return the number of stored entries in each row, shape (rows,)."""
    return cast(IntArray, matrix.indptr[1:] - matrix.indptr[:-1])


def replace_values(matrix: CsrMatrix, values: FloatArray) -> CsrMatrix:
    """Return a matrix with the shape and structure of `matrix` and `values`, shape (nnz,).

    The index arrays are copied, because SciPy sorts and prunes them in place.
    """
    return build_csr(values, matrix.indices.copy(), matrix.indptr.copy(), matrix.shape[1])


def sum_per_row(matrix: CsrMatrix, values: FloatArray | IntArray) -> FloatArray:
    """Sum `values`, shape (nnz,), over each row of `matrix`. Returns shape (rows,)."""
    return _sum_segments(np.ascontiguousarray(values, np.float64), matrix.indptr)


def max_per_row(matrix: CsrMatrix, values: FloatArray | IntArray) -> FloatArray:
    """Return each row's maximum of `values`, (nnz, ...) to (rows, ...); 0 for an empty row."""
    maxima = np.zeros((matrix.shape[0], *values.shape[1:]), np.result_type(values, np.float32))
    nonempty_rows = np.flatnonzero(get_row_lengths(matrix))
    if len(nonempty_rows):
        maxima[nonempty_rows] = np.maximum.reduceat(values, matrix.indptr[nonempty_rows])
    return maxima


def l1_normalize_rows(matrix: CsrMatrix) -> CsrMatrix:
    """Return a matrix of the same shape whose non-zero rows sum to 1."""
    row_sums = np.maximum(sum_per_row(matrix, matrix.data), 1e-300)
    return replace_values(matrix, matrix.data / row_sums.repeat(get_row_lengths(matrix)))


def l2_normalize_rows(matrix: CsrMatrix) -> CsrMatrix:
    """Return a matrix of the same shape whose non-zero rows have unit norm."""
    norms = np.maximum(np.sqrt(sum_per_row(matrix, matrix.data**2)), 1e-30).astype(matrix.dtype)
    return replace_values(matrix, matrix.data / norms.repeat(get_row_lengths(matrix)))


def top_k_per_row(matrix: CsrMatrix, k: int, tie_breakers: IntArray | None = None) -> CsrMatrix:
    """Return a matrix of the same shape with each row's `k` largest entries, descending.

    Equal values are ordered by `tie_breakers`, shape (columns,), or by column index if it is None.
    """
    entry_tie_breakers = np.asarray(
        matrix.indices if tie_breakers is None else tie_breakers[matrix.indices], np.int64
    )
    offsets = np.zeros_like(matrix.indptr)
    np.cumsum(np.minimum(get_row_lengths(matrix), k), out=offsets[1:])
    # Round to float32, so that summation order does not break a tie between equal sums.
    kept_entries = _select_top_k(
        matrix.indptr, matrix.data.astype(np.float32), entry_tie_breakers, offsets
    )
    return build_csr(
        matrix.data[kept_entries], matrix.indices[kept_entries], offsets, matrix.shape[1]
    )


def filter_entries(matrix: CsrMatrix, is_kept: BoolArray) -> CsrMatrix:
    """Return a matrix of the same shape with the entries selected by `is_kept`, shape (nnz,)."""
    offsets = np.concatenate([[0], np.cumsum(is_kept)])[matrix.indptr]
    return build_csr(matrix.data[is_kept], matrix.indices[is_kept], offsets, matrix.shape[1])


def intersect_mask(matrix: CsrMatrix, other: CsrMatrix) -> BoolArray:
    """Return a mask, shape (matrix.nnz,), of the entries also stored in same-shaped `other`."""
    if not other.nnz:
        return np.zeros(matrix.nnz, bool)
    flat_indices = get_row_indices(matrix) * matrix.shape[1] + matrix.indices
    other_flat_indices = get_row_indices(other) * matrix.shape[1] + other.indices
    return isin_sorted(flat_indices, other_flat_indices)


def get_row_columns(matrix: CsrMatrix, row: int) -> IntArray:
    """Return the column indices of the entries of `row`, as a 1-D view."""
    return cast(IntArray, matrix.indices[matrix.indptr[row] : matrix.indptr[row + 1]])


@jit_kernel
def _sum_segments(values: FloatArray, offsets: IntArray) -> FloatArray:
    sums = np.zeros(len(offsets) - 1)
    for row in range(len(sums)):
        for index in range(offsets[row], offsets[row + 1]):
            sums[row] += values[index]
    return sums


@jit_kernel
def _select_top_k(
    offsets: IntArray, values: FloatArray, tie_breakers: IntArray, kept_offsets: IntArray
) -> IntArray:
    """Return the indices of each row's top entries, selected by a min-heap and then sorted."""
    kept_entries = np.empty(kept_offsets[-1], np.int64)
    for row in range(len(offsets) - 1):
        heap = kept_entries[kept_offsets[row] : kept_offsets[row + 1]]
        row_start = offsets[row]
        for index in range(len(heap) - 1, -1, -1):
            _sift_down(values, tie_breakers, heap, len(heap), index, row_start + index)
        for entry in range(row_start + len(heap), offsets[row + 1] if len(heap) else 0):
            if _ranks_lower(values, tie_breakers, heap[0], entry):
                _sift_down(values, tie_breakers, heap, len(heap), 0, entry)
        for heap_size in range(len(heap) - 1, 0, -1):
            last_entry = heap[heap_size]
            heap[heap_size] = heap[0]
            _sift_down(values, tie_breakers, heap, heap_size, 0, last_entry)
    return kept_entries


@jit_kernel
def _ranks_lower(values: FloatArray, tie_breakers: IntArray, entry: int, other_entry: int) -> bool:
    if values[entry] == values[other_entry]:
        return bool(tie_breakers[entry] > tie_breakers[other_entry])
    return bool(values[entry] < values[other_entry])


@jit_kernel
def _sift_down(
    values: FloatArray,
    tie_breakers: IntArray,
    heap: IntArray,
    heap_size: int,
    index: int,
    entry: int,
) -> None:
    while 2 * index + 1 < heap_size:
        child = 2 * index + 1
        if child + 1 < heap_size and _ranks_lower(
            values, tie_breakers, heap[child + 1], heap[child]
        ):
            child += 1
        if not _ranks_lower(values, tie_breakers, heap[child], entry):
            break
        heap[index] = heap[child]
        index = child
    heap[index] = entry


@jit_kernel
def max_per_segment(values: FloatArray, offsets: IntArray) -> FloatArray:
    """Return each row's maximum over each column segment; 0 for an empty segment.

    `values` has shape (rows, columns), `offsets` (segments + 1,) and the result (rows, segments).
    """
    maxima = np.zeros((len(values), len(offsets) - 1), np.float32)
    for row in range(len(values)):
        for segment in range(len(offsets) - 1):
            for index in range(offsets[segment], offsets[segment + 1]):
                maxima[row, segment] = max(maxima[row, segment], values[row, index])
    return maxima
