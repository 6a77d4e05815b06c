"""Harvesters: their source configurations, cursors and due times."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field

from paperwake.proto.v1.harvest_pb2 import Harvester, PollingOptions, SourceConfig
from paperwake.shared.hashed_keys import hash_to_key
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.work_queue import WorkQueue

# The source kinds whose retractions apply to the users of every source. OAI-PMH is excluded,
# since anyone can run a server.
REGISTRY_KINDS = frozenset({"arxiv", "bootstrap", "crossref", "openalex", "pubmed"})
STALE_AFTER_SECONDS = 86_400  # after the next harvest cycle was due

# The value and its queue entry change atomically, so no harvester is ever left unscheduled.
_COMPARE_AND_SET_SCRIPT = """
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then return 0 end
redis.call('HSET', KEYS[1], ARGV[1], ARGV[3])
redis.call('ZADD', KEYS[2], ARGV[4], ARGV[1])
return 1
"""
_REMOVE_SCRIPT = """
redis.call('ZREM', KEYS[2], ARGV[1])
return redis.call('HDEL', KEYS[1], ARGV[1])
"""


HarvesterState = Literal["harvesting", "retrying", "failing", "idle"]


class HarvestReport(BaseModel):
    """The operator's view of a harvester, without its API key."""

    name: str
    kind: str
    source: str
    url: str
    selection: str
    state: HarvesterState
    silent: bool = Field(description="A cycle is a day overdue, or the first keeps failing.")
    passes: int
    asked: int = Field(description="Harvest cycles requested; adding a harvester requests one.")
    answered: int = Field(description="Requests that a completed cycle has satisfied.")
    records: int = Field(description="Records acknowledged in the latest cycle, with duplicates.")
    refused: int = Field(description="Records rejected since the harvester was added.")
    last_refusal: str
    last_success: datetime | None
    error: str
    failed_at: datetime | None
    failures: int
    due: datetime | None
    note: str


def compute_harvester_key(name: str) -> int:
    return hash_to_key("harvester", name)


class HarvesterRepository:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._compare_and_set = redis.script(_COMPARE_AND_SET_SCRIPT)
        self.queue = WorkQueue(redis, keys.HARVEST_QUEUE)

    async def list_harvesters(self) -> list[Harvester]:
        harvesters = map(Harvester.FromString, await self._redis.hvals(keys.HARVESTERS))
        return sorted(harvesters, key=lambda harvester: harvester.name)

    async def get_harvester(self, key: int) -> Harvester | None:
        serialized = await self._redis.hget(keys.HARVESTERS, key)
        return Harvester.FromString(serialized) if serialized else None

    async def update_harvester(
        self, key: int, edit: Callable[[Harvester], bool]
    ) -> Harvester | None:
        """Apply `edit` to the stored harvester, or an empty one, and retry on a conflict.

        If `edit` returns False, write nothing and return None.
        """
        while True:
            serialized = await self._redis.hget(keys.HARVESTERS, key) or b""
            if not edit(harvester := Harvester.FromString(serialized)):
                return None
            arguments = [key, serialized, harvester.SerializeToString(), harvester.due_at]
            if await self._compare_and_set([keys.HARVESTERS, keys.HARVEST_QUEUE], arguments):
                return harvester

    async def upsert_harvester(
        self, name: str, source_config: SourceConfig, polling_options: PollingOptions
    ) -> Harvester:
        """Create or update the harvester `name`, and request a harvest cycle.

        The cursor is reset only if `source_config` has changed.
        """

        def configure(harvester: Harvester) -> bool:
            if harvester.source_config != source_config:
                harvester.CopyFrom(
                    Harvester(
                        name=name,
                        source_config=source_config,
                        requested_count=harvester.requested_count,
                    )
                )
            if harvester.polling_options != polling_options:
                harvester.polling_options.CopyFrom(polling_options)
                harvester.lease_token = ""
                harvester.not_before = 0  # a new API key has its own rate limit
            return _request_cycle(harvester)

        stored_harvester = await self.update_harvester(compute_harvester_key(name), configure)
        assert stored_harvester is not None
        return stored_harvester

    async def request_cycle(self, name: str) -> Harvester | None:
        """Request a harvest cycle that starts no earlier than now."""
        return await self.update_harvester(compute_harvester_key(name), _request_cycle)

    async def remove_harvester(self, name: str) -> bool:
        remove_script = self._redis.script(_REMOVE_SCRIPT)
        return bool(
            await remove_script(
                [keys.HARVESTERS, keys.HARVEST_QUEUE], [compute_harvester_key(name)]
            )
        )

    async def remove_by_source(self, source: str) -> list[str]:
        """Remove the harvesters of `source`, and return their names.

        A page that is being pushed may still arrive.
        """
        names = [
            harvester.name
            for harvester in await self.list_harvesters()
            if harvester.source_config.source == source
        ]
        return [name for name in names if await self.remove_harvester(name)]

    async def list_reports(self) -> list[HarvestReport]:
        return [build_harvest_report(harvester) for harvester in await self.list_harvesters()]


def _request_cycle(harvester: Harvester) -> bool:
    harvester.requested_count += 1
    harvester.due_at = max(time.time(), harvester.not_before)
    if harvester.not_before < time.time():
        harvester.failure_count = 0
        harvester.is_permanent_failure = False
    return bool(harvester.name)


def build_harvest_report(harvester: Harvester) -> HarvestReport:
    source_config = harvester.source_config
    state: HarvesterState
    if harvester.failure_count:
        state = "failing" if harvester.is_permanent_failure else "retrying"
    elif harvester.cursor.windows or harvester.requested_count > harvester.completed_count:
        state = "harvesting"
    else:
        state = "idle"
    next_cycle_at = harvester.last_success_at + harvester.polling_options.interval_seconds
    has_run = bool(harvester.last_success_at or harvester.failure_count)
    return HarvestReport(
        name=harvester.name,
        kind=source_config.kind,
        source=source_config.source,
        url=urlsplit(source_config.url)._replace(query="").geturl(),  # it may contain an API key
        selection=" ".join(filter(None, [source_config.query, source_config.filter])),
        state=state,
        silent=time.time() > next_cycle_at + STALE_AFTER_SECONDS and has_run,
        passes=harvester.cycle_count,
        asked=harvester.requested_count,
        answered=harvester.completed_count,
        records=harvester.record_count,
        refused=harvester.rejected_count,
        last_refusal=harvester.last_rejection,
        last_success=_to_datetime(harvester.last_success_at),
        error=harvester.error,
        failed_at=_to_datetime(harvester.failed_at),
        failures=harvester.failure_count,
        due=_to_datetime(harvester.due_at),
        note=harvester.cursor.note,
    )


def _to_datetime(timestamp: float) -> datetime | None:
    return datetime.fromtimestamp(int(timestamp), UTC) if timestamp else None
