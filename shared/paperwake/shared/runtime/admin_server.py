"""The admin HTTP server, for metrics and the liveness and readiness probes.

It uses plain asyncio, so that no service has to import a web framework for it. The liveness probe
fails only by timing out, when the event loop is blocked.
"""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from http import HTTPStatus
from typing import NamedTuple

from redis.exceptions import RedisError

from paperwake.proto.v1.state_pb2 import Heartbeat
from paperwake.shared.errors import UserError
from paperwake.shared.migrations.startup_checks import has_current_schema
from paperwake.shared.redis.client import Redis
from paperwake.shared.runtime.shutdown import shutdown

ADMIN_REQUEST_TIMEOUT_SECONDS = 10
READINESS_TIMEOUT_SECONDS = 2


class AdminResponse(NamedTuple):
    status: int
    body: bytes
    media_type: str = "text/plain; charset=utf-8"


AdminRoutes = Mapping[str, Callable[[], Awaitable[AdminResponse]]]  # by path


async def start_admin_server(host: str, port: int, routes: AdminRoutes) -> asyncio.Server:
    async def route_request(request: bytes) -> AdminResponse:
        method, _, rest = request.decode("latin-1").partition(" ")
        target = rest.partition(" ")[0]
        path = target.partition("?")[0]
        handler = routes.get(path)
        if not handler:
            return AdminResponse(404, f"There is only {', '.join(routes)}.\n".encode())
        if method != "GET":
            return AdminResponse(405, b"Only GET is answered.\n")
        return await handler()

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError):
            async with asyncio.timeout(ADMIN_REQUEST_TIMEOUT_SECONDS):
                request = await reader.readuntil(b"\r\n\r\n")
                status, body, media_type = await route_request(request)
                response_head = (
                    f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nConnection: close\r\n"
                    f"Content-Type: {media_type}\r\nContent-Length: {len(body)}\r\n\r\n"
                )
                writer.write(response_head.encode() + body)
                await writer.drain()

    try:
        return await asyncio.start_server(handle_connection, host, port)
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Cannot listen on {host}:{port} (PAPERWAKE_OPS_PORT): {reason}.") from None


def create_probe_routes(redis: Redis, heartbeat: Heartbeat) -> AdminRoutes:
    async def check_liveness() -> AdminResponse:
        return AdminResponse(200, b"alive\n")

    async def check_readiness() -> AdminResponse:
        if shutdown or not heartbeat.is_ready:
            return AdminResponse(503, b"stopping\n" if shutdown else b"starting\n")
        try:
            async with asyncio.timeout(READINESS_TIMEOUT_SECONDS):
                is_schema_current = await has_current_schema(redis)
        except RedisError, TimeoutError:
            return AdminResponse(503, b"Redis is away\n")
        if not is_schema_current:
            return AdminResponse(503, b"the data is being replaced\n")
        return AdminResponse(200, b"ready\n")

    return {"/livez": check_liveness, "/readyz": check_readiness}
