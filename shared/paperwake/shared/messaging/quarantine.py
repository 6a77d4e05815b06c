"""The values of one table that replicas skip, because they cannot be decoded or applied.

A value is keyed by its digest, so a corrected revision is applied without a replay. A row has one
dead letter, however many of its values fail, and replaying that releases them all.
"""

import hashlib
from collections.abc import Sequence, Set

import structlog

from paperwake.proto.v1.catalogue_pb2 import InteractionHistory, Subscriber, Work
from paperwake.proto.v1.events_pb2 import Change
from paperwake.shared.messaging.dead_letters import (
    DeadLetter,
    DeadLetterKind,
    add_dead_letter,
    get_quarantined_digests,
)
from paperwake.shared.messaging.events import decode_event
from paperwake.shared.messaging.streams import STREAM_PAYLOAD_FIELD
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.works import WorkRepository

MAX_SEARCHED_LOG_ENTRIES = 4096  # when looking for the event that carried a stored work

type RowValue = Work | InteractionHistory | Subscriber

log = structlog.get_logger()


class Quarantine:
    def __init__(self, redis: Redis, table: str) -> None:
        self._redis = redis
        self._table = table

    async def add_value(
        self, value: RowValue, error: str, changes: Sequence[Change] | None = None
    ) -> None:
        """Quarantine `value`, whose event is among `changes` or else among the latest in the log.

        A work's event is stored, because it determines whether the work may alert. A user's is not,
        because the dead letter would outlive the erasure of the user's data.
        """
        body = b""
        if isinstance(value, Work):
            changes = await self._read_latest_changes() if changes is None else changes
            change = next((change for change in changes if change.work.work == value), Change())
            body = change.SerializeToString()
        await self._add_dead_letter(value.key, error, body, _compute_digest(value))

    async def add_undecodable_row(self, key: int, error: str) -> None:
        await self._add_dead_letter(key, error, b"", "undecodable")

    async def partition_values(self, values: Sequence[RowValue]) -> tuple[list[RowValue], set[int]]:
        """Return the values that are not quarantined, and the keys of those that are."""
        row_keys = [value.key for value in values]
        digests = await get_quarantined_digests(self._redis, self._table, row_keys)
        allowed_values = []
        quarantined_keys = set()
        for key, value in zip(row_keys, values, strict=True):
            if key in digests and _compute_digest(value) in digests[key]:
                quarantined_keys.add(key)
            else:
                allowed_values.append(value)
        return allowed_values, quarantined_keys

    async def find_released(self, row_keys: Set[int]) -> set[int]:
        """Return those of `row_keys` that have no dead letter."""
        digests = await get_quarantined_digests(self._redis, self._table, list(row_keys))
        return set(row_keys) - digests.keys()

    async def _add_dead_letter(self, key: int, error: str, body: bytes, digest: str) -> None:
        dead_letter = DeadLetter(DeadLetterKind.ROW, self._table, str(key), error, body)
        await add_dead_letter(self._redis, dead_letter, digest)
        paper_ids = await WorkRepository(self._redis).get_paper_ids(dead_letter.work_keys)
        log.error(
            "a row went to the dead letters",
            table=self._table,
            key=key,
            paper=" ".join(paper_ids.values()),
            error=error,
        )

    async def _read_latest_changes(self) -> list[Change]:
        entries = await self._redis.xrevrange(keys.CHANGES, count=MAX_SEARCHED_LOG_ENTRIES)
        events = (
            decode_event(keys.CHANGES, fields.get(STREAM_PAYLOAD_FIELD, b""))
            for _, fields in reversed(entries)
        )
        return [event for event in events if isinstance(event, Change)]


def _compute_digest(value: RowValue) -> str:
    return hashlib.blake2b(value.SerializeToString(deterministic=True), digest_size=8).hexdigest()
