"""Render errors as HTML pages."""

import grpc
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from redis.exceptions import RedisError
from starlette.exceptions import HTTPException

from paperwake.portal.dependencies import PortalContext, SignedOutError, redirect_see_other
from paperwake.portal.middleware import MAX_PORTAL_BODY_BYTES
from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.runtime.retry import is_transient_error

_NOTICES_BY_STATUS = {
    400: ("That did not work", "The form could not be read. Please go back and try again."),
    403: ("This page is out of date", "Please go back, load it again, and repeat that."),
    404: ("This link leads nowhere", "It may have expired, been used already, or been cut short."),
    413: ("That is too large", f"A file may have at most {MAX_PORTAL_BODY_BYTES >> 20} MiB."),
    429: ("Too many requests", "Please wait a little, and try again."),
}


def register_portal_error_handlers(app: FastAPI, portal: PortalContext) -> None:
    @app.exception_handler(HTTPException)
    async def handle_http_exception(_request: Request, error: HTTPException) -> Response:
        response = portal.render_notice(
            *_NOTICES_BY_STATUS.get(error.status_code, _NOTICES_BY_STATUS[404]), error.status_code
        )
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_request: Request, error: Exception) -> Response:
        return portal.render_notice(*_NOTICES_BY_STATUS[404], 404)

    @app.exception_handler(UserError)
    async def handle_user_error(_request: Request, error: UserError) -> Response:
        return portal.render_notice(
            "That did not work", f"{str(error).rstrip('.')}. Nothing was changed.", 400
        )

    @app.exception_handler(SignedOutError)
    async def handle_signed_out(_request: Request, error: Exception) -> Response:
        return redirect_see_other("/sign-in")

    @app.exception_handler(TransientError)
    @app.exception_handler(RedisError)
    @app.exception_handler(grpc.aio.AioRpcError)
    async def handle_transient_error(_request: Request, error: Exception) -> Response:
        if not is_transient_error(error):
            raise error
        return portal.render_notice("Back in a moment", "Please try again in a minute.", 503)
