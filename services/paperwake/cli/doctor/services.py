"""Checks of the running services, and of the model that they use."""

import time
from itertools import product

from paperwake.classifier.model_download import download_encoder
from paperwake.cli.doctor.results import CheckResult, Component
from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.messaging.streams import get_last_offset
from paperwake.shared.observability.heartbeats import count_ready_replicas
from paperwake.shared.recommender.ranking.default_model import MIN_PAPERS_TO_FIT
from paperwake.shared.recommender.ranking.feature_names import UnknownFeatureError
from paperwake.shared.redis import keys
from paperwake.shared.redis.client import Redis
from paperwake.shared.repositories.model_registry import ModelRegistry, Versions
from paperwake.shared.service_registry import READ_MODEL_SERVICES
from paperwake.shared.settings import Settings
from paperwake.shared.sharding import add_shard_suffix

SERVICES_COMPONENT = Component("Services")
MODEL_COMPONENT = Component("Model")
STALE_MODEL_DAYS = 30
SECONDS_PER_DAY = 86_400


def check_services(processes: list[Heartbeat], shard_count: int) -> CheckResult:
    ready_counts = count_ready_replicas(processes, shard_count)
    if unready_services := [
        service_name for service_name, ready_count in ready_counts.items() if not ready_count
    ]:
        return SERVICES_COMPONENT.report_failure(
            f"Not ready: {', '.join(unready_services)}; "
            "start each with `paperwake serve`, or read its log."
        )
    return SERVICES_COMPONENT.report_ok("Each has a ready process.")


async def check_model(
    redis: Redis, processes: list[Heartbeat], settings: Settings
) -> list[CheckResult]:
    model_registry = ModelRegistry(redis)
    versions = await model_registry.get_versions()
    try:
        await model_registry.load_model(versions.live)
    except UnknownFeatureError as error:
        return [MODEL_COMPONENT.report_failure(str(error))]
    except TransientError:
        return [
            MODEL_COMPONENT.report_failure(
                f"Version {versions.live} is live but not stored; restore a backup."
            )
        ]
    results = [
        _check_model_age(
            versions, await get_last_offset(redis, keys.CHANGES), settings.retrain_days
        )
    ]
    for service_name, shard in product(READ_MODEL_SERVICES, range(versions.shards)):
        replicas = [
            process
            for process in processes
            if process.service == service_name and process.shard == shard
        ]
        if replicas:
            has_live_model = [versions.live in process.model_versions for process in replicas]
            results.append(_check_replicas(add_shard_suffix(service_name, shard), has_live_model))
    return results


def check_encoder(settings: Settings) -> CheckResult:
    if settings.encoder == "none":
        return MODEL_COMPONENT.report_warning(
            "The encoder is off; unset PAPERWAKE_ENCODER to rank with embeddings."
        )
    try:
        download_encoder()
    except UserError as error:
        return MODEL_COMPONENT.report_failure(str(error))
    return MODEL_COMPONENT.report_ok("The encoder's files are here.")


def _check_model_age(versions: Versions, last_log_offset: int, retrain_days: float) -> CheckResult:
    if not versions.live:
        return MODEL_COMPONENT.report_warning(
            f"The default is live; import {MIN_PAPERS_TO_FIT} papers to fit your own."
        )
    if not versions.trained:  # the first fit is not recorded yet
        return MODEL_COMPONENT.report_ok(f"Version {versions.live} is live.")
    age_days = (time.time() - versions.trained) / SECONDS_PER_DAY
    summary = f"Version {versions.live} is live, and the last training was {age_days:.0f} days ago"
    is_stale = age_days > max(STALE_MODEL_DAYS, 2 * retrain_days)
    if is_stale and last_log_offset > versions.trained_position:
        return MODEL_COMPONENT.report_warning(f"{summary}; run `paperwake train`.")
    return MODEL_COMPONENT.report_ok(f"{summary}.")


def _check_replicas(service_name: str, has_live_model: list[bool]) -> CheckResult:
    summary = (
        f"{sum(has_live_model)} of {len(has_live_model)} {service_name} processes have built it"
    )
    if all(has_live_model):
        return MODEL_COMPONENT.report_ok(f"{summary}.")
    report_result = (
        MODEL_COMPONENT.report_warning if any(has_live_model) else MODEL_COMPONENT.report_failure
    )
    return report_result(
        f"{summary}; give them time to load, and more memory if they keep restarting."
    )
