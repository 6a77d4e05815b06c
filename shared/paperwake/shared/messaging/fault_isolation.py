"""Pure functions that narrow a failed batch down to the values that caused the failure."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from paperwake.shared.messaging.load_attempts import FailedBatch
from paperwake.shared.recommender.sparse.arrays import iter_chunks

MAX_ROW_LOAD_ATTEMPTS = 3
BATCH_SPLIT_FACTOR = 32


def find_failures[Value](
    values: Sequence[Value], operation: Callable[[Sequence[Value]], object]
) -> Iterator[tuple[Value, Exception]]:
    """Bisect `values`, and yield each one for which `operation` raises in a batch of one."""
    try:
        if values:
            operation(values)
    except Exception as error:
        if len(values) == 1:
            yield values[0], error
        else:
            middle = len(values) // 2
            yield from find_failures(values[:middle], operation)
            yield from find_failures(values[middle:], operation)


class BatchPlan(NamedTuple):
    batches: list[list[int]]  # each is a list of indices into `row_keys`
    errors: dict[int, str]  # by index, for keys that failed alone `MAX_ROW_LOAD_ATTEMPTS` times


def plan_batches(row_keys: Sequence[int], failed_batches: Sequence[FailedBatch]) -> BatchPlan:
    """Split `row_keys` so that a key's batch is smaller than any in which it has failed."""
    size_limits: dict[int, int] = {}
    failure_counts: Counter[int] = Counter()
    errors_by_key = {}
    for batch in failed_batches:
        limit = math.ceil(len(batch.row_keys) / BATCH_SPLIT_FACTOR)
        for key in batch.row_keys:
            size_limits[key] = min(limit, size_limits.get(key, limit))
            failure_counts[key] += len(batch.row_keys) == 1
            if failure_counts[key] == MAX_ROW_LOAD_ATTEMPTS:
                errors_by_key[key] = batch.error
    indices_by_limit = defaultdict(list)
    errors = {}
    for index, key in enumerate(row_keys):
        if key in errors_by_key:
            errors[index] = errors_by_key[key]
        else:
            indices_by_limit[size_limits.get(key, len(row_keys))].append(index)
    batches = [
        batch
        for limit, indices in indices_by_limit.items()
        for batch in iter_chunks(indices, limit)
    ]
    return BatchPlan(batches, errors)
