"""The catalogue's event-time watermark, which lets a historical corpus replay in its own time.

It depends only on publication days, so replicas and the trainer agree on it in any order of
arrival. No day is later than its record's arrival; see `records.dates`.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from paperwake.shared.recommender.sparse.arrays import IntArray

DAYS_PER_YEAR = 365
# A few papers with a wrong, late date must not make all the others old.
WATERMARK_OUTLIER_COUNT = 19
MIN_PAPERS_FOR_OUTLIER_REMOVAL = 100
# Papers that follow a gap of more than MAX_GAP_DAYS count once they span MIN_SPAN_DAYS.
MAX_GAP_DAYS = 548
MIN_SPAN_DAYS = 90


class LeadLimit(NamedTuple):
    """The watermark is at most `max_lead` days ahead of a day that enough papers follow.

    Enough is `year_share` of a typical year's papers, or papers on `day_count` distinct days.
    Without the latter, a catalogue whose rate has fallen for good would never advance.
    """

    year_share: float
    day_count: int
    max_lead: int


# A catalogue that keeps about half of its usual rate reaches neither limit.
LEAD_LIMITS = (LeadLimit(1 / 8, 45, 91), LeadLimit(1 / 2, 182, 273))


def compute_watermark(papers_by_day: Counter[int]) -> int:
    """The 20th-latest publication day, as an ordinal, capped by `LEAD_LIMITS`.

    It is the latest day in a tiny catalogue, and 0 in an undated one.
    """
    days = np.fromiter(papers_by_day.keys(), np.int64)
    counts = np.fromiter(papers_by_day.values(), np.int64)
    order = np.argsort(-days)
    order = order[counts[order] > 0]
    days = days[order]
    counts = counts[order]
    if counts.sum() < MIN_PAPERS_FOR_OUTLIER_REMOVAL:
        return int(days.max(initial=0))
    outlier_count = _count_isolated_days(days, counts)
    return _compute_limited_watermark(days[outlier_count:], counts[outlier_count:])


def _count_isolated_days(days: IntArray, counts: IntArray) -> int:
    """Count the leading `days` (descending) in short runs that a gap separates from the rest."""
    start = 0
    for end in (np.flatnonzero(-np.diff(days) > MAX_GAP_DAYS) + 1).tolist():
        is_short = days[start] - days[end - 1] < MIN_SPAN_DAYS
        run_count = int(counts[start:end].sum())
        if not is_short or counts[end:].sum() < min(run_count, MIN_PAPERS_FOR_OUTLIER_REMOVAL):
            break
        start = end
    return start


def _compute_limited_watermark(days: IntArray, counts: IntArray) -> int:
    """`days` descend, and `counts` has the number of papers on each."""
    cumulative_counts = np.cumsum(counts)

    def find_day(paper_count: float) -> int:
        """The latest day that has `paper_count` papers on or after it."""
        index = int(np.searchsorted(cumulative_counts, paper_count))
        return int(days[min(index, len(days) - 1)])

    median_day = find_day(cumulative_counts[-1] / 2)
    typical_year_count = counts[(days <= median_day) & (days > median_day - DAYS_PER_YEAR)].sum()
    watermark = find_day(WATERMARK_OUTLIER_COUNT + 1)
    for limit in LEAD_LIMITS:
        day_by_papers = find_day(limit.year_share * typical_year_count)
        day_by_distinct_days = int(days[min(limit.day_count, len(days)) - 1])
        watermark = min(watermark, max(day_by_papers, day_by_distinct_days) + limit.max_lead)
    return watermark
