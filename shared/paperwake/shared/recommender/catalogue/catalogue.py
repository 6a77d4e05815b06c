"""Papers with their dates, authors, references and user interactions."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter

import numpy as np

from paperwake.proto.v1.catalogue_pb2 import (
    STANDING_DELETED,
    VERDICT_DISLIKED,
    VERDICT_LIKED,
    VERDICT_SAVED,
    VERDICT_VIEWED,
    InteractionHistory,
    Subscriber,
    Work,
)
from paperwake.proto.v1.signals_pb2 import WorkFilter
from paperwake.shared.recommender.catalogue.aliases import AliasTable
from paperwake.shared.recommender.catalogue.clock import DAYS_PER_YEAR, compute_watermark
from paperwake.shared.recommender.catalogue.interactions import InteractionHistories
from paperwake.shared.recommender.catalogue.ownership import Ownership
from paperwake.shared.recommender.catalogue.user_filters import UserFilters
from paperwake.shared.recommender.sparse.adjacency import BidirectionalAdjacency
from paperwake.shared.recommender.sparse.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    ensure_capacity,
    pack_keys,
    unpack_rows,
)
from paperwake.shared.recommender.sparse.csr import get_row_indices, jit_kernel
from paperwake.shared.recommender.sparse.id_mapping import IdMapping

# Walks skip the edges of a node with a higher degree. Such a hub carries little information about
# any one neighbour. The rule is symmetric, so forward and backward walks agree.
HUB_DEGREE = 4096
HUB_AUTHOR_COUNT = 256

# The age of an undated paper, or of one that is known only as a reference.
DEFAULT_PAPER_AGE_DAYS = 5 * DAYS_PER_YEAR
MAX_PAPER_AGE_DAYS = 60 * DAYS_PER_YEAR  # prevents underflow of decayed weights


class Catalogue:
    """A paper that is only cited is also a node, so it has its citations when it arrives.

    `papers`, `users` and `authors` arguments hold indices of the `papers` and `people` mappings.
    """

    def __init__(self, papers: IdMapping | None = None, people: IdMapping | None = None) -> None:
        self.papers = papers or IdMapping()
        self.people = people or IdMapping()
        self.authorship = BidirectionalAdjacency()
        self.citation = BidirectionalAdjacency()
        # Interactions lead from users to papers.
        self.saves = BidirectionalAdjacency()
        self.likes = BidirectionalAdjacency()
        self.dislikes = BidirectionalAdjacency()
        self.views = BidirectionalAdjacency()
        self.ownership = Ownership(self.authorship)
        self.user_filters = UserFilters()
        self._aliases = AliasTable()
        self.date_ordinals: IntArray = np.zeros(1, np.int32)
        self.is_active: BoolArray = np.zeros(1, bool)
        # active, and not ancillary
        self.recommendable: BoolArray = np.zeros(1, bool)
        self.has_title: BoolArray = np.zeros(1, bool)
        self.is_subscribed: BoolArray = np.zeros(1, bool)  # by person
        self.watermark = 0
        self.active_paper_count = 0
        self._recent_paper_count = 0
        self.modification_count = 0
        self._has_date: BoolArray = np.zeros(1, bool)
        self._estimated_days: IntArray = np.zeros(1, np.int32)  # 0 for a dated paper
        self._work_revisions: IntArray = np.zeros(1, np.uint32)
        # dated, recommendable papers only
        self._papers_by_day: Counter[int] = Counter()
        self._subscriber_revisions: dict[int, int] = {}
        self._interactions = InteractionHistories()
        self._reserve_capacity()

    def apply_works(self, works: Sequence[Work]) -> tuple[IntArray, list[Work]]:
        """Apply revisions in any order. Return the non-stale works' indices, (n,), and works."""
        papers, works = self._select_current_works(works)
        author_rows, authors = unpack_rows([work.authors for work in works])
        reference_rows, references = unpack_rows([work.references for work in works])
        aliases, canonical_papers = map(self.papers.get_indices, self._aliases.apply_works(works))
        authors = self.people.add_keys(authors)
        references = self._add_papers(references)
        self._reserve_capacity()
        previous_references = self.citation.forward.get_neighbours(papers, len(self.papers)).indices
        self.authorship.replace_edges(papers, author_rows, authors)
        is_other_paper = papers[reference_rows] != references
        self.citation.replace_edges(
            papers, reference_rows[is_other_paper], references[is_other_paper]
        )
        if (is_node := aliases > 0).any():
            self._redirect_aliases(aliases[is_node], canonical_papers[is_node])
        self.ownership.recompute_owners(papers)
        self.user_filters.set_paper_facets(papers, works)
        self._work_revisions[papers] = [work.revision for work in works]
        self.active_paper_count += sum(not work.deleted for work in works) - int(
            self.is_active[papers].sum()
        )
        self.is_active[papers] = [not work.deleted for work in works]
        self._papers_by_day.subtract(self._get_watermark_days(papers))
        self.recommendable[papers] = [not (work.deleted or work.is_ancillary) for work in works]
        self.date_ordinals[papers] = [work.date_ordinal for work in works]
        self._has_date[papers] = [work.has_date for work in works]
        self._estimated_days[papers] = [0 if work.has_date else work.date_ordinal for work in works]
        self._limit_estimated_days(np.r_[papers, references, previous_references, canonical_papers])
        self._papers_by_day.update(self._get_watermark_days(papers))
        self.watermark = compute_watermark(self._papers_by_day)
        self._recent_paper_count = int(
            (self.recommendable & (self.date_ordinals > self.watermark - DAYS_PER_YEAR)).sum()
        )
        self.has_title[papers] = [work.has_title for work in works]
        return papers, works

    def apply_subscribers(
        self, subscribers: Sequence[Subscriber]
    ) -> tuple[IntArray, list[Subscriber]]:
        """Apply revisions. Return the non-stale subscribers' indices, (n,), and subscribers."""
        current = _select_current_subscribers(subscribers, self._subscriber_revisions)
        users = self.people.add_keys(np.array([subscriber.key for subscriber in current], np.int64))
        authors = _flatten_keys([subscriber.people for subscriber in current], self.people.add_keys)
        claimed = _flatten_keys([subscriber.claimed for subscriber in current], self._add_papers)
        disclaimed = _flatten_keys(
            [subscriber.disclaimed for subscriber in current], self._add_papers
        )
        self._reserve_capacity()
        self.is_subscribed[users] = [
            subscriber.standing != STANDING_DELETED for subscriber in current
        ]
        self.ownership.set_user_claims(users, authors, claimed, disclaimed)
        self.user_filters.set_user_rules(users, current)
        return users, current

    def apply_interactions(self, histories: Sequence[InteractionHistory]) -> IntArray:
        """Apply history snapshots and deltas, and return the changed users, shape (users,).

        A liked paper also counts as saved.
        """
        user_keys = self._interactions.apply_updates(histories)
        rows, work_keys, feedback_types = self._interactions.get_entries(user_keys)
        users = self.people.add_keys(np.array(user_keys, np.int64))
        papers = self._add_papers(work_keys)
        self._reserve_capacity()
        for relation, relation_types in (
            (self.saves, [VERDICT_SAVED, VERDICT_LIKED]),
            (self.likes, [VERDICT_LIKED]),
            (self.dislikes, [VERDICT_DISLIKED]),
            (self.views, [VERDICT_VIEWED]),
        ):
            is_selected = np.isin(feedback_types, relation_types)
            relation.replace_edges(users, rows[is_selected], papers[is_selected])
        return users

    def select_papers(self, since: int | None = None, among: IntArray | None = None) -> IntArray:
        """Return the recommendable papers, 1-D, dated on or after the day ordinal `since`.

        `since` defaults to one year before the watermark. `among`, 1-D, restricts the result.
        """
        papers = slice(len(self.papers)) if among is None else among
        first_day = self.watermark - DAYS_PER_YEAR + 1 if since is None else since
        is_kept = self.recommendable[papers] & (self.date_ordinals[papers] >= first_day)
        return np.flatnonzero(is_kept) if among is None else among[is_kept]

    def filter_papers(self, papers: IntArray, work_filter: WorkFilter) -> IntArray:
        """Return the recommendable `papers` that match `work_filter`. Both arrays are 1-D."""
        days = self.date_ordinals[papers]
        is_kept = (days >= work_filter.since) & (
            (days <= work_filter.until) | (not work_filter.HasField("until"))
        )
        if work_filter.age:
            is_kept &= self.is_recent(papers) == (work_filter.age == WorkFilter.AGE_RECENT)
        return self.user_filters.filter_by_facets(
            papers[is_kept & self.recommendable[papers]], work_filter.facet_clauses
        )

    def is_recent(self, papers: IntArray) -> BoolArray:
        """Return a mask, (papers,): recommendable, and under a year older than the watermark."""
        return self.recommendable[papers] & (
            self.date_ordinals[papers] > self.watermark - DAYS_PER_YEAR
        )

    def count_recent_papers(self) -> int:
        return self._recent_paper_count

    def compute_time_decay(self, papers: IntArray, yearly_factor: float) -> FloatArray:
        """Return `yearly_factor ** age`, shape (papers,), with age in years at the watermark."""
        return _look_up_decay(
            self.date_ordinals,
            np.asarray(papers, np.int32),
            self.watermark,
            _build_decay_table(yearly_factor),
        )

    def _get_watermark_days(self, papers: IntArray) -> list[int]:
        days: list[int] = self.date_ordinals[
            papers[self._has_date[papers] & self.recommendable[papers]]
        ].tolist()
        return days

    def _limit_estimated_days(self, papers: IntArray) -> None:
        """An undated paper is no newer than the earliest dated paper that cites it."""
        undated = np.unique(papers[self._estimated_days[papers] > 0])
        if not len(undated):
            return
        citations = self.citation.backward.get_neighbours(undated, len(self.papers))
        is_dated = self._has_date[citations.indices]
        days = self._estimated_days[undated]
        np.minimum.at(
            days,
            get_row_indices(citations)[is_dated],
            self.date_ordinals[citations.indices[is_dated]],
        )
        self.date_ordinals[undated] = days

    def _add_papers(self, keys: IntArray) -> IntArray:
        return self.papers.add_keys(self._aliases.resolve_keys(keys))

    def _redirect_aliases(self, aliases: IntArray, papers: IntArray) -> None:
        """Move the edges that were recorded under `aliases` to the canonical `papers`."""
        self.citation.redirect_edges(aliases, papers, allow_self_loops=False)
        for relation in self.saves, self.likes, self.dislikes, self.views:
            relation.redirect_edges(aliases, papers)
        self.ownership.redirect_claims(aliases, papers)

    def _select_current_works(self, works: Sequence[Work]) -> tuple[IntArray, list[Work]]:
        sorted_works = sorted(works, key=lambda work: (work.key, work.revision))
        newest = list({work.key: work for work in sorted_works}.values())
        papers = self.papers.add_keys(np.array([work.key for work in newest], np.int64))
        self._reserve_capacity()
        current_rows = np.flatnonzero(
            self._work_revisions[papers] <= [work.revision for work in newest]
        )
        return papers[current_rows], [newest[row] for row in current_rows]

    def _reserve_capacity(self) -> None:
        self.modification_count += 1  # every modification calls this method
        paper_count = len(self.papers)
        person_count = len(self.people)
        self.authorship.reserve_capacity(paper_count, person_count)
        self.citation.reserve_capacity(paper_count, paper_count)
        for relation in self.saves, self.likes, self.dislikes, self.views:
            relation.reserve_capacity(person_count, paper_count)
        self.ownership.reserve_capacity(paper_count, person_count)
        self.user_filters.reserve_capacity(paper_count, person_count)
        self.date_ordinals = ensure_capacity(self.date_ordinals, paper_count)
        self._has_date = ensure_capacity(self._has_date, paper_count)
        self.is_active = ensure_capacity(self.is_active, paper_count)
        self.has_title = ensure_capacity(self.has_title, paper_count)
        self.recommendable = ensure_capacity(self.recommendable, paper_count)
        self._estimated_days = ensure_capacity(self._estimated_days, paper_count)
        self._work_revisions = ensure_capacity(self._work_revisions, paper_count)
        self.is_subscribed = ensure_capacity(self.is_subscribed, person_count)


