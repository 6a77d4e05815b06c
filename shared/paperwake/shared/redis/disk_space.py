"""The free space on Redis's disk, and how much of it must stay free."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from paperwake.shared.settings import Settings

MIB = 2**20
# For requests in flight, each of whose records is written several times. A small disk reserves a
# quarter of its size instead.
MAX_RESERVE_BYTES = 512 * MIB
BYTES_PER_BACKLOG_EVENT = 8192  # upper estimate of the writes that one pending event causes

type ServerInfo = Mapping[str, Any]  # the `memory` and `persistence` sections of INFO


class DiskSpace(NamedTuple):
    total_bytes: int
    free_bytes: int


def measure_disk_space(settings: Settings, servers: Sequence[ServerInfo]) -> DiskSpace | None:
    """Return the lower of the measured and the estimated space, or None if neither is available.

    INFO has no free space. It is measured in `redis_dir`, and estimated as `redis_disk_size` less
    the largest append-only file.
    """
    candidates = []
    if settings.redis_dir:
        with suppress(OSError):
            usage = shutil.disk_usage(settings.redis_dir)
            candidates.append(DiskSpace(usage.total, usage.free))
    if total_bytes := int(settings.redis_disk_size):
        file_bytes = max(server.get("aof_current_size", 0) for server in servers)
        candidates.append(DiskSpace(total_bytes, max(total_bytes - file_bytes, 0)))
    return min(candidates, key=lambda space: space.free_bytes, default=None)


def compute_required_bytes(total_bytes: int, servers: Sequence[ServerInfo], backlog: int) -> int:
    """Return the free space for a rewrite of the append-only file, the backlog and the reserve."""
    # A rewrite writes a compacted copy of the data before it deletes the old file.
    rewrite_bytes: int = max(
        min(server["used_memory"], server.get("aof_current_size", 0)) for server in servers
    )
    reserve_bytes = min(MAX_RESERVE_BYTES, total_bytes // 4)
    return rewrite_bytes + backlog * BYTES_PER_BACKLOG_EVENT + reserve_bytes


def describe_disk_fault(
    space: DiskSpace | None, servers: Sequence[ServerInfo], backlog: int = 0
) -> str | None:
    """Return why Redis's disk cannot take more records, or None if it can."""
    if any(server.get("aof_last_write_status", "ok") != "ok" for server in servers):
        return "Redis cannot write its append-only file; free space on its disk."
    if space is None:
        if any(server.get("aof_last_bgrewrite_status", "ok") != "ok" for server in servers):
            return (
                "Redis could not rewrite its append-only file, so its disk may be nearly full; "
                "read its log, free space, and send it BGREWRITEAOF."
            )
        return None
    required_bytes = compute_required_bytes(space.total_bytes, servers, backlog)
    if space.free_bytes >= required_bytes:
        return None
    return (
        f"Redis's disk is nearly full: {space.free_bytes / MIB:,.1f} MiB are free, and "
        f"{required_bytes / MIB:,.1f} MiB must stay free; free space or enlarge the disk."
    )
