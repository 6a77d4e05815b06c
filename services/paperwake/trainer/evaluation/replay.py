"""Replays a year week by week, and counts the digests that authors would have received."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from paperwake.shared.recommender.catalogue.user_profiles import (
    compute_eligibility_mask,
    get_authored_papers,
    get_cited_papers,
)
from paperwake.shared.recommender.content.explanations import collect_content_evidence
from paperwake.shared.recommender.graph.explanations import collect_graph_evidence
from paperwake.shared.recommender.ranking.reasons import format_reason
from paperwake.shared.recommender.ranking.thresholds import compute_alert_threshold
from paperwake.shared.recommender.sparse.arrays import FloatArray, IntArray
from paperwake.trainer.datasets.temporal_dataset import CatalogueSnapshot
from paperwake.trainer.evaluation.comparison import diversify_rankings
from paperwake.trainer.evaluation.temporal_split import TemporalSplit
from paperwake.trainer.metrics import get_top_k_indices

REPLAY_AUTHOR_COUNT = 300
DAYS_PER_WEEK = 7


class ReplayOptions(NamedTuple):
    alert_lift: float
    feed_size: int
    digest_size: int


class WeeklyStatistics(NamedTuple):
    last_day: int
    paper_count: int
    email_count: int
    mailed: int
    cited: int  # mailed papers that their recipient later cited


@dataclass(frozen=True)
class ReplayResult:
    weeks: list[WeeklyStatistics]
    author_count: int
    recipient_count: int
    random_precision: float  # the precision of a random paper

    @property
    def formatted_metrics(self) -> dict[str, str]:
        _, paper_count, email_count, mailed_count, cited_count = (
            sum(column) for column in zip(*self.weeks, strict=True)
        )
        precision = cited_count / max(mailed_count, 1)
        reach = self.recipient_count / self.author_count
        return {
            "Papers": f"{paper_count:,} in {len(self.weeks)} week(s)",
            "Authors reached": f"{reach:.0%} of {self.author_count}",
            "Mails per author": f"{email_count / self.author_count:.1f}",
            "Papers per mail": f"{mailed_count / max(email_count, 1):.1f}",
            "Precision": (
                f"{precision:.1%} of mailed papers were later cited, "
                f"{precision / self.random_precision:.0f} times chance"
            ),
        }


def run_replay(split: TemporalSplit, options: ReplayOptions) -> ReplayResult:
    users = split.queries.users[:REPLAY_AUTHOR_COUNT]
    ground_truth = split.dataset.ground_truth
    cited = get_cited_papers(ground_truth, get_authored_papers(ground_truth, users))
    weeks: list[WeeklyStatistics] = []
    recipient_rows: set[int] = set()
    for day, paper_count, digests in simulate_weekly_digests(split, users, options):
        hit_count = sum(int((cited[[row]][:, papers] > 0).sum()) for row, papers in digests.items())
        weeks.append(
            WeeklyStatistics(
                day, paper_count, len(digests), sum(map(len, digests.values())), hit_count
            )
        )
        recipient_rows |= digests.keys()
    return ReplayResult(
        weeks, len(users), len(recipient_rows), float((cited[:, split.queries.papers] > 0).mean())
    )


def simulate_weekly_digests(
    split: TemporalSplit, users: IntArray, options: ReplayOptions
) -> Iterator[tuple[int, int, dict[int, IntArray]]]:
    """Yield (last date ordinal, paper count, digests by user row) for each week with papers."""

    def score_eligible_papers(snapshot: CatalogueSnapshot, papers: IntArray) -> FloatArray:
        scores = (
            snapshot.compute_scores(split.model, users, papers)
            if len(papers)
            else np.zeros((len(users), 0))
        )
        return np.where(
            compute_eligibility_mask(snapshot.catalogue, users, papers), scores, -np.inf
        )

    # Feeds are simulated too, since a paper that ranks outside the feed cannot alert.
    initial_snapshot = split.dataset.get_snapshot(split.first_day - 1)
    days = split.dataset.ground_truth.date_ordinals
    feed_papers = initial_snapshot.catalogue.select_papers()
    feed_scores = score_eligible_papers(initial_snapshot, feed_papers)
    for first_day in range(split.first_day, split.last_day + 1, DAYS_PER_WEEK):
        last_day = min(first_day + DAYS_PER_WEEK - 1, split.last_day)
        papers = split.queries.papers[
            (days[split.queries.papers] >= first_day) & (days[split.queries.papers] <= last_day)
        ]
        if not len(papers):
            continue
        snapshot = split.dataset.get_snapshot(last_day)
        scores = score_eligible_papers(snapshot, papers)
        is_recent = snapshot.catalogue.is_recent(feed_papers)
        feed_papers = np.r_[feed_papers[is_recent], papers]
        feed_scores = np.c_[feed_scores[:, is_recent], scores]
        feed_length = min(options.feed_size, len(feed_papers))
        thresholds = np.maximum(
            np.partition(feed_scores, -feed_length, axis=1)[:, [-feed_length]],
            compute_alert_threshold(options.alert_lift, snapshot.catalogue.count_recent_papers()),
        )
        top_indices = diversify_rankings(
            snapshot,
            users,
            papers,
            scores,
            get_top_k_indices(scores, scores < thresholds),
            duplicates_last=False,
        )
        digests = {}
        for row, columns in enumerate(top_indices):
            if columns[0] >= 0:
                candidates = papers[columns[columns >= 0][: 2 * options.digest_size]]
                sendable = _filter_sendable_papers(split, snapshot, users[row], candidates)
                digests[row] = sendable[: options.digest_size]
        yield last_day, len(papers), {row: digest for row, digest in digests.items() if len(digest)}


def _filter_sendable_papers(
    split: TemporalSplit, snapshot: CatalogueSnapshot, user: int, papers: IntArray
) -> IntArray:
    catalogue = snapshot.catalogue
    records = split.corpus.records
    is_sendable = []
    evidence_pairs = zip(
        collect_graph_evidence(catalogue, np.array([user]), [papers]),
        collect_content_evidence(catalogue, snapshot.content_store, np.array([user]), [papers]),
        strict=True,
    )
    for key, (evidence, content_evidence) in zip(
        catalogue.papers.keys[papers].tolist(), evidence_pairs, strict=True
    ):
        evidence.MergeFrom(content_evidence)
        is_sendable.append(
            bool(records[key].title and format_reason(evidence, records[key], records))
        )
    return np.asarray(papers[np.array(is_sendable)])
