"""Startup checks of Redis's configuration and of the stored data's schema version."""

from collections.abc import Awaitable, Callable, Sequence

from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.migrations.accounts import migrate_accounts
from paperwake.shared.migrations.works import migrate_works
from paperwake.shared.observability.heartbeats import list_live_processes
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis, get_server_info
from paperwake.shared.redis.lock import acquire_write_lock

CURRENT_SCHEMA_VERSION = 3
RESTORE_IN_PROGRESS_MARKER = b"restoring"  # in place of a version
# The steps that migrate the data from each version to the next. A process may be killed during a
# step, so each must be idempotent.
MIGRATIONS: dict[int, Sequence[Callable[[Redis], Awaitable[None]]]] = {
    2: [migrate_works, migrate_accounts]
}

# The new version is written before any step runs, since it stops the previous release's processes.
_BEGIN_MIGRATION_SCRIPT = """
local stored = tonumber(redis.call('GET', KEYS[1]))
if stored and stored < tonumber(ARGV[1]) then
  redis.call('SET', KEYS[2], stored, 'NX')
  redis.call('SET', KEYS[1], ARGV[1])
end
"""


async def check_redis_config(redis: Redis) -> None:
    """Raise `UserError` if Redis could lose data. Uses INFO, since CONFIG is often forbidden."""
    for server_info in await get_server_info(redis):
        if server_info["loading"]:  # while loading, Redis reports `aof_enabled` as 0
            raise TransientError("Redis is still loading its data.")
        if server_info["maxmemory_policy"] != "noeviction":
            raise UserError(
                f"Redis has maxmemory-policy {server_info['maxmemory_policy']}, so it would drop "
                "data when full; set it to noeviction."
            )
        if not server_info["aof_enabled"]:
            raise UserError(
                "Redis has no append-only file, so a restart would lose data; set appendonly yes."
            )


def check_schema_version(stored_version: int) -> None:
    if stored_version > CURRENT_SCHEMA_VERSION:
        raise UserError(
            f"The data has format {stored_version}, and this paperwake reads up to "
            f"{CURRENT_SCHEMA_VERSION}; run the release that wrote it, or a later one."
        )
    if not MIGRATIONS.keys() >= set(range(stored_version, CURRENT_SCHEMA_VERSION)):
        raise UserError(
            f"The data has format {stored_version}, which no release wrote; import it afresh."
        )


async def migrate_schema(redis: Redis) -> None:
    """Record `CURRENT_SCHEMA_VERSION` in an empty store, or migrate older data to it."""
    if not await redis.exists(keys.SCHEMA_VERSION):
        await redis.set(keys.SCHEMA_VERSION, CURRENT_SCHEMA_VERSION, nx=True)
    if (stored_version := await redis.get(keys.SCHEMA_VERSION)) == RESTORE_IN_PROGRESS_MARKER:
        raise TransientError("a restore is running or, if it was cut short, must be run again")
    check_schema_version(int(stored_version))
    if int(stored_version) < CURRENT_SCHEMA_VERSION:
        await redis.script(_BEGIN_MIGRATION_SCRIPT)(
            [keys.SCHEMA_VERSION, keys.MIGRATING_FROM], [CURRENT_SCHEMA_VERSION]
        )
    if await redis.exists(keys.MIGRATING_FROM):
        await _run_migrations(redis)


async def _run_migrations(redis: Redis) -> None:
    """Run the pending migrations in one process at a time, while no service is serving."""
    if await list_live_processes(redis):
        raise TransientError(
            "the data is migrated once the previous release's services have stopped"
        )
    async with acquire_write_lock(redis):
        first_version = int(await redis.get(keys.MIGRATING_FROM) or CURRENT_SCHEMA_VERSION)
        for version in range(first_version, CURRENT_SCHEMA_VERSION):
            for step in MIGRATIONS[version]:
                await step(redis)
            await redis.set(keys.MIGRATING_FROM, version + 1)
        await redis.delete(keys.MIGRATING_FROM)


async def has_current_schema(redis: Redis) -> bool:
    """False once a restore has begun, or a later release has migrated the data."""
    return bool(await redis.get(keys.SCHEMA_VERSION) == b"%d" % CURRENT_SCHEMA_VERSION)
