"""Users' interaction histories: the works that they viewed, saved, liked and disliked.

A history is a snapshot plus a short delta, so that one more view writes about a kilobyte however
long the history is. Every write is a compare-and-set of the delta row. A snapshot whose revision
has reached the delta's supersedes it, so a delta is always read before its snapshot.
"""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import NamedTuple

from paperwake.proto.v1.catalogue_pb2 import (
    VERDICT_LIKED,
    VERDICT_NONE,
    VERDICT_SAVED,
    VERDICT_VIEWED,
    InteractionHistory,
)
from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.pending_events import publish_pending_events
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedRow, VersionedTable

MAX_VIEWS = 5000  # per user; the oldest are evicted
MAX_DELTA_ENTRIES = 96  # beyond this, the delta is compacted into the snapshot

type Interaction = InteractionHistory.Interaction


def compute_delta(
    history: Sequence[Interaction], interactions: Iterable[Interaction]
) -> list[Interaction]:
    """Return the entries that `interactions` change in `history`; VERDICT_NONE removes one.

    A later interaction with a work replaces the earlier one, unless the earlier one implies it.
    """
    entries_by_work = {entry.work: entry for entry in history}
    delta: dict[int, Interaction] = {}
    for interaction in interactions:
        previous = delta.get(interaction.work) or entries_by_work.get(
            interaction.work, InteractionHistory.Interaction()
        )
        if not _implies(previous, interaction):
            delta[interaction.work] = interaction
    views = [
        entry
        for entry in (entries_by_work | delta).values()
        if entry.feedback_type == VERDICT_VIEWED
    ]
    if len(views) > MAX_VIEWS:
        for view in sorted(views, key=_get_sort_key)[:-MAX_VIEWS]:
            delta[view.work] = InteractionHistory.Interaction(
                work=view.work, feedback_type=VERDICT_NONE
            )
    return [
        entry for entry in delta.values() if entry.feedback_type or entry.work in entries_by_work
    ]


def apply_delta(history: Sequence[Interaction], delta: Iterable[Interaction]) -> list[Interaction]:
    """Return `history` with `delta` applied in order, oldest entry first."""
    entries = {entry.work: entry for entry in (*history, *delta)}.values()
    return sorted(
        (entry for entry in entries if entry.feedback_type != VERDICT_NONE), key=_get_sort_key
    )


def _get_sort_key(interaction: Interaction) -> tuple[int, int]:
    return interaction.date_ordinal, interaction.work


def _implies(previous: Interaction, interaction: Interaction) -> bool:
    if interaction.feedback_type == VERDICT_VIEWED:
        return bool(previous.feedback_type)
    if interaction.feedback_type == VERDICT_SAVED and not interaction.rating:
        return previous.feedback_type in (VERDICT_SAVED, VERDICT_LIKED)
    return (previous.feedback_type, previous.rating) == (
        interaction.feedback_type,
        interaction.rating,
    )


class _StoredHistory(NamedTuple):
    history: InteractionHistory
    snapshot_revision: int
    delta_row: VersionedRow[InteractionHistory]

    @property
    def is_compacted(self) -> bool:
        return self.snapshot_revision >= self.delta_row.revision


