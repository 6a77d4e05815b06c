"""Groups sparse (row, column) pairs into dense batches for feature computation."""

from collections.abc import Iterator, Sequence

import numpy as np

from paperwake.shared.recommender.sparse.arrays import IntArray

# Measured overhead of a batch and of each of its columns, in units of the cost of one pair.
BATCH_FIXED_COST = 2500
BATCH_COLUMN_COST = 12


def estimate_batch_cost(row_count: int, column_count: int) -> int:
    return BATCH_FIXED_COST + (BATCH_COLUMN_COST + row_count) * column_count


def group_into_batches(columns_per_row: Sequence[IntArray]) -> Iterator[tuple[slice, IntArray]]:
    """Yield slices of consecutive rows, each with the sorted union of its rows' columns.

    A row joins the current batch unless a separate batch for it would cost less.
    """
    start_row = 0
    columns = set[int]()
    for row, requested_columns in enumerate(columns_per_row):
        added_columns = set(requested_columns.tolist()) - columns
        row_count = row - start_row
        extended_cost = estimate_batch_cost(row_count + 1, len(columns) + len(added_columns))
        marginal_cost = extended_cost - estimate_batch_cost(row_count, len(columns))
        if marginal_cost > estimate_batch_cost(1, len(requested_columns)):
            yield slice(start_row, row), np.array(sorted(columns), np.int64)
            start_row = row
            columns = set()
            added_columns = set(requested_columns.tolist())
        columns |= added_columns
    if columns_per_row:
        yield slice(start_row, len(columns_per_row)), np.array(sorted(columns), np.int64)
