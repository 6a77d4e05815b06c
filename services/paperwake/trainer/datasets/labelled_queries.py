"""Labelled queries (which papers a user later cited or saved), and the calibration sample."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import VERDICT_LIKED, VERDICT_SAVED, InteractionHistory
from paperwake.shared.recommender.catalogue.clock import DAYS_PER_YEAR
from paperwake.shared.recommender.catalogue.user_profiles import (
    compute_seen_mask,
    get_authored_papers,
    get_cited_papers,
    get_interactions,
    get_profile_papers,
    get_profile_sizes,
)
from paperwake.shared.recommender.ranking.quantization import RawFeature
from paperwake.shared.recommender.sparse.arrays import BoolArray, IntArray
from paperwake.shared.recommender.sparse.csr import CsrMatrix, replace_values
from paperwake.trainer.datasets.temporal_dataset import CatalogueSnapshot, TemporalDataset

# Three years, including a leap day. A later citation does not show that the paper was relevant when
# it was new.
CITATION_HORIZON_DAYS = 3 * DAYS_PER_YEAR + 1
MAX_SAMPLED_PAPERS = 4096  # per sample of queries, plus up to as many relevant papers
MIN_SAVES_PER_USER = 4
MIN_PAPERS_PER_TRAINING_AUTHOR = 2
MIN_CALIBRATION_PROFILE_SIZE = 3
OLDEST_CANDIDATE_QUANTILE = 0.05
POSITIVE_FEEDBACK_TYPES = VERDICT_SAVED, VERDICT_LIKED

CALIBRATION_USER_COUNT = 256
CALIBRATION_PAPER_COUNT = 1024
MIN_CALIBRATION_PAPERS = 200


@dataclass(frozen=True)
class LabelledQueries:
    snapshot: CatalogueSnapshot
    users: IntArray
    papers: IntArray
    relevant: CsrMatrix  # shape (users, papers)
    seen: CsrMatrix  # same shape; already in the user's profile, so excluded from the ranking

    def __len__(self) -> int:
        return len(self.users)

    def select_users(self, rows: IntArray) -> LabelledQueries:
        return replace(
            self, users=self.users[rows], relevant=self.relevant[rows], seen=self.seen[rows]
        )

    def select_papers(self, columns: IntArray) -> LabelledQueries:
        """Keep the papers at `columns`, and the users with a relevant paper among them."""
        subset = replace(
            self,
            papers=self.papers[columns],
            relevant=self.relevant[:, columns],
            seen=self.seen[:, columns],
        )
        return subset.select_users(np.flatnonzero(subset.relevant.sum(axis=1)))

    def sample_queries(self, user_count: int, rng: np.random.Generator) -> LabelledQueries:
        subset = self.select_users(sample_sorted(np.arange(len(self)), user_count, rng))
        relevant_columns = sample_sorted(
            np.unique(subset.relevant.indices), MAX_SAMPLED_PAPERS, rng
        )
        return subset.select_papers(
            np.union1d(
                sample_sorted(np.arange(len(self.papers)), MAX_SAMPLED_PAPERS, rng),
                relevant_columns,
            )
        )


def sample_sorted(items: IntArray, count: int, rng: np.random.Generator) -> IntArray:
    return np.sort(rng.permutation(items)[:count])


def build_citation_queries(
    dataset: TemporalDataset,
    snapshot: CatalogueSnapshot,
    day: int,
    papers: IntArray,
    min_paper_count: int,
) -> LabelledQueries:
    """Label the `papers` that each author first cites in the citation horizon after `day`.

    `day` is a date ordinal. Only authors of at least `min_paper_count` papers are included.
    """
    ground_truth = dataset.ground_truth
    users = np.flatnonzero(
        snapshot.catalogue.authorship.backward.degree[: len(ground_truth.people)] >= min_paper_count
    )
    authored = get_authored_papers(ground_truth, users)
    days = ground_truth.date_ordinals[authored.indices]
    cited_before, cited_after = (
        get_cited_papers(ground_truth, replace_values(authored, is_in_period.astype(float)))[
            :, papers
        ]
        > 0
        for is_in_period in (days <= day, (days > day) & (days <= day + CITATION_HORIZON_DAYS))
    )
    seen = cited_before + (authored[:, papers] > 0)
    return LabelledQueries(snapshot, users, papers, cited_after > seen, seen).select_papers(
        np.arange(len(papers))
    )


def iter_yearly_queries(
    dataset: TemporalDataset, years: int, people: int
) -> Iterator[list[LabelledQueries]]:
    """Yield sampled queries for each of the last `years` years that has any, latest first.

    `people` is the maximum number of users in a sample.
    """
    rng = np.random.default_rng(0)
    day = dataset.ground_truth.watermark - DAYS_PER_YEAR
    for _ in range(years):
        cited_snapshot = dataset.get_snapshot(day)
        first_day = cited_snapshot.catalogue.watermark - DAYS_PER_YEAR + 1
        papers = cited_snapshot.catalogue.select_papers()
        # Two snapshots: alerts are sent before a paper is cited, but feeds also rank it afterwards.
        year_queries = [
            build_citation_queries(
                dataset, snapshot, day, papers, MIN_PAPERS_PER_TRAINING_AUTHOR
            ).sample_queries(people, rng)
            for snapshot in (dataset.get_snapshot(day, first_day), cited_snapshot)
        ]
        if all(year_queries):
            yield year_queries
        day = first_day - 1
        if day <= 0:
            return


def build_feedback_queries(dataset: TemporalDataset, users: IntArray) -> LabelledQueries:
    """Label the latest third of each user's saves as relevant, and hide it from the snapshot."""
    ground_truth = dataset.ground_truth
    user_keys = set(dataset.ground_truth.people.keys[users].tolist())
    snapshot = dataset.get_snapshot(
        interaction_histories=[
            drop_latest_saves(history) if history.key in user_keys else history
            for history in dataset.interaction_histories
        ]
    )
    seen = get_profile_papers(snapshot.catalogue, users) > 0
    relevant = (get_interactions(ground_truth, ground_truth.saves, users) > 0) > seen
    days = ground_truth.date_ordinals[relevant.indices[ground_truth.is_active[relevant.indices]]]
    # Candidates match the age of the saved papers, or age alone would leak the label.
    papers = ground_truth.select_papers(
        since=int(np.quantile(days, OLDEST_CANDIDATE_QUANTILE)) if len(days) else 0
    )
    return LabelledQueries(
        snapshot, users, np.arange(len(ground_truth.papers)), relevant, seen
    ).select_papers(papers)


