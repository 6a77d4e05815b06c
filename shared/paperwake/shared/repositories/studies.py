"""The blind study: the methods that it compares, and its participants' responses."""

import secrets
from collections.abc import Sequence
from typing import NamedTuple

from paperwake.proto.v1.state_pb2 import StudyResponse
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.redis.versioned_table import VersionedTable


class Study(NamedTuple):
    id: str
    methods: list[str]
    is_open: bool


class StudyRepository:
    """One study runs at a time. A response is stored until its user takes part in another."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.responses = VersionedTable(redis, keys.get_study_response_table_key, StudyResponse)

    async def get_current_study(self) -> Study | None:
        study_id, methods, is_open = await self._redis.hmget(keys.STUDY, "id", "methods", "open")
        if not study_id:
            return None
        return Study(study_id.decode(), methods.decode().split(), bool(is_open))

    async def start_study(self, methods: Sequence[str]) -> None:
        fields = {"id": secrets.token_hex(8), "methods": " ".join(methods), "open": 1}
        await self._redis.hset(keys.STUDY, mapping=fields)

    async def close_study(self) -> None:
        await self._redis.hdel(keys.STUDY, "open")
