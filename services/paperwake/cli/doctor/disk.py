"""Check the free space on Redis's disk."""

from paperwake.cli.doctor.results import CheckResult, Component
from paperwake.cli.local.storage_faults import describe_full_disk
from paperwake.shared.redis.client import Redis, get_server_info
from paperwake.shared.redis.disk_space import MIB, describe_disk_fault, measure_disk_space
from paperwake.shared.settings import Settings

DISK_COMPONENT = Component("Disk")


def check_full_disk(settings: Settings) -> CheckResult | None:
    """This check needs no connection, since Redis exits when it cannot write."""
    error_message = describe_full_disk(settings.redis_dir) if settings.redis_dir else None
    return DISK_COMPONENT.report_failure(error_message) if error_message else None


async def check_disk_headroom(redis: Redis, settings: Settings) -> CheckResult:
    servers = await get_server_info(redis, "memory", "persistence")
    disk_space = measure_disk_space(settings, servers)
    if error_message := describe_disk_fault(disk_space, servers):
        return DISK_COMPONENT.report_failure(f"Pushes are refused. {error_message}")
    if disk_space is None:
        return DISK_COMPONENT.report_warning(
            "Its free space is unknown; set PAPERWAKE_REDIS_DIR or PAPERWAKE_REDIS_DISK_SIZE, so "
            "that pushes stop before it is full."
        )
    return DISK_COMPONENT.report_ok(f"{disk_space.free_bytes / MIB:,.0f} MiB are free.")
