"""Assigns each record to a work cluster, merging and splitting clusters as records change."""

from collections.abc import Sequence
from typing import NamedTuple

from paperwake.gateway.entity_resolution.identity_map import (
    IdentityMap,
    prefetch_canonical_values,
    resolve_key,
)
from paperwake.gateway.entity_resolution.record_matching import (
    MatchFeatures,
    have_conflicting_ids,
    is_identifier_match,
    is_metadata_match,
    is_still_match,
)
from paperwake.proto.v1.catalogue_pb2 import Record
from paperwake.proto.v1.registry_pb2 import BlockingIndex, SourceRecord, WorkCluster
from paperwake.shared.hashed_keys import compute_work_key
from paperwake.shared.records.work_clusters import get_cluster_author_keys, is_work_active

MAX_WORK_BLOCKING_ENTRIES = 8  # the most recent works for each blocking key
# A cluster of this size accepts only records whose own id is already one of its keys.
MAX_CLUSTER_RECORDS = 64


class PreviousWorkState(NamedTuple):
    existed: bool
    was_active: bool
    author_keys: Sequence[int]


_ABSENT_WORK_STATE = PreviousWorkState(False, False, ())


class WorkResolver:
    def __init__(
        self, clusters: IdentityMap[WorkCluster], blocking_indexes: IdentityMap[BlockingIndex]
    ) -> None:
        self.clusters = clusters
        self._blocking_indexes = blocking_indexes
        self.previous_states: dict[int, PreviousWorkState] = {}

    def prefetch_candidates(self, records: Sequence[MatchFeatures]) -> None:
        prefetch_canonical_values(
            self.clusters, (key for features in records for key in features.alias_keys)
        )
        self._blocking_indexes.prefetch_keys(
            blocking_key for features in records for blocking_key in features.blocking_keys
        )
        prefetch_canonical_values(
            self.clusters,
            (key for features in records for key in self._get_candidate_keys(features)),
        )

    def find_source_record(self, record: Record) -> SourceRecord | None:
        key = compute_work_key(record.source, record.id)
        source_records = self.clusters[resolve_key(self.clusters, key)].source_records
        for source_record in source_records[:]:
            if (
                source_record.record.source == record.source
                and _compute_record_key(source_record) == key
            ):
                return source_record
        return None

    def get_for_update(self, work_key: int) -> WorkCluster:
        cluster = self.clusters.get_for_update(work_key)
        if work_key not in self.previous_states:
            self.previous_states[work_key] = (
                PreviousWorkState(True, is_work_active(cluster), get_cluster_author_keys(cluster))
                if cluster.source_records
                else _ABSENT_WORK_STATE
            )
        return cluster

    def upsert_record(self, source_record: SourceRecord, features: MatchFeatures) -> int:
        """Add or replace a record, and return the key of its work."""
        previous_key = resolve_key(self.clusters, features.key)
        work_key = previous_key
        if features.key not in map(_compute_record_key, self.clusters[work_key].source_records[:]):
            work_key = self._reclaim_key(features.key)
        cluster = self.get_for_update(work_key)
        stored = self.find_source_record(source_record.record) or cluster.source_records.add()
        stored.CopyFrom(source_record)
        if len(cluster.source_records) > 1:
            self._split_cluster(work_key)
        work_key = resolve_key(self.clusters, features.key)
        if not source_record.record.deleted:
            work_key = self._merge_matching_clusters(work_key, features, previous_key)
        is_only_record = (
            len(self.clusters[work_key].source_records) == 1 and not source_record.record.deleted
        )
        self._update_aliases(
            work_key, [features] if is_only_record else self._extract_features(work_key)
        )
        for blocking_key in features.blocking_keys:
            if work_key not in [
                entry.key for entry in self._blocking_indexes[blocking_key].entries[:]
            ]:
                entries = self._blocking_indexes.get_for_update(blocking_key).entries
                entries.add(key=work_key)
                del entries[:-MAX_WORK_BLOCKING_ENTRIES]
        return work_key

    def _get_candidate_keys(self, features: MatchFeatures) -> list[int]:
        return [
            entry.key
            for blocking_key in features.blocking_keys
            for entry in self._blocking_indexes[blocking_key].entries[:]
        ]

    def _reclaim_key(self, key: int) -> int:
        """Remove `key` from the cluster that has it as an alias: a record's own id has priority."""
        if owner_key := self.clusters[key].canonical_key:
            self.get_for_update(owner_key).aliases.remove(key)
            self.clusters[key] = WorkCluster()
        return key

    def _merge_matching_clusters(
        self, work_key: int, features: MatchFeatures, previous_key: int
    ) -> int:
        """Merge `work_key` with every matching cluster, and return the resulting key.

        `previous_key` is the work that the record's id resolved to before the upsert.
        """
        for key in dict.fromkeys(
            [previous_key, *features.alias_keys, *self._get_candidate_keys(features)]
        ):
            other_key = resolve_key(self.clusters, key)
            if (
                other_key == work_key
                or not 0 < len(self.clusters[other_key].source_records) < MAX_CLUSTER_RECORDS
            ):
                continue
            if self._matches_cluster(features, work_key, other_key):
                work_key = self._merge_clusters(other_key, work_key)
        return work_key

    def _matches_cluster(self, features: MatchFeatures, work_key: int, other_key: int) -> bool:
        """Return whether the record `features` of `work_key` also belongs to `other_key`."""
        all_records = self._extract_features(other_key)
        active_records = [member for member in all_records if not member.record.deleted]
        candidates = active_records or all_records
        if any(is_identifier_match(features, candidate) for candidate in candidates):
            return True
        if any(
            have_conflicting_ids(member, candidate)
            for member in self._extract_features(work_key)
            for candidate in candidates
        ):
            return False
        return any(is_metadata_match(features, candidate) for candidate in active_records) or any(
            source_record.digest == features.tombstone_fingerprint != b""
            for source_record in self.clusters[other_key].source_records
        )

    def _merge_clusters(self, *work_keys: int) -> int:
        """Merge into the earlier cluster, to which any alert refers, and return its key."""
        target_key, merged_key = sorted(
            work_keys, key=lambda work_key: self.clusters[work_key].source_records[0].arrived_at
        )
        merged_cluster = self.get_for_update(merged_key)
        self.get_for_update(target_key).source_records.extend(merged_cluster.source_records)
        for alias_key in merged_key, *merged_cluster.aliases:
            self.clusters[alias_key] = WorkCluster(canonical_key=target_key)
            self.clusters[target_key].aliases.append(alias_key)
        return target_key

    def _split_cluster(self, work_key: int) -> None:
        """Move records that no longer match after a revision or deletion into new clusters."""
        cluster = self.clusters[work_key]
        features = self._extract_features(work_key)
        groups: list[list[int]] = []
        for index, record_features in enumerate(features):
            linked_groups = [
                group
                for group in groups
                if any(_are_linked(record_features, features[other_index]) for other_index in group)
            ]
            groups = [group for group in groups if group not in linked_groups]
            groups.append(
                sorted([index, *(other_index for group in linked_groups for other_index in group)])
            )
        active_groups = [
            group for group in groups if not all(features[index].record.deleted for index in group)
        ]
        active_groups.sort(
            key=lambda group: (work_key not in (features[index].key for index in group), group)
        )
        split_keys = [features[group[0]].key for group in active_groups[1:]]
        for key, group in zip(split_keys, active_groups[1:], strict=True):
            self.get_for_update(self._reclaim_key(key)).source_records.extend(
                cluster.source_records[index] for index in group
            )
        for index in sorted(
            (index for group in active_groups[1:] for index in group), reverse=True
        ):
            del cluster.source_records[index]
        for cluster_key in work_key, *split_keys:
            self._update_aliases(cluster_key, self._extract_features(cluster_key))

    def _update_aliases(self, work_key: int, records: Sequence[MatchFeatures]) -> None:
        cluster = self.clusters[work_key]
        alias_keys = dict.fromkeys(
            alias_key for features in records for alias_key in features.alias_keys
        )
        for alias_key in set(cluster.aliases[:]) - alias_keys.keys():
            self.clusters[alias_key] = WorkCluster()
        record_keys = {features.key for features in records}
        for alias_key in alias_keys:
            owner_key = self.clusters[alias_key].canonical_key
            if alias_key in record_keys and owner_key not in (0, work_key):
                self._reclaim_key(alias_key)
            if (
                not self.clusters[alias_key].source_records
                and not self.clusters[alias_key].canonical_key
            ):
                self.clusters[alias_key] = WorkCluster(canonical_key=work_key)
        cluster.aliases[:] = [
            alias_key
            for alias_key in alias_keys
            if self.clusters[alias_key].canonical_key == work_key
        ]

    def _extract_features(self, work_key: int) -> list[MatchFeatures]:
        return [
            MatchFeatures(source_record.record)
            for source_record in self.clusters[work_key].source_records
        ]


def _are_linked(left: MatchFeatures, right: MatchFeatures) -> bool:
    is_either_deleted = left.record.deleted or right.record.deleted
    return left.key == right.key if is_either_deleted else is_still_match(left, right)


def _compute_record_key(source_record: SourceRecord) -> int:
    return compute_work_key(source_record.record.source, source_record.record.id)
