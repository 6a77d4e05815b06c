"""A replica: an in-memory read model that loads the stored rows, then tails the change log.

Each model version has its own read model, so that the next is built while the live one serves.
"""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import grpc
import structlog
from google.protobuf.message import DecodeError, Message

from paperwake.proto.v1.events_pb2 import Change
from paperwake.proto.v1.model_pb2 import Model
from paperwake.proto.v1.signals_pb2 import ReadVersion
from paperwake.shared.messaging.dead_letters import DeadLetter, DeadLetterKind, add_dead_letter
from paperwake.shared.messaging.load_attempts import LoadAttempts
from paperwake.shared.messaging.read_model_tables import ReadModel
from paperwake.shared.messaging.read_model_writer import ReadModelUpdate, ReadModelWriter
from paperwake.shared.messaging.streams import (
    STREAM_PAYLOAD_FIELD,
    get_last_offset,
    parse_entry_offset,
)
from paperwake.shared.redis import keys
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.runtime.grpc_transport import RpcContext
from paperwake.shared.runtime.memory import release_free_memory
from paperwake.shared.runtime.retry import format_error, retry_transient_errors, run_periodically
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.sharding import Shard

CATCH_UP_TIMEOUT_SECONDS = 5
CHANGE_LOG_BATCH_SIZE = 4096
_CHANGE_LOG_BLOCK_MS = 2000
_VERSION_POLL_INTERVAL_SECONDS = 0.8

log = structlog.get_logger()


class _LogFollower[ReadModelType: ReadModel]:
    """A read model, and the offset in the change log up to which it is updated."""

    def __init__(self, writer: ReadModelWriter[ReadModelType], start_offset: int) -> None:
        self.writer = writer
        self.offset = start_offset
        self.is_consistent = True  # False once an update has failed part-way
        self.updated = asyncio.Condition()  # its lock also serializes queries and updates

    async def wait_for_offset(self, target_offset: int) -> None:
        """Wait until the read model reaches `target_offset` or fails, or the wait times out."""
        if self.offset < target_offset:
            with suppress(TimeoutError):
                async with asyncio.timeout(CATCH_UP_TIMEOUT_SECONDS), self.updated:
                    await self.updated.wait_for(
                        lambda: self.offset >= target_offset or not self.is_consistent
                    )

    async def run_query(self, query: Callable[[ReadModelType], Message]) -> Message | None:
        """Run `query` in a thread, or return None if the read model is inconsistent.

        A call that is cancelled while it waits for the lock never runs.
        """
        await self.updated.acquire()
        if not self.is_consistent:
            self.updated.release()
            return None
        # A cancelled caller must not release the lock while the thread is reading.
        task = asyncio.create_task(asyncio.to_thread(query, self.writer.read_model))
        task.add_done_callback(lambda _: self.updated.release())
        return await asyncio.shield(task)

    async def apply_update(self, update: ReadModelUpdate, entry_count: int) -> None:
        async with self.updated:
            try:
                await asyncio.to_thread(self.writer.apply_update, update)
            except Exception:
                log.exception("a batch of events failed", position=self.offset, size=entry_count)
                self.is_consistent = False
            else:
                self.offset += entry_count
            self.updated.notify_all()


