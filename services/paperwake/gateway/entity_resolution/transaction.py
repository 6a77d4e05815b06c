"""A catalogue transaction: ingests records and builds the WAL record of the resulting writes."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from copy import deepcopy

from paperwake.gateway.entity_resolution.author_resolver import AuthorResolver
from paperwake.gateway.entity_resolution.identity_map import (
    IdentityMap,
    prefetch_canonical_values,
    resolve_key,
)
from paperwake.gateway.entity_resolution.record_matching import MatchFeatures
from paperwake.gateway.entity_resolution.work_resolver import WorkResolver
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.registry_pb2 import (
    BlockingIndex,
    Person,
    SourceRecord,
    WalRecord,
    WorkCluster,
)
from paperwake.shared.recommender.sparse.arrays import pack_keys
from paperwake.shared.records.alert_window import get_window_start, predates_alert_windows
from paperwake.shared.records.dates import get_utc_day, resolve_record_day
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_cluster_author_keys,
    is_work_active,
)

_ABSENT_SOURCE_RECORD = SourceRecord(record=Record(deleted=True), first_push=0)


class CatalogueTransaction:
    """Without identity maps it starts from an empty catalogue, as offline commands need."""

    def __init__(
        self,
        now: float,
        clusters: IdentityMap[WorkCluster] | None = None,
        people: IdentityMap[Person] | None = None,
        blocking_indexes: IdentityMap[BlockingIndex] | None = None,
        trusted_sources: Set[str] = frozenset(),
    ) -> None:
        self._now = now
        self._blocking_indexes = blocking_indexes or IdentityMap(BlockingIndex)
        self._today = get_utc_day(now)
        self._trusted_sources = trusted_sources
        self.work_resolver = WorkResolver(
            clusters or IdentityMap(WorkCluster), self._blocking_indexes
        )
        self.author_resolver = AuthorResolver(
            people or IdentityMap(Person), self._blocking_indexes, self.work_resolver
        )
        self._record_count_deltas: Counter[str] = Counter()

    def ingest_records(
        self, records: Sequence[Record], backfill: bool, from_registry: bool = False
    ) -> list[str]:
        """Return each record's status: added, joined (a known work), revised, deleted or unchanged.

        `from_registry` marks records harvested from a registry, whose retractions apply to all
        sources.
        """
        features = [MatchFeatures(record) for record in records]
        self.work_resolver.prefetch_candidates(features)
        self.author_resolver.prefetch_candidates(
            [
                record
                for record in records
                if not _is_unchanged(record, self.work_resolver.find_source_record(record))
            ]
        )
        return [
            self._ingest_record(record_features, backfill, from_registry)
            for record_features in features
        ]

    def apply_trust(self, records: Iterable[Record]) -> None:
        """Update the stored retractions in `records` after a change to `trusted_sources`."""
        for record in records:
            source_record = self.work_resolver.find_source_record(record)
            if (
                source_record
                and source_record.retracted_by_trusted_source
                != self._is_trusted_retraction(source_record.record)
            ):
                self.work_resolver.get_for_update(
                    resolve_key(self.work_resolver.clusters, MatchFeatures(record).key)
                )
                source_record.retracted_by_trusted_source = self._is_trusted_retraction(
                    source_record.record
                )

    def build_wal_record(self, sequence_number: int) -> WalRecord:
        self._reconcile_authorship()
        self._update_cluster_timestamps()
        wal_record = WalRecord(
            sequence_number=sequence_number,
            work_clusters=self.work_resolver.clusters.dirty_values,
            people=self.author_resolver.identity_map.dirty_values,
            blocking_indexes=self._blocking_indexes.dirty_values,
            relinked_people={
                resolve_key(self.author_resolver.identity_map, key)
                for key in self.author_resolver.relinked_keys
            },
            record_count_deltas=self._record_count_deltas,
        )
        for key, previous in self.work_resolver.previous_states.items():
            cluster = self.work_resolver.clusters[key]
            wal_record.paper_count_delta += is_work_active(cluster) - previous.was_active
            if previous.existed or cluster.source_records:
                wal_record.work_events.add(
                    key=key,
                    alertable_since=self._now if get_window_start(cluster) == self._now else 0,
                    previous_author_keys=pack_keys(previous.author_keys),
                )
        return wal_record

    def _ingest_record(self, features: MatchFeatures, backfill: bool, from_registry: bool) -> str:
        record = features.record
        stored = self.work_resolver.find_source_record(features.record)
        previous = stored or _ABSENT_SOURCE_RECORD
        retracted_by_registry = (
            record.retracted if from_registry else previous.retracted_by_registry
        )
        if (
            _is_unchanged(record, stored)
            and retracted_by_registry == previous.retracted_by_registry
        ):
            return "unchanged"
        previous = deepcopy(previous)
        if record.deleted:
            source_record = _build_tombstone(previous)
        else:
            source_record = self._build_source_record(record, previous, backfill)
            source_record.retracted_by_registry = retracted_by_registry
        if previous.HasField("first_push"):
            opens_window = not (backfill or record.deleted or record.retracted)
            source_record.first_push = previous.first_push or (self._now if opens_window else 0)
        work_key = self.work_resolver.upsert_record(source_record, features)
        self._record_count_deltas[record.source] += previous.record.deleted - record.deleted
        if record.deleted:
            return "deleted"
        cluster = self.work_resolver.clusters[work_key]
        upserted = self.work_resolver.find_source_record(record)
        assert upserted is not None
        other_records = [
            active_record
            for active_record in get_active_records(cluster)
            if active_record != upserted.record
        ]
        self.author_resolver.resolve_authors(
            work_key, upserted.record, previous.record, other_records
        )
        if not previous.record.deleted:
            return "revised"
        return "joined" if other_records else "added"

    def _build_source_record(
        self, record: Record, previous: SourceRecord, backfill: bool
    ) -> SourceRecord:
        if previous.record.deleted:
            previous = _ABSENT_SOURCE_RECORD
        date_ordinal, has_date = resolve_record_day(record, previous, self._today, backfill)
        return SourceRecord(
            record=record,
            digest=_compute_digest(record),
            date_ordinal=date_ordinal,
            has_date=has_date,
            arrived_at=previous.arrived_at or self._now,
            retracted_by_trusted_source=self._is_trusted_retraction(record),
        )

    def _is_trusted_retraction(self, record: Record) -> bool:
        return record.retracted and record.source in self._trusted_sources

    def _update_cluster_timestamps(self) -> None:
        for key in self.work_resolver.previous_states:
            cluster = self.work_resolver.clusters[key]
            if cluster.source_records:
                cluster.changed = self._now
                if not predates_alert_windows(cluster):
                    cluster.alertable_since = get_window_start(cluster)

    def _reconcile_authorship(self) -> None:
        """Update each person's work list after the transaction's merges, splits and deletions."""
        people = self.author_resolver.identity_map
        previous_states = self.work_resolver.previous_states
        prefetch_canonical_values(
            people, (key for previous in previous_states.values() for key in previous.author_keys)
        )
        for work_key, previous in previous_states.items():
            author_keys = {
                resolve_key(people, key)
                for key in get_cluster_author_keys(self.work_resolver.clusters[work_key])
            }
            previous_keys = {resolve_key(people, key) for key in previous.author_keys}
            recorded_keys = self.author_resolver.author_keys_by_work[work_key]
            for key in (
                previous_keys | {resolve_key(people, key) for key in recorded_keys}
            ) - author_keys:
                if work_key in people[key].works:
                    people.get_for_update(key).works.remove(work_key)
            for key in author_keys - previous_keys - recorded_keys:
                if work_key not in people[key].works:
                    people.get_for_update(key).works.append(work_key)


def _is_unchanged(record: Record, stored: SourceRecord | None) -> bool:
    if not stored or stored.record.deleted:
        return record.deleted
    return stored.digest == _compute_digest(record)


def _build_tombstone(source_record: SourceRecord) -> SourceRecord:
    """Return a tombstone with the ids that prevent a second alert, and the pinned authors."""
    record = source_record.record
    deleted_record = Record(
        source=record.source,
        id=record.id,
        deleted=True,
        doi=record.doi,
        identifiers=record.identifiers,
        authors=[author for author in record.authors if author.pinned],
    )
    return SourceRecord(
        record=deleted_record,
        digest=MatchFeatures(record).tombstone_fingerprint,
        arrived_at=source_record.arrived_at,
    )


def _compute_digest(record: Record) -> bytes:
    return hashlib.blake2b(record.SerializeToString(), digest_size=16).digest()
