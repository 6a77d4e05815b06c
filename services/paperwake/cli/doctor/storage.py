"""Checks of Redis, and of the data in it."""

import asyncio
from collections.abc import Iterator
from typing import Any

from redis.exceptions import AuthenticationError, RedisError, ResponseError

from paperwake.cli.doctor.results import CHECK_TIMEOUT_SECONDS, CheckResult, Component
from paperwake.cli.local.redis_server import MIN_REDIS_MAJOR_VERSION
from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.migrations.startup_checks import (
    CURRENT_SCHEMA_VERSION,
    RESTORE_IN_PROGRESS_MARKER,
    check_redis_config,
    check_schema_version,
)
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis, get_memory_limit, get_server_info

REDIS_COMPONENT = Component("Redis")
REDIS_CHECK_ERRORS = RedisError, OSError, UserError
MAX_REDIS_MEMORY_FRACTION = 0.9  # of its memory limit


def diagnose_redis_error(error: Exception) -> CheckResult:
    if isinstance(error, AuthenticationError):
        return REDIS_COMPONENT.report_failure(
            "It refuses the log-in; correct the password in PAPERWAKE_REDIS_URL."
        )
    if isinstance(error, UserError):
        return REDIS_COMPONENT.report_failure(str(error))
    reason = str(error).rstrip(".") or "no answer"
    return REDIS_COMPONENT.report_failure(
        f"It cannot be used ({reason}). If it keeps exiting, look in its log for a full disk or a "
        "damaged append-only file. Otherwise start it, or correct PAPERWAKE_REDIS_URL."
    )


async def check_redis(redis: Redis) -> list[CheckResult]:
    async with asyncio.timeout(CHECK_TIMEOUT_SECONDS):
        servers = await get_server_info(redis)
    results = [
        result for server_info in servers for result in _check_version_and_memory(server_info)
    ]
    try:
        await check_redis_config(redis)
    except (UserError, TransientError) as error:
        results.append(REDIS_COMPONENT.report_failure(str(error)))
    else:
        results.append(REDIS_COMPONENT.report_ok("It evicts nothing, and has an append-only file."))
    for primary in await redis.primaries():
        results.append(await _check_fsync(primary))
        results.append(await _check_password(primary))
    return list(dict.fromkeys(results))  # cluster nodes mostly give identical results


async def check_stored_schema(redis: Redis) -> CheckResult:
    stored_version = await redis.get(keys.SCHEMA_VERSION)
    if stored_version is None:
        return REDIS_COMPONENT.report_failure(
            "No service has used it; start them with this PAPERWAKE_REDIS_URL."
        )
    if stored_version == RESTORE_IN_PROGRESS_MARKER:
        return REDIS_COMPONENT.report_failure(
            "A restore is unfinished; if it is not running, run it again."
        )
    try:
        check_schema_version(int(stored_version))
    except UserError as error:
        return REDIS_COMPONENT.report_failure(str(error))
    if int(stored_version) < CURRENT_SCHEMA_VERSION:
        return REDIS_COMPONENT.report_failure(
            "The data has an older format; start this release's services on it."
        )
    return REDIS_COMPONENT.report_ok(f"The data has format {CURRENT_SCHEMA_VERSION}.")


def _check_version_and_memory(server_info: dict[str, Any]) -> Iterator[CheckResult]:
    version = str(server_info["redis_version"])
    if int(version.partition(".")[0]) < MIN_REDIS_MAJOR_VERSION:
        yield REDIS_COMPONENT.report_failure(
            f"Version {version} is too old; run {MIN_REDIS_MAJOR_VERSION} or later."
        )
    else:
        yield REDIS_COMPONENT.report_ok(f"Version {version} answers.")
    used_bytes = server_info["used_memory"]
    limit_bytes = get_memory_limit(server_info)
    if not limit_bytes:
        yield REDIS_COMPONENT.report_warning(
            "It does not say how much memory it may use; ask its provider."
        )
        return
    usage = f"It uses {used_bytes / 2**20:,.0f} of {limit_bytes / 2**20:,.0f} MiB"
    if used_bytes > MAX_REDIS_MEMORY_FRACTION * limit_bytes:
        yield REDIS_COMPONENT.report_failure(
            f"{usage}, and refuses writes when full; give it more memory."
        )
    else:
        yield REDIS_COMPONENT.report_ok(f"{usage}.")


async def _check_fsync(redis: Redis) -> CheckResult:
    policy = await _get_config_value(redis, "appendfsync")
    if policy is None:
        return REDIS_COMPONENT.report_warning(
            "It hides its settings; see for yourself that appendfsync is always."
        )
    if policy != "always":
        return REDIS_COMPONENT.report_failure(
            f"With appendfsync {policy}, a power cut loses acknowledged records; set it to always."
        )
    return REDIS_COMPONENT.report_ok("Every write reaches the disk before it is acknowledged.")


async def _check_password(redis: Redis) -> CheckResult:
    try:
        flags = (await redis.acl_getuser("default") or {"flags": []})["flags"]
    except ResponseError:
        return REDIS_COMPONENT.report_warning(
            "It hides its users; see for yourself that each needs a password."
        )
    if {"on", "nopass"} <= set(flags):
        return REDIS_COMPONENT.report_failure(
            "It needs no password; set requirepass, and PAPERWAKE_REDIS_URL to suit."
        )
    return REDIS_COMPONENT.report_ok("It needs a password.")


async def _get_config_value(redis: Redis, name: str) -> str | None:
    try:
        value: str | None = (await redis.config_get(name)).get(name)
    except ResponseError:  # managed servers often forbid CONFIG
        return None
    return value
