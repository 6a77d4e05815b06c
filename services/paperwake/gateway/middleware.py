"""Authenticates the API key and applies rate and size limits before the request body is read."""

import time
from collections import Counter

from redis.exceptions import RedisError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from paperwake.gateway.api_key_store import ApiKeyStore
from paperwake.gateway.api_key_store import Scope as KeyScope
from paperwake.gateway.error_handlers import SERVICE_UNAVAILABLE_MESSAGE, build_problem_response
from paperwake.shared.runtime.http_server import limit_body_size

# Records are read as a stream, but other bodies are parsed whole, at many times their size.
MAX_BULK_BODY_BYTES = 64 * 2**20
MAX_DEFAULT_BODY_BYTES = 16 * 2**20


def ApiKeyMiddleware(app: ASGIApp, api_key_store: ApiKeyStore, rate_limit: int) -> ASGIApp:
    """Wrap `app`. `rate_limit` is the requests per second for each non-admin key and process."""
    window_second = 0
    request_counts = Counter[str]()

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal window_second
        scheme, _, credentials = Headers(scope=scope).get("authorization", "").partition(" ")
        secret = credentials.strip()
        try:
            is_bearer = scheme.lower() == "bearer"
            key = await api_key_store.authenticate_key(secret) if is_bearer else None
        except RedisError:
            response = build_problem_response(503, SERVICE_UNAVAILABLE_MESSAGE)
            return await response(scope, receive, send)
        if not key:
            response = build_problem_response(401, "The API key is missing or wrong.")
            return await response(scope, receive, send)
        current_second = int(time.monotonic())
        if current_second != window_second:
            window_second = current_second
            request_counts.clear()
        request_counts[secret] += 1
        is_admin = KeyScope.admin in key.scopes
        scope["state"] = {"key": key}
        if request_counts[secret] > rate_limit and not is_admin:
            response = build_problem_response(
                429, f"A key may make at most {rate_limit:,} requests a second."
            )
            return await response(scope, receive, send)
        max_body_bytes = (
            MAX_BULK_BODY_BYTES
            if is_admin or scope["path"] == "/v1/papers"
            else MAX_DEFAULT_BODY_BYTES
        )
        return await app(scope, limit_body_size(scope, receive, max_body_bytes), send)

    return handle_request