class Replica[ReadModelType: ReadModel]:
    def __init__(
        self, context: ServiceContext, build_read_model: Callable[[Model], ReadModelType]
    ) -> None:
        context.heartbeat.shard = context.settings.shard
        self._context = context
        self._redis = context.redis
        self._build_read_model = build_read_model
        self._model_registry = ModelRegistry(context.redis)
        self._tasks: dict[int, asyncio.Task[NoReturn]] = {}
        self._followers: dict[int, _LogFollower[ReadModelType]] = {}
        self.loaded = asyncio.Event()

    async def maintain_read_models(self) -> None:
        await run_periodically(self._track_versions, _VERSION_POLL_INTERVAL_SECONDS)

    def create_servicer(self, **methods: Callable[[ReadModelType, Any], Message]) -> Any:
        """Build a servicer whose `methods` query the read model at the request's `read_version`."""
        return SimpleNamespace(
            **{name: partial(self._handle_rpc, query) for name, query in methods.items()}
        )

    async def _handle_rpc(
        self, query: Callable[[ReadModelType, Any], Message], request: Any, rpc_context: RpcContext
    ) -> Message:
        read_version: ReadVersion = request.read_version
        status_code = grpc.StatusCode.UNAVAILABLE
        if follower := self._followers.get(read_version.model_version):
            await follower.wait_for_offset(read_version.min_offset)
            if follower.offset >= read_version.min_offset:
                response = await follower.run_query(lambda read_model: query(read_model, request))
                if response is not None:
                    return response
            elif follower.is_consistent:  # only busy, so callers retry for longer
                status_code = grpc.StatusCode.DEADLINE_EXCEEDED
        details = (
            f"this replica has not reached offset {read_version.min_offset} "
            f"under model {read_version.model_version}"
        )
        await rpc_context.abort(status_code, details)
        raise AssertionError("abort always raises")

    async def _track_versions(self) -> None:
        versions = await self._model_registry.get_versions()
        shard_number = self._context.settings.shard
        shards_by_version = {versions.live: Shard(shard_number, versions.shards)}
        if versions.building:
            shards_by_version[versions.building] = Shard(shard_number, versions.building_shards)
        target_versions = {
            version for version, shard in shards_by_version.items() if not shard.is_standby
        }
        if not target_versions:
            self.loaded.set()
        for version in self._tasks.keys() - target_versions:
            self._tasks.pop(version).cancel()
            self._followers.pop(version, None)
            # Delayed until the calls in flight have dropped their references to the read model.
            asyncio.get_running_loop().call_later(CATCH_UP_TIMEOUT_SECONDS, release_free_memory)
        for version in target_versions - self._tasks.keys():
            self._tasks[version] = self._context.task_group.create_task(
                self._maintain_read_model(version, shards_by_version[version])
            )

    async def _maintain_read_model(self, version: int, shard: Shard) -> NoReturn:
        while True:
            if follower := await retry_transient_errors(
                partial(self._load_read_model, version, shard)
            ):
                self._followers[version] = follower
                await self._report_versions()
                self.loaded.set()
                release_free_memory()
                while await retry_transient_errors(partial(self._apply_next_entries, follower)):
                    pass
                log.warning("the view is built again", position=follower.offset)
                if not follower.is_consistent:
                    del self._followers[version], follower
                    await self._report_versions()

    async def _report_versions(self) -> None:
        self._context.heartbeat.model_versions[:] = self._followers
        await retry_transient_errors(self._context.send_heartbeat)

    async def _load_read_model(
        self, version: int, shard: Shard
    ) -> _LogFollower[ReadModelType] | None:
        """Load the stored rows. Return None if some failed; the next load isolates those."""
        # Rows are stored before they are logged, so what the scan misses has a later offset.
        start_offset = await get_last_offset(self._redis, keys.CHANGES)
        create_read_model = partial(
            self._build_read_model, await self._model_registry.load_model(version)
        )
        writer = await asyncio.to_thread(ReadModelWriter, self._redis, shard, create_read_model)
        attempts = LoadAttempts(self._redis, self._context.heartbeat.service, shard.number, version)
        if not await writer.load_rows(attempts):
            return None
        try:
            await asyncio.to_thread(writer.read_model.warm_up)
        except Exception:  # its sample may contain a row that fails queries, which callers isolate
            log.exception("the view's warm-up failed")
        return _LogFollower(writer, start_offset)

    async def _apply_next_entries(self, follower: _LogFollower[ReadModelType]) -> bool:
        """Apply the next log entries. Return False if any is missing, undecodable or fails."""
        last_offset = await get_last_offset(self._redis, keys.CHANGES)
        last_applied_id = f"0-{follower.offset}"
        reply = await self._redis.xread(
            {keys.CHANGES: last_applied_id}, count=CHANGE_LOG_BATCH_SIZE, block=_CHANGE_LOG_BLOCK_MS
        )
        if not reply:
            return last_offset == follower.offset
        entries = reply[0][1]
        if parse_entry_offset(entries[-1][0]) != follower.offset + len(entries):
            return False
        changes = await self._decode_entries(entries)
        if len(changes) < len(entries):
            return False
        update = await follower.writer.prepare_update(changes)
        # Shielded, or a cancellation would release the lock while the thread is writing.
        await asyncio.shield(follower.apply_update(update, len(changes)))
        if not follower.is_consistent:
            await retry_transient_errors(lambda: follower.writer.quarantine_update(update, changes))
        return follower.is_consistent

    async def _decode_entries(
        self, entries: Sequence[tuple[bytes, Mapping[bytes, bytes]]]
    ) -> list[Change]:
        """Return the entries that can be decoded. The others become dead letters."""
        changes = []
        for entry_id, fields in entries:
            body = fields.get(STREAM_PAYLOAD_FIELD, b"")
            try:
                changes.append(Change.FromString(body))
            except DecodeError as error:
                item_id = entry_id.decode()
                dead_letter = DeadLetter(
                    DeadLetterKind.ENTRY, keys.CHANGES, item_id, format_error(error), body
                )
                await add_dead_letter(self._redis, dead_letter)
                log.error(
                    "an entry went to the dead letters", entry=item_id, error=dead_letter.error
                )
        return changes