@cache
def _build_decay_table(yearly_factor: float) -> FloatArray:
    return np.asarray(
        np.exp(np.arange(MAX_PAPER_AGE_DAYS + 1) * (np.log(yearly_factor) / DAYS_PER_YEAR))
    )


@jit_kernel
def _look_up_decay(
    days: IntArray, papers: IntArray, watermark: int, decay_table: FloatArray
) -> FloatArray:
    weights = np.empty(len(papers))
    for index, paper in enumerate(papers):
        day = days[np.uint32(paper)]
        weights[index] = decay_table[
            min(max(watermark - day, 0), MAX_PAPER_AGE_DAYS) if day > 0 else DEFAULT_PAPER_AGE_DAYS
        ]
    return weights


def _select_current_subscribers(
    subscribers: Sequence[Subscriber], revisions: dict[int, int]
) -> list[Subscriber]:
    """Return the newest revision of each subscriber, omitting stale ones.

    `revisions` holds the last applied revision by key, and is updated in place.
    """
    newest = {
        subscriber.key: subscriber
        for subscriber in sorted(subscribers, key=attrgetter("key", "revision"))
    }
    current = [
        subscriber
        for key, subscriber in newest.items()
        if subscriber.revision >= revisions.get(key, 0)
    ]
    revisions.update((subscriber.key, subscriber.revision) for subscriber in current)
    return current


def _flatten_keys(
    key_lists: Sequence[Sequence[int]], map_keys: Callable[[IntArray], IntArray]
) -> tuple[IntArray, IntArray]:
    rows, keys = unpack_rows([pack_keys(key_list) for key_list in key_lists])
    return rows, map_keys(keys)