def is_held_out(user_key: int) -> bool:
    """Return whether `user_key` is in the fixed held-out quarter of all users."""
    return bool(user_key % 4 == 0)


def get_active_users(dataset: TemporalDataset) -> IntArray:
    return np.flatnonzero(
        dataset.ground_truth.saves.forward.degree[: len(dataset.ground_truth.people)]
        >= MIN_SAVES_PER_USER
    )


def drop_latest_saves(history: InteractionHistory) -> InteractionHistory:
    """Return `history` without the latest third of its saves."""
    # Saves on the same day have no known order, so a hash of user and work breaks ties.
    saves = sorted(
        (
            interaction
            for interaction in history.interactions
            if interaction.feedback_type in POSITIVE_FEEDBACK_TYPES
        ),
        key=lambda interaction: (interaction.date_ordinal, hash((history.key, interaction.work))),
    )
    other_interactions = [
        interaction
        for interaction in history.interactions
        if interaction.feedback_type not in POSITIVE_FEEDBACK_TYPES
    ]
    return InteractionHistory(
        key=history.key, interactions=other_interactions + saves[: len(saves) - len(saves) // 3]
    )


@dataclass(frozen=True)
class CalibrationSample:
    """Established users and recent papers, for measuring feature scales and calibrating scores."""

    snapshot: CatalogueSnapshot
    users: IntArray
    papers: IntArray
    unseen_mask: BoolArray

    @classmethod
    def from_snapshot(cls, snapshot: CatalogueSnapshot) -> CalibrationSample:
        catalogue = snapshot.catalogue
        rng = np.random.default_rng(0)
        papers = catalogue.select_papers()
        if len(papers) < MIN_CALIBRATION_PAPERS:
            all_papers = catalogue.select_papers(since=0)
            papers = all_papers[
                np.argsort(-catalogue.date_ordinals[all_papers], kind="stable")[
                    :MIN_CALIBRATION_PAPERS
                ]
            ]
        profile_sizes = get_profile_sizes(catalogue, np.arange(len(catalogue.people)))
        users = sample_sorted(
            np.flatnonzero(
                profile_sizes >= min(MIN_CALIBRATION_PROFILE_SIZE, int(profile_sizes.max()))
            ),
            CALIBRATION_USER_COUNT,
            rng,
        )
        papers = sample_sorted(papers, CALIBRATION_PAPER_COUNT, rng)
        return cls(snapshot, users, papers, ~compute_seen_mask(catalogue, users, papers))

    def mask_seen_pairs(self, features: Iterable[RawFeature]) -> list[RawFeature]:
        """Zero the seen pairs, which are never ranked and whose high values would skew scales."""
        return [feature._replace(values=feature.values * self.unseen_mask) for feature in features]
