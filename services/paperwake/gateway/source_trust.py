"""Changes whether a source is trusted, and applies the change to its stored retractions."""

from functools import partial

from paperwake.gateway.entity_resolution.transaction import CatalogueTransaction
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.shared.records.work_clusters import get_active_records
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.trusted_sources import set_source_trust
from paperwake.shared.repositories.works import WorkRepository

SCAN_BATCH_SIZE = 2000


async def change_source_trust(
    redis: Redis, catalogue_writer: CatalogueWriter, source: str, trusted: bool
) -> int:
    """Return the count of retractions by `source`. A retry completes an interrupted call."""
    await set_source_trust(redis, source, trusted)
    # A transaction that read the former set must be in the tables before the scan starts.
    await catalogue_writer.run_transaction(lambda _: None)
    retracted_ids = set[str]()
    async for clusters in WorkRepository(redis).table.scan_values(SCAN_BATCH_SIZE):
        records = [
            record
            for cluster in clusters
            for record in get_active_records(cluster)
            if record.source == source and record.retracted
        ]
        if records:
            await catalogue_writer.run_transaction(
                partial(CatalogueTransaction.apply_trust, records=records)
            )
            retracted_ids.update(record.id for record in records)
    return len(retracted_ids)
