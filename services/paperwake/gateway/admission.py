"""Admission control: rejects pushes while memory, disk space or a backlog is at its limit."""

import time

from fastapi import HTTPException

from paperwake.shared.messaging.streams import (
    CLASSIFIER_GROUP,
    NOTIFIER_GROUP,
    RANKER_GROUP,
    get_consumer_lag,
)
from paperwake.shared.redis.client import Redis, get_server_info
from paperwake.shared.redis.disk_space import describe_disk_fault, measure_disk_space
from paperwake.shared.settings import Settings

# The remaining memory is reserved for processing accepted records, so that the backlog can drain.
MAX_MEMORY_FRACTION = 0.9
ADMISSION_CACHE_TTL_SECONDS = 0.25


class AdmissionController:
    def __init__(self, redis: Redis, settings: Settings) -> None:
        self._redis = redis
        self._settings = settings
        self._cache_expires_at = 0.0

    async def check_capacity(self) -> None:
        """Raise HTTP 503 if Redis is low on memory or disk, or 429 above `max_backlog`.

        A successful check is cached for `ADMISSION_CACHE_TTL_SECONDS`.
        """
        if time.monotonic() < self._cache_expires_at:
            return
        server_infos = await get_server_info(self._redis, "memory", "persistence")
        for server_info in server_infos:
            if 0 < server_info["maxmemory"] * MAX_MEMORY_FRACTION < server_info["used_memory"]:
                raise HTTPException(503, "Redis is nearly full, so nothing was stored.")
        backlogs = {
            group: (await get_consumer_lag(self._redis, group)).backlog
            for group in (CLASSIFIER_GROUP, RANKER_GROUP, NOTIFIER_GROUP)
        }
        disk_space = measure_disk_space(self._settings, server_infos)
        if disk_fault := describe_disk_fault(disk_space, server_infos, sum(backlogs.values())):
            raise HTTPException(503, f"{disk_fault} Nothing was stored.")
        for group, backlog in backlogs.items():
            if backlog > self._settings.max_backlog:
                detail = f"The {group.name} is far behind, so nothing was stored; try again soon."
                raise HTTPException(429, detail)
        self._cache_expires_at = time.monotonic() + ADMISSION_CACHE_TTL_SECONDS
