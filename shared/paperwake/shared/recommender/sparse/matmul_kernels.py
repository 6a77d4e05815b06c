"""Numba kernels for `matmul`.

Inner loops cast indices to unsigned types, which removes Numba's check for a negative index.
"""

import numpy as np

from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.shared.recommender.sparse.csr import jit_kernel


@jit_kernel
def multiply_rows(
    offsets: IntArray,
    inner_indices: IntArray,
    values: FloatArray,
    row_starts: IntArray,
    row_lengths: IntArray,
    right_columns: IntArray,
    right_values: FloatArray | None,
    scratch: FloatArray,
    result_offsets: IntArray,
    columns: IntArray,
    sums: FloatArray,
) -> None:
    """Multiply a CSR matrix, (m, k), by the arrays of a `RowView`, (k, n).

    Writes the CSR result to `result_offsets`, (m + 1,), `columns`, (at least nnz + 1,), and `sums`.
    `scratch`, (at least n,), is zero before and after.
    """
    entry_count = 0
    for row in range(len(offsets) - 1):
        first_entry = entry_count
        for index in range(offsets[row], offsets[row + 1]):
            inner_index = inner_indices[index]
            value = values[index]
            if value > 0:
                for edge in range(
                    row_starts[inner_index], row_starts[inner_index] + row_lengths[inner_index]
                ):
                    column = np.uint32(right_columns[np.uint64(edge)])
                    product = (
                        value if right_values is None else value * right_values[np.uint64(edge)]
                    )
                    # Branchless append: the count below advances only for a new column.
                    columns[np.uint64(entry_count)] = column
                    entry_count += (scratch[column] == 0) & (product > 0)
                    scratch[column] += product
        for index in range(first_entry, entry_count):
            column = np.uint32(columns[index])
            sums[index] = scratch[column]
            scratch[column] = 0
        result_offsets[row + 1] = entry_count


@jit_kernel
def renumber_columns(
    columns: IntArray, slots: IntArray, new_columns: IntArray, used_columns: IntArray
) -> int:
    """Renumber `columns`, (nnz,), into `new_columns`, (nnz,), and return the distinct count.

    Writes the old indices to `used_columns`. `slots`, one per column, is zero before and after.
    """
    used_count = 0
    for index, column in enumerate(columns):
        if not slots[column]:
            used_columns[used_count] = column
            slots[column] = used_count = used_count + 1
        new_columns[index] = slots[column] - 1
    for index in range(used_count):
        slots[used_columns[index]] = 0
    return used_count


@jit_kernel
def transpose_rows(
    row_starts: IntArray,
    row_lengths: IntArray,
    columns: IntArray,
    values: FloatArray,
    slots: IntArray,
    used_columns: IntArray,
    offsets: IntArray,
    rows: IntArray,
    transposed_values: FloatArray,
) -> int:
    """Transpose the arrays of a `RowView`, and return the number of used columns.

    Each used column gets a slot from 1 on in `slots`, one per column. Its entries in `rows` and
    `transposed_values`, (at least nnz,), start at `offsets[slot]`.
    """
    used_count = 0
    for row in range(len(row_starts)):
        for index in range(row_starts[row], row_starts[row] + row_lengths[row]):
            column = np.uint32(columns[np.uint64(index)])
            if not slots[column]:
                used_columns[used_count] = column
                slots[column] = used_count = used_count + 1
            offsets[np.uint32(slots[column] + 2)] += 1
    for index in range(1, used_count + 3):
        offsets[index] += offsets[index - 1]
    for row in range(len(row_starts)):
        for index in range(row_starts[row], row_starts[row] + row_lengths[row]):
            slot = np.uint32(slots[np.uint32(columns[np.uint64(index)])] + 1)
            destination = np.uint32(offsets[slot])
            rows[destination] = row
            transposed_values[destination] = values[np.uint64(index)]
            offsets[slot] = destination + 1
    return used_count


@jit_kernel
def scatter_products(
    row_starts: IntArray,
    row_lengths: IntArray,
    inner_indices: IntArray,
    values: FloatArray,
    slots: IntArray | None,
    offsets: IntArray,
    columns: IntArray,
    right_values: FloatArray,
    result: FloatArray,
) -> None:
    """Add the product of a `RowView`, (m, k), and a CSR matrix to `result`, (m, n).

    `slots`, (at least k,), maps left columns to right rows; None is the identity.
    """
    for row in range(len(result)):
        sums = result[row]
        for index in range(row_starts[row], row_starts[row] + row_lengths[row]):
            inner_index = np.uint32(inner_indices[np.uint64(index)])
            value = values[np.uint64(index)]
            slot = inner_index if slots is None else np.uint32(slots[inner_index])
            for entry in range(np.uint32(offsets[slot]), np.uint32(offsets[slot + np.uint32(1)])):
                sums[np.uint32(columns[entry])] += value * right_values[entry]
