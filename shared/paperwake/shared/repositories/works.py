"""The stored catalogue: work clusters and classified works."""

from collections.abc import Iterable
from contextlib import suppress

from google.protobuf.message import DecodeError

from paperwake.proto.v1.catalogue_pb2 import Record, Work
from paperwake.proto.v1.registry_pb2 import WorkCluster
from paperwake.shared.records.work_clusters import (
    get_active_records,
    get_display_record,
    get_log_paper_id,
    is_work_active,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import DEFAULT_SECONDARY_INDEX, VersionedTable


class WorkRepository:
    def __init__(self, redis: Redis) -> None:
        self.table = VersionedTable(redis, keys.get_work_cluster_table_key, WorkCluster)

    async def get_active(self, work_keys: Iterable[int]) -> dict[int, WorkCluster]:
        return {
            key: cluster
            for key, cluster in (await self.table.get_many(work_keys)).items()
            if is_work_active(cluster)
        }

    async def get_merged_records(
        self, work_keys: Iterable[int], source: str = ""
    ) -> dict[int, Record]:
        """Return the display record of each of `work_keys` that is active for `source`."""
        return {
            key: get_display_record(get_active_records(cluster), source)
            for key, cluster in (await self.table.get_many(work_keys)).items()
            if is_work_active(cluster, source)
        }

    async def get_paper_ids(self, work_keys: Iterable[int]) -> dict[int, str]:
        """Return paper ids for logs. A work that cannot be read is identified by its key."""
        paper_ids = {work_key: f"#{work_key}" for work_key in work_keys}
        with suppress(DecodeError):  # the caller may be logging this same error
            canonical_keys = await self.resolve_keys(paper_ids)
            clusters = await self.table.get_many(canonical_keys.values())
            paper_ids = {
                work_key: get_log_paper_id(clusters.get(canonical_key)) or paper_ids[work_key]
                for work_key, canonical_key in canonical_keys.items()
            }
        return paper_ids

    async def resolve_keys(self, work_keys: Iterable[int]) -> dict[int, int]:
        """Map each of `work_keys` to its canonical key. An unknown key maps to itself."""
        work_keys = list(work_keys)
        clusters = await self.table.get_many(work_keys)
        return {key: (key in clusters and clusters[key].canonical_key) or key for key in work_keys}


def open_work_table(redis: Redis) -> VersionedTable[Work]:
    """Return the `Work` table. Its secondary index lists works with text but no embedding."""
    return VersionedTable(
        redis,
        keys.get_work_table_key,
        Work,
        {DEFAULT_SECONDARY_INDEX: lambda work: bool(work.terms and not work.embedding)},
    )
