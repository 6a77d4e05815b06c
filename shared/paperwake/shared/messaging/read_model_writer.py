"""Applies stored rows and events to a read model, and quarantines the values that fail.

A read model contains the stored rows minus the quarantined values. A failure may leave it partly
updated, so it is then discarded and reloaded. That loses nothing, because rows are stored before
their events are logged, and an event that crashes the process is encountered again as a row.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from itertools import islice

import structlog
from google.protobuf.message import DecodeError

from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.fault_isolation import find_failures, plan_batches
from paperwake.shared.messaging.load_attempts import FailedBatch, LoadAttempts
from paperwake.shared.messaging.quarantine import Quarantine, RowValue
from paperwake.shared.messaging.read_model_tables import (
    READ_MODEL_TABLES,
    ReadModel,
    ReadModelTable,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.runtime.retry import format_error, retry_transient_errors
from paperwake.shared.sharding import Shard

# More failures than this in one stored batch indicate a faulty model or program, not faulty rows.
MAX_FAILURES_PER_BATCH = 256

type ReadModelUpdate = list[tuple[ReadModelTable, list[RowValue]]]

log = structlog.get_logger()


class ReadModelWriter[ReadModelType: ReadModel]:
    def __init__(
        self, redis: Redis, shard: Shard, create_read_model: Callable[[], ReadModelType]
    ) -> None:
        """Calls `create_read_model`, which must return an empty read model, and may block."""
        self.read_model = create_read_model()
        self._redis = redis
        self._shard = shard
        self._create_read_model = create_read_model
        self._quarantines = {
            table.name: Quarantine(redis, table.name) for table in READ_MODEL_TABLES
        }
        # The rows whose latest value the read model lacks, by table.
        self._skipped_keys: dict[str, set[int]] = {table.name: set() for table in READ_MODEL_TABLES}

    async def load_rows(self, attempts: LoadAttempts) -> bool:
        """Apply every stored row. Return False if any failed: then discard the read model."""
        failed_batches = await attempts.read_failed_batches()
        is_complete = True
        for table in READ_MODEL_TABLES:
            table_failures = [batch for batch in failed_batches if batch.table == table.name]
            quarantine = self._quarantines[table.name]
            async for scanned_values in self._scan_rows(table):
                values = await self._filter_values(table, scanned_values)
                plan = plan_batches([value.key for value in values], table_failures)
                for index, error in plan.errors.items():
                    await quarantine.add_value(values[index], error)
                    self._skipped_keys[table.name].add(values[index].key)
                for indices in plan.batches:
                    batch = [values[index] for index in indices]
                    is_complete &= await self._load_batch(table, batch, attempts)
        if is_complete:
            await attempts.clear_records()
        return is_complete

    async def prepare_update(self, changes: Sequence[Change]) -> ReadModelUpdate:
        """Return the values to apply for `changes`. The caller must apply them.

        A skipped row is read again once it is replayed or changes, since a delta needs its base.
        """
        return [(table, await self._prepare_values(table, changes)) for table in READ_MODEL_TABLES]

    def apply_update(self, update: ReadModelUpdate) -> None:
        for table, values in update:
            if values:
                table.apply_values(self.read_model, values)

    async def quarantine_update(self, update: ReadModelUpdate, changes: Sequence[Change]) -> None:
        """Find and quarantine the values for which `apply_update` raised."""
        for table, values in update:
            await self._quarantine_failures(table, values, changes)

    async def _prepare_values(
        self, table: ReadModelTable, changes: Sequence[Change]
    ) -> list[RowValue]:
        """Retries transient errors step by step, because the steps modify `_skipped_keys`."""
        values = list(table.extract_values(changes))
        quarantine = self._quarantines[table.name]
        skipped_keys = self._skipped_keys[table.name]
        retried_keys = skipped_keys.intersection(value.key for value in values)
        retried_keys |= await retry_transient_errors(lambda: quarantine.find_released(skipped_keys))
        if retried_keys:
            skipped_keys -= retried_keys
            values += await retry_transient_errors(
                lambda: self._read_rows(table, list(retried_keys))
            )
            retried_values = [value for value in values if value.key in retried_keys]
            # Tried on an empty read model first, so that a repeated failure costs no reload.
            await retry_transient_errors(
                lambda: self._quarantine_failures(table, retried_values, changes)
            )
        return await retry_transient_errors(lambda: self._filter_values(table, values))

    async def _load_batch(
        self, table: ReadModelTable, values: Sequence[RowValue], attempts: LoadAttempts
    ) -> bool:
        row_keys = [value.key for value in values]
        async with attempts.track_batch(table.name, row_keys):
            try:
                await asyncio.to_thread(table.apply_values, self.read_model, values)
            except Exception as error:
                log.exception("a batch of rows failed", table=table.name, size=len(values))
                if not await self._quarantine_failures(table, values, None):
                    # The failure depends on the model's state, so later loads isolate it.
                    await attempts.record_failure(
                        FailedBatch(table.name, row_keys, format_error(error))
                    )
                # Loading continues, to find all other failures in the same pass.
                self.read_model = await asyncio.to_thread(self._create_read_model)
                return False
        return True

    async def _quarantine_failures(
        self, table: ReadModelTable, values: Sequence[RowValue], changes: Sequence[Change] | None
    ) -> bool:
        """Quarantine the values that fail on an empty read model. Return whether any did.

        `changes` are the events that carried `values`, or None for stored rows.
        """
        failure_iterator = find_failures(
            values, lambda batch: table.apply_values(self._create_read_model(), batch)
        )
        limit = MAX_FAILURES_PER_BATCH + 1 if changes is None else None
        failures = await asyncio.to_thread(lambda: list(islice(failure_iterator, limit)))
        if len(failures) == limit:
            raise RuntimeError(
                f"over {MAX_FAILURES_PER_BATCH} rows of one batch of {table.name} failed"
            ) from failures[0][1]
        for value, error in failures:
            await self._quarantines[table.name].add_value(value, format_error(error), changes)
        return bool(failures)

    async def _filter_values(
        self, table: ReadModelTable, values: Sequence[RowValue]
    ) -> list[RowValue]:
        """Drop the values of other shards, and the quarantined ones."""
        is_sharded = table.is_sharded(self.read_model)
        shard_values = [
            value for value in values if not is_sharded or self._shard.owns_key(value.key)
        ]
        allowed_values, skipped_keys = await self._quarantines[table.name].partition_values(
            shard_values
        )
        self._skipped_keys[table.name] |= skipped_keys
        return allowed_values

    async def _scan_rows(self, table: ReadModelTable) -> AsyncIterator[Sequence[RowValue]]:
        try:
            async for values in table.open_store(self._redis).scan_values():
                yield values
        except DecodeError:  # it aborts the scan, so restart and read by key
            for bucket in range(keys.BUCKET_COUNT):
                hash_names = [get_hash_name(bucket) for get_hash_name in table.hash_names]
                row_keys = {
                    int(key)
                    for hash_name in hash_names
                    for key in await self._redis.hkeys(hash_name)
                }
                yield await self._read_rows(table, list(row_keys))

    async def _read_rows(self, table: ReadModelTable, row_keys: Sequence[int]) -> list[RowValue]:
        """Read the rows that exist, and bisect to quarantine those that cannot be decoded."""
        try:
            return list((await table.open_store(self._redis).get_many(row_keys)).values())
        except DecodeError as error:
            if len(row_keys) == 1:
                await self._quarantines[table.name].add_undecodable_row(
                    row_keys[0], format_error(error)
                )
                self._skipped_keys[table.name].add(row_keys[0])
                return []
        middle = len(row_keys) // 2
        first_half = await self._read_rows(table, row_keys[:middle])
        return first_half + await self._read_rows(table, row_keys[middle:])
