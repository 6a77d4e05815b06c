"""Converts exceptions to RFC 9457 problem details."""

from http import HTTPStatus
from typing import Any

import grpc
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from redis.exceptions import RedisError
from starlette.exceptions import HTTPException

from paperwake.shared.errors import TransientError, UserError
from paperwake.shared.records.schema import describe_validation_error
from paperwake.shared.runtime.retry import is_transient_error

SERVICE_UNAVAILABLE_MESSAGE = "Redis or another service is unavailable; it is safe to try again."
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "1"},
}


def build_problem_response(status: int, detail: str, **extensions: Any) -> JSONResponse:
    body = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, **extensions}
    headers = _HEADERS_BY_STATUS.get(status)
    return JSONResponse(body, status, headers, media_type="application/problem+json")


def register_api_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def handle_http_exception(_: Request, error: HTTPException) -> JSONResponse:
        response = build_problem_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(UserError)
    async def handle_user_error(_: Request, error: UserError) -> JSONResponse:
        return build_problem_response(400, str(error))

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
        first_error = error.errors()[0]
        field, message = describe_validation_error(first_error["loc"][1:], first_error["msg"])
        return build_problem_response(400, f"{field or 'The request'}: {message}.")

    @app.exception_handler(TransientError)
    @app.exception_handler(RedisError)
    @app.exception_handler(grpc.aio.AioRpcError)
    async def handle_dependency_error(_: Request, error: Exception) -> JSONResponse:
        if not is_transient_error(error):
            raise error
        return build_problem_response(503, SERVICE_UNAVAILABLE_MESSAGE)