class InteractionStore:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._snapshots = VersionedTable(
            redis, keys.get_interaction_snapshot_table_key, InteractionHistory
        )
        self._deltas = VersionedTable(
            redis, keys.get_interaction_delta_table_key, InteractionHistory
        )

    async def get_many(self, user_keys: Iterable[int]) -> dict[int, InteractionHistory]:
        """Return the histories that are not empty, by user key."""
        stored_histories = await self._load_histories(user_keys)
        return {
            key: stored_history.history
            for key, stored_history in stored_histories.items()
            if stored_history.history.interactions
        }

    async def get_or_default(self, user_key: int) -> InteractionHistory:
        return (await self._load_histories([user_key]))[user_key].history

    async def scan_values(self) -> AsyncIterator[list[InteractionHistory]]:
        """Yield all histories in batches, even empty ones, whose revisions supersede old events."""
        for bucket in range(keys.BUCKET_COUNT):
            user_keys = {*await self._deltas.scan_keys(bucket)}
            stored_histories = await self._load_histories(
                user_keys.union(await self._snapshots.scan_keys(bucket))
            )
            yield [stored_history.history for stored_history in stored_histories.values()]

    async def record_interactions(self, interactions: Mapping[int, Sequence[Interaction]]) -> None:
        """Add `interactions`, by user key. Those that change nothing cause no event."""
        remaining_keys = set(interactions)
        while remaining_keys:
            rows = []
            events = {}
            for key, stored_history in (await self._load_histories(remaining_keys)).items():
                if delta := compute_delta(stored_history.history.interactions, interactions[key]):
                    revision = stored_history.delta_row.revision + 1
                    change = InteractionHistory(
                        key=key, revision=revision, interactions=delta, is_delta=True
                    )
                    events[key] = Change(interaction_history=change)
                    rows.append(VersionedRow(key, revision, _extend_delta(stored_history, delta)))
            remaining_keys = await self._deltas.compare_and_set(rows, events)
            await self._compact(
                row.key for row in rows if len(row.value.interactions) > MAX_DELTA_ENTRIES
            )
        await publish_pending_events(self._redis, interactions)

    async def erase_history(self, user_key: int) -> None:
        """Erase the history of `user_key`, leaving only the key and a revision number."""
        while revision := (await self._load_histories([user_key]))[user_key].delta_row.revision:
            event = Change(
                interaction_history=InteractionHistory(key=user_key, revision=revision + 1)
            )
            row = VersionedRow(user_key, revision + 1, InteractionHistory(is_delta=False))
            if not await self._deltas.compare_and_set([row], {user_key: event}):
                await self._compact([user_key])
                break
        await publish_pending_events(self._redis, [user_key])

    async def _compact(self, user_keys: Iterable[int]) -> None:
        histories = (
            stored_history.history
            for stored_history in (await self._load_histories(user_keys)).values()
        )
        rows = [VersionedRow(history.key, history.revision, history) for history in histories]
        await self._snapshots.put_if_newer(rows)
        await self._deltas.put_if_newer(
            [row._replace(value=InteractionHistory(is_delta=True)) for row in rows]
        )

    async def _load_histories(self, user_keys: Iterable[int]) -> dict[int, _StoredHistory]:
        user_keys = list(user_keys)
        deltas = await self._deltas.get_rows(user_keys)
        snapshots = await self._snapshots.get_rows(user_keys)
        # A snapshot is ahead of its delta in format 2, and in a backup taken during a compaction.
        advanced_rows = [
            VersionedRow(key, snapshot.revision, InteractionHistory(is_delta=True))
            for key, snapshot in snapshots.items()
            if key not in deltas or deltas[key].revision < snapshot.revision
        ]
        await self._deltas.put_if_newer(advanced_rows)
        deltas |= {row.key: row for row in advanced_rows}
        return {
            key: _merge_rows(
                snapshots.get(key, VersionedRow(key, 0, InteractionHistory(key=key))),
                deltas.get(key, VersionedRow(key, 0, InteractionHistory())),
            )
            for key in user_keys
        }


def _merge_rows(
    snapshot_row: VersionedRow[InteractionHistory], delta_row: VersionedRow[InteractionHistory]
) -> _StoredHistory:
    key, revision, delta = delta_row
    history = snapshot_row.value
    if snapshot_row.revision < revision:
        entries = apply_delta(history.interactions if delta.is_delta else [], delta.interactions)
        history = InteractionHistory(key=key, revision=revision, interactions=entries)
    return _StoredHistory(history, snapshot_row.revision, delta_row)


def _extend_delta(
    stored_history: _StoredHistory, entries: Sequence[Interaction]
) -> InteractionHistory:
    """Return the next delta row: `entries`, after those that the snapshot still lacks."""
    if stored_history.is_compacted:
        return InteractionHistory(interactions=entries, is_delta=True)
    previous = stored_history.delta_row.value
    return InteractionHistory(
        interactions=[*previous.interactions, *entries], is_delta=previous.is_delta
    )
