"""The portal's entry point."""

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from paperwake.portal.dependencies import PortalContext
from paperwake.portal.error_handlers import register_portal_error_handlers
from paperwake.portal.middleware import SecurityMiddleware
from paperwake.portal.routes import (
    feeds,
    health,
    interests,
    library,
    profile,
    settings,
    sign_in,
    sign_up,
    signed_links,
    study,
)
from paperwake.shared.runtime.http_server import serve_http
from paperwake.shared.runtime.response_cache import add_response_cache
from paperwake.shared.runtime.service_context import ServiceContext

PAGE_ROUTERS = (
    feeds.router,
    library.router,
    profile.router,
    interests.router,
    settings.router,
    sign_up.router,
    sign_in.router,
    signed_links.router,
    study.router,
)
CACHED_PATH_PATTERN = "/(feed|older|search|library|yours|profile)"


async def start(context: ServiceContext) -> None:
    context.settings.require_fields("public_url")
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    portal = PortalContext(context)
    portal.templates.globals["longest"] = feeds.MAX_FEED_PAGE_SIZE
    app.state.portal = portal
    for router in health.router, *PAGE_ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(packages=[("paperwake.portal", "static")]))
    register_portal_error_handlers(app, portal)
    cached_app = add_response_cache(app, context.redis, CACHED_PATH_PATTERN, "cookie")
    context.spawn_task(
        serve_http(context, SecurityMiddleware(cached_app, context.settings.public_url))
    )
