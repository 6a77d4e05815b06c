"""Run all diagnostic checks whose preconditions hold."""

import re
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from paperwake.cli.doctor.disk import check_disk_headroom, check_full_disk
from paperwake.cli.doctor.mail import check_mail, is_real_smtp_server
from paperwake.cli.doctor.public_url import check_public_url
from paperwake.cli.doctor.results import CheckResult
from paperwake.cli.doctor.services import check_encoder, check_model, check_services
from paperwake.cli.doctor.storage import (
    REDIS_CHECK_ERRORS,
    check_redis,
    check_stored_schema,
    diagnose_redis_error,
)
from paperwake.shared.observability.heartbeats import list_live_processes
from paperwake.shared.redis.client import connect_redis
from paperwake.shared.repositories.model_registry import ModelRegistry
from paperwake.shared.settings import Settings


async def run_checks(settings: Settings) -> list[CheckResult]:
    settings.require_fields("redis_url")
    results = [
        *await _run_redis_checks(settings),
        check_encoder(settings),
        *await check_mail(settings),
    ]
    return [
        replace(result, message=_redact_passwords(result.message, settings)) for result in results
    ]


async def _run_redis_checks(settings: Settings) -> list[CheckResult]:
    if full_disk_result := check_full_disk(settings):
        return [full_disk_result]  # the other checks would report only its symptoms
    results: list[CheckResult] = []
    redis = connect_redis(settings.redis_url)
    try:
        results += await check_redis(redis)
        results.append(await check_disk_headroom(redis, settings))
        schema_result = await check_stored_schema(redis)
        results.append(schema_result)
        if schema_result.status == "ok":
            processes = await list_live_processes(redis)
            results.append(check_services(processes, await ModelRegistry(redis).get_shard_count()))
            results += await check_public_url(redis, settings, is_real_smtp_server(settings))
            results += await check_model(redis, processes, settings)
    except REDIS_CHECK_ERRORS as error:
        results.append(diagnose_redis_error(error))
    finally:
        await redis.aclose()
    return results


def _redact_passwords(text: str, settings: Settings) -> str:
    """Mask the configured passwords in `text`, since a server's error may echo them."""
    for url in settings.redis_url, settings.smtp_url, settings.public_url:
        if password := urlsplit(url).password:
            for variant in password, unquote(password):
                text = re.sub(rf"(?<!\w){re.escape(variant)}(?!\w)", "***", text)
    return text
