"""Serves an ASGI application inside a service process."""

import asyncio
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from paperwake.shared.errors import UserError
from paperwake.shared.runtime.service_context import ServiceContext
from paperwake.shared.runtime.shutdown import shutdown

SHARED_PORT_ENV_VAR = "PAPERWAKE_SHARED_PORT"  # set by `paperwake up` when replicas share one port
HTTP_CLOSE_GRACE_SECONDS = 0.5  # for a connection that was accepted as the listener closed
_STOP_TIMEOUT_SECONDS = 2


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no handlers: `run_service` handles signals for the whole process."""
        yield


def limit_body_size(scope: Scope, receive: Receive, max_bytes: int) -> Receive:
    """Wrap `receive` to raise HTTP 413 once the body or Content-Length exceeds `max_bytes`."""
    content_length = int(Headers(scope=scope).get("content-length", 0))
    received_bytes = 0

    async def receive_limited() -> Message:
        nonlocal received_bytes
        if content_length <= max_bytes:
            message = await receive()
            received_bytes += len(message.get("body", b""))
            if received_bytes <= max_bytes:
                return message
        raise HTTPException(413, f"A request may hold at most {max_bytes >> 20} MiB.")

    return receive_limited


async def serve_http(context: ServiceContext, app: ASGIApp) -> None:
    host = context.settings.host
    port = context.port
    try:
        listener = socket.create_server(
            (host, port), reuse_port=bool(os.environ.get(SHARED_PORT_ENV_VAR))
        )
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # No access log: the portal's URLs contain subscribers' tokens.
    config = uvicorn.Config(
        _close_connections_on_shutdown(app), log_level="warning", access_log=False, lifespan="off"
    )
    server = _Server(config)
    server_task = asyncio.create_task(server.serve([listener]))
    try:
        with shutdown.track_in_flight():
            await context.mark_ready()
            await shutdown.requested.wait()
            if context.settings.ops_port:  # let the load balancer see the failing readiness probe
                await asyncio.sleep(context.settings.drain_seconds)
            if server.started:
                for socket_server in server.servers:
                    socket_server.close()
            await asyncio.sleep(HTTP_CLOSE_GRACE_SECONDS)
            server.should_exit = True
            await asyncio.shield(server_task)
    finally:
        server.should_exit = True
        await asyncio.wait([server_task], timeout=_STOP_TIMEOUT_SECONDS)


def _close_connections_on_shutdown(app: ASGIApp) -> ASGIApp:
    """Add `Connection: close` during shutdown, so that clients reconnect to another replica."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_close_header(message: Message) -> None:
            if shutdown and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], (b"connection", b"close")]}
            await send(message)

        await app(scope, receive, send_with_close_header)

    return handle_request
