"""ASGI middleware: a body size limit, an origin check and security headers."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paperwake.shared.runtime.http_server import limit_body_size

MAX_PORTAL_BODY_BYTES = 16 * 2**20
_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",  # some URLs contain secret tokens
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}


def SecurityMiddleware(app: ASGIApp, public_url: str) -> ASGIApp:
    url_parts = urlsplit(public_url)
    security_headers = _SECURITY_HEADERS | (
        {"Strict-Transport-Security": "max-age=31536000"} if url_parts.scheme == "https" else {}
    )

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # The Back button shows a `no-cache` page without revalidation, even after sign-out.
                cache_control = "no-cache" if scope["path"].startswith("/static/") else "no-store"
                MutableHeaders(scope=message).update(
                    security_headers | {"Cache-Control": cache_control}
                )
            await send(message)

        if scope["method"] == "POST" and _is_cross_origin(Headers(scope=scope), url_parts.netloc):
            response = PlainTextResponse("This form was sent from another site.", 403)
            await response(scope, receive, send_with_headers)
        else:
            await app(
                scope, limit_body_size(scope, receive, MAX_PORTAL_BODY_BYTES), send_with_headers
            )

    return handle_request


def _is_cross_origin(headers: Headers, public_host: str) -> bool:
    """Only browsers send these headers, so an RFC 8058 one-click request is not cross-origin."""
    if fetch_site := headers.get("sec-fetch-site"):
        return fetch_site not in ("same-origin", "none")
    origin = headers.get("origin")
    if origin is None:
        return False
    origin_host = origin.partition("://")[2]
    return origin_host not in (public_host, headers.get("host"))
