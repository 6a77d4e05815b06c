"""Starts the gateway's HTTP server and periodic tasks."""

from fastapi import FastAPI

from paperwake.gateway.admission import AdmissionController
from paperwake.gateway.api_key_store import ApiKeyStore, Scope
from paperwake.gateway.dependencies import require_scope
from paperwake.gateway.error_handlers import register_api_error_handlers
from paperwake.gateway.metrics import collect_system_gauges
from paperwake.gateway.middleware import ApiKeyMiddleware
from paperwake.gateway.openapi import extend_openapi_schema
from paperwake.gateway.routes.alert_diagnostics import create_alert_diagnostics_router
from paperwake.gateway.routes.authors import create_author_router
from paperwake.gateway.routes.feedback import create_feedback_router
from paperwake.gateway.routes.feeds import create_feed_router
from paperwake.gateway.routes.harvesters import create_harvester_router
from paperwake.gateway.routes.mail import create_mail_router
from paperwake.gateway.routes.models import create_model_router
from paperwake.gateway.routes.operations import (
    create_dead_letter_router,
    create_metrics_router,
    create_status_router,
)
from paperwake.gateway.routes.papers import create_paper_router
from paperwake.gateway.routes.sources import create_source_router
from paperwake.gateway.routes.study import create_study_admin_router
from paperwake.gateway.routes.subscribers import create_subscriber_router
from paperwake.gateway.subscriptions.bulk_subscribe import SubscriptionManager
from paperwake.gateway.write_ahead_log import CatalogueWriter
from paperwake.shared.messaging.pending_events import relay_pending_events
from paperwake.shared.runtime.http_server import serve_http
from paperwake.shared.runtime.response_cache import add_response_cache
from paperwake.shared.runtime.retry import run_periodically
from paperwake.shared.runtime.service_context import ServiceContext

SUBSCRIBER_MATCH_INTERVAL_SECONDS = 2
WAL_RECOVERY_INTERVAL_SECONDS = 1
RELAY_INTERVAL_SECONDS = 5


async def start(context: ServiceContext) -> None:
    settings = context.settings
    redis = context.redis
    settings.require_fields("api_key")
    catalogue_writer = CatalogueWriter(redis, settings.followed_papers)
    api_key_store = ApiKeyStore(redis, settings.api_key.get_secret_value())
    subscription_manager = SubscriptionManager(redis, catalogue_writer)
    app = FastAPI(
        title="paperwake",
        version="1",
        openapi_url="/v1/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    register_api_error_handlers(app)
    extend_openapi_schema(app)
    for router, scopes in (
        # First, or the path parameter of `/papers/{id:path}` would match "/related" too.
        (create_feed_router(context), [Scope.feeds]),
        (create_alert_diagnostics_router(context), [Scope.feeds]),
        (
            create_paper_router(context, catalogue_writer, AdmissionController(redis, settings)),
            [Scope.papers],
        ),
        (create_subscriber_router(context, subscription_manager), [Scope.subscribers]),
        (create_feedback_router(redis), [Scope.events]),
        (create_author_router(redis, catalogue_writer), list(Scope)),
        (create_status_router(context), list(Scope)),
        (create_metrics_router(context), [Scope.admin]),
        (create_source_router(redis, catalogue_writer, api_key_store), [Scope.admin]),
        (create_harvester_router(redis), [Scope.admin]),
        (create_mail_router(context), [Scope.admin]),
        (create_study_admin_router(context), [Scope.admin]),
        (create_model_router(redis, context.settings), [Scope.admin]),
        (create_dead_letter_router(redis), [Scope.admin]),
    ):
        app.include_router(router, prefix="/v1", dependencies=[require_scope(*scopes)])
    cached_app = add_response_cache(
        app, redis, r"/v1/(authors/.+/feed|papers/.+/related)", "authorization"
    )
    context.metric_collectors.append(lambda: collect_system_gauges(context))
    context.spawn_task(
        serve_http(context, ApiKeyMiddleware(cached_app, api_key_store, settings.api_rate))
    )
    context.spawn_task(
        run_periodically(catalogue_writer.replay_pending_records, WAL_RECOVERY_INTERVAL_SECONDS)
    )
    context.spawn_task(
        run_periodically(lambda: relay_pending_events(redis), RELAY_INTERVAL_SECONDS)
    )
    context.spawn_task(
        run_periodically(
            subscription_manager.link_unmatched_subscribers, SUBSCRIBER_MATCH_INTERVAL_SECONDS
        )
    )
